//! Computes the watermark of one timeline. It is the minimum watermark of the sources that are not idle. Once all
//! sources are idle, it moves with the wall clock instead.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{Duration, StreamId, Timestamp};

use super::dependencies::Upstream;
use crate::catalog::Timeline;

/// A watermark, with the value of it that was last reported.
#[derive(Clone, Copy)]
pub(super) struct ReportedWatermark {
    pub(super) time: Timestamp,
    reported: Timestamp,
}

impl ReportedWatermark {
    /// A watermark that needs no report until it rises.
    pub(super) const fn reported(time: Timestamp) -> Self {
        Self { time, reported: time }
    }

    /// Returns the watermark if it has risen since the last call.
    pub(super) fn take_update(&mut self) -> Option<Timestamp> {
        (std::mem::replace(&mut self.reported, self.time) < self.time).then_some(self.time)
    }
}

/// What is known about the time of one source stream.
pub(super) struct SourceTime {
    /// The stream's `lateness`: how far its watermark stays behind its events.
    pub(super) lateness: Duration,
    /// The stream's `idle`: how long it must be inactive to count as idle. `None` means never.
    pub(super) idle_timeout: Option<Duration>,
    pub(super) watermark: ReportedWatermark,
    /// The highest watermark of any partition. The stream's watermark rises to it as the other partitions become idle.
    pub(super) max_partition_watermark: Timestamp,
    /// The latest time of any event, even of one that is ahead of the wall clock.
    pub(super) newest: Timestamp,
    /// Set if the stream was active since the last tick. The activity counts for each timeline whose own watermark is
    /// not past this time, so `Timestamp::END` counts for all.
    pub(super) activity_time: Option<Timestamp>,
    /// Whether events are waiting to be observed, in which case the stream is not idle at the next tick.
    pub(super) has_unread: bool,
    /// The highest own watermark of the timelines in use that read the stream.
    pub(super) max_timeline_watermark: Timestamp,
    /// The lowest of those watermarks, or `None` if no timeline in use reads the stream.
    pub(super) min_timeline_watermark: Option<Timestamp>,
}

impl SourceTime {
    pub(super) const INITIAL: Self = Self {
        lateness: Duration::ZERO,
        idle_timeout: None,
        watermark: ReportedWatermark::reported(Timestamp::BEGINNING),
        max_partition_watermark: Timestamp::BEGINNING,
        newest: Timestamp::BEGINNING,
        activity_time: None,
        has_unread: false,
        max_timeline_watermark: Timestamp::BEGINNING,
        min_timeline_watermark: None,
    };
}

#[derive(Default)]
pub(super) struct SourceTimes(pub(super) BTreeMap<StreamId, SourceTime>);

impl SourceTimes {
    fn of(&self, timeline: &Timeline) -> impl Iterator<Item = &SourceTime> {
        timeline.sources.iter().map(|source| self.0.get(source).unwrap_or(&SourceTime::INITIAL))
    }

    pub(super) fn min_watermark(&self, timeline: &Timeline) -> Timestamp {
        self.of(timeline).map(|stream| stream.watermark.time).fold(Timestamp::END, Timestamp::min)
    }

    pub(super) fn max_watermark(&self, timeline: &Timeline) -> Timestamp {
        self.of(timeline).map(|stream| stream.watermark.time).fold(Timestamp::BEGINNING, Timestamp::max)
    }

    /// The latest time of any event of the timeline's sources.
    pub(super) fn newest(&self, timeline: &Timeline) -> Timestamp {
        self.of(timeline).map(|stream| stream.newest).fold(Timestamp::BEGINNING, Timestamp::max)
    }

    /// Whether a statement with this reach, at this watermark, may still emit a row for the events so far. A
    /// statement's reach is the maximum time from a source event to a row that depends on the event.
    pub(super) fn may_still_emit(&self, timeline: &Timeline, reach: Duration, watermark: Timestamp) -> bool {
        let newest = self.newest(timeline);
        newest > Timestamp::BEGINNING && watermark <= newest.plus(reach)
    }
}

/// The time of one timeline. `count` tracks the timeline's order-dependent statements, and `tick` moves the watermark.
pub(super) struct TimelineClock {
    /// The timeline's own watermark. It is only ever set to a time above the minimum watermark of the sources.
    pub(super) watermark: ReportedWatermark,
    /// The wall-clock time at which each source was last active, in the order of the timeline's sources.
    last_activity: Vec<Timestamp>,
    /// The highest watermark of the timeline or any of its partitions when a source was last active. Idle time is added
    /// to it. `None` until the next tick computes it.
    watermark_at_last_activity: Option<Timestamp>,
    /// The reaches of the timeline's order-dependent statements, each with the number of statements that have it.
    reaches: BTreeMap<Duration, usize>,
    /// The order-dependent statements whose rows those statements read, each with its number of readers.
    upstream: BTreeMap<Upstream, usize>,
    /// The number of the timeline's order-dependent statements that events can reach.
    reachable_count: usize,
}

