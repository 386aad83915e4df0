//! Decides when a cell takes a snapshot, and keeps track of where the cell's snapshot topic ends.

use std::time::{Duration, Instant};

use surmise_engine::Cell;
use surmise_log::{OffsetSpec, Operation, Topic, Transaction};

use super::position::{CELL_POSITIONS, CellPosition, Chunks, SnapshotManifest};
use super::state::CellState;
use crate::context::Context;
use crate::error::{NodeError, if_available};
use crate::io::{Io, Now, Pending};
use crate::metadata::DISPATCHERS;

const RETRY_DELAY: Duration = Duration::from_millis(500);

/// The offset from which the next chunks will be the first committed records of the snapshot topic.
enum ChunkOffset {
    /// The last request, if any, failed at this time.
    Unknown(Option<Instant>),
    Asked(Pending<u64>),
    Known(u64),
}

pub(super) struct Snapshots {
    task_slot: u32,
    next_chunk: ChunkOffset,
    /// When the latest snapshot was taken or loaded.
    taken_at: Instant,
    /// The size of the latest snapshot.
    pub(super) bytes: usize,
    /// How much of the shard log has been read since.
    pub(super) log_bytes: usize,
}

impl Snapshots {
    pub(super) fn new(task_slot: u32, bytes: usize, now: Now) -> Self {
        Self { task_slot, next_chunk: ChunkOffset::Unknown(None), taken_at: now.steady, bytes, log_bytes: 0 }
    }

    /// Finds the end of the snapshot topic. It is not asked for during a commit, which may be adding chunks.
    pub(super) fn update(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError> {
        let topic = Topic::Snapshots(self.task_slot);
        match &self.next_chunk {
            &ChunkOffset::Unknown(failed_at) if !io.is_committing() && now.is_past(failed_at, RETRY_DELAY) => {
                self.next_chunk = ChunkOffset::Asked(io.ask(move |log| Ok(log.offset(&topic, OffsetSpec::End)?)));
            }
            ChunkOffset::Asked(end) if let Some(end) = end.get() => {
                let end = if_available(end)?.copied();
                self.next_chunk = end.map_or(ChunkOffset::Unknown(Some(now.steady)), ChunkOffset::Known);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn can_begin_chunks(&self) -> bool {
        matches!(self.next_chunk, ChunkOffset::Known(_))
    }

    /// Appends bytes to `chunks`, or to new chunks, which `can_begin_chunks` must allow.
    pub(super) fn write_chunks(&mut self, chunks: Option<Chunks>, bytes: &[u8]) -> (Chunks, Operation) {
        let next_chunk = std::mem::replace(&mut self.next_chunk, ChunkOffset::Unknown(None));
        let mut chunks = chunks.unwrap_or_else(|| {
            let ChunkOffset::Known(offset) = next_chunk else { unreachable!("the caller has checked") };
            Chunks::starting_at(offset)
        });
        let append = chunks.extend(bytes, self.task_slot);
        (chunks, append)
    }

    /// A last snapshot is not needed for correctness, but makes the next start quicker.
    pub(super) fn is_due(&self, context: &Context, is_stopping: bool, now: Now) -> bool {
        // Waiting for as much log as the state is large keeps snapshots from costing more than the events do.
        let has_read_enough = self.log_bytes > self.bytes.max(context.settings.bytes_between_snapshots);
        let is_old = now.since(self.taken_at).as_secs_f64() >= context.settings.snapshot_interval.seconds();
        self.log_bytes > 0 && (has_read_enough || is_old || is_stopping)
    }

    /// Makes a snapshot at the position's offset its newer one. Returns the operations that store the snapshot and trim
    /// what is no longer needed, which must be committed with the position.
    pub(super) fn take(
        &mut self,
        state: &mut CellState,
        position: &mut CellPosition,
        cell: Cell,
        context: &Context,
        now: Now,
    ) -> Result<Transaction, NodeError> {
        let bytes = state.snapshot();
        tracing::debug!(bytes = bytes.len(), offset = position.offset, "took a snapshot");
        let (chunks, append) = self.write_chunks(None, &bytes);
        let manifest = SnapshotManifest { offset: position.offset, version: state.version, chunks };
        position.older = std::mem::replace(&mut position.newer, manifest);
        self.taken_at = now.steady;
        self.bytes = bytes.len();
        self.log_bytes = 0;
        // The shard log is kept for the older snapshot of each of its cells, and for each dispatcher's successor.
        let mut keep_from = position.older.offset;
        for (task_slot, other) in (0..).zip(context.grid().cells()) {
            let dispatcher = DISPATCHERS.get(&context.metadata, task_slot)?;
            keep_from = keep_from.min(dispatcher.map_or(0, |it| it.tail_offsets[cell.shard as usize]));
            if other.shard == cell.shard && other != cell {
                keep_from =
                    keep_from.min(CELL_POSITIONS.get(&context.metadata, task_slot)?.unwrap_or_default().older.offset);
            }
        }
        let trim_snapshots = Operation::Trim(Topic::Snapshots(self.task_slot), position.older.chunks.first_offset);
        Ok(vec![append, trim_snapshots, Operation::Trim(Topic::Shard(cell.shard), keep_from)])
    }
}
