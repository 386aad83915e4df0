//! A shard worker of a run: one engine, which gets its share of each block's events. Its rows go to the merger
//! after each slice of work, so they never pile up.

use std::collections::BTreeMap;

use surmise_engine::{Budget, Cell, Change, Engine, FeedOrder, Grid, Output, Watermarks};
use surmise_event::{Duration, StreamId, Timestamp};

use super::RunError;
use super::block::{Block, BlockWatermarks};
use super::merger::RowMerger;
use super::report::Report;
use crate::Driver;

/// The memory that the engine may use for lineage.
pub const LINEAGE_BYTES: usize = 1 << 30;

/// Why an attempt cannot go on.
pub(super) enum StopReason {
    Failed(RunError),
    /// A statement has passed this worker's share of its budget. Only a single worker can tell if it passes the whole.
    ShardBudgetExceeded,
    /// A file that was read speculatively has an event out of order, or the speculation cannot go on: too many rows are
    /// withheld, or a statement was suspended that an unread event might have saved.
    SpeculationFailed,
}

/// The scheduler calls `advance` with the first watermarks, and then `process` for every block in order.
pub(super) struct ShardWorker {
    has_whole_budget: bool,
    /// The worker's index.
    pub(super) number: usize,
    driver: Driver,
    output: Output,
    /// How far behind the watermark a row's time may be.
    lag: Duration,
    /// The latest time seen while the file is read speculatively. An earlier event proves the speculation wrong.
    pub(super) speculative_watermark: Option<Timestamp>,
    /// How many events have been read. Only worker 0 counts them, for all workers.
    pub(super) events: u64,
}

impl ShardWorker {
    pub(super) fn new(program: &Change, grid: Grid, number: usize, budget: Budget, has_lineage: bool) -> Self {
        // A shard's share is halved, since merged runs are freed at moments that depend on which keys share an engine.
        let divisor = if grid == Grid::SINGLE { 1 } else { 2 * grid.shards as usize };
        let budget = Budget { runs: budget.runs / divisor, rows: budget.rows / divisor };
        let cell = Cell { shard: number as u32 % grid.shards, statement_group: 0 };
        let mut engine = Engine::for_cell(grid, cell, budget);
        let mut output = Output::default();
        if has_lineage {
            engine.enable_inspection(LINEAGE_BYTES);
        }
        engine.apply(program, &mut output);
        let lag = program.added.iter().map(|statement| statement.lag()).max().unwrap_or(Duration::ZERO);
        Self {
            has_whole_budget: grid == Grid::SINGLE,
            number,
            driver: Driver::new(engine),
            output,
            lag,
            speculative_watermark: None,
            events: 0,
        }
    }

    /// Feeds this worker's events of the block to the engine, advances to the block's watermark, and submits the rows.
    pub(super) fn process(&mut self, block: &Block, merger: &RowMerger, report: &Report) -> Result<(), StopReason> {
        let Some(BlockWatermarks { stream, is_speculative, mut watermark, mut min_watermark, .. }) = block.watermarks
        else {
            return Ok(());
        };
        if block.earliest.is_some_and(|earliest| Some(earliest) < self.speculative_watermark) {
            return Err(StopReason::SpeculationFailed);
        }
        if is_speculative {
            // A block with no events has no latest time, and must not move the watermark back.
            watermark = self.speculative_watermark.map_or(watermark, |latest| latest.max(watermark));
            min_watermark = watermark;
            self.speculative_watermark = Some(watermark);
        }
        if self.number == 0 {
            block.report_bad_records(report);
            self.events += block.events.len() as u64;
            if block.null_keys > 0 {
                *self.output.null_keys.entry(stream).or_default() += block.null_keys;
            }
        }
        let mut remaining = &block.assignments[self.number][..];
        loop {
            // The events that are known to be in order go first, and need not wait for a watermark.
            let (events, order) = match remaining.partition_point(|&index| (index as usize) < block.in_order_len) {
                0 => (remaining, FeedOrder::Unordered),
                in_order_len => (&remaining[..in_order_len], FeedOrder::InOrder),
            };
            let taken = self.driver.feed_borrowed(&block.events, events, order, &mut self.output);
            let is_interrupted = taken < events.len();
            remaining = &remaining[taken..];
            if is_interrupted || remaining.is_empty() {
                // The engine stops early once it has a slice of rows. The watermark must not pass the events that
                // remain.
                let times = remaining.iter().map(|&index| block.events.time(index as usize));
                let watermark = times.fold(watermark, Timestamp::min);
                self.advance(vec![(stream, watermark)], min_watermark.min(watermark), merger, report)?;
            }
            if remaining.is_empty() {
                return Ok(());
            }
        }
    }

    /// Advances these streams to their watermarks, and submits the rows. All streams have reached `min_watermark`.
    pub(super) fn advance(
        &mut self,
        watermarks: Vec<(StreamId, Timestamp)>,
        min_watermark: Timestamp,
        merger: &RowMerger,
        report: &Report,
    ) -> Result<(), StopReason> {
        self.driver.advance(Watermarks::of_sources(watermarks));
        while !self.driver.is_idle() {
            let slice_watermark = self.driver.step(&mut self.output);
            if !self.has_whole_budget && !self.output.suspended.is_empty() {
                return Err(StopReason::ShardBudgetExceeded);
            }
            if self.speculative_watermark.is_some()
                && (merger.has_withheld_buffer_overflowed() || !self.output.suspended.is_empty())
            {
                return Err(StopReason::SpeculationFailed);
            }
            for (statement, overrun) in self.output.suspended.drain(..) {
                report.suspended(&statement, overrun);
            }
            let output_watermark = slice_watermark.min(min_watermark).lagged_by(self.lag);
            merger.submit(self.number, &mut self.output.rows, output_watermark).map_err(StopReason::Failed)?;
        }
        Ok(())
    }

    /// How many events of each stream had a null key. Worker 0 has all the counts: it counts for the inputs, and a
    /// program whose statements read rows has no other worker.
    pub(super) fn null_keys(&self) -> &BTreeMap<StreamId, u64> {
        &self.output.null_keys
    }

    pub(super) fn stalled_skips(&self) -> &BTreeMap<StreamId, u64> {
        &self.output.stalled_skips
    }

    pub(super) fn runs_started(&self) -> u64 {
        self.driver.engine().stats().starts
    }
}
