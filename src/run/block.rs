//! Some events of one input, decoded and dealt out to the lanes.

use std::sync::Arc;

use surmise_engine::{Grid, Router};
use surmise_event::{Batch, StreamId, Timestamp, Value};
use surmise_format::{Chunk, DecodeError};

use super::inputs::{Partition, Undecoded};
use super::report::Report;

/// How the events are shared among lanes.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    /// Each lane is a row of this grid.
    ByKey(Grid),
    /// Each of this many has all the statements, which remember nothing, and takes what its own thread decodes.
    ByBlock(usize),
}

impl Sharing {
    pub(super) const NONE: Self = Self::ByKey(Grid::SINGLE);

    pub(super) fn lanes(self) -> usize {
        match self {
            Self::ByKey(grid) => grid.rows as usize,
            Self::ByBlock(lanes) => lanes,
        }
    }

    pub(super) fn grid(self) -> Grid {
        if let Self::ByKey(grid) = self { grid } else { Grid::SINGLE }
    }
}

/// Where time stands once a block's events have been given.
#[derive(Clone, Copy)]
pub(super) struct Passage {
    pub(super) stream: StreamId,
    /// The mark is then only the block's latest time, which a later block may prove wrong.
    pub(super) is_trusted: bool,
    pub(super) mark: Timestamp,
    /// The least of all streams' marks.
    pub(super) least: Timestamp,
    /// No later block has an event that goes before one of this block's that is before this time.
    pub(super) unrivalled: Timestamp,
}

/// Filling it again reuses its memory.
#[derive(Default)]
pub(super) struct Block {
    pub(super) events: Batch,
    pub(super) passage: Option<Passage>,
    /// For each lane, the places of the events that it needs.
    pub(super) shares: Vec<Vec<u32>>,
    /// For each event, a bit for each lane that needs it.
    wanted: Vec<u64>,
    /// How many of the first events no later one goes before.
    pub(super) in_turn: usize,
    pub(super) earliest: Option<Timestamp>,
    latest: Option<Timestamp>,
    pub(super) null_keys: u64,
    pub(super) bad_records: Vec<(Arc<Partition>, u64, DecodeError)>,
}

impl Block {
    pub(super) fn decode(&mut self, chunk: &Chunk, undecoded: &Undecoded) {
        let Undecoded { partition, first_offset, not_before } = undecoded;
        let stamp = |index| partition.stamp(first_offset + index, Partition::time_of(first_offset + index));
        let refuse = |line, cause| self.bad_records.push((partition.clone(), line, cause));
        partition.decoder.decode_chunk(chunk, *not_before, stamp, &mut self.events, refuse);
    }

    pub(super) fn deal(&mut self, router: &Router, sharing: Sharing, thread: usize) {
        let lanes = sharing.lanes();
        self.shares.resize(lanes, Vec::new());
        self.shares.iter_mut().for_each(Vec::clear);
        self.find_times();
        let Some(passage) = self.passage else { return };
        let keys = router.key_columns(passage.stream);
        let has_null = |values: &&[Value]| keys.iter().any(|&key| values[key].is_null());
        self.null_keys = if keys.is_empty() { 0 } else { self.events.rows().filter(has_null).count() as u64 };
        match &mut self.shares[..] {
            [only] => only.extend(0..self.events.len() as u32),
            shares if let Sharing::ByBlock(_) = sharing => {
                // An instant that other blocks may have too goes to the first lane, where its equal rows are counted.
                let is_own = |time| passage.is_trusted && self.earliest < Some(time) && Some(time) < self.latest;
                for (time, place) in self.events.times().zip(0..) {
                    shares[if is_own(time) { thread % lanes } else { 0 }].push(place);
                }
            }
            shares => {
                // Routed first and dealt after, so that no event's lookups wait for those of the one before.
                self.wanted.clear();
                self.wanted.extend(router.route_all(passage.stream, self.events.rows()));
                for (lane, share) in shares.iter_mut().enumerate() {
                    share.resize(self.wanted.len(), 0);
                    let mut count = 0;
                    for (lanes, place) in self.wanted.iter().zip(0..) {
                        share[count] = place;
                        count += (lanes >> lane & 1) as usize;
                    }
                    share.truncate(count);
                }
            }
        }
    }

    fn find_times(&mut self) {
        let Some(passage) = &mut self.passage else { return };
        let times = || self.events.times();
        let is_sorted = times().is_sorted();
        (self.earliest, self.latest) =
            if is_sorted { (times().next(), times().next_back()) } else { (times().min(), times().max()) };
        if passage.is_trusted
            && let Some(latest) = self.latest.filter(|&latest| latest > passage.mark)
        {
            passage.mark = latest;
            passage.unrivalled = Timestamp::just_after(latest.micros());
        }
        let mut limit = passage.unrivalled;
        self.in_turn = self.events.len();
        if is_sorted && self.latest < Some(limit) {
            return;
        }
        for (place, time) in times().enumerate().rev() {
            if time < limit {
                limit = Timestamp::just_after(time.micros());
            } else {
                self.in_turn = place;
            }
        }
    }

    pub(super) fn report_bad_records(&self, report: &Report) {
        self.bad_records.iter().for_each(|(partition, line, cause)| report.undecodable(&partition.label, *line, cause));
    }
}
