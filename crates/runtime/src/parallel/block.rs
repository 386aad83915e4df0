//! A block: the decoded events of one chunk of one input, with the workers that need each and the watermarks after
//! them. One thread fills a block, and then every worker reads it.

use std::sync::Arc;

use surmise_engine::Router;
use surmise_event::{Batch, StreamId, Timestamp, Value};
use surmise_format::{Chunk, DecodeError};

use super::inputs::{DecodeContext, Partition};
use super::report::Report;
use super::sharding::Sharding;

/// How far time has come once a block's events have been processed.
#[derive(Clone, Copy)]
pub(super) struct BlockWatermarks {
    /// The stream of the block's events.
    pub(super) stream: StreamId,
    /// Whether the file is read speculatively. `watermark` is then the block's latest time, which may prove wrong.
    pub(super) is_speculative: bool,
    /// The stream's watermark.
    pub(super) watermark: Timestamp,
    /// The minimum of all streams' watermarks.
    pub(super) min_watermark: Timestamp,
    /// No event of a later block sorts before an event of this block that is before this time.
    pub(super) in_order_before: Timestamp,
}

/// `Inputs::read` begins a block, and `decode` and `assign` finish it. It is then reused, to save allocation.
#[derive(Default)]
pub(super) struct Block {
    pub(super) events: Batch,
    pub(super) watermarks: Option<BlockWatermarks>,
    /// For each worker, the indices of the events that it needs.
    pub(super) assignments: Vec<Vec<u32>>,
    /// For each event, a bit for each worker that needs it.
    worker_masks: Vec<u64>,
    /// How many of the first events no later event sorts before. Those need not wait for a watermark.
    pub(super) in_order_len: usize,
    pub(super) earliest: Option<Timestamp>,
    latest: Option<Timestamp>,
    /// How many events have a null in a key column.
    pub(super) null_keys: u64,
    /// Each record that could not be decoded, with its input and its line number.
    pub(super) bad_records: Vec<(Arc<Partition>, u64, DecodeError)>,
}

impl Block {
    pub(super) fn decode(&mut self, chunk: &Chunk, decode_context: &DecodeContext) {
        let DecodeContext { partition, first_offset, not_before } = decode_context;
        let stamp = |index| partition.stamp(first_offset + index, partition.time_of(first_offset + index));
        let on_bad_record = |line, cause| self.bad_records.push((partition.clone(), line, cause));
        partition.decoder.decode_chunk(chunk, *not_before, stamp, &mut self.events, on_bad_record);
        let is_unfilled = |column: usize| self.events.iter_values().all(|values| values[column].is_null());
        partition.unfilled_columns.lock().retain(|(column, _)| is_unfilled(*column));
    }

    /// Fills `assignments`, and the block's counts and times. `thread` is the index of the calling thread.
    pub(super) fn assign(&mut self, router: &Router, sharding: Sharding, thread: usize) {
        let workers = sharding.workers();
        self.assignments.resize(workers, Vec::new());
        self.assignments.iter_mut().for_each(Vec::clear);
        self.find_times();
        let Some(watermarks) = self.watermarks else { return };
        let keys = router.key_parts(watermarks.stream);
        let has_null = |values: &&[Value]| keys.iter().any(|&key| key.value(values).is_null());
        // Nulls are rare, and looking down one column is much quicker than testing each event's keys.
        let has_any = keys.iter().any(|&key| self.events.iter_values().any(|values| key.value(values).is_null()));
        self.null_keys = if has_any { self.events.iter_values().filter(has_null).count() as u64 } else { 0 };
        match &mut self.assignments[..] {
            [only] => only.extend(0..self.events.len() as u32),
            assignments if let Sharding::ByBlock(_) = sharding => {
                // Other blocks may share the first and last instants. Those go to worker 0, because a row's id counts
                // the equal rows before it, which one engine must therefore see.
                let is_own = |time| watermarks.is_speculative && self.earliest < Some(time) && Some(time) < self.latest;
                for (time, index) in self.events.times().zip(0..) {
                    assignments[if is_own(time) { thread % workers } else { 0 }].push(index);
                }
            }
            assignments => {
                // All events are routed before any is assigned, so that their hash probes can overlap.
                self.worker_masks.clear();
                self.worker_masks.extend(router.route_all(watermarks.stream, self.events.iter_values()));
                for (worker, assignment) in assignments.iter_mut().enumerate() {
                    assignment.resize(self.worker_masks.len(), 0);
                    let mut count = 0;
                    for (mask, index) in self.worker_masks.iter().zip(0..) {
                        assignment[count] = index;
                        count += (mask >> worker & 1) as usize;
                    }
                    assignment.truncate(count);
                }
            }
        }
    }

    /// Sets `earliest`, `latest` and `in_order_len`, and the watermark of a speculative block.
    fn find_times(&mut self) {
        let Some(watermarks) = &mut self.watermarks else { return };
        let times = || self.events.times();
        let is_sorted = times().is_sorted();
        (self.earliest, self.latest) =
            if is_sorted { (times().next(), times().next_back()) } else { (times().min(), times().max()) };
        if watermarks.is_speculative
            && let Some(latest) = self.latest.filter(|&latest| latest > watermarks.watermark)
        {
            watermarks.watermark = latest;
            watermarks.in_order_before = Timestamp::just_after(latest.micros());
        }
        let mut limit = watermarks.in_order_before;
        self.in_order_len = self.events.len();
        if is_sorted && self.latest < Some(limit) {
            return;
        }
        for (index, time) in times().enumerate().rev() {
            if time < limit {
                limit = Timestamp::just_after(time.micros());
            } else {
                self.in_order_len = index;
            }
        }
    }

    pub(super) fn report_bad_records(&self, report: &Report) {
        for (partition, line, cause) in &self.bad_records {
            report.undecodable(&partition.label, *line, cause);
        }
    }
}
