//! Combines the partitions of one source stream into the stream's watermark, and says how far time may move while some
//! of them are silent.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, StreamId, Timestamp};
use surmise_lang::plan::{Idle, Source};

use super::PartitionTime;
use super::arrivals::{Arrivals, just_after};
use super::profile::{LONG_WAIT, PartitionProfile, SILENCE};
use crate::catalog::Timeline;

/// The wait for a silent partition while little is known of its stream, and the least wait after an outage.
pub(super) const YOUNG_WAIT: Duration = Duration::from_secs(12);
/// A stream is young for this long after it was created, and after its first event.
const YOUTH: Duration = Duration::from_secs(45);

/// A complete history's time stays at most this far behind the clock, so that live producers can follow it.
const MAX_LAG_WHEN_COMPLETE: Duration = Duration::from_secs(90);

/// Stands for a stream that has been dropped.
static UNKNOWN: LazyLock<SourceTime> = LazyLock::new(|| SourceTime::new(Timestamp::BEGINNING));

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

/// What a partition's reader reports.
#[derive(Clone, Copy)]
pub struct PartitionReport {
    pub time: PartitionTime,
    pub profile: PartitionProfile,
    /// Whether the partition has been read to its end, and has had no event for the stream's `idle`, or for
    /// [`SILENCE`] if that is learned.
    pub is_idle: bool,
}

impl PartitionReport {
    fn watermark(&self) -> Timestamp {
        self.time.watermark.watermark
    }

    /// The report of two partitions that have their events from one spreading producer. Such a partition is idle as
    /// soon as it has been read, and the other is then as far as its events have come.
    fn merged(self, other: Self) -> Self {
        let time = match (self.is_idle, other.is_idle) {
            (false, true) => self.time,
            (true, false) => other.time,
            (is_idle, _) if is_idle == (self.watermark() > other.watermark()) => self.time,
            _ => other.time,
        };
        Self { time, profile: self.profile.merged(other.profile), is_idle: self.is_idle && other.is_idle }
    }
}

/// What a publisher has said of a stream's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Completeness {
    /// No more of it will come. Live events may follow.
    Complete,
    /// No event at all will follow, so time may pass the wall clock.
    Final,
}

/// The time that a complete history whose last event has this time may reach by now.
pub(super) fn reach_of_complete(latest: Timestamp, now: Timestamp) -> Timestamp {
    let half_age = Duration::from_micros(now.since(latest).micros() / 2);
    now.minus(half_age.clamp(Duration::ZERO, MAX_LAG_WHEN_COMPLETE))
}

/// What is known of a stream besides its partitions' reports.
#[derive(Clone, Copy, Default)]
pub struct SourceReport {
    /// Set if the stream was active since the last report. The activity counts for each timeline whose own watermark is
    /// not past this time, so `Timestamp::END` counts for all.
    pub activity_time: Option<Timestamp>,
    /// Whether events may be waiting where no reader sees them, so that the stream is not known to be silent.
    pub may_have_unread: bool,
    /// Whether the stream has partitions that no report covers, so that its watermark must not move.
    pub has_unopened_partitions: bool,
    /// Whether nearly as many of its events wait in the cells as may.
    pub is_crowded: bool,
    /// Set if a publisher has said that its history is complete, and no event has come since.
    pub completeness: Option<Completeness>,
}

/// What is known about the time of one source stream.
pub(super) struct SourceTime {
    lateness: Option<Duration>,
    pub(super) idle: Idle,
    pub(super) watermark: ReportedWatermark,
    /// The highest watermark of any partition. The stream's watermark rises to it as the other partitions become idle.
    pub(super) max_partition_watermark: Timestamp,
    /// The latest time of any event, even of one that is ahead of the wall clock.
    pub(super) newest: Timestamp,
    /// The latest time of an event that may move time. With a learned `idle`, one from the future may not until its
    /// time.
    due: Timestamp,
    /// As in [`SourceReport`], since the last tick.
    pub(super) activity_time: Option<Timestamp>,
    /// Whether events are waiting to be observed, in which case the stream is not idle at the next tick.
    pub(super) has_unread: bool,
    pub(super) completeness: Option<Completeness>,
    /// Whether a partition's last events were live, so that the wall clock says how far the stream may have come.
    pub(super) is_live: bool,
    pub(super) arrivals: Arrivals,
    /// With a learned `idle`: how long a live event waits for the stream's silent partitions.
    pub(super) wait: Duration,
    /// With a learned `idle`: the time that its partitions let a timeline reach, once the events before it have waited.
    pub(super) limit: Timestamp,
    /// When the stream was added, or else when the last outage ended. `None` from an outage until the next report.
    watched_since: Option<Timestamp>,
    created_at: Timestamp,
    /// The highest own watermark of the timelines in use that read the stream.
    pub(super) max_timeline_watermark: Timestamp,
    /// The lowest of those watermarks, or `None` if no timeline in use reads the stream.
    pub(super) min_timeline_watermark: Option<Timestamp>,
}

