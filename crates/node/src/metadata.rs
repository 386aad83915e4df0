//! The records that actors keep in the log's metadata store. Every node has the store in memory, so a record is both an
//! actor's saved position and its message to the other actors.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, Overrun, PartitionTime, PartitionWatermark, Timeline};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{MetadataKey, MetadataStore, Operation};

use crate::error::NodeError;
use crate::records::{decode, encode};

/// Decodes the record under this key, if there is one.
pub(crate) fn read<T: DeserializeOwned>(store: &MetadataStore, key: MetadataKey) -> Result<Option<T>, NodeError> {
    store.get(key).map(|bytes| decode(&bytes)).transpose()
}

/// The operation that stores a record under this key.
pub(crate) fn set(key: MetadataKey, record: &impl Serialize) -> Operation {
    Operation::Set(key, encode(record))
}

/// The catalog version and budget that the coordinator last wrote to the shard logs. It is the last record of the
/// coordinator's transaction, so a reader that sees it has seen the transaction's other records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AppliedState {
    pub(crate) version: Version,
    pub(crate) budget: Option<Budget>,
}

/// For each timeline that gained order-dependent statements in one catalog version, the time after which those
/// statements see every event.
pub(crate) type StartTimes = Vec<(Arc<Timeline>, Timestamp)>;

/// The state in which a dispatcher starts a partition that has no stored progress.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionStart {
    /// Stored progress of another epoch is ignored, since it belongs to an earlier partition with the same number.
    pub(crate) epoch: u64,
    pub(crate) offset: u64,
    pub(crate) watermark: PartitionWatermark,
    /// The catalog version at which the partition was found.
    pub(crate) version: Version,
}

/// What the coordinator tells the dispatchers about one source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourcePlan {
    /// The epoch for new partitions. It grows when the source loses partitions or switches to another topic.
    pub(crate) epoch: u64,
    /// The catalog version since which the source has read its current topic.
    pub(crate) version: Version,
    pub(crate) partitions: Vec<PartitionStart>,
    /// Events published before this time were skipped. `None` if no events were skipped.
    pub(crate) start_time: Option<Timestamp>,
    /// Set while the start offsets are unknown because the topic was unreachable or forbidden: the time to start
    /// reading from.
    pub(crate) pending_start_time: Option<Timestamp>,
    /// The watermark that an idle partition should adopt, so that it does not hold event time back.
    pub(crate) wanted_watermark: PartitionWatermark,
    /// The latest event time that any partition has seen.
    pub(crate) max_event_time: Timestamp,
    /// Set if the source's events must wait in the cells: the watermark before which none waits, and the slowest stream
    /// that they wait for.
    pub(crate) waits_for: Option<(Timestamp, StreamId)>,
}

/// What a dispatcher reports about one partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionProgress {
    /// The epoch of the partition's [`PartitionStart`].
    pub(crate) epoch: u64,
    /// The events before this offset are in the shard logs.
    pub(crate) offset: u64,
    /// A time by which the partition is known to have had records. If the log later finds none by that time, the topic
    /// was deleted and recreated.
    pub(crate) had_records_by: Option<Timestamp>,
    /// The partition's watermark and latest event time.
    pub(crate) time: PartitionTime,
    /// The furthest time that statements were allowed to advance to while the partition was idle. Those statements may
    /// have been deleted since.
    pub(crate) max_overtaken_to: Timestamp,
    /// Whether the partition has had no events for the stream's `idle`, and the log has confirmed that none is unread.
    pub(crate) is_idle: bool,
    /// Whether reading is paused because too many of the partition's events wait for slower partitions.
    pub(crate) is_held_up: bool,
    /// The partition has stopped at the barrier of this catalog version, and is not read until that barrier is in the
    /// shard logs.
    pub(crate) barrier_version: Version,
    /// About how many of the partition's events wait for a watermark in the cells.
    pub(crate) waiting_events: u64,
    pub(crate) events: u64,
    pub(crate) dead_letters: u64,
    /// How many of the dead letters were late events.
    pub(crate) late: u64,
    /// How many events a statement skipped because its key was null.
    pub(crate) null_keys: u64,
}

impl SourcePlan {
    /// A partition's stored progress, or its starting state if none is stored for its epoch.
    pub(crate) fn progress(
        &self,
        store: &MetadataStore,
        source: StreamId,
        partition: u32,
    ) -> Result<PartitionProgress, NodeError> {
        let PartitionStart { epoch, offset, watermark, version } = self.partitions[partition as usize];
        let stored = read::<PartitionProgress>(store, MetadataKey::Progress(source.0, partition))?;
        Ok(stored.filter(|progress| progress.epoch == epoch).unwrap_or(PartitionProgress {
            epoch,
            had_records_by: None,
            offset,
            time: PartitionTime::new(watermark),
            max_overtaken_to: watermark.timeline_watermark,
            is_idle: false,
            is_held_up: false,
            barrier_version: version,
            waiting_events: 0,
            events: 0,
            dead_letters: 0,
            late: 0,
            null_keys: 0,
        }))
    }

    pub(crate) fn all_progress(
        &self,
        store: &MetadataStore,
        source: StreamId,
    ) -> Result<Vec<PartitionProgress>, NodeError> {
        (0..self.partitions.len() as u32).map(|partition| self.progress(store, source, partition)).collect()
    }
}

/// The task slot whose dispatcher reads a partition. Stored progress depends on this rule, so it must never change.
pub(crate) fn task_slot_of(source: StreamId, partition: u32, task_slot_count: u32) -> u32 {
    ((source.0 + u64::from(partition)) % u64::from(task_slot_count)) as u32
}

/// The statements that one cell has suspended for exceeding their budget.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CellSuspensions {
    /// The cell's catalog version when it wrote the record. A later definition of a statement is not suspended.
    pub(crate) version: Version,
    pub(crate) statements: BTreeMap<StreamId, Overrun>,
}
