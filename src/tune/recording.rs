//! Reads a recording and its true modes. Both are held in memory.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use surmise_engine::{Budget, Engine, Marks, Output, Statement};
use surmise_event::{Column, Event, Key, Origin, Provenance, Schema, Timestamp, Type, Value};
use surmise_format::{Decoder, Records, Stamp};

use crate::failure::{Failure, tell};
use crate::program::Program;
use crate::run::format_of;

/// For each key in order of appearance, what it has at each time.
pub(super) struct Series<T> {
    pub(super) by_key: Vec<(Key, Vec<(Timestamp, T)>)>,
    places: HashMap<Key, usize>,
}

impl<T> Series<T> {
    fn of(items: impl Iterator<Item = (Key, Timestamp, T)>) -> Self {
        let (mut by_key, mut places) = (Vec::<(Key, Vec<_>)>::new(), HashMap::new());
        for (key, time, item) in items {
            let place = *places.entry(key).or_insert_with_key(|key| {
                by_key.push((key.clone(), Vec::new()));
                by_key.len() - 1
            });
            by_key[place].1.push((time, item));
        }
        by_key.iter_mut().for_each(|(_, items)| items.sort_by_key(|(time, _)| *time));
        Self { by_key, places }
    }

    pub(super) fn get(&self, key: &Key) -> &[(Timestamp, T)] {
        self.places.get(key).map_or(&[], |&place| &self.by_key[place].1)
    }
}

/// A bad record is refused, since scores without it would mislead.
fn events(path: &Path, schema: &Arc<Schema>, mut stamp: Stamp) -> Result<Vec<Event>, Failure> {
    let mut read = || {
        let unreadable = || format!("cannot read {}", path.display());
        let opened = File::open(path).and_then(|file| Records::open(file, format_of(path), schema));
        let (mut records, mut decoder, mut events) =
            (opened.with_context(unreadable)?, Decoder::new(schema.clone()), vec![]);
        for remark in records.remarks() {
            tell(format_args!("warning: {}: {remark}", path.display()));
        }
        while let Some((line, record)) = records.read().with_context(unreadable)? {
            (stamp.origin.offset, stamp.record_time) = (line, Timestamp::clamped(events.len() as i64));
            events.push(decoder.decode(&record, stamp).with_context(|| format!("{}:{line}", path.display()))?);
        }
        Ok(events)
    };
    read().map_err(Failure::Refused)
}

fn key_width(recovery: &Statement) -> usize {
    recovery.query().map_or(0, |query| query.template.patterns[0].members[0].key.len())
}

/// The error at each tick, which no window or threshold changes.
pub(super) fn errors(
    program: &Program,
    recovery: &Statement,
    inputs: &[(String, PathBuf)],
) -> Result<Series<f64>, Failure> {
    let (mut engine, mut output) = (Engine::new(Budget::default()), Output::default());
    engine.apply(&program.0, &mut output);
    for (partition, (name, path)) in (0..).zip(inputs) {
        let stream = program.find(name)?;
        let source =
            stream.source().ok_or_else(|| Failure::Refused(anyhow!("`{name}` is no stream, so it takes no file")))?;
        let origin = Origin { source: stream.id, partition, offset: 0 };
        let stamp = Stamp { origin, version: stream.version, ..Stamp::NONE };
        events(path, &source.schema, stamp)?.into_iter().for_each(|event| engine.push(event, &mut output));
    }
    let ends = program.sources().map(|source| (source.id, Timestamp::END));
    engine.advance(&Marks::of_sources(ends.collect()), &mut output);
    if let Some((statement, overrun)) = output.suspended.first() {
        return Err(Failure::Incomplete(anyhow!("`{}` is suspended: {overrun}", statement.name())));
    }
    let (width, error) = (key_width(recovery), recovery.definition.schema().find("error").unwrap_or_default());
    let rows = output.rows.iter().filter(|row| row.statement.id == recovery.id);
    Ok(Series::of(
        rows.filter_map(|row| Some((row.data()[..width].into(), row.event.time(), row.data()[error].position()?))),
    ))
}

/// The file has the time column of the recording's first stream, the key's columns, and the mode.
pub(super) fn truth(
    path: &Path,
    first: &Statement,
    recovery: &Statement,
    mode: &str,
) -> Result<Series<Value>, Failure> {
    let (source, width) = (first.definition.schema(), key_width(recovery));
    let time = source.time.ok_or_else(|| Failure::Refused(anyhow!("`{}` has no time column", first.name())))?;
    let as_in_source = |column: &Column| source.find(&column.name).map_or(column, |own| &source.columns[own]).clone();
    let mut columns: Vec<_> = recovery.definition.schema().columns[..width].iter().map(as_in_source).collect();
    columns.extend([Column::plain(mode, Type::Text), source.columns[time].clone()]);
    for column in &mut columns {
        column.noise = None;
        // Its formula reads columns that this file does not have.
        if matches!(column.provenance, Provenance::Computed(_)) {
            *column = Column::plain(column.name.clone(), column.kind);
        }
    }
    let events = events(path, &Arc::new(Schema { columns, time: Some(width + 1), ..Schema::default() }), Stamp::NONE)?;
    let labelled = events.iter().filter(|event| !event.values()[width].is_null());
    let truth =
        Series::of(labelled.map(|event| (event.values()[..width].into(), event.time(), event.values()[width].clone())));
    if truth.by_key.is_empty() {
        return Err(Failure::Refused(anyhow!(
            "no record of {} has a `{mode}`; --mode-column names another",
            path.display()
        )));
    }
    Ok(truth)
}
