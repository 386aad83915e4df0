//! How a new instance of a dispatcher finds out what its predecessors wrote after their last checkpoint.
//!
//! 1. It commits a new epoch, and appends a claim to every shard log. From its claim on, a cell ignores the frames of
//!    earlier epochs, so an instance that still runs can add nothing more.
//! 2. It reads the tails of the shard logs, up to where they ended once all the claims were in place.
//! 3. Each partition goes on from its last batch of which some cell has taken a part. Batches up to that one which some
//!    cell lacks are dispatched again, under the conditions that their headers give.

use std::collections::BTreeMap;

use surmise_event::StreamId;
use surmise_log::{LogError, MetadataStore, Topic};

use super::shard_ends::ask_for_ends;
use crate::context::Context;
use crate::error::NodeError;
use crate::frame::{BatchHeader, Frame, FrameWriter, Sender};
use crate::io::{FeedHandle, Io, Pending};
use crate::metadata::{Attempt, DISPATCHERS, DispatcherState, Layout, PartitionProgress};

/// Whether the worker's layout is the latest, and this node has the last progress of the layout before.
pub(crate) fn has_inherited(context: &Context) -> Result<bool, NodeError> {
    let Context { layout, metadata, log, .. } = context;
    let Some(origin) = layout.origin(metadata)? else {
        return Ok(layout.epoch == 0 && Layout::latest(metadata, log)? == *layout);
    };
    have_stopped(origin.layout, origin.attempt, metadata)
}

/// Whether every dispatcher of the layout has stopped for this rescale.
pub(crate) fn have_stopped(layout: Layout, attempt: Attempt, store: &MetadataStore) -> Result<bool, NodeError> {
    let has_stopped = |state: DispatcherState| state.layout > layout.epoch || state.stopped_for == Some(attempt);
    (0..layout.grid.cell_count())
        .try_fold(true, |all, slot| Ok(all && DISPATCHERS.get(store, slot)?.is_some_and(has_stopped)))
}

/// A dispatcher's recovery. Call `step` until it returns a state, and then `take_inheritance`.
#[derive(Default)]
pub struct Takeover {
    stage: Stage,
    inheritance: Inheritance,
}

#[derive(Default)]
enum Stage {
    #[default]
    Starting,
    /// The task slot has had no dispatcher in this layout, so its tails start where the shard logs end.
    FindingFirstTails(Pending<Vec<u64>>),
    CommittingEpoch(DispatcherState),
    /// The claims are appended before this stage's first step.
    Claimed(DispatcherState),
    FindingEnds(DispatcherState, Pending<Vec<u64>>),
    ReadingTails(DispatcherState, Vec<Tail>),
}

/// The part of one shard log that has yet to be read.
struct Tail {
    feed: FeedHandle,
    end: u64,
    /// The highest epoch of this task slot so far, below which the shard's cells ignore frames.
    claimed_epoch: u64,
}

impl Takeover {
    /// Returns this instance's committed state once the tails have been read.
    pub(super) fn step(
        &mut self,
        context: &Context,
        task_slot: u32,
        io: &mut Io,
    ) -> Result<Option<DispatcherState>, NodeError> {
        let layout = context.layout.epoch;
        let claim = |epoch, io: &mut Io| {
            let mut frames = FrameWriter::new(context);
            frames.broadcast(&Frame::Claim(Sender { task_slot, epoch }));
            io.append(frames.take());
        };
        let commit_epoch = |state: DispatcherState, io: &mut Io| {
            io.commit(vec![DISPATCHERS.set(task_slot, &state)]);
            Stage::CommittingEpoch(state)
        };
        self.stage = match &mut self.stage {
            Stage::Starting if !has_inherited(context)? => return Ok(None),
            Stage::Starting => match DISPATCHERS.get(&context.metadata, task_slot)?.filter(|it| it.layout == layout) {
                Some(state) => commit_epoch(DispatcherState { epoch: state.epoch + 1, ..state }, io),
                None => Stage::FindingFirstTails(ask_for_ends(context, io)),
            },
            Stage::FindingFirstTails(ends) => {
                let Some(ends) = ends.get().transpose()? else { return Ok(None) };
                let tail_offsets = ends.clone();
                commit_epoch(DispatcherState { layout, stopped_for: None, epoch: 1, tail_offsets, tail_epoch: 1 }, io)
            }
            Stage::CommittingEpoch(_) if io.is_committing() => return Ok(None),
            Stage::CommittingEpoch(state) if state.epoch == 1 => {
                // A cell takes a claim to mean that events have piled up, through no statement's fault.
                if layout > 0 {
                    claim(state.epoch, io);
                }
                return Ok(Some(state.clone()));
            }
            Stage::CommittingEpoch(state) => {
                claim(state.epoch, io);
                io.step_again();
                Stage::Claimed(state.clone())
            }
            Stage::Claimed(state) => Stage::FindingEnds(state.clone(), ask_for_ends(context, io)),
            Stage::FindingEnds(state, ends) => {
                let Some(ends) = ends.get().transpose()? else { return Ok(None) };
                let ranges = (0..).zip(state.tail_offsets.iter().zip(ends));
                // A tail of one record has only this instance's claim.
                let tails =
                    ranges.filter(|(_, (start, end))| **end > **start + 1).map(|(shard, (&start, &end))| Tail {
                        feed: io.open(Topic::Shard(shard), start, context.settings.batching.read_bytes),
                        end,
                        claimed_epoch: state.tail_epoch,
                    });
                let tails = tails.collect();
                io.step_again();
                Stage::ReadingTails(state.clone(), tails)
            }
            Stage::ReadingTails(state, tails) => {
                let own = Sender { task_slot, epoch: state.epoch };
                for mut tail in std::mem::take(tails) {
                    if !tail.read(own, context.layout, &mut self.inheritance, io)? {
                        tails.push(tail);
                    }
                }
                return Ok(tails.is_empty().then(|| state.clone()));
            }
        };
        Ok(None)
    }

