//! Decides which frames of a shard log count, and computes each source's watermark from those that do.
//!
//! Invariant: every decision is a pure function of the log so far, so a replay and the shard's other cells agree.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use surmise_engine::{CatchUpId, Change};
use surmise_event::{Order, Origin, StreamId, Timestamp, Version};

use crate::frame::{BatchHeader, Sender};
use crate::kept::BlockKey;

/// What a cell has taken from each writer of its shard log. Snapshots store it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Inputs {
    /// The highest epoch of each task slot's dispatcher.
    dispatcher_epochs: BTreeMap<u32, u64>,
    coordinator_epoch: u64,
    sources: BTreeMap<StreamId, SourceInput>,
    /// By the index of the sending cell.
    derived: BTreeMap<u32, DerivedInput>,
    /// For each open catch-up, the round, the block and the offset of the last kept event that it has taken.
    kept: BTreeMap<CatchUpId, (Version, BlockKey, u64)>,
}

/// One source, under one revision of its plan.
#[derive(Default, Serialize, Deserialize)]
struct SourceInput {
    revision: u64,
    partitions: Vec<PartitionInput>,
}

/// How much of a partition's latest batch has been taken. A batch's parts come in order, and may then come again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct PartitionInput {
    sequence: u64,
    /// The batch's events, entries and dead letters before these offsets have been taken.
    pub(super) next_event: u64,
    pub(super) next_entry: u64,
    pub(super) next_letter: u64,
    watermark: Timestamp,
}

impl PartitionInput {
    const NEW: Self =
        Self { sequence: 0, next_event: 0, next_entry: 0, next_letter: 0, watermark: Timestamp::BEGINNING };
}

/// The rows that have been taken from another cell's latest record. A cell that restarts sends its uncommitted rows
/// again, and within one record it may send them in another order.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct DerivedInput {
    offset: u64,
    rows: HashSet<(Option<CatchUpId>, StreamId, (Origin, u64))>,
}

impl DerivedInput {
    /// Returns whether the row is new, to this catch-up or else to the shared engine.
    pub(super) fn take(&mut self, catch_up: Option<CatchUpId>, row: &Order) -> bool {
        self.rows.insert((catch_up, row.stream, row.source_event()))
    }
}

/// Raises `highest` to `epoch`, and returns whether that is the highest.
fn is_current(highest: &mut u64, epoch: u64) -> bool {
    *highest = epoch.max(*highest);
    *highest == epoch
}

impl Inputs {
    pub(super) fn apply(&mut self, change: &Change) {
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.sources.remove(&source.id);
        }
        for source in change.added.iter().filter(|statement| statement.source().is_some()) {
            self.sources.entry(source.id).or_default();
        }
        for closed in change.catch_ups.iter().filter(|it| it.new.is_none()).flat_map(|it| &it.old) {
            self.kept.remove(&closed.id);
        }
    }

    /// Notes a kept event at this place in its catch-up's reading, and returns whether it is new.
    pub(super) fn take_kept(&mut self, catch_up: CatchUpId, place: (Version, BlockKey, u64)) -> bool {
        let is_new = self.kept.get(&catch_up).is_none_or(|last| place > *last);
        if is_new {
            self.kept.insert(catch_up, place);
        }
        is_new
    }

    /// Notes a frame of this dispatcher, and returns whether it counts.
    pub(super) fn admits_dispatcher(&mut self, sender: Sender) -> bool {
        is_current(self.dispatcher_epochs.entry(sender.task_slot).or_default(), sender.epoch)
    }

    /// Notes a frame of the coordinator with this epoch, and returns whether it counts.
    pub(super) fn admits_coordinator(&mut self, epoch: u64) -> bool {
        is_current(&mut self.coordinator_epoch, epoch)
    }

    /// Notes a part of a batch. Returns how much of the batch has been taken, or `None` if the part does not count.
    pub(super) fn admit_part(&mut self, batch: &BatchHeader) -> Option<&mut PartitionInput> {
        if !self.admits_dispatcher(batch.sender) {
            return None;
        }
        let source = self.sources.get_mut(&batch.source).filter(|source| source.revision <= batch.revision)?;
        // Every batch of an earlier revision is whole by now, and each partition sends its watermark anew.
        if std::mem::replace(&mut source.revision, batch.revision) < batch.revision {
            source.partitions.clear();
        }
        source.partitions.resize(batch.partition_count as usize, PartitionInput::NEW);
        let partition = source.partitions.get_mut(batch.partition as usize)?;
        let sequence = batch.progress.sequence;
        if sequence > partition.sequence {
            *partition = PartitionInput { sequence, watermark: partition.watermark, ..PartitionInput::NEW };
        }
        Some(partition).filter(|partition| partition.sequence == sequence)
    }

    /// Takes the watermark of a batch whose last part was admitted. Returns the source's watermark if that has risen.
    pub(super) fn finish_batch(&mut self, batch: &BatchHeader) -> Option<Timestamp> {
        let partitions = &mut self.sources.get_mut(&batch.source)?.partitions;
        let least = |partitions: &[PartitionInput]| partitions.iter().map(|partition| partition.watermark).min();
        let before = least(partitions);
        let watermark = &mut partitions.get_mut(batch.partition as usize)?.watermark;
        *watermark = batch.progress.time.watermark.watermark.max(*watermark);
        least(partitions).filter(|&after| Some(after) > before)
    }

    /// Notes a frame of the rows that a cell made from its record at `offset`. Returns `None` if all have been taken.
    pub(super) fn admit_rows(&mut self, cell: u32, offset: u64) -> Option<&mut DerivedInput> {
        let input = self.derived.entry(cell).or_default();
        if offset > input.offset {
            *input = DerivedInput { offset, rows: HashSet::default() };
        }
        Some(input).filter(|input| input.offset == offset)
    }
}