/// How long a partition with this profile may be silent before events of the present pass it, in a stream that is not
/// young.
pub fn learned_idle(profile: &PartitionProfile, source: &Source) -> Duration {
    let is_long = profile.is_history || profile.was_bulk_at(profile.silent_since) || profile.is_busy(false);
    let expected = profile.max_expected_delay(profile.disorder(), SILENCE).plus(source.lateness.unwrap_or_default());
    if is_long { expected.max(LONG_WAIT) } else { expected }
}

impl SourceTime {
    pub(super) fn new(now: Timestamp) -> Self {
        Self {
            lateness: None,
            idle: Idle::Never,
            watermark: ReportedWatermark::reported(Timestamp::BEGINNING),
            max_partition_watermark: Timestamp::BEGINNING,
            newest: Timestamp::BEGINNING,
            activity_time: None,
            has_unread: false,
            completeness: None,
            due: Timestamp::BEGINNING,
            is_live: false,
            arrivals: Arrivals::default(),
            wait: YOUNG_WAIT,
            limit: Timestamp::BEGINNING,
            watched_since: Some(now),
            created_at: now,
            max_timeline_watermark: Timestamp::BEGINNING,
            min_timeline_watermark: None,
        }
    }

    pub(super) fn set_options(&mut self, source: &Source) {
        self.lateness = source.lateness;
        self.idle = source.idle;
    }

    /// Restores what a restart has lost.
    pub(super) fn load(&mut self, watermark: Timestamp, newest: Timestamp) {
        self.watermark.time = watermark;
        self.max_partition_watermark = watermark;
        self.newest = newest;
        self.due = newest;
    }

    pub(super) fn note_history(&mut self, newest: Timestamp) {
        if newest > self.newest {
            self.newest = newest;
            let watermark = newest.lagged_by(self.lateness.unwrap_or(Source::MIN_LEARNED_LATENESS));
            self.max_partition_watermark = self.max_partition_watermark.max(watermark);
            self.activity_time = Some(Timestamp::END);
        }
    }

    /// Makes the stream count as active, and its events wait anew, after a time in which it was not watched.
    pub(super) fn note_outage(&mut self) {
        self.activity_time = Some(Timestamp::END);
        self.watched_since = None;
        self.created_at = Timestamp::BEGINNING;
        self.arrivals = Arrivals::default();
    }

    pub(super) fn observe(&mut self, partitions: &[PartitionReport], report: SourceReport, now: Timestamp) {
        let watermarks = |is_idle| partitions.iter().filter(move |it| it.is_idle == is_idle).map(|it| it.watermark());
        let profiles = || partitions.iter().map(|partition| &partition.profile);
        let min_active = watermarks(false).min();
        self.max_partition_watermark =
            partitions.iter().map(PartitionReport::watermark).fold(self.max_partition_watermark, Timestamp::max);
        self.newest = partitions.iter().map(|partition| partition.time.newest).fold(self.newest, Timestamp::max);
        self.activity_time = self.activity_time.max(report.activity_time);
        self.completeness = report.completeness.filter(|_| !report.has_unopened_partitions);
        let is_blocked = report.may_have_unread || report.has_unopened_partitions;
        self.has_unread |= min_active.is_some() || is_blocked;

        let last = profiles().max_by_key(|profile| profile.latest()).copied().unwrap_or_default();
        self.is_live = last.first_arrival.is_some() && !last.is_history;
        let waits_for_clock = match self.completeness {
            None => self.idle == Idle::Learned,
            Some(completeness) => completeness == Completeness::Complete,
        };
        self.due = if waits_for_clock && self.newest > now { last.latest() } else { self.newest };
        let is_bulk = last.is_history || profiles().any(|profile| profile.was_bulk_at(now));
        self.arrivals.observe(
            if self.newest > now { last.latest() } else { self.newest },
            is_bulk,
            report.is_crowded,
            now,
        );
        let born_at = profiles().filter_map(|profile| profile.first_arrival).min().unwrap_or(self.created_at);
        let young_wait = if last.handling.is_assigned { SILENCE } else { YOUNG_WAIT };
        self.wait = if now.since(born_at) < YOUTH { young_wait } else { SILENCE };
        let may_pass = !is_blocked && now.since(*self.watched_since.get_or_insert(now)) >= young_wait;

        let watermark = match self.idle {
            _ if self.completeness.is_some() => Some(just_after(self.due)),
            Idle::Learned => self.pass_silent_partitions(partitions, may_pass, now),
            Idle::After(_) | Idle::Never => min_active.or(watermarks(true).max()),
        };
        if let Some(watermark) = watermark.filter(|_| !report.has_unopened_partitions) {
            self.watermark.time = self.watermark.time.max(watermark);
        }
    }

