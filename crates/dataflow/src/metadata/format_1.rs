//! Reads the metadata records that format 1 laid out differently.

use serde::Deserialize;
use surmise_engine::{PartitionProfile, PartitionTime, PartitionWatermark};
use surmise_event::{Duration, StreamId, Timestamp, Version};

use super::{AppliedState, PartitionProgress, PartitionStart, SourcePlan};

/// The version was followed by a budget, which the shard logs have too.
pub(super) fn applied_state(body: &[u8]) -> Result<AppliedState, postcard::Error> {
    Ok(AppliedState { version: postcard::take_from_bytes(body)?.0, epoch: 0 })
}

#[derive(Deserialize)]
struct StoredPlan {
    epoch: u64,
    version: Version,
    partitions: Vec<PartitionStart>,
    start_time: Option<Timestamp>,
    pending_start_time: Option<Timestamp>,
    wanted_watermark: PartitionWatermark,
    max_event_time: Timestamp,
    waits_for: Option<(Timestamp, StreamId)>,
}

pub(super) fn source_plan(body: &[u8]) -> Result<SourcePlan, postcard::Error> {
    let stored: StoredPlan = postcard::from_bytes(body)?;
    Ok(SourcePlan {
        epoch: stored.epoch,
        revision: 0,
        next_count: None,
        version: stored.version,
        partitions: stored.partitions,
        start_time: stored.start_time,
        pending_start_time: stored.pending_start_time,
        wanted_watermark: stored.wanted_watermark,
        min_timeline_watermark: Timestamp::BEGINNING,
        is_followed: false,
        max_event_time: stored.max_event_time,
        waits_for: stored.waits_for,
        pauses_for: stored.waits_for,
        disorder: Duration::ZERO,
        is_complete: false,
    })
}

#[derive(Deserialize)]
struct StoredProgress {
    epoch: u64,
    offset: u64,
    had_records_by: Option<Timestamp>,
    time: PartitionTime,
    max_overtaken_to: Timestamp,
    is_idle: bool,
    is_held_up: bool,
    barrier_version: Version,
    waiting_events: u64,
    events: u64,
    dead_letters: u64,
    late: u64,
    null_keys: u64,
}

/// Format 1 committed a partition's progress with its events, so no batch lies beyond it.
pub(super) fn partition_progress(body: &[u8]) -> Result<PartitionProgress, postcard::Error> {
    let stored: StoredProgress = postcard::from_bytes(body)?;
    Ok(PartitionProgress {
        epoch: stored.epoch,
        sequence: 0,
        offset: stored.offset,
        had_records_by: stored.had_records_by,
        time: stored.time,
        profile: PartitionProfile::of_unknown_events(stored.time.newest),
        events_end: stored.offset,
        max_overtaken_to: stored.max_overtaken_to,
        is_idle: stored.is_idle,
        is_held_up: stored.is_held_up,
        has_backlog: false,
        barrier_version: stored.barrier_version,
        stopped_revision: None,
        waiting_events: stored.waiting_events,
        events: stored.events,
        dead_letters: stored.dead_letters,
        late: stored.late,
        null_keys: stored.null_keys,
    })
}
