//! Runs a program over kept records in one engine of its own, for a rebuild or a backtest.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use surmise_engine::{Change, ColumnReaders, Engine, Output, Statement, Watermarks};
use surmise_event::{Batch, StreamId, Timestamp};
use surmise_log::{Capabilities, LogError};
use surmise_payload::SchemaCache;
use surmise_runtime::Driver;

use crate::error::NodeError;
use crate::kept::{Kept, KeptEvents, KeptInput, Limits, Problem, Read, Use};
use crate::resources::Allowance;

/// The offsets of each partition of a stream that are to be read, as events or else as entries.
pub type Ranges<'a> = &'a dyn Fn(&Statement, bool) -> Result<Vec<Range<u64>>, LogError>;

/// One run. Call `step` until it returns true.
pub struct Rerun {
    kept: KeptEvents,
    driver: Driver,
    sources: Vec<StreamId>,
    pub events: u64,
    /// If this is set, a step fails once it is spent.
    pub allowance: Option<Allowance>,
}

impl Rerun {
    /// Every statement of `program` sees every event that `ranges` and `limits` admit, whatever its version. `engine`
    /// must be new.
    pub fn new(
        program: &[Arc<Statement>],
        mut engine: Engine,
        ranges: Ranges<'_>,
        limits: Limits,
        log: Option<&Arc<Capabilities>>,
        schemas: &Arc<SchemaCache>,
    ) -> Result<Self, LogError> {
        let seeing_all =
            |it: &Arc<Statement>| Arc::new(Statement { version: Default::default(), ..Statement::clone(it) });
        let program = Change::of(Default::default(), program.iter().map(seeing_all).collect());
        let readers = ColumnReaders::of(&program);
        let tables = program.added.iter().flat_map(|statement| statement.tables());
        let tables = BTreeMap::from_iter(tables.map(|table| (table.input.id, table.is_timed())));
        let is_read = |id| program.added.iter().any(|it| it.query().is_some() && it.timeline.sources.contains(&id));
        let mut inputs = Vec::new();
        let mut sources = Vec::new();
        for stream in program.added.iter().filter(|statement| statement.source().is_some()) {
            if let Some(&is_timed) = tables.get(&stream.id) {
                inputs.push(KeptInput::new(
                    stream,
                    ranges(stream, false)?,
                    Use::Entries { is_timed },
                    log.cloned(),
                    schemas,
                ));
            }
            if is_read(stream.id) {
                let used_as = Use::Events(readers.choice(stream), Vec::new());
                inputs.push(KeptInput::new(stream, ranges(stream, true)?, used_as, log.cloned(), schemas));
                sources.push(stream.id);
            }
        }
        engine.take_entries_apart();
        engine.apply(&program, &mut Output::default());
        Ok(Self {
            kept: KeptEvents::new(inputs, limits, None),
            driver: Driver::new(engine),
            sources,
            events: 0,
            allowance: None,
        })
    }

    pub fn engine(&self) -> &Engine {
        self.driver.engine()
    }

    /// How many offsets have been read, and how many there are.
    pub fn progress(&self) -> (u64, u64) {
        self.kept.progress()
    }

    /// Reads and runs a bounded piece, and returns whether the run has ended. `on_output` must drain the output, and
    /// comes with a time before which no more rows will come, apart from their statements' lag.
    pub fn step(
        &mut self,
        read: Read<'_>,
        on_output: &mut dyn FnMut(&mut Output, Timestamp),
        on_problem: &mut dyn FnMut(Problem<'_>),
    ) -> Result<bool, NodeError> {
        let Self { kept, driver, sources, events, allowance } = self;
        let has_stopped = Cell::new(false);
        let is_spent = || {
            has_stopped.update(|has_stopped| has_stopped || allowance.as_ref().is_some_and(Allowance::is_spent));
            has_stopped.get()
        };
        let mut output = Output::default();
        let mut batch: Option<(StreamId, Batch)> = None;
        let mut run = |driver: &mut Driver, batch: Option<(StreamId, Batch)>, watermark: Option<Timestamp>| {
            batch.into_iter().for_each(|(_, batch)| driver.feed(batch));
            if let Some(time) = watermark {
                driver.advance(Watermarks::of_sources(sources.iter().map(|&source| (source, time)).collect()));
            }
            while !driver.is_idle() && !is_spent() {
                let floor = driver.step(&mut output);
                on_output(&mut output, floor.min(watermark.unwrap_or(Timestamp::BEGINNING)));
            }
        };
        let has_ended = kept.step(read, &mut |kept| match kept {
            Kept::Event(_, header, values) => {
                if let Some(full) = batch.take_if(|(stream, _)| *stream != header.order.stream) {
                    run(driver, Some(full), None);
                }
                let width = values.len() - usize::from(header.is_restricted());
                batch.get_or_insert_with(|| (header.order.stream, driver.spare_batch(width))).1.push(header, values);
                *events += 1;
            }
            Kept::Entry(entry) => {
                run(driver, batch.take(), None);
                driver.idle_engine().into_iter().for_each(|engine| engine.feed_entries(std::slice::from_ref(&entry)));
            }
            Kept::Watermark(time) => run(driver, batch.take(), Some(time)),
            Kept::Problem(problem) => on_problem(problem),
        })?;
        run(driver, batch.take(), None);
        if is_spent() {
            return Err(NodeError::Unavailable(
                "the node has too little memory for this beside its statements".to_owned(),
            ));
        }
        Ok(has_ended)
    }
}
