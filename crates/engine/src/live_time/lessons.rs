//! What a partition's events have taught lately, and how that is forgotten.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Timestamp};

/// A lesson is kept for the period in which it was taught, and for the next.
const PERIOD: Duration = Duration::from_secs(180);
/// A partition that has had no event for this long keeps no lesson at all.
const MAX_MEMORY: Duration = Duration::from_secs(25 * 3_600);

/// The lessons of one batch or one period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lessons {
    /// How far an event was behind one that had arrived earlier.
    pub(super) disorder: Duration,
    /// Whether some event was no later than one before it.
    pub(super) has_repeats: bool,
    /// Whether some event's time was no whole minute.
    pub(super) has_fine_times: bool,
    /// The least and the greatest time from a live event to its arrival.
    pub(super) delays: Option<(Duration, Duration)>,
    /// How far an event was dated ahead of the clock.
    pub(super) lead: Duration,
    /// How often a busy partition fell silent, and then went on with no backlog.
    pub(super) pauses: u8,
}

impl Lessons {
    /// What either has.
    fn or(self, other: Self) -> Self {
        let delays = self.delays.into_iter().chain(other.delays);
        Self {
            disorder: self.disorder.max(other.disorder),
            has_repeats: self.has_repeats || other.has_repeats,
            has_fine_times: self.has_fine_times || other.has_fine_times,
            delays: delays.reduce(|(min, max), (other_min, other_max)| (min.min(other_min), max.max(other_max))),
            lead: self.lead.max(other.lead),
            pauses: self.pauses.saturating_add(other.pauses),
        }
    }

    /// The disorder and delays that both have. Times count as coarse only if those of both were.
    fn and(self, other: Self) -> Self {
        let delays = self.delays.zip(other.delays);
        Self {
            disorder: self.disorder.min(other.disorder),
            delays: delays.map(|((min, max), (other_min, other_max))| (min.min(other_min), max.min(other_max))),
            has_fine_times: self.has_fine_times || other.has_fine_times,
            ..Self::default()
        }
    }
}

/// How much a partition that has had no event for a while still remembers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Recall {
    #[default]
    All,
    /// Only what both periods taught, which is likely to be true of a rare producer's next event too.
    Repeated,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Memory {
    /// The lessons of the latest period that had events, and of the one before.
    periods: [Lessons; 2],
    period_start: Timestamp,
    taught_at: Timestamp,
    recall: Recall,
}

impl Default for Memory {
    fn default() -> Self {
        let never = Timestamp::BEGINNING;
        Self { periods: Default::default(), period_start: never, taught_at: never, recall: Recall::All }
    }
}

impl Memory {
    pub(super) fn lately(&self) -> Lessons {
        match self.recall {
            Recall::All => self.periods[0].or(self.periods[1]),
            Recall::Repeated => self.periods[0].and(self.periods[1]),
            Recall::Nothing => Lessons::default(),
        }
    }

    pub(super) fn add(&mut self, lessons: Lessons, now: Timestamp) {
        if std::mem::take(&mut self.recall) == Recall::Nothing {
            self.periods = Default::default();
        }
        if now.since(self.period_start) >= PERIOD {
            self.periods = [Lessons::default(), self.periods[0]];
            self.period_start = now;
        }
        self.periods[0] = self.periods[0].or(lessons);
        self.taught_at = now;
    }

    /// Lets time pass with no event. `was_busy` says that so long a silence means that the producers are gone.
    pub(super) fn age(&mut self, was_busy: bool, now: Timestamp) {
        let age = now.since(self.taught_at);
        if age > PERIOD.plus(PERIOD) {
            self.recall =
                self.recall.max(if was_busy || age > MAX_MEMORY { Recall::Nothing } else { Recall::Repeated });
        }
    }

    /// Applies a change to the lessons of both periods.
    pub(super) fn revise(&mut self, change: impl FnMut(&mut Lessons)) {
        self.periods.iter_mut().for_each(change);
    }

    /// The memory of two partitions that share their producers.
    pub(super) fn merged(self, other: Self) -> Self {
        Self { periods: [self.lately().or(other.lately()), Lessons::default()], ..Self::default() }
    }
}
