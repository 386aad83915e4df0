//! Runs a program over recorded events in memory, for the commands that score its statements.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use surmise_engine::{Engine, FeedOrder, Output, Watermarks};
use surmise_event::{Event, Origin, Schema, Timestamp};
use surmise_format::{Decoder, RecordContext, RecordReader};
use surmise_runtime::Driver;

use crate::failure::{Failure, print_stderr};
use crate::program::Program;
use crate::run::format_of;

/// Decodes all of a file. Any bad record is an error, since scores without it would mislead.
pub(crate) fn read_events(path: &Path, schema: &Arc<Schema>, mut stamp: RecordContext) -> Result<Vec<Event>, Failure> {
    let mut read = || {
        let unreadable = || format!("cannot read {}", path.display());
        let opened = File::open(path).and_then(|file| RecordReader::open(file, format_of(path), schema));
        let mut records = opened.with_context(unreadable)?;
        let mut decoder = Decoder::new(schema.clone());
        let mut events = vec![];
        for remark in records.warnings() {
            print_stderr(format_args!("warning: {}: {remark}", path.display()));
        }
        while let Some((line, record)) = records.read().with_context(unreadable)? {
            stamp.origin.offset = line;
            stamp.record_time = Timestamp::clamped(events.len() as i64);
            events.push(decoder.decode(&record, stamp).with_context(|| format!("{}:{line}", path.display()))?);
        }
        Ok(events)
    };
    read().map_err(Failure::Refused)
}

/// An engine that has had a whole recording.
pub(crate) struct Played {
    pub(crate) driver: Driver,
    pub(crate) output: Output,
    /// The time of the last event.
    pub(crate) end: Timestamp,
}

/// Gives a new engine the program, and then all the events of the input files.
pub(crate) fn play(mut engine: Engine, program: &Program, inputs: &[(String, PathBuf)]) -> Result<Played, Failure> {
    let mut output = Output::default();
    engine.apply(&program.change, &mut output);
    let (mut driver, mut end) = (Driver::new(engine), Timestamp::BEGINNING);
    for (partition, (name, path)) in (0..).zip(inputs) {
        let stream = program.find(name)?;
        let source =
            stream.source().ok_or_else(|| Failure::Refused(anyhow!("`{name}` is no stream, so it takes no file")))?;
        let origin = Origin { source: stream.id, partition, offset: 0 };
        let stamp = RecordContext { origin, version: stream.version, ..RecordContext::NONE };
        for event in read_events(path, &source.schema, stamp)? {
            end = end.max(event.time());
            driver.feed_event(&event, FeedOrder::Unordered);
        }
        driver.run_until_idle(&mut output);
    }
    let ends = program.sources().map(|source| (source.id, Timestamp::END));
    driver.advance(Watermarks::of_sources(ends.collect()));
    driver.run_until_idle(&mut output);
    if let Some((statement, overrun)) = output.suspended.first() {
        return Err(Failure::Incomplete(anyhow!("`{}` is suspended: {overrun}", statement.name())));
    }
    Ok(Played { driver, output, end })
}