    pub(super) fn take_inheritance(&mut self) -> Inheritance {
        std::mem::take(&mut self.inheritance)
    }
}

impl Tail {
    /// Adds the batches that have arrived to `inheritance`. Returns whether the tail has been read to its end.
    fn read(
        &mut self,
        own: Sender,
        layout: Layout,
        inheritance: &mut Inheritance,
        io: &mut Io,
    ) -> Result<bool, NodeError> {
        let fetched = match self.feed.take() {
            // Only a successor's checkpoint lets the cells trim a tail.
            Err(LogError::Gap { .. }) => return Err(LogError::Fenced.into()),
            fetched => fetched?,
        };
        let Some(fetched) = fetched else { return Ok(false) };
        for record in fetched.records() {
            let (sender, part) = match Frame::decode(record.bytes, layout)? {
                Some((Frame::Claim(sender), _)) => (sender, None),
                Some((Frame::Part { batch, is_last, .. }, _)) => (batch.sender, Some((batch, is_last))),
                _ => continue,
            };
            if sender.task_slot != own.task_slot {
                continue;
            }
            if sender.epoch > own.epoch {
                return Err(LogError::Fenced.into());
            }
            self.claimed_epoch = self.claimed_epoch.max(sender.epoch);
            if let Some((batch, is_last)) = part {
                inheritance.add(*batch, sender.epoch == self.claimed_epoch, is_last);
            }
        }
        io.step_again();
        Ok(fetched.next_offset >= self.end)
    }
}

/// The batches in the tails, by source, partition and the partition's epoch, and then by sequence number.
#[derive(Default)]
pub(super) struct Inheritance(BTreeMap<(StreamId, u32, u64), BTreeMap<u64, FoundBatch>>);

struct FoundBatch {
    /// The header that the latest instance wrote. An earlier one may have used the same number, unseen, for a batch
    /// that no cell took.
    header: BatchHeader,
    /// How many shards have taken all their parts from that instance.
    finished_shards: u32,
    /// Whether any shard has taken a part from any instance.
    is_begun: bool,
}

/// What one partition takes over.
#[derive(Default)]
pub(super) struct PartitionInheritance {
    /// The progress after the last batch, if that is later than the saved progress.
    pub(super) progress: Option<PartitionProgress>,
    /// The batches to dispatch again, in order.
    pub(super) redo: Vec<BatchHeader>,
}

impl Inheritance {
    /// Notes one part of a batch. `is_taken` is false if the shard's cells ignore it.
    fn add(&mut self, header: BatchHeader, is_taken: bool, is_last: bool) {
        let epoch = header.sender.epoch;
        let batches = self.0.entry((header.source, header.partition, header.progress.epoch)).or_default();
        let new = || FoundBatch { header: header.clone(), finished_shards: 0, is_begun: false };
        let found = batches.entry(header.progress.sequence).or_insert_with(new);
        if epoch > found.header.sender.epoch {
            *found = FoundBatch { is_begun: found.is_begun, ..new() };
        }
        found.is_begun |= is_taken;
        found.finished_shards += u32::from(is_taken && is_last && epoch == found.header.sender.epoch);
    }

    pub(super) fn take(&mut self, source: StreamId, partition: u32, saved: &PartitionProgress) -> PartitionInheritance {
        let mut batches = self.0.remove(&(source, partition, saved.epoch)).unwrap_or_default();
        let mut batches = Vec::from_iter(batches.split_off(&(saved.sequence + 1)).into_values());
        batches.truncate(batches.iter().rposition(|batch| batch.is_begun).map_or(0, |last| last + 1));
        let progress = batches.last().map(|last| last.header.progress);
        let unfinished = batches.into_iter().filter(|batch| batch.finished_shards < batch.header.shard_count);
        let redo = unfinished.map(|batch| batch.header).filter(|header| header.conditions.is_some());
        PartitionInheritance { progress, redo: redo.collect() }
    }
}
