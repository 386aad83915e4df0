//! The records that workers keep in the log's metadata store. Every node has the store in memory, so a record is both a
//! worker's saved position and its message to the other workers.

mod catch_ups;
mod format_1;
mod layout;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_engine::{Completeness, Overrun, PartitionProfile, PartitionTime, PartitionWatermark, Timeline};
use surmise_event::{Duration, StreamId, Text, Timestamp, Version};
use surmise_log::MetadataStore;

use crate::error::NodeError;
use crate::table::{Table, TableKey};
pub(crate) use catch_ups::{BIRTHS, MAX_CUT_LEAD, ROUNDS};
pub use catch_ups::{LOADS, READINGS, READY, Reading, due_steps};
pub(crate) use layout::{Attempt, Phase, Rescale};
pub use layout::{GRID_CHOICE, GridChoice, LAYOUT, Layout, MAX_CELLS, RESCALE, size_of_grid};

/// The other partitions of a stream must learn at once of this much more disorder.
const URGENT_DISORDER: Duration = Duration::from_micros(500_000);

pub const APPLIED: Table<(), AppliedState> = Table::with_migration(1, format_1::applied_state);
/// The own watermark of each timeline that has moved on without its idle sources.
pub(crate) const TIMELINES: Table<(), Vec<(Arc<Timeline>, Timestamp)>> = Table::new(2);
pub const SOURCE_PLANS: Table<StreamId, SourcePlan> = Table::with_migration(3, format_1::source_plan);
pub const START_TIMES: Table<Version, StartTimes> = Table::new(4);
pub const PROGRESS: Table<ProgressKey, PartitionProgress> = Table::with_migration(5, format_1::partition_progress);
/// By task slot.
pub const SUSPENSIONS: Table<u32, CellSuspensions> = Table::new(7);
/// The streams whose edges may be suppressing readings.
pub const SUPPRESSED_STREAMS: Table<(), BTreeSet<StreamId>> = Table::new(13);
/// By task slot.
pub(crate) const DISPATCHERS: Table<u32, DispatcherState> = Table::new(14);
/// By the stream that was published to.
pub const COMPLETIONS: Table<StreamId, Completion> = Table::new(15);

/// A partition has another dispatcher in each layout, and only one writer may set a key. So each layout has keys of its
/// own, all of which its dispatchers set when they stop.
#[derive(Clone, Copy, Debug)]
pub struct ProgressKey {
    pub(crate) layout: u32,
    pub(crate) source: StreamId,
    pub(crate) partition: u32,
}

impl ProgressKey {
    const SOURCE_BITS: u32 = 40;
}

impl TableKey for ProgressKey {
    fn to_parts(self) -> (u64, u32) {
        (u64::from(self.layout) << Self::SOURCE_BITS | self.source.0, self.partition)
    }

    fn from_parts(id: u64, partition: u32) -> Self {
        Self { layout: (id >> Self::SOURCE_BITS) as u32, source: StreamId(id % (1 << Self::SOURCE_BITS)), partition }
    }
}

/// A publisher's word that a stream's history is complete. It holds until the stream's next event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    pub completeness: Completeness,
    pub topic: Text,
    /// Where each partition ended.
    pub ends: Vec<u64>,
}

/// The catalog version whose barrier the coordinator has placed. It follows the plans in the coordinator's
/// transaction, so a reader that sees it has seen those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppliedState {
    pub version: Version,
    /// Grows with each new instance of the coordinator.
    pub(crate) epoch: u64,
}

/// What a task slot's dispatcher leaves for its successor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DispatcherState {
    /// The epoch of the layout. The other fields mean nothing in a later one.
    pub(crate) layout: u32,
    /// The last rescale that the dispatcher has stopped for. Its saved progress then covers all its batches.
    pub(crate) stopped_for: Option<Attempt>,
    /// Grows with each new instance of the dispatcher.
    pub(crate) epoch: u64,
    /// For each shard log, where its **tail** starts: every batch that the saved progress does not cover is in the
    /// tails.
    pub(crate) tail_offsets: Vec<u64>,
    /// An epoch that had claimed every shard log before its tail.
    pub(crate) tail_epoch: u64,
}

/// For each timeline that gained order-dependent statements in one catalog version, the time after which those
/// statements see every event.
pub(crate) type StartTimes = Vec<(Arc<Timeline>, Timestamp)>;

/// The state in which a dispatcher starts a partition that has no stored progress.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionStart {
    /// Stored progress of another epoch is ignored, since it belongs to an earlier partition with the same number.
    pub epoch: u64,
    pub offset: u64,
    pub watermark: PartitionWatermark,
    /// The catalog version at which the partition was found.
    pub version: Version,
}

/// What the coordinator tells the dispatchers about one source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourcePlan {
    /// The epoch for new partitions. It grows when the source loses partitions or switches to another topic.
    pub epoch: u64,
    /// Grows whenever `partitions` changes, which happens only while all of them are stopped.
    pub revision: u64,
    /// Set while the partitions are to stop, so that their number can change to this.
    pub next_count: Option<u32>,
    /// The catalog version since which the source has read its current topic.
    pub version: Version,
    pub partitions: Vec<PartitionStart>,
    /// Events published before this time were skipped. `None` if no events were skipped.
    pub start_time: Option<Timestamp>,
    /// Set while the start offsets are unknown because the topic was unreachable or forbidden: the time to start
    /// reading from.
    pub pending_start_time: Option<Timestamp>,
    /// The watermark that an idle partition should adopt, so that it does not hold event time back.
    pub wanted_watermark: PartitionWatermark,
    /// Every timeline that reads the source has moved this far on its own.
    pub min_timeline_watermark: Timestamp,
    /// Whether an idle partition, of this source or of one on the same timeline, takes its time from the saved
    /// progress.
    pub is_followed: bool,
    /// The latest event time that any partition has seen.
    pub max_event_time: Timestamp,
    /// Set if the source's events must wait in the cells: the watermark before which none waits, and the slowest stream
    /// that they wait for.
    pub waits_for: Option<(Timestamp, StreamId)>,
    /// The same, for the waits alone that the source's partitions may be paused for.
    pub pauses_for: Option<(Timestamp, StreamId)>,
    /// The greatest disorder that any partition has shown lately.
    pub disorder: Duration,
    /// Whether all of a complete history has been read, so that no partition need wait to be idle.
    pub is_complete: bool,
}

