//! What is learned from the events of one partition: how far out of order they come, how old they are on arrival, and
//! how steadily they arrive. No statement has a part in it.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Timestamp};
use surmise_lang::plan::Source;

use super::Timeliness;

/// A partition is silent once it has had no event for this long.
pub const SILENCE: Duration = Duration::from_secs(4);
/// No greater disorder is learned, and an event that is older than this on arrival is history.
pub(super) const MAX_LEARNED: Duration = Duration::from_secs(300);
/// An event that is dated no further ahead of the clock than this does not show a fast clock.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);
/// A lesson is kept for this period and the next.
const PERIOD: Duration = Duration::from_secs(180);
/// A batch that is in time raises the greatest delay by at most this, so that one file of recent events holds time back
/// only briefly.
const MAX_DELAY_STEP: Duration = Duration::from_secs(10);
/// A partition is busy after this many arrivals with no silence between them, of which at most one counts in each
/// `STREAK_INTERVAL`.
const BUSY_STREAK: u8 = 5;
const STREAK_INTERVAL: Duration = Duration::from_micros(250_000);
/// After this many pauses that ended with no backlog, the next is not taken for a stall. Kafka's producers make such
/// pauses when they stick to one partition after another.
const USUAL_PAUSES: u8 = 2;

/// The lessons of one period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Lessons {
    /// How far an event was behind one that had arrived earlier.
    disorder: Duration,
    /// Whether some event was no later than one before it.
    has_repeats: bool,
    /// The least and the greatest time from a live event to its arrival.
    delays: Option<(Duration, Duration)>,
    /// How far an event was dated ahead of the clock.
    lead: Duration,
    pauses: u8,
}

impl Lessons {
    fn and(self, other: Self) -> Self {
        let delays = self.delays.into_iter().chain(other.delays);
        Self {
            disorder: self.disorder.max(other.disorder),
            has_repeats: self.has_repeats || other.has_repeats,
            delays: delays.reduce(|(min, max), (other_min, other_max)| (min.min(other_min), max.max(other_max))),
            lead: self.lead.max(other.lead),
            pauses: self.pauses.saturating_add(other.pauses),
        }
    }
}

/// What Surmise's own API has done with all the events of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiHandling {
    /// It has spread them over all the topic's partitions, which then have one producer in effect.
    pub is_spread: bool,
    /// It has assigned their times, which never go back. So no such event is worth waiting for.
    pub is_assigned: bool,
}

/// What is known of one partition's producers. For each batch, a reader calls `begin_batch`, passes the events to the
/// result, and gives that to `learn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionProfile {
    /// The lessons of the present period, and of the one before.
    lessons: [Lessons; 2],
    period_start: Timestamp,
    pub(super) times: EventTimes,
    pub(super) first_arrival: Option<Timestamp>,
    /// When the last event arrived, or else when the reader last began to watch the partition.
    pub(super) silent_since: Timestamp,
    streak: u8,
    streak_counted_at: Timestamp,
    pub(super) is_history: bool,
    /// That of the last batch.
    pub(super) handling: ApiHandling,
}

/// How far a partition's events have come. Those that are dated ahead of the clock count only as far as the others have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EventTimes {
    pub(super) latest: Timestamp,
    /// As `latest`, but an event counts only up to `MAX_LEARNED` past the one before it, so an outlier does little harm.
    pub(super) front: Timestamp,
    /// The front before the last request. Consecutive records with one timestamp are one request.
    pub(super) earlier_front: Timestamp,
    previous: Timestamp,
    request_time: Timestamp,
}

/// Gathers the times of one batch of a partition.
pub struct BatchTimes {
    times: EventTimes,
    clock: Timestamp,
    /// The partition was last read to its end at this time, so no event of the batch arrived earlier.
    drained_at: Timestamp,
    lessons: Lessons,
    min_delay: Duration,
    max_delay: Duration,
    /// The greatest delay of a late event that is no history.
    max_late_delay: Duration,
    /// The latest time of an event that is in time and not ahead of the clock.
    pub(super) latest: Timestamp,
    /// The greatest disorder of an event that is in time, however great.
    pub(super) max_disorder: Duration,
}

impl BatchTimes {
    /// Whether an event of the batch showed a fast clock.
    pub(super) fn has_lead(&self) -> bool {
        self.lessons.lead > Duration::ZERO
    }

