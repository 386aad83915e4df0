//! Computes the watermark of one timeline, which moves past the sources that are silent. Once all are, it moves with the
//! wall clock, so that deadlines come due.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{Duration, Timestamp};
use surmise_lang::plan::Idle;

use super::arrivals::just_after;
use super::dependencies::Upstream;
use super::source::{Completeness, ReportedWatermark, SourceTimes, reach_of_complete};
use crate::catalog::Timeline;

/// The time of one timeline. `count` tracks the timeline's order-dependent statements, and `tick` moves the watermark.
pub(super) struct TimelineClock {
    /// The timeline's own watermark. It is only ever set to a time above the minimum watermark of the sources.
    pub(super) watermark: ReportedWatermark,
    /// The wall-clock time at which each source was last active, in the order of the timeline's sources.
    last_activity: Vec<Timestamp>,
    /// The highest watermark of the timeline or any of its partitions when a source was last active. Idle time is added
    /// to it. `None` until the next tick computes it.
    watermark_at_last_activity: Option<Timestamp>,
    /// Set while all of a history has waited for silent sources: the wall-clock time since which it has, and the
    /// watermark from which time has run on since.
    running_on: Option<(Timestamp, Timestamp)>,
    /// The reaches of the timeline's order-dependent statements, each with the number of statements that have it.
    reaches: BTreeMap<Duration, usize>,
    /// The order-dependent statements whose rows those statements read, each with its number of readers.
    upstream: BTreeMap<Upstream, usize>,
    /// The number of the timeline's order-dependent statements that events can reach.
    reachable_count: usize,
}

/// Each watermark is a write to the log, so the steps grow with the silence, up to a second.
fn min_step(silence: Duration) -> Duration {
    Duration::from_micros(silence.micros() / 50).min(Duration::from_secs(1))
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
            running_on: None,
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
            let is_active = match stream.idle {
                _ if stream.completeness.is_some() => false,
                Idle::Learned => false,
                Idle::After(timeout) => stream.has_unread || now.since(*last_activity) < timeout,
                Idle::Never => true,
            };
            if is_active {
                min_active = Some(stream.watermark.time.min(min_active.unwrap_or(Timestamp::END)));
            }
        }
        let highest_by_source =
            streams.of(timeline).map(|stream| stream.max_partition_watermark.max(stream.watermark.time));
        self.watermark_at_last_activity
            .get_or_insert_with(|| highest_by_source.fold(self.watermark.time, Timestamp::max));
        let watermark = self.watermark.time.max(streams.min_watermark(timeline));
        let target = if streams.of(timeline).any(|stream| stream.idle == Idle::Learned || stream.completeness.is_some())
        {
            self.learned_watermark(timeline, streams, min_active.unwrap_or(Timestamp::END), watermark, now)
        } else {
            min_active.or_else(|| self.idle_watermark(timeline, streams, watermark, now))
        };
        if let Some(time) = target.map(|time| time.min(ceiling))
            && time > watermark
        {
            self.watermark.time = time;
        }
    }

    /// The new watermark if a source is complete or has a learned `idle`, or `None` if it is not worth sending. The other
    /// sources hold it to `limit`.
    fn learned_watermark(
        &mut self,
        timeline: &Timeline,
        streams: &SourceTimes,
        limit: Timestamp,
        watermark: Timestamp,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let awaited =
            || streams.of(timeline).filter(|stream| stream.idle == Idle::Learned && stream.completeness.is_none());
        let limit = awaited().map(|stream| stream.limit.max(stream.watermark.time)).fold(limit, Timestamp::min);
        let wait = awaited().map(|stream| stream.wait).max();
        let waited = streams.of(timeline).map(|stream| stream.arrivals.waited(wait, now));
        let (until, has_more) = waited.fold((Timestamp::BEGINNING, false), |(until, has_more), waited| {
            (until.max(waited.until), has_more || waited.has_more)
        });
        let newest = Some(streams.due(timeline)).filter(|&newest| newest > Timestamp::BEGINNING)?;
        let reach = *self.reaches.last_key_value()?.0;
        let end = just_after(newest.plus(reach.max(timeline.run_on.length().unwrap_or_default())));
        let running_on = self.running_on.take();
        if has_more || limit <= watermark.max(until) {
            return Some(until.min(limit));
        }
        let written = streams.of(timeline).filter(|stream| stream.newest > Timestamp::BEGINNING);
        let completeness = written.map(|stream| stream.completeness).min().flatten();
        if completeness == Some(Completeness::Final) && reach < Duration::MAX {
            return Some(end.min(limit));
        }
        let (since, start) = *self.running_on.insert(running_on.unwrap_or((now, watermark.max(until))));
        // The limit of a live stream follows the wall clock already.
        let is_live = awaited().any(|stream| stream.is_live);
        let time = match completeness {
            Some(_) => limit.min(reach_of_complete(newest, now)),
            None if is_live => limit,
            None => limit.min(start.plus(now.since(since))),
        };
        (time >= end || time.since(watermark) > min_step(time.since(newest))).then_some(time.min(end))
    }

    /// The new watermark while all sources are idle by their explicit `idle`, or `None` if it is not worth sending. It
    /// stops once no statement can be waiting for it.
    fn idle_watermark(
        &self,
        timeline: &Timeline,
        streams: &SourceTimes,
        watermark: Timestamp,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let idle_time = now.since(*self.last_activity.iter().max()?);
        let time = self.watermark_at_last_activity?.plus(idle_time);
        let (&max_reach, _) = self.reaches.last_key_value()?;
        (streams.may_still_emit(timeline, max_reach, watermark) && time.since(watermark) > min_step(idle_time))
            .then_some(time)
    }
}
