//! Some events of one input, decoded and dealt out to the lanes.

use std::sync::Arc;

use surmise_engine::Router;
use surmise_event::{Batch, EventRef, StreamId, Timestamp};
use surmise_format::{Chunk, DecodeError};

use super::inputs::{Partition, Undecoded};
use super::report::Report;

/// Where time stands once a block's events have been given.
#[derive(Clone, Copy)]
pub(super) struct Passage {
    pub(super) stream: StreamId,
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
    /// How many of the first events no later one goes before.
    pub(super) in_turn: usize,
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

    pub(super) fn deal(&mut self, router: &Router, lanes: usize) {
        self.shares.resize(lanes, Vec::new());
        self.shares.iter_mut().for_each(Vec::clear);
        let Some(Passage { stream, unrivalled, .. }) = self.passage else { return };
        let has_null = |column: usize, event: &EventRef<'_>| event.values()[column].is_null();
        let keys = router.key_columns(stream);
        self.null_keys = self.events.iter().filter(|event| keys.iter().any(|&key| has_null(key, event))).count() as u64;
        if let [only] = &mut self.shares[..] {
            only.extend(0..self.events.len() as u32);
        } else {
            let mut wanted = Vec::new();
            for (event, place) in self.events.iter().zip(0..) {
                router.route(stream, event.values(), &mut wanted);
                wanted.iter().for_each(|&lane| self.shares[lane as usize].push(place));
            }
        }
        let mut limit = unrivalled;
        self.in_turn = self.events.len();
        for (place, header) in self.events.headers().iter().enumerate().rev() {
            if header.order.time < limit {
                limit = Timestamp::just_after(header.order.time.micros());
            } else {
                self.in_turn = place;
            }
        }
    }

    pub(super) fn report_bad_records(&self, report: &Report) {
        self.bad_records.iter().for_each(|(partition, line, cause)| report.bad_record(&partition.label, *line, cause));
    }
}
