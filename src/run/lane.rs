//! One engine, with a share of the keys. Its rows are taken away often enough that they never pile up.

use std::collections::BTreeMap;

use surmise_engine::{Budget, Cell, Change, Engine, Grid, Marks, Output, Turn};
use surmise_event::{Duration, StreamId, Timestamp};

use super::block::{Block, Passage};
use super::report::Report;
use super::writer::RowWriter;
use crate::failure::Failure;

const LINEAGE_BYTES: usize = 1 << 30;

/// Why a lane cannot go on.
pub(super) enum Stop {
    Failed(Failure),
    /// A statement has passed this lane's share of its budget. Only a lone lane can tell whether it passes the whole.
    OverShare,
    /// A file that was read on trust has an event out of order, or may have suspended a statement for want of one.
    Distrust,
}

pub(super) struct Lane {
    is_alone: bool,
    pub(super) number: usize,
    engine: Engine,
    output: Output,
    /// How far behind the marks a row may be.
    lag: Duration,
    /// The latest mark that was taken on trust, while that lasts.
    pub(super) trusted: Option<Timestamp>,
    /// Only the first lane counts these, since it sees every block.
    pub(super) events: u64,
}

impl Lane {
    pub(super) fn new(program: &Change, grid: Grid, number: usize, budget: Budget, explains: bool) -> Self {
        // Halved, since merged runs are released at moments that depend on which keys share an engine.
        let shares = if grid == Grid::SINGLE { 1 } else { 2 * grid.rows as usize };
        let budget = Budget { runs: budget.runs / shares, rows: budget.rows / shares };
        let cell = Cell { row: number as u32 % grid.rows, column: 0 };
        let mut engine = Engine::for_cell(grid, cell, budget);
        let mut output = Output::default();
        if explains {
            engine.watch(LINEAGE_BYTES);
        }
        engine.apply(program, &mut output);
        let lag = program.added.iter().map(|statement| statement.lag()).max().unwrap_or(Duration::ZERO);
        Self { is_alone: grid == Grid::SINGLE, number, engine, output, lag, trusted: None, events: 0 }
    }

    pub(super) fn take(&mut self, block: &Block, writer: &RowWriter, report: &Report) -> Result<(), Stop> {
        let Some(Passage { stream, is_trusted, mut mark, mut least, .. }) = block.passage else { return Ok(()) };
        if block.earliest.is_some_and(|earliest| Some(earliest) < self.trusted) {
            return Err(Stop::Distrust);
        }
        if is_trusted {
            // A block with no events says nothing of the time.
            mark = self.trusted.map_or(mark, |trusted| trusted.max(mark));
            least = mark;
            self.trusted = Some(mark);
        }
        if self.number == 0 {
            block.report_bad_records(report);
            self.events += block.events.len() as u64;
            if block.null_keys > 0 {
                *self.output.null_keys.entry(stream).or_default() += block.null_keys;
            }
        }
        let mut left = &block.shares[self.number][..];
        loop {
            let (events, turn) = match left.partition_point(|&place| (place as usize) < block.in_turn) {
                0 => (left, Turn::Unknown),
                in_turn => (&left[..in_turn], Turn::Now),
            };
            let taken = self.engine.feed(&block.events, events, turn, &mut self.output);
            let is_interrupted = taken < events.len();
            left = &left[taken..];
            if is_interrupted || left.is_empty() {
                let times = left.iter().map(|&place| block.events.time(place as usize));
                let mark = times.fold(mark, Timestamp::min);
                self.advance(vec![(stream, mark)], least.min(mark), writer, report)?;
            }
            if left.is_empty() {
                return Ok(());
            }
        }
    }

    /// Moves these streams on, and writes the rows before `least`, which all streams have reached.
    pub(super) fn advance(
        &mut self,
        marks: Vec<(StreamId, Timestamp)>,
        least: Timestamp,
        writer: &RowWriter,
        report: &Report,
    ) -> Result<(), Stop> {
        let mut advance = self.engine.begin_advance(&Marks::of_sources(marks));
        loop {
            let floor = self.engine.continue_advance(&mut advance, &mut self.output);
            if !(self.is_alone || self.output.suspended.is_empty()) {
                return Err(Stop::OverShare);
            }
            if self.trusted.is_some() && (writer.overflows() || !self.output.suspended.is_empty()) {
                return Err(Stop::Distrust);
            }
            self.output.suspended.drain(..).for_each(|(statement, overrun)| report.suspended(&statement, overrun));
            let settled = floor.map_or(least, |floor| floor.min(least)).held_back(self.lag);
            writer.take(self.number, &mut self.output.rows, settled, report).map_err(Stop::Failed)?;
            if floor.is_none() {
                return Ok(());
            }
        }
    }

    /// The first lane has them all: only a lone lane runs statements that read rows.
    pub(super) fn null_keys(&self) -> &BTreeMap<StreamId, u64> {
        &self.output.null_keys
    }

    pub(super) fn runs_started(&self) -> u64 {
        self.engine.load().starts
    }
}
