//! Moves the watermark of a partition whose lateness is learned.
//!
//! An event moves time only once it has **settled**: it has waited for a second, in which any disorder around it can
//! show. A partition that is new, or has not been watched lately, first waits for longer.

use std::collections::VecDeque;
use std::time::Instant;

use surmise_event::{Duration, Timestamp};
use surmise_lang::plan::Source;

use super::profile::{BatchTimes, MAX_LEARNED, PartitionProfile, SILENCE};
use super::source::YOUNG_WAIT;

/// An event settles after this time, or once this much more of the partition has been read.
const SETTLING: Wait = Wait { time: Duration::from_secs(1), bytes: 1 << 20 };
/// A watch lasts for this time from the first event, or until this much has been read. That outlasts the batches of most
/// producers, their retries, and a person's pause between two files.
const WATCH: Wait = Wait { time: YOUNG_WAIT, bytes: 16 << 20 };
/// After an outage, a first event within this time starts the watch again.
const FIRST_EVENT_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct Wait {
    time: Duration,
    bytes: u64,
}

/// A moment, and how much of the partition had been read by then.
#[derive(Clone, Copy)]
struct Mark {
    at: Instant,
    bytes: u64,
}

impl Mark {
    fn age(self, now: Instant) -> Duration {
        Duration::from_micros(now.saturating_duration_since(self.at).as_micros() as i64)
    }
}

/// A batch that has not settled.
struct Arrival {
    mark: Mark,
    front: Timestamp,
    /// The front without the batch's last request, of which more may follow.
    earlier_front: Timestamp,
}

/// A time in which no event settles.
struct Watch {
    began: Mark,
    /// When the last event came that was the first, or that showed more disorder than was known.
    renewed: Option<Mark>,
    length: Duration,
}

/// What the reader knows of a partition when it asks for the watermark.
#[derive(Default)]
pub struct ReaderState {
    /// Whether the partition has been read to its end.
    pub is_drained: bool,
    /// Whether the partition's time has moved at all.
    pub has_watermark: bool,
    /// Whether so many of its events wait that no more may.
    pub is_crowded: bool,
    /// Whether the stream's explicit `idle` has passed, which ends every wait.
    pub has_timed_out: bool,
}

/// The events of one partition that have yet to move its time. A reader calls `add` for each batch that its profile has
/// learned from, and `watermark` at least several times a second.
pub struct Settler {
    pending: VecDeque<Arrival>,
    /// When the last batch came, and its latest time. If no other follows, even an outlier in it settles.
    last_batch: Option<(Mark, Timestamp)>,
    /// The latest time of a settled event.
    settled: Timestamp,
    bytes: u64,
    watch: Option<Watch>,
}

impl Settler {
    /// Starts with a watch, as is needed whenever the partition could not be read for a while. `is_handover` says that
    /// its producers could write all the while, so that a live partition needs only a short one.
    pub fn new(profile: &PartitionProfile, is_handover: bool, now: Instant) -> Self {
        let mark = Mark { at: now, bytes: 0 };
        let arrival = Arrival { mark, front: profile.times.front, earlier_front: profile.times.earlier_front };
        let is_short = is_handover && !profile.is_history;
        let watch = Watch { began: mark, renewed: None, length: if is_short { SILENCE } else { WATCH.time } };
        let watch = Some(watch).filter(|_| !profile.handling.is_assigned);
        let last_batch = Some((mark, profile.times.latest));
        Self { pending: [arrival].into(), last_batch, settled: Timestamp::BEGINNING, bytes: 0, watch }
    }

    /// Adds a batch of this many bytes. `known_disorder` is what was known before it.
    pub fn add(
        &mut self,
        batch: &BatchTimes,
        profile: &PartitionProfile,
        known_disorder: Duration,
        bytes: usize,
        now: Instant,
    ) {
        self.bytes += bytes as u64;
        let mark = Mark { at: now, bytes: self.bytes };
        let times = profile.times;
        let front = if profile.follows_fast_clock() { times.front.max(times.latest) } else { times.front };
        self.pending.push_back(Arrival { mark, front, earlier_front: times.earlier_front });
        if batch.latest > Timestamp::BEGINNING {
            self.last_batch = Some((mark, batch.latest));
        }
        self.watch.take_if(|_| profile.handling.is_assigned);
        let Some(watch) = &mut self.watch else { return };
        let is_news = match watch.renewed {
            None => {
                watch.began = mark;
                true
            }
            Some(_) => batch.max_disorder > known_disorder.plus(SETTLING.time) && watch.began.age(now) < MAX_LEARNED,
        };
        if is_news {
            watch.renewed = Some(mark);
        }
    }

    /// The latest time of any event, settled or not.
    fn front(&self) -> Timestamp {
        self.pending.back().map_or(self.settled, |last| last.front.max(self.settled))
    }

    /// Whether the partition's events are still being watched.
    pub fn is_watching(&self, state: &ReaderState, now: Instant) -> bool {
        let may_watch = self.front() > Timestamp::BEGINNING && !state.is_crowded && !state.has_timed_out;
        self.watch.as_ref().filter(|_| may_watch).is_some_and(|watch| {
            let since = watch.renewed.unwrap_or(watch.began);
            since.age(now) < watch.length && self.bytes - since.bytes < WATCH.bytes
        })
    }

    /// The watermark of a partition whose silence has just ended. Time that had been passing it goes on for as long as
    /// the new events take to settle, so that they hold back no other partition.
    pub fn watermark_on_waking(&self, watermark: Timestamp, disorder: Duration) -> Timestamp {
        let limit = self.front().lagged_by(disorder.plus(Source::MIN_LEARNED_LATENESS));
        if watermark > Timestamp::BEGINNING { watermark.plus(SETTLING.time).min(limit) } else { watermark }
    }

    /// The watermark that the settled events give. `disorder` is the greatest that the stream has shown lately.
    pub fn watermark(&mut self, disorder: Duration, state: &ReaderState, now: Instant) -> Timestamp {
        let is_watching = self.is_watching(state, now);
        let front = self.front();
        self.watch.take_if(|watch| match watch.renewed {
            Some(_) => !is_watching,
            None if front > Timestamp::BEGINNING => watch.began.age(now) > FIRST_EVENT_WITHIN,
            // The stream's other partitions have been watched, and a watch of this one would hold them all back.
            None => state.has_watermark,
        });
        while let Some(first) = self.pending.front().filter(|_| !is_watching) {
            let has_waited = state.has_timed_out || state.is_drained && first.mark.age(now) >= SETTLING.time;
            if !has_waited && self.bytes - first.mark.bytes < SETTLING.bytes {
                break;
            }
            let is_whole = has_waited || state.is_crowded;
            self.settled = self.settled.max(if is_whole { first.front } else { first.earlier_front });
            // The last request of a batch that was passed by its bytes settles with a later batch, whose front is no less.
            self.pending.pop_front();
        }
        let is_quiet = |mark: Mark| state.has_timed_out || state.is_drained && mark.age(now) >= SILENCE;
        if let Some((_, latest)) = self.last_batch.take_if(|(mark, _)| !is_watching && is_quiet(*mark)) {
            self.settled = self.settled.max(latest);
        }
        self.settled.min(self.front().lagged_by(Source::MIN_LEARNED_LATENESS)).lagged_by(disorder)
    }
}
