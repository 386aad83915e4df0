//! What is learned from the events of one partition: how far out of order they come, how old they are on arrival, and
//! how steadily they arrive. No statement has a part in it.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Timestamp};
use surmise_lang::plan::Source;

use super::Timeliness;
use super::lessons::{Lessons, Memory};

/// A partition is silent once it has had no event for this long.
pub const SILENCE: Duration = Duration::from_secs(4);
/// No greater disorder is learned, and an event that is older than this on arrival is history.
pub(super) const MAX_LEARNED: Duration = Duration::from_secs(300);
/// An event that is dated no further ahead of the clock than this does not show a fast clock.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);
/// How long history, and a partition that was busy until it fell silent, are waited for. A batch that spans more than
/// this is a file, and is waited for like history.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(30);
const MINUTE: Duration = Duration::from_secs(60);
/// A fast clock moves time once it alone has sent this many batches in a row.
const FAST_BATCHES: u8 = 3;
/// A batch that is in time raises the greatest delay by at most this, so that one file of recent events holds time back
/// only briefly.
const MAX_DELAY_STEP: Duration = Duration::from_secs(10);
/// A partition is busy after this many arrivals with no silence between them, of which at most one counts in each
/// `STREAK_INTERVAL`. In a young stream, where no burst can be told from a start, fewer suffice.
const BUSY_STREAK: u8 = 10;
const YOUNG_BUSY_STREAK: u8 = 3;
const STREAK_INTERVAL: Duration = Duration::from_micros(600_000);
/// After this many pauses that ended with no backlog, the next is not taken for a stall while the stream's other
/// partitions go on. Kafka's producers make such pauses when they stick to one partition after another.
const USUAL_PAUSES: u8 = 2;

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
    memory: Memory,
    pub(super) times: EventTimes,
    pub(super) first_arrival: Option<Timestamp>,
    /// When the last event arrived, or else when the reader last began to watch the partition.
    pub(super) silent_since: Timestamp,
    streak: u8,
    streak_counted_at: Timestamp,
    pub(super) is_history: bool,
    /// When the last batch arrived that was history or a file.
    bulk_at: Timestamp,
    /// How many batches in a row have had only events from a fast clock.
    fast_batches: u8,
    /// That of the last batch.
    pub(super) handling: ApiHandling,
}

