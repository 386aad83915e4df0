//! Decides when a cell takes a snapshot, takes it from its beginning to its manifest, and keeps track of where the
//! cell's snapshot topic ends.

use std::time::{Duration, Instant};

use surmise_engine::Cell;
use surmise_event::Version;
use surmise_log::{OffsetSpec, Operation, Topic, Transaction};

use super::chunks::{Chunks, Kind};
use super::position::{CellPosition, Parts, SnapshotManifest};
use super::snapshot_writer::{Place, Places, SnapshotWriter};
use super::state::CellState;
use crate::context::Context;
use crate::error::{NodeError, if_available};
use crate::io::{Io, Now, Pending};
use crate::metadata::DISPATCHERS;
use crate::report::Report;
use crate::report::loaded_bytes;

const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How often a cell looks for more of a snapshot's head.
const HEAD_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A cell that has started from its shares takes its first two snapshots this far apart, so that those can be trimmed.
const FIRST_INTERVAL: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// An unchanged part is written again once this many snapshots' worth has followed it, so that the topic can be
/// trimmed.
const MAX_PART_AGE: u64 = 3;

/// The offset from which the next chunks will be the first committed records of the snapshot topic.
enum ChunkOffset {
    /// The last request, if any, failed at this time.
    Unknown(Option<Instant>),
    Asked(Pending<u64>),
    Known(u64),
}

/// The snapshot that is under way.
struct Saving {
    offset: u64,
    version: Version,
    runs: usize,
    began_at: Instant,
    writer: SnapshotWriter,
    /// When the transaction of parts that is under way began.
    committing_since: Option<Instant>,
    /// No further such transaction begins before this time.
    paused_until: Instant,
}

pub(super) struct Snapshots {
    task_slot: u32,
    next_chunk: ChunkOffset,
    /// When the latest snapshot was taken or loaded.
    taken_at: Instant,
    /// The size of the latest snapshot.
    pub(super) bytes: usize,
    /// How much log a later snapshot would free: of the shard log, and of the catalog log.
    pub(super) log_bytes: usize,
    /// Set if a replay from the latest snapshot would run a statement that has been suspended since.
    pub(super) is_outdated: bool,
    saving: Option<Saving>,
    /// The parts of the older snapshot and of the newer, if this instance wrote them. A snapshot shares parts only with
    /// the one that it replaces, so no damaged part spoils both.
    places: [Places; 2],
    /// How many bytes of parts this instance has written.
    written: u64,
}

