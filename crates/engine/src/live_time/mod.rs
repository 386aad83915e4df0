//! Decides how far event time has come on live streams, and so which events are late. The wall clock is an argument.
//! The resulting watermarks are written to the shard logs, so a cell that replays its log needs no clock.
//!
//! A source's watermark goes no further than its own events. Beyond those, each timeline's own watermark moves instead,
//! so a statement cannot move the time of one that reads other streams or has shorter deadlines. `docs/time.md` gives
//! the rules.
//!
//! Invariant: no watermark goes back.

mod arrivals;
mod clock;
mod dependencies;
mod holdback;
mod lessons;
mod partition;
mod profile;
mod settler;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{Duration, StreamId, Timestamp};

use crate::catalog::{Change, Statement, Timeline, count_down};
use crate::watermark::{WatermarkScope, Watermarks};
use clock::TimelineClock;
use dependencies::{Dependencies, DependencyGraph};
pub use holdback::WatermarkHoldback;
pub use partition::{PartitionTime, PartitionWatermark, Timeliness};
pub use profile::{ApiHandling, BatchTimes, CLOCK_TOLERANCE, PartitionProfile, SILENCE};
pub use settler::{ReaderState, Settler};
pub use source::{Completeness, PartitionReport, SourceReport, learned_idle};
use source::{SourceTime, SourceTimes};

/// A plain filter of several sources keeps its counts of equal rows, which go into row ids, for this long behind its
/// fastest source. That bounds the counts even if another source never moves.
const FILTER_COUNT_RETENTION: Duration = Duration::from_secs(3_600);

/// Generates the watermarks of live streams from their events and from the wall clock.
///
/// A **timeline** is a set of source streams and a depth. The statements that share one wait for the same watermark.
///
/// # Order of calls
///
/// 1. Start from `default()`, and [`apply`](Self::apply) every change of the catalog in order. To follow a single
///    source without a catalog, start from [`of`](Self::of).
/// 2. After a restart, call [`load_source`](Self::load_source) for each stream, and
///    [`load_timelines`](Self::load_timelines).
/// 3. Pass the reports of each stream's partitions to [`observe`](Self::observe). Call `note_outage` first if they
///    could not be read for a while.
/// 4. Call [`tick`](Self::tick), and send its watermarks to the engines. Where partitions check their own events, the
///    watermarks go through a [`WatermarkHoldback`] first.
/// 5. Tell those partitions their `required_watermark`, store [`save_timelines`](Self::save_timelines), and repeat from
///    step 3. Further changes may be applied between any two calls.
#[derive(Default)]
pub struct LiveTime {
    streams: SourceTimes,
    /// A clock outlives its timeline's statements, as the timeline's watermark does in the engines.
    clocks: BTreeMap<Arc<Timeline>, TimelineClock>,
    dependencies: DependencyGraph,
    /// The timelines of the plain filters with several sources, each with its number of filters.
    filters: foldhash::HashMap<Arc<Timeline>, usize>,
}

impl LiveTime {
    /// How far ahead of the wall clock an event's time may be by default.
    pub const DEFAULT_MAX_FUTURE: Duration = Duration::from_secs(3_600);

    /// Follows a single source, as if a statement on the source's own timeline were always waiting for a watermark.
    pub fn of(source: &Statement, now: Timestamp) -> Self {
        let mut time = Self::default();
        time.add_source(source, now);
        time.clock(&source.timeline).count(Duration::MAX, &[], true, 1, now);
        time
    }