    /// Notes an event. `sent` is its record's timestamp.
    #[inline]
    pub fn add(&mut self, time: Timestamp, sent: Timestamp, timeliness: Timeliness) {
        let Self { times, lessons, .. } = self;
        if time.since(self.clock) > CLOCK_TOLERANCE {
            if !matches!(timeliness, Timeliness::TooFarAhead(_)) {
                lessons.lead = lessons.lead.max(time.since(self.clock));
            }
            return;
        }
        if std::mem::replace(&mut times.request_time, sent) != sent {
            times.earlier_front = times.front;
        }
        let disorder = times.earlier_front.since(time);
        if disorder <= MAX_LEARNED {
            lessons.disorder = lessons.disorder.max(disorder);
        }
        let delay = sent.max(self.drained_at).min(self.clock).since(time);
        if timeliness != Timeliness::InTime && delay <= MAX_LEARNED {
            self.max_late_delay = self.max_late_delay.max(delay);
        }
        if time > times.latest || !matches!(timeliness, Timeliness::Late(_)) {
            let limit = if times.previous == Timestamp::BEGINNING { time } else { times.previous.plus(MAX_LEARNED) };
            lessons.has_repeats |= time <= times.latest;
            times.front = times.front.max(time.min(limit).min(self.clock));
            times.latest = times.latest.max(time);
            times.previous = time;
            self.latest = self.latest.max(time);
            self.max_disorder = self.max_disorder.max(disorder);
            self.min_delay = self.min_delay.min(delay);
            self.max_delay = self.max_delay.max(delay);
        }
    }
}

impl Default for PartitionProfile {
    fn default() -> Self {
        let never = Timestamp::BEGINNING;
        Self {
            lessons: Default::default(),
            period_start: never,
            times: EventTimes {
                latest: never,
                front: never,
                earlier_front: never,
                previous: never,
                request_time: never,
            },
            first_arrival: None,
            silent_since: never,
            streak: 0,
            streak_counted_at: never,
            is_history: false,
            handling: ApiHandling::default(),
        }
    }
}

impl PartitionProfile {
    /// The profile of a partition of which only the latest event time is known. Nothing says that it was live.
    pub fn of_unknown_events(latest: Timestamp) -> Self {
        let mut profile = Self::default();
        if latest > Timestamp::BEGINNING {
            profile.times.latest = latest;
            profile.first_arrival = Some(Timestamp::EARLIEST);
            profile.is_history = true;
        }
        profile
    }

    /// `clock` is the wall-clock time, and `drained_at` the last at which the partition had been read to its end.
    pub fn begin_batch(&self, clock: Timestamp, drained_at: Timestamp) -> BatchTimes {
        BatchTimes {
            times: self.times,
            clock,
            drained_at,
            lessons: Lessons::default(),
            min_delay: Duration::MAX,
            max_delay: Duration::ZERO,
            max_late_delay: Duration::ZERO,
            latest: Timestamp::BEGINNING,
            max_disorder: Duration::ZERO,
        }
    }

    /// Learns from a batch. `is_active` says that the batch ends a silence, which one of stale events does not.
    pub fn learn(&mut self, batch: &BatchTimes, is_active: bool, handling: ApiHandling) {
        let now = batch.clock;
        let has_events = batch.latest > Timestamp::BEGINNING;
        if now.since(self.period_start) >= PERIOD {
            self.lessons = [Lessons::default(), self.lessons[0]];
            self.period_start = now;
        }
        if has_events {
            let is_history = now.since(batch.times.latest) > MAX_LEARNED;
            // History says nothing about live producers.
            if std::mem::replace(&mut self.is_history, is_history) && !is_history {
                self.lessons = Default::default();
            }
        }
        let known_max = self.delays().map(|(_, max)| max);
        let mut lessons = batch.lessons;
        if has_events && !self.is_history {
            let min = batch.min_delay.clamp(Duration::ZERO, MAX_LEARNED);
            let limit = known_max.unwrap_or(min).max(min).plus(MAX_DELAY_STEP).min(MAX_LEARNED);
            lessons.delays = Some((min, batch.max_delay.clamp(min, limit).max(batch.max_late_delay)));
        } else if batch.max_late_delay > Duration::ZERO {
            lessons.delays = Some((batch.max_late_delay, batch.max_late_delay));
        }
        if is_active {
            let has_backlog = batch.max_delay > known_max.unwrap_or_default().plus(CLOCK_TOLERANCE);
            self.note_arrival(has_backlog, now);
            self.handling = handling;
        }
        self.lessons[0] = self.lessons[0].and(lessons);
        self.times = batch.times;
        // A producer with a fast clock moves time too, but only as far as the partition's other producers have come.
        if batch.has_lead() && !self.is_history {
            self.times.latest = self.times.latest.max(self.time_of_slowest(now));
        }
    }

