//! Reads the entries of a looked-up stream from its topic, for trials and for compaction.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use surmise_dataflow::kept::{Kept, KeptEvents, KeptInput, Limits, Use};
use surmise_dataflow::{NodeError, topic_of};
use surmise_engine::{Entry, Statement};
use surmise_event::Timestamp;
use surmise_log::{Fetched, LogError};

use crate::shared::Shared;

const READ_BYTES: usize = 1 << 20;

impl Shared {
    /// Reads some of a partition's records, from the start of these offsets. Blocks on the log.
    pub(crate) fn read_kept(
        &self,
        stream: &Statement,
        partition: u32,
        offsets: Range<u64>,
    ) -> Result<Fetched, LogError> {
        self.log.read(&topic_of(self.log.capabilities(), stream, partition), offsets.start, READ_BYTES)
    }

    /// Passes on the entries before these offsets. Returns false if the deadline has cut that short. Blocks on the log.
    pub(crate) fn read_entries(
        &self,
        stream: &Arc<Statement>,
        ends: &[u64],
        deadline: Option<Instant>,
        mut on_entry: impl FnMut(Entry),
    ) -> Result<bool, NodeError> {
        let offsets = ends.iter().map(|&end| 0..end).collect();
        let log = Some(self.log.capabilities().clone());
        let input = KeptInput::new(stream, offsets, Use::Entries { is_timed: false }, log, &self.settings.schemas);
        let mut kept = KeptEvents::new(vec![input], Limits::of_whole(Timestamp::END, 0), None);
        let mut on_kept = |kept: Kept<'_>| {
            if let Kept::Entry(entry) = kept {
                on_entry(entry);
            }
        };
        while !kept.step(&|stream, partition, offsets| self.read_kept(stream, partition, offsets), &mut on_kept)? {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
