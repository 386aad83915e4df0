//! Pushes events through the engine, and takes its rows away often enough that they never pile up.

use std::collections::BTreeMap;

use surmise_engine::{Budget, Change, Engine, Grid, Marks, Output, Router};
use surmise_event::{Event, StreamId, Timestamp};

use super::report::Report;
use super::writer::RowWriter;
use crate::failure::Failure;

/// With this many rows from plain filters, time is moved on before the block's end, so that they can be written.
const MOST_ROWS: usize = 10_000;

pub(super) struct Pump {
    engine: Engine,
    /// Only to count the null keys.
    router: Router,
    output: Output,
    writer: RowWriter,
    /// Live rows are written at once, rather than in order of time.
    is_live: bool,
}

impl Pump {
    pub(super) fn new(program: &Change, budget: Budget, writer: RowWriter, is_live: bool) -> Self {
        let mut pump = Self {
            engine: Engine::new(budget),
            router: Router::new(Grid::SINGLE),
            output: Output::default(),
            writer,
            is_live,
        };
        pump.engine.apply(program, &mut pump.output);
        pump.router.apply(program);
        pump
    }

    /// Empties a block of one stream's events. After them, that stream has reached `mark`, and all streams `least`.
    pub(super) fn feed(
        &mut self,
        stream: StreamId,
        events: &mut Vec<Event>,
        mark: Timestamp,
        least: Timestamp,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let (mut events, mut rows) = (events.drain(..), Vec::new());
        while let Some(event) = events.next() {
            if self.router.route(&event, &mut rows) {
                *self.output.null_keys.entry(stream).or_default() += 1;
            }
            self.engine.push(event, &mut self.output);
            if self.output.rows.len() >= MOST_ROWS {
                let mark = events.as_slice().iter().map(Event::time).fold(mark, Timestamp::min);
                self.advance(vec![(stream, mark)], least.min(mark), report)?;
            }
        }
        self.advance(vec![(stream, mark)], least, report)
    }

    /// Moves these streams on, and writes the rows before `least`, which all streams have reached.
    pub(super) fn advance(
        &mut self,
        marks: Vec<(StreamId, Timestamp)>,
        least: Timestamp,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let mut advance = self.engine.begin_advance(&Marks::of_sources(marks));
        loop {
            let floor = self.engine.continue_advance(&mut advance, &mut self.output);
            self.output.suspended.drain(..).for_each(|(statement, overrun)| report.suspended(&statement, overrun));
            let settled = if self.is_live { Timestamp::END } else { floor.map_or(least, |floor| floor.min(least)) };
            self.writer.take(&mut self.output.rows, settled, report)?;
            if floor.is_none() {
                return Ok(());
            }
        }
    }

    pub(super) fn null_keys(&self) -> &BTreeMap<StreamId, u64> {
        &self.output.null_keys
    }
}