/// How far a partition's events have come. Those that are dated ahead of the clock count only as far as the others
/// have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EventTimes {
    pub(super) latest: Timestamp,
    /// As `latest`, but an event counts only up to `MAX_LEARNED` past the one before it, so an outlier does little
    /// harm.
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
        lessons.has_repeats |= time == times.latest;
        if time > times.latest || !matches!(timeliness, Timeliness::Late(_)) {
            let limit = if times.previous == Timestamp::BEGINNING { time } else { times.previous.plus(MAX_LEARNED) };
            lessons.has_repeats |= time < times.latest;
            lessons.has_fine_times = lessons.has_fine_times || time.micros() % MINUTE.micros() != 0;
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
            memory: Memory::default(),
            bulk_at: never,
            fast_batches: 0,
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
        let mut lessons = batch.lessons;
        self.times = batch.times;
        if has_events {
            self.fast_batches = 0;
            lessons.delays = self.learn_delays(batch);
        } else if lessons.lead > Duration::ZERO {
            self.fast_batches = (self.fast_batches + 1).min(FAST_BATCHES);
        } else if batch.max_late_delay > Duration::ZERO {
            lessons.delays = Some((batch.max_late_delay, batch.max_late_delay));
        }
        // A fast clock moves time only as far as the partition's other producers would have come.
        if self.follows_fast_clock() {
            self.times.latest = self.times.latest.max(now.minus(self.delays().unwrap_or_default().1));
            lessons.has_fine_times = true;
        }
        if is_active && (has_events || self.follows_fast_clock()) {
            let has_backlog =
                batch.max_delay > self.delays().unwrap_or_default().0.plus(SILENCE.minus(CLOCK_TOLERANCE));
            lessons.pauses = self.note_arrival(has_backlog, now).into();
            self.handling = handling;
        }
        self.memory.add(lessons, now);
    }

    /// Notes whether the batch's events are history or a file. Returns their delays, if they are live.
    fn learn_delays(&mut self, batch: &BatchTimes) -> Option<(Duration, Duration)> {
        let is_history = batch.clock.since(batch.times.latest) > MAX_LEARNED;
        let is_file = batch.max_delay.minus(batch.min_delay) > LONG_WAIT;
        let is_catching_up = is_file && self.delays().is_some_and(|(min, _)| batch.min_delay.plus(LONG_WAIT) < min);
        if is_history || is_file {
            self.bulk_at = batch.clock;
        }
        // History says nothing about live producers.
        if std::mem::replace(&mut self.is_history, is_history) && !is_history {
            self.memory = Memory::default();
        } else if is_catching_up {
            self.memory.revise(|lessons| lessons.delays = None);
        }
        let min = batch.min_delay.clamp(Duration::ZERO, MAX_LEARNED);
        let limit = self.delays().map_or(min, |(_, max)| max.max(min)).plus(MAX_DELAY_STEP).min(MAX_LEARNED);
        (!is_history).then(|| (min, batch.max_delay.clamp(min, limit).max(batch.max_late_delay)))
    }

    /// Returns whether the arrival ends a harmless pause of a busy partition.
    fn note_arrival(&mut self, has_backlog: bool, now: Timestamp) -> bool {
        let was_silent = self.silence(now) > SILENCE;
        let ends_pause = was_silent && !has_backlog && self.streak >= YOUNG_BUSY_STREAK;
        if was_silent && has_backlog {
            self.memory.revise(|lessons| lessons.pauses = 0);
        }
        // A stall does not end a streak.
        if was_silent && !(has_backlog && self.streak >= YOUNG_BUSY_STREAK) {
            self.streak = 0;
        }
        if now.since(self.streak_counted_at) >= STREAK_INTERVAL {
            self.streak = (self.streak + 1).min(BUSY_STREAK);
            self.streak_counted_at = now;
        }
        self.first_arrival.get_or_insert(now);
        self.silent_since = now;
        ends_pause
    }

    /// Forgets the lessons that are too old. A reader calls it as often as it asks for a watermark.
    pub fn age(&mut self, now: Timestamp) {
        if self.times.latest > Timestamp::BEGINNING || self.fast_batches > 0 {
            self.memory.age(self.streak >= BUSY_STREAK, now);
        }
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
        self.memory.lately()
    }

    /// The greatest disorder seen lately. Producers that overtake one another may come to do so by as much as their
    /// delays differ, as their batches drift.
    pub fn disorder(&self) -> Duration {
        let seen = self.lately().disorder;
        if seen > Source::MIN_LEARNED_LATENESS { seen.max(self.delay_spread()) } else { seen }
    }

    /// The least and the greatest time from a live event to its arrival, of those seen lately.
    pub fn delays(&self) -> Option<(Duration, Duration)> {
        self.lately().delays
    }

    /// How far ahead of the clock an event has lately been dated, if that shows a fast clock.
    pub fn lead(&self) -> Option<Duration> {
        Some(self.lately().lead).filter(|&lead| lead > Duration::ZERO)
    }

    /// When the last event arrived, or else when the reader last began to watch the partition.
    pub fn silent_since(&self) -> Timestamp {
        self.silent_since
    }

    pub fn is_history(&self) -> bool {
        self.is_history
    }

    /// The latest time of an event that was not dated ahead of the clock.
    pub fn latest(&self) -> Timestamp {
        self.times.latest
    }

    /// Whether only a fast clock has been sending, so that `latest` follows the wall clock.
    pub(super) fn follows_fast_clock(&self) -> bool {
        self.fast_batches == FAST_BATCHES && !self.is_history
    }

    /// Whether history or a file has arrived just before this time.
    pub(super) fn was_bulk_at(&self, time: Timestamp) -> bool {
        time.since(self.bulk_at) < SILENCE
    }

    /// Whether more events may have the time of the latest.
    pub(super) fn may_repeat(&self) -> bool {
        let Lessons { has_repeats, has_fine_times, .. } = self.lately();
        (has_repeats || !has_fine_times) && !self.handling.is_assigned
    }

    /// Whether silence would be a stall, since events have come steadily.
    pub(super) fn is_busy(&self, is_young: bool) -> bool {
        self.streak >= if is_young { YOUNG_BUSY_STREAK } else { BUSY_STREAK } && !self.handling.is_assigned
    }

    pub(super) fn pauses_often(&self) -> bool {
        self.lately().pauses >= USUAL_PAUSES
    }

    /// The difference between the greatest and the least delay, such as the length of a producer's batches.
    fn delay_spread(&self) -> Duration {
        self.delays().map_or(Duration::ZERO, |(min, max)| max.minus(min))
    }

    /// How old a live event may be that ends the partition's silence. It is older than usual by the stream's `wait`, or
    /// by twice as much as the delays have varied.
    pub(super) fn max_expected_delay(&self, disorder: Duration, wait: Duration) -> Duration {
        let Lessons { delays, has_fine_times, .. } = self.lately();
        let spread = self.delay_spread();
        let grain = if has_fine_times || delays.is_none() { Duration::ZERO } else { MINUTE };
        let excess = spread.plus(spread).plus(CLOCK_TOLERANCE).max(disorder.max(grain).plus(wait));
        delays.unwrap_or_default().0.plus(excess).min(MAX_LEARNED.plus(wait))
    }

    /// The profile of two partitions that share their producers.
    pub(super) fn merged(self, other: Self) -> Self {
        let last = if self.times.latest > other.times.latest { self } else { other };
        let is_recent = |it: &Self| last.silent_since.since(it.silent_since) <= SILENCE.plus(SILENCE);
        // One request reaches many partitions, so a partition's first arrival adds nothing to the streak.
        let repeats = [self, other].into_iter().filter(is_recent).map(|it| it.streak.saturating_sub(1)).sum::<u8>();
        let mut memory = self.memory.merged(other.memory);
        memory.revise(|lessons| lessons.pauses = 0);
        Self {
            memory,
            silent_since: self.silent_since.max(other.silent_since),
            bulk_at: self.bulk_at.max(other.bulk_at),
            streak: (repeats + 1).min(BUSY_STREAK),
            ..last
        }
    }
}
