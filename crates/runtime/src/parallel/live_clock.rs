//! The time of a live input, which is one partition that is its own coordinator.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use surmise_engine::{
    ApiHandling, BatchTimes, LiveTime, PartitionProfile, PartitionReport, PartitionTime, PartitionWatermark,
    ReaderState, SILENCE, Settler, SourceReport, Statement, Timeliness,
};
use surmise_event::Timestamp;
use surmise_lang::plan::{Idle, Source};

/// The size that an event counts for, where a limit is in bytes.
const EVENT_BYTES: usize = 100;

pub(super) fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Call `observe` for each event of a block, and then `tick`, also if there was no event.
pub(super) struct LiveClock {
    stream: Arc<Statement>,
    time: LiveTime,
    partition: PartitionTime,
    profile: PartitionProfile,
    settler: Settler,
    /// The events since the last tick: when they were read, their times and their number.
    block: Option<(Timestamp, BatchTimes, usize)>,
}

impl LiveClock {
    pub(super) fn new(stream: &Arc<Statement>) -> Self {
        let profile = PartitionProfile::default();
        Self {
            stream: stream.clone(),
            time: LiveTime::of(stream, now()),
            partition: PartitionTime::new(PartitionWatermark::NONE),
            profile,
            settler: Settler::new(&profile, false, Instant::now()),
            block: None,
        }
    }

    pub(super) fn watermark(&self) -> Timestamp {
        self.partition.watermark.late_before()
    }

    pub(super) fn observe(&mut self, time: Timestamp) -> Timeliness {
        let (read_at, times, count) = self.block.get_or_insert_with(|| {
            let now = now();
            (now, self.profile.begin_batch(now, now), 0)
        });
        let lateness = self.stream.source().and_then(|source| source.lateness);
        let timeliness = self.partition.observe(time, now(), lateness, LiveTime::DEFAULT_MAX_FUTURE);
        times.add(time, *read_at, timeliness);
        *count += 1;
        timeliness
    }

    /// `is_drained` is false if more records may be waiting, so that the input must not be taken for silent.
    pub(super) fn tick(&mut self, is_drained: bool) {
        let Some(&Source { lateness, idle, ref schema, .. }) = self.stream.source() else { return };
        let (wall, steady) = (now(), Instant::now());
        let activity_time = self.partition.activity_time.take();
        if let Some((_, times, count)) = self.block.take() {
            let known_disorder = self.profile.disorder();
            let is_active = activity_time >= Some(self.partition.watermark.timeline_watermark);
            let handling = ApiHandling { is_spread: false, is_assigned: schema.time.is_none() };
            self.profile.learn(&times, is_active, handling);
            self.settler.add(&times, &self.profile, known_disorder, count * EVENT_BYTES, steady);
        }
        self.profile.age(wall);
        let silence = self.profile.silence(wall);
        let has_timed_out = is_drained && matches!(idle, Idle::After(timeout) if silence >= timeout);
        let state = ReaderState { is_drained, has_timed_out, ..ReaderState::default() };
        let settled = self.settler.watermark(self.profile.disorder(), &state, steady);
        let is_watching = lateness.is_none() && self.settler.is_watching(&state, steady);
        if lateness.is_none() {
            self.partition.watermark.watermark = self.partition.watermark.watermark.max(settled);
        }
        let is_idle = has_timed_out || is_drained && idle == Idle::Learned && silence >= SILENCE && !is_watching;
        let partition = PartitionReport { time: self.partition, profile: self.profile, is_idle };
        self.time.observe(self.stream.id, &[partition], SourceReport { activity_time, ..Default::default() }, wall);
        self.time.tick(wall);
        self.partition.watermark = self.time.required_watermark(self.stream.id);
    }
}