    /// Sets `limit`, and returns the stream's watermark. Without `may_pass`, only a partition's own events pass it.
    fn pass_silent_partitions(&mut self, all: &[PartitionReport], may_pass: bool, now: Timestamp) -> Option<Timestamp> {
        let disorder = all.iter().map(|partition| partition.profile.disorder()).max().unwrap_or_default();
        let spread = all.iter().copied().filter(|it| it.profile.handling.is_spread).reduce(PartitionReport::merged);
        let reachable = self.arrivals.waited(Some(self.wait), now).until;
        let is_flowing = all.iter().any(|partition| !partition.is_idle);
        self.limit = if may_pass { Timestamp::END } else { Timestamp::BEGINNING };
        let mut watermark = None;
        // While only the API writes, a partition that has had no event has no other producer to wait for.
        let others = all.iter().filter(|it| !it.profile.handling.is_spread);
        let has_other_producers = spread.is_none() || others.clone().any(|it| it.profile.first_arrival.is_some());
        for partition in others.filter(|_| has_other_producers).chain(&spread) {
            let [own, limit] = self.limits_of(partition, disorder, is_flowing, now);
            let limit = if may_pass { limit } else { own };
            self.limit = self.limit.min(own.max(limit));
            let reached = own.max(limit.min(reachable));
            watermark = Some(watermark.unwrap_or(reached).min(reached));
        }
        watermark
    }

    /// The time that a partition has reached by its own events, and the time to which other events may pass it.
    /// `is_flowing` says that some partition of the stream is not idle.
    fn limits_of(
        &self,
        partition: &PartitionReport,
        disorder: Duration,
        is_flowing: bool,
        now: Timestamp,
    ) -> [Timestamp; 2] {
        let profile = &partition.profile;
        let silence = profile.silence(now);
        if !partition.is_idle || silence < SILENCE {
            return [partition.watermark(); 2];
        }
        // A producer that keeps order sends nothing before its last event, but it may send more of the same time.
        let last = if profile.may_repeat() { profile.latest() } else { just_after(profile.latest()) };
        let own = match self.lateness {
            Some(lateness) => last.min(profile.latest().lagged_by(lateness.minus(silence))),
            None if disorder == Duration::ZERO => last,
            None => Timestamp::BEGINNING,
        };
        let own = own.max(partition.watermark());
        let may_be_stalled = profile.is_busy(self.wait > SILENCE) && !(is_flowing && profile.pauses_often());
        let is_long = may_be_stalled || profile.is_history || profile.was_bulk_at(profile.silent_since);
        let lateness = self.lateness.unwrap_or_default();
        let limit = if silence < lateness.max(if is_long { LONG_WAIT } else { self.wait }) {
            own
        } else if profile.is_history || profile.first_arrival.is_none() {
            Timestamp::END
        } else {
            now.minus(profile.max_expected_delay(disorder, self.wait).plus(lateness))
        };
        [own, limit]
    }
}

#[derive(Default)]
pub(super) struct SourceTimes(pub(super) BTreeMap<StreamId, SourceTime>);

impl SourceTimes {
    pub(super) fn of(&self, timeline: &Timeline) -> impl Iterator<Item = &SourceTime> {
        timeline.sources.iter().map(|source| self.0.get(source).unwrap_or(&UNKNOWN))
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

    /// As `newest`, but of the events that may move time.
    pub(super) fn due(&self, timeline: &Timeline) -> Timestamp {
        self.of(timeline).map(|stream| stream.due).fold(Timestamp::BEGINNING, Timestamp::max)
    }

    /// Whether a statement with this reach, at this watermark, may still emit a row for the events so far. A
    /// statement's reach is the maximum time from a source event to a row that depends on the event.
    pub(super) fn may_still_emit(&self, timeline: &Timeline, reach: Duration, watermark: Timestamp) -> bool {
        let newest = self.due(timeline);
        newest > Timestamp::BEGINNING && watermark <= newest.plus(reach)
    }
}