/// Adds `delta` to the key's count, and removes the key at zero.
fn count<K: Ord + Clone>(counts: &mut BTreeMap<K, usize>, key: &K, delta: isize) {
    match counts.get(key).unwrap_or(&0).saturating_add_signed(delta) {
        0 => counts.remove(key),
        count => counts.insert(key.clone(), count),
    };
}

impl TimelineClock {
    pub(super) fn new(timeline: &Timeline) -> Self {
        Self {
            watermark: ReportedWatermark::reported(Timestamp::BEGINNING),
            last_activity: vec![Timestamp::BEGINNING; timeline.sources.len()],
            watermark_at_last_activity: None,
            reaches: BTreeMap::new(),
            upstream: BTreeMap::new(),
            reachable_count: 0,
        }
    }

    /// Whether any order-dependent statement runs on the timeline.
    pub(super) fn is_in_use(&self) -> bool {
        !self.reaches.is_empty()
    }

    /// Whether events may be buffered until the timeline's watermark passes them.
    pub(super) fn holds_events(&self) -> bool {
        self.reachable_count > 0
    }

    /// Counts a statement in (`delta` is 1) or out (-1).
    pub(super) fn count(
        &mut self,
        reach: Duration,
        upstream: &[Upstream],
        is_reachable: bool,
        delta: isize,
        now: Timestamp,
    ) {
        // Idle time from before the timeline's first statement does not count.
        if !self.is_in_use() {
            self.last_activity.fill(now);
            self.watermark_at_last_activity = None;
        }
        count(&mut self.reaches, &reach, delta);
        if is_reachable {
            self.reachable_count = self.reachable_count.saturating_add_signed(delta);
        }
        for other in upstream {
            count(&mut self.upstream, other, delta);
        }
    }

    /// The timeline and reach of each order-dependent statement whose rows this timeline's statements read.
    pub(super) fn upstream(&self) -> impl Iterator<Item = (&Arc<Timeline>, Duration)> {
        self.upstream.keys().map(|(timeline, reach)| (timeline, *reach))
    }

    /// Moves the watermark past the idle sources, but not past `ceiling`, from which time on upstream statements may
    /// still emit rows.
    pub(super) fn tick(&mut self, timeline: &Timeline, streams: &SourceTimes, ceiling: Timestamp, now: Timestamp) {
        let mut min_active = None;
        for (stream, last_activity) in streams.of(timeline).zip(&mut self.last_activity) {
            if stream.activity_time >= Some(self.watermark.time) {
                *last_activity = now;
                self.watermark_at_last_activity = None;
            }
            let is_active =
                stream.has_unread || stream.idle_timeout.is_none_or(|timeout| now.since(*last_activity) < timeout);
            if is_active {
                min_active = Some(stream.watermark.time.min(min_active.unwrap_or(Timestamp::END)));
            }
        }
        let highest_by_source =
            streams.of(timeline).map(|stream| stream.max_partition_watermark.max(stream.watermark.time));
        self.watermark_at_last_activity
            .get_or_insert_with(|| highest_by_source.fold(self.watermark.time, Timestamp::max));
        let watermark = self.watermark.time.max(streams.min_watermark(timeline));
        let target = min_active.or_else(|| self.idle_watermark(timeline, streams, watermark, now));
        if let Some(time) = target.map(|time| time.min(ceiling))
            && time > watermark
        {
            self.watermark.time = time;
        }
    }

    /// The new watermark while all sources are idle, or `None` if it is not worth sending. Each watermark is a write to
    /// the log, so the steps grow with the idle time, up to a second, and stop once no statement can be waiting for
    /// one.
    fn idle_watermark(
        &self,
        timeline: &Timeline,
        streams: &SourceTimes,
        watermark: Timestamp,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let idle_time = now.since(*self.last_activity.iter().max()?);
        let time = self.watermark_at_last_activity?.plus(idle_time);
        let min_step = Duration::from_micros(idle_time.micros() / 50).min(Duration::from_secs(1));
        let (&max_reach, _) = self.reaches.last_key_value()?;
        (streams.may_still_emit(timeline, max_reach, watermark) && time.since(watermark) > min_step).then_some(time)
    }
}