impl Snapshots {
    pub(super) fn new(task_slot: u32, bytes: usize, now: Now) -> Self {
        Self {
            task_slot,
            next_chunk: ChunkOffset::Unknown(None),
            taken_at: now.steady,
            bytes,
            log_bytes: 0,
            is_outdated: false,
            saving: None,
            places: Default::default(),
            written: 0,
        }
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

    /// Where the chunks of the next transaction begin, if that is known.
    pub(super) fn chunk_offset(&self) -> Option<u64> {
        if let ChunkOffset::Known(offset) = self.next_chunk { Some(offset) } else { None }
    }

    pub(super) fn can_begin_chunks(&self) -> bool {
        self.chunk_offset().is_some()
    }

    /// As [`Chunks::extend`].
    pub(super) fn write_chunks(&mut self, chunks: &mut Chunks, kind: Kind, bytes: &[u8]) -> Operation {
        self.next_chunk = ChunkOffset::Unknown(None);
        chunks.extend(kind, bytes, self.task_slot)
    }

    /// A last snapshot is not needed for correctness, but makes the next start quicker.
    pub(super) fn is_due(&self, position: &CellPosition, context: &Context, is_stopping: bool, now: Now) -> bool {
        // Waiting for as much log as the state is large keeps snapshots from costing more than the events do.
        let has_read_enough = self.log_bytes > self.bytes.max(context.settings.bytes_between_snapshots);
        let is_old = now.since(self.taken_at).as_secs_f64() >= context.settings.snapshot_interval.seconds();
        let is_worth_it = self.log_bytes > 0 && (has_read_enough || is_old || is_stopping || self.is_outdated);
        self.saving.is_none() && (is_worth_it || position.needs_shares() && now.since(self.taken_at) >= FIRST_INTERVAL)
    }

    /// Begins a snapshot of the state before this offset, which `can_begin_chunks` must allow.
    pub(super) fn begin(&mut self, state: &mut CellState, offset: u64, now: Now, io: &mut Io) {
        let end = self.chunk_offset().expect("the caller has checked");
        let mut reusable = self.places[0].clone();
        reusable.retain(|_, place| self.written - place.written <= MAX_PART_AGE * self.bytes as u64);
        let runs = state.runs();
        let start = Place { offset: end, written: self.written };
        let writer = SnapshotWriter::new(state.begin_snapshot(), reusable, start, io);
        self.saving = Some(Saving {
            offset,
            version: state.version,
            runs,
            began_at: now.steady,
            writer,
            committing_since: None,
            paused_until: now.steady,
        });
        self.log_bytes = 0;
        self.is_outdated = false;
    }

    pub(super) fn is_saving(&self) -> bool {
        self.saving.is_some()
    }

    /// Whether the head is still shared with the engine, which meanwhile copies each key that it changes.
    pub(super) fn is_copying(&self) -> bool {
        self.saving.as_ref().is_some_and(|saving| saving.writer.is_in_head())
    }

    /// Gives up the snapshot that is under way, if one is, so that its memory can be freed. Another is then due.
    pub(super) fn cancel(&mut self, state: &mut CellState) {
        if self.saving.take().is_some() {
            state.driver.cancel_snapshot();
            self.log_bytes += 1;
            self.is_outdated = true;
        }
    }

    /// Takes the snapshot that is under way a step further.
    pub(super) fn step(&mut self, state: &mut CellState, io: &mut Io) -> Result<(), NodeError> {
        let Some(Saving { writer, .. }) = &mut self.saving else { return Ok(()) };
        if writer.step(&mut state.driver)? {
            io.step_again();
        } else if !writer.has_transaction() && !writer.is_done() {
            io.wake_after(HEAD_POLL_INTERVAL);
        }
        Ok(())
    }

    /// The operation that stores the next parts, once there are enough of them.
    pub(super) fn take_parts(&mut self) -> Option<Operation> {
        let parts = self.saving.as_mut().filter(|saving| saving.writer.has_transaction())?.writer.take_parts();
        self.written += parts.byte_len() as u64;
        self.next_chunk = ChunkOffset::Unknown(None);
        Some(Operation::Append(Topic::Snapshots(self.task_slot), parts))
    }

    /// Commits the next parts by themselves, if they are due.
    pub(super) fn commit_parts(&mut self, now: Now, io: &mut Io) {
        let Some(saving) = self.saving.as_mut().filter(|saving| saving.writer.has_transaction()) else { return };
        if now.steady < saving.paused_until && !io.is_stopping() {
            return io.wake_after(saving.paused_until - now.steady);
        }
        saving.committing_since = Some(now.steady);
        io.commit(Vec::from_iter(self.take_parts()));
    }

    /// After a transaction of parts, the log is left to others for as long as that took.
    pub(super) fn committed(&mut self, now: Now) {
        if let Some(saving) = &mut self.saving
            && let Some(since) = saving.committing_since.take()
        {
            saving.paused_until = now.steady + now.since(since).min(MAX_PAUSE);
        }
    }

    pub(super) fn can_finish(&self) -> bool {
        self.saving.as_ref().is_some_and(|saving| saving.writer.is_done()) && self.can_begin_chunks()
    }

    /// Makes the snapshot the position's newer one, which `can_finish` must allow. Returns the operations that store
    /// its hashes and trim what is no longer needed, which must be committed with the position.
    pub(super) fn finish(
        &mut self,
        position: &mut CellPosition,
        cell: Cell,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) -> Result<Transaction, NodeError> {
        let Saving { offset, version, runs, began_at, writer, .. } =
            self.saving.take().expect("the caller has checked");
        tracing::debug!(bytes = writer.bytes, offset, "took a snapshot");
        io.report(Report::TookSnapshot(now.since(began_at), self.written - writer.start.written));
        let mut chunks = Chunks::starting_at(self.chunk_offset().expect("the caller has checked"));
        let append = self.write_chunks(&mut chunks, Kind::Hashes, &writer.hashes);
        let first_offset = writer.places.values().map(|place| place.offset).fold(chunks.first_offset, u64::min);
        let parts = Parts { first_offset, memory: loaded_bytes(writer.bytes, runs), taken_at: now.wall };
        let manifest = SnapshotManifest { offset, version, chunks, parts: Some(parts) };
        position.older = std::mem::replace(&mut position.newer, manifest);
        self.places = [std::mem::take(&mut self.places[1]), writer.places];
        self.taken_at = now.steady;
        self.bytes = writer.bytes;
        // The shard log is kept for the older snapshot of each of its cells, and for each dispatcher's successor.
        let mut keep_from = position.older.offset;
        let mut are_shares_needed = false;
        let layout = context.layout;
        for ((task_slot, other), stored) in (0..).zip(layout.grid.cells()).zip(layout.positions(&context.metadata)?) {
            let dispatcher = DISPATCHERS.get(&context.metadata, task_slot)?.filter(|it| it.layout == layout.epoch);
            keep_from = keep_from.min(dispatcher.map_or(0, |it| it.tail_offsets[cell.shard as usize]));
            let theirs = if other == cell { &*position } else { &stored };
            are_shares_needed |= theirs.needs_shares();
            if other.shard == cell.shard {
                keep_from = keep_from.min(theirs.older.offset);
            }
        }
        let mut transaction = vec![append, Operation::Trim(Topic::Shard(cell.shard), keep_from)];
        // The topic also has the shares that this task slot's cell of the layout before has left.
        if !are_shares_needed {
            let keep_from = position.older.first_offset().min(first_offset);
            transaction.push(Operation::Trim(Topic::Snapshots(self.task_slot), keep_from));
        }
        Ok(transaction)
    }
}