    fn note_arrival(&mut self, has_backlog: bool, now: Timestamp) {
        if now.since(self.silent_since) > SILENCE {
            if has_backlog {
                self.lessons.iter_mut().for_each(|lessons| lessons.pauses = 0);
            } else if self.streak >= BUSY_STREAK {
                self.lessons[0].pauses = self.lessons[0].pauses.saturating_add(1);
            }
            self.streak = 0;
        }
        if now.since(self.streak_counted_at) >= STREAK_INTERVAL {
            self.streak = (self.streak + 1).min(BUSY_STREAK);
            self.streak_counted_at = now;
        }
        self.first_arrival.get_or_insert(now);
        self.silent_since = now;
    }

    /// Makes the partition's silence count from now, since nothing has watched it lately.
    pub fn restart_silence(&mut self, now: Timestamp) {
        self.silent_since = now;
    }

    pub fn silence(&self, now: Timestamp) -> Duration {
        now.since(self.silent_since)
    }

    /// Whether the wall clock has been set back since the partition's silence began.
    pub fn is_from_the_future(&self, now: Timestamp) -> bool {
        self.silent_since > now.plus(SILENCE)
    }

    fn lately(&self) -> Lessons {
        self.lessons[0].and(self.lessons[1])
    }

    /// The greatest disorder seen lately. Producers that overtake one another may come to do so by as much as their
    /// delays differ, as their batches drift.
    pub fn disorder(&self) -> Duration {
        let seen = self.lately().disorder;
        if seen > Source::MIN_LEARNED_LATENESS { seen.max(self.delay_spread()) } else { seen }
    }

    /// The disorder that the stream's other partitions must expect too, since producers move between partitions.
    pub fn shared_disorder(&self, now: Timestamp) -> Duration {
        if self.is_stale(now) { Duration::ZERO } else { self.disorder() }
    }

    /// The least and the greatest time from a live event to its arrival, of those seen lately.
    pub fn delays(&self) -> Option<(Duration, Duration)> {
        self.lately().delays
    }

    /// How far ahead of the clock an event has lately been dated, if that shows a fast clock.
    pub fn lead(&self, now: Timestamp) -> Option<Duration> {
        Some(self.lately().lead).filter(|&lead| lead > Duration::ZERO && !self.is_stale(now))
    }

    pub fn is_history(&self) -> bool {
        self.is_history
    }

    /// The latest time of an event that was not dated ahead of the clock.
    pub fn latest(&self) -> Timestamp {
        self.times.latest
    }

    pub(super) fn has_repeats(&self) -> bool {
        self.lately().has_repeats && !self.handling.is_assigned
    }

    /// Whether silence would be a stall: events have come steadily, and their pauses have not proved harmless.
    pub(super) fn is_busy(&self) -> bool {
        self.streak >= BUSY_STREAK && self.lately().pauses < USUAL_PAUSES && !self.handling.is_assigned
    }

    /// The difference between the greatest and the least delay, such as the length of a producer's batches.
    pub(super) fn delay_spread(&self) -> Duration {
        self.delays().map_or(Duration::ZERO, |(min, max)| max.minus(min))
    }

    /// The time of the events that the slowest known producer sends at this wall-clock time.
    pub(super) fn time_of_slowest(&self, now: Timestamp) -> Timestamp {
        now.minus(self.delays().unwrap_or_default().1)
    }

    fn is_stale(&self, now: Timestamp) -> bool {
        now.since(self.silent_since) > PERIOD.plus(PERIOD)
    }

    /// How old a live event may be that ends the partition's silence. That is as much again as the delays have varied,
    /// until the silence has outlasted any batch.
    pub(super) fn expected_delay(&self, disorder: Duration, now: Timestamp) -> Duration {
        let (min, max) = self.delays().unwrap_or_default();
        let varied = if self.is_stale(now) { min } else { max.plus(self.delay_spread()) };
        varied.max(min.plus(disorder)).min(MAX_LEARNED)
    }

    /// The profile of two partitions that share their producers.
    pub(super) fn merged(self, other: Self) -> Self {
        let last = if self.times.latest > other.times.latest { self } else { other };
        let is_recent = |it: &Self| last.silent_since.since(it.silent_since) <= SILENCE.plus(SILENCE);
        // One request reaches many partitions, so a partition's first arrival adds nothing to the streak.
        let repeats = [self, other].into_iter().filter(is_recent).map(|it| it.streak.saturating_sub(1)).sum::<u8>();
        Self {
            lessons: [0, 1].map(|period| Lessons { pauses: 0, ..self.lessons[period].and(other.lessons[period]) }),
            silent_since: self.silent_since.max(other.silent_since),
            streak: (repeats + 1).min(BUSY_STREAK),
            ..last
        }
    }
}