/// What a dispatcher reports about one partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionProgress {
    /// The epoch of the partition's [`PartitionStart`].
    pub epoch: u64,
    /// How many batches of the partition are in the shard logs.
    pub sequence: u64,
    /// The events before this offset are in the shard logs.
    pub offset: u64,
    /// A time by which the partition is known to have had records. If the log later finds none by that time, the topic
    /// was deleted and recreated.
    pub had_records_by: Option<Timestamp>,
    /// The partition's watermark and latest event time.
    pub time: PartitionTime,
    pub profile: PartitionProfile,
    /// The offset after the partition's last event.
    pub events_end: u64,
    /// The furthest time that statements were allowed to advance to while the partition was idle. Those statements may
    /// have been deleted since.
    pub max_overtaken_to: Timestamp,
    /// Whether the partition has been silent, or has had no events for an explicit `idle`, and the log has confirmed
    /// that none is unread.
    pub is_idle: bool,
    /// Whether reading is paused because too many of the partition's events wait for slower partitions.
    pub is_held_up: bool,
    /// Whether the partition is known to have unread records.
    pub has_backlog: bool,
    /// The partition has stopped at the barrier of this catalog version, and is not read until the coordinator
    /// has placed that barrier.
    pub barrier_version: Version,
    /// The partition has stopped for a change of the partitions, and is not read while its plan has this revision.
    pub stopped_revision: Option<u64>,
    /// About how many of the partition's events wait for a watermark in the cells.
    pub waiting_events: u64,
    pub events: u64,
    pub dead_letters: u64,
    /// How many of the dead letters were late events.
    pub late: u64,
    /// How many events a statement skipped because its key was null.
    pub null_keys: u64,
}

impl PartitionProgress {
    /// Whether others wait for this report, so that it must not be delayed. `previous` is the report before it, and
    /// `max_waiting` is the partition's share of the events that may wait in the cells.
    pub(crate) fn is_urgent(&self, previous: &Self, max_waiting: u64) -> bool {
        let state = |it: &Self| (it.is_idle, it.is_held_up, it.barrier_version, it.stopped_revision);
        let has_adopted_a_watermark = self.is_idle && self.time.watermark != previous.time.watermark;
        let is_filling_up = self.waiting_events > max_waiting / 2 && self.offset != previous.offset;
        let has_more_disorder = self.profile.disorder() > previous.profile.disorder().plus(URGENT_DISORDER);
        state(self) != state(previous) || has_more_disorder || has_adopted_a_watermark || is_filling_up
    }
}

impl SourcePlan {
    /// One partition's share of the source's events that may wait in the cells.
    pub(crate) fn max_waiting(&self, max_waiting_events: usize) -> u64 {
        (max_waiting_events / self.partitions.len().max(1)) as u64
    }

    /// A partition's stored progress, or its starting state if none is stored for its epoch.
    pub fn progress(
        &self,
        store: &MetadataStore,
        source: StreamId,
        partition: u32,
    ) -> Result<PartitionProgress, NodeError> {
        let PartitionStart { epoch, offset, watermark, version } = self.partitions[partition as usize];
        let latest = LAYOUT.get(store, ())?.map_or(0, |layout| layout.epoch);
        let of = |layout| PROGRESS.get(store, ProgressKey { layout, source, partition }).transpose();
        let stored = (latest.saturating_sub(1)..=latest).rev().find_map(of).transpose()?;
        Ok(stored.filter(|progress| progress.epoch == epoch).unwrap_or(PartitionProgress {
            epoch,
            sequence: 0,
            had_records_by: None,
            offset,
            time: PartitionTime::new(watermark),
            profile: PartitionProfile::default(),
            events_end: 0,
            max_overtaken_to: watermark.timeline_watermark,
            is_idle: false,
            is_held_up: false,
            has_backlog: false,
            barrier_version: version,
            stopped_revision: None,
            waiting_events: 0,
            events: 0,
            dead_letters: 0,
            late: 0,
            null_keys: 0,
        }))
    }

    pub fn all_progress(&self, store: &MetadataStore, source: StreamId) -> Result<Vec<PartitionProgress>, NodeError> {
        (0..self.partitions.len() as u32).map(|partition| self.progress(store, source, partition)).collect()
    }
}

/// The task slot whose dispatcher reads a partition. Stored progress depends on this rule, so it must never change.
pub fn task_slot_of(source: StreamId, partition: u32, task_slot_count: u32) -> u32 {
    ((source.0 + u64::from(partition)) % u64::from(task_slot_count)) as u32
}

/// The statements that one cell has suspended for exceeding their budget.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CellSuspensions {
    /// The cell's catalog version when it wrote the record. A later definition of a statement is not suspended.
    pub version: Version,
    pub statements: BTreeMap<StreamId, Overrun>,
}