    /// Follows a change of the catalog. `now` is the wall-clock time, from which a timeline's first statement counts
    /// idle time.
    pub fn apply(&mut self, change: &Change, now: Timestamp) {
        for source in change.added.iter().filter(|statement| statement.source().is_some()) {
            self.add_source(source, now);
        }
        let is_multi_source_filter =
            |statement: &&Arc<Statement>| !statement.needs_order() && statement.timeline.sources.len() > 1;
        for filter in change.removed.iter().filter(is_multi_source_filter) {
            count_down(&mut self.filters, filter.timeline.clone());
        }
        for filter in change.added.iter().filter(is_multi_source_filter) {
            *self.filters.entry(filter.timeline.clone()).or_default() += 1;
        }
        let clocks = &mut self.clocks;
        let mut count = |Dependencies { statement, reach, upstream, is_reachable }: &Dependencies, delta| {
            let clock =
                clocks.entry(statement.timeline.clone()).or_insert_with(|| TimelineClock::new(&statement.timeline));
            clock.count(*reach, upstream, *is_reachable, delta, now);
        };
        // A definition that has been replaced needs its time to move until it has finished. Counting out comes last, so
        // that no timeline falls out of use on the way.
        let count_catch_ups = |sign: i32, count: &mut dyn FnMut(&Dependencies, isize)| {
            for (catch_up, _) in change.counted_catch_ups().filter(|(_, delta)| *delta == sign) {
                for program in [catch_up.program(change.version), catch_up.retiring_program()] {
                    DependencyGraph::default().apply(&program, &mut |it, _| count(it, sign as isize));
                }
            }
        };
        count_catch_ups(1, &mut count);
        self.dependencies.apply(change, &mut count);
        count_catch_ups(-1, &mut count);
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.streams.0.remove(&source.id);
            self.clocks.retain(|timeline, _| !timeline.sources.contains(&source.id));
        }
        self.update_timeline_watermarks();
    }

    fn add_source(&mut self, statement: &Statement, now: Timestamp) {
        if let Some(source) = statement.source() {
            self.streams.0.entry(statement.id).or_insert_with(|| SourceTime::new(now)).set_options(source);
        }
    }

    fn clock(&mut self, timeline: &Arc<Timeline>) -> &mut TimelineClock {
        self.clocks.entry(timeline.clone()).or_insert_with(|| TimelineClock::new(timeline))
    }

    /// Takes the latest reports of a stream's partitions. `now` is the wall-clock time, which must be that of the next
    /// tick.
    pub fn observe(&mut self, stream: StreamId, partitions: &[PartitionReport], report: SourceReport, now: Timestamp) {
        if let Some(stream) = self.streams.0.get_mut(&stream) {
            stream.observe(partitions, report, now);
        }
    }

    /// Makes every stream count as active at the next tick. Call it after a period in which no event could have been
    /// observed.
    pub fn note_outage(&mut self) {
        self.streams.0.values_mut().for_each(SourceTime::note_outage);
    }

    /// Moves each timeline past its idle sources, and returns the watermarks that have risen since the last call. `now`
    /// is the wall-clock time.
    pub fn tick(&mut self, now: Timestamp) -> Watermarks {
        // Shallow timelines come first, because they may hold deeper ones back.
        for timeline in self.in_use().cloned().collect::<Vec<_>>() {
            let ceiling = self.ceiling(&timeline);
            if let Some(clock) = self.clocks.get_mut(&timeline) {
                clock.tick(&timeline, &self.streams, ceiling, now);
            }
        }
        for stream in self.streams.0.values_mut() {
            stream.activity_time = None;
            stream.has_unread = false;
        }
        self.update_timeline_watermarks();
        self.take_updates()
    }

    /// The time that a timeline must not pass: the minimum watermark of the upstream statements that may still emit
    /// rows for it.
    fn ceiling(&self, timeline: &Timeline) -> Timestamp {
        let upstream = self.clocks[timeline].upstream().map(|(other, reach)| (other, reach, self.watermark_of(other)));
        let still_emitting =
            upstream.filter(|&(other, reach, watermark)| self.streams.may_still_emit(other, reach, watermark));
        still_emitting.map(|(_, _, watermark)| watermark).min().unwrap_or(Timestamp::END)
    }

    /// The watermarks that have risen since the last call: those of sources, then of filters, then of timelines.
    fn take_updates(&mut self) -> Watermarks {
        let mut times = Vec::new();
        for (&id, stream) in &mut self.streams.0 {
            if let Some(time) = stream.watermark.take_update() {
                times.push((WatermarkScope::Source(id), time));
            }
        }
        let filters = self.filters.keys().filter(|timeline| times.iter().any(|(scope, _)| scope.applies_to(timeline)));
        let mut filters: Vec<_> = filters
            .map(|timeline| {
                (
                    WatermarkScope::Filters(Timeline::clone(timeline)),
                    self.streams.max_watermark(timeline).minus(FILTER_COUNT_RETENTION),
                )
            })
            .collect();
        filters.sort();
        times.append(&mut filters);
        for (timeline, clock) in &mut self.clocks {
            if let Some(time) = clock.watermark.take_update() {
                times.push((WatermarkScope::Timeline(Timeline::clone(timeline)), time));
            }
        }
        Watermarks::of(times)
    }

    /// The timelines that have a running, order-dependent statement, shallowest first.
    pub fn in_use(&self) -> impl Iterator<Item = &Arc<Timeline>> {
        self.clocks.iter().filter(|(_, clock)| clock.is_in_use()).map(|(timeline, _)| timeline)
    }

    /// Recomputes each stream's highest and lowest timeline watermark.
    fn update_timeline_watermarks(&mut self) {
        for stream in self.streams.0.values_mut() {
            stream.max_timeline_watermark = Timestamp::BEGINNING;
            stream.min_timeline_watermark = None;
        }
        for (timeline, clock) in self.clocks.iter().filter(|(_, clock)| clock.is_in_use()) {
            for source in &timeline.sources {
                if let Some(stream) = self.streams.0.get_mut(source) {
                    stream.max_timeline_watermark = stream.max_timeline_watermark.max(clock.watermark.time);
                    let lowest = stream.min_timeline_watermark.get_or_insert(clock.watermark.time);
                    *lowest = clock.watermark.time.min(*lowest);
                }
            }
        }
    }

    /// The partition watermark that each of the stream's partitions must reach before the watermarks so far can be
    /// released in full.
    pub fn required_watermark(&self, stream: StreamId) -> PartitionWatermark {
        let Some(stream) = self.streams.0.get(&stream) else { return PartitionWatermark::NONE };
        PartitionWatermark { watermark: stream.watermark.time, timeline_watermark: stream.max_timeline_watermark }
    }

    /// The time to which all the timelines that read the stream have moved on their own.
    pub fn min_timeline_watermark(&self, stream: StreamId) -> Timestamp {
        self.streams.0.get(&stream).and_then(|stream| stream.min_timeline_watermark).unwrap_or(Timestamp::BEGINNING)
    }

    /// The timeline's own watermark, or the minimum watermark of its sources if that is higher.
    pub fn watermark_of(&self, timeline: &Timeline) -> Timestamp {
        let own = self.clocks.get(timeline).map_or(Timestamp::BEGINNING, |clock| clock.watermark.time);
        own.max(self.streams.min_watermark(timeline))
    }

    /// For each stream whose events are buffered by some timeline: the minimum watermark of those timelines, before
    /// which no event is still buffered, and the source that holds that watermark back. A stream's wait for
    /// another counts only if the two pass `is_counted`, and is otherwise taken as a wait for its own partitions.
    pub fn waits(
        &self,
        partition_watermark_of: impl Fn(StreamId) -> Option<PartitionWatermark>,
        is_counted: impl Fn(StreamId, StreamId) -> bool,
    ) -> BTreeMap<StreamId, (Timestamp, StreamId)> {
        let mut waits = BTreeMap::new();
        let late_before = |id| partition_watermark_of(id).unwrap_or(PartitionWatermark::ALL).late_before();
        for (timeline, _) in self.clocks.iter().filter(|(_, clock)| clock.holds_events()) {
            let Some(slowest) = timeline.sources.iter().copied().min_by_key(|&id| late_before(id)) else { continue };
            let wait = (self.watermark_of(timeline).min(late_before(slowest)), slowest);
            for &source in &timeline.sources {
                let wait =
                    if source == slowest || is_counted(source, slowest) { wait } else { (late_before(source), source) };
                waits.entry(source).and_modify(|min| *min = wait.min(*min)).or_insert(wait);
            }
        }
        waits
    }

    /// A time after which the timeline has seen no event, and no event would be late. `None` if the timeline has had no
    /// event or watermark.
    pub fn horizon(&self, timeline: &Timeline) -> Option<Timestamp> {
        Some(self.streams.newest(timeline).max(self.watermark_of(timeline))).filter(|&time| time > Timestamp::BEGINNING)
    }

    /// The least watermark that passes the timeline's every event before `limit`, and that is not behind its own.
    pub fn watermark_after_events(&self, timeline: &Timeline, limit: Timestamp) -> Timestamp {
        arrivals::just_after(self.streams.newest(timeline)).min(limit).max(self.watermark_of(timeline))
    }

    /// Notes that a catch-up has read an event of this time from before the stream's start. The stream's time then
    /// moves on from there, even if it has had no event of its own.
    pub fn note_history(&mut self, stream: StreamId, newest: Timestamp) {
        if let Some(stream) = self.streams.0.get_mut(&stream) {
            stream.note_history(newest);
        }
    }

    /// The latest time of any event of the stream.
    pub fn newest(&self, stream: StreamId) -> Timestamp {
        self.streams.0.get(&stream).map_or(Timestamp::BEGINNING, |stream| stream.newest)
    }

    /// The own watermark of each timeline that has one, for [`load_timelines`](Self::load_timelines) after a restart.
    pub fn save_timelines(&self) -> Vec<(Arc<Timeline>, Timestamp)> {
        let moved = self.clocks.iter().filter(|(_, clock)| clock.watermark.time > Timestamp::BEGINNING);
        moved.map(|(timeline, clock)| (timeline.clone(), clock.watermark.time)).collect()
    }

    /// Restores a stream's watermark, and the latest time of its events.
    pub fn load_source(&mut self, stream: StreamId, watermark: Timestamp, newest: Timestamp) {
        if let Some(stream) = self.streams.0.get_mut(&stream) {
            stream.load(watermark, newest);
        }
    }

    /// Restores the timelines' own watermarks, which the next tick returns again. Idle time counts from that tick, so
    /// the time that the node was down is no part of it.
    pub fn load_timelines(&mut self, watermarks: &[(Arc<Timeline>, Timestamp)]) {
        for (timeline, time) in watermarks {
            self.clock(timeline).watermark.time = *time;
        }
        self.note_outage();
        self.update_timeline_watermarks();
    }
}
