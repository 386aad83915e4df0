//! Checks, before a partition's records are dispatched, that its topic is still the one that the plan describes.
//!
//! **New partitions.** A watermark must not pass the events of a partition that the plan lacks. So records wait while
//! the topic has more partitions than the plan, and the count is renewed several times a second while records come.
//!
//! **A recreated topic**, which the Kafka client does not report. If a partition had records by some time, a search for
//! that time gives an offset above 0 for ever, even after retention has removed them. An offset of 0 therefore means a
//! new topic. Recreating a topic interrupts its records, so the log is asked after each pause in them, and at intervals
//! during a pause.

use std::time::{Duration, Instant};

use surmise_event::Timestamp;

use crate::error::{NodeError, if_available};
use crate::io::{Now, SharedAnswer};

/// A reader needs longer than this to find a recreated topic, so a shorter pause needs no search.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const SEARCH_INTERVAL: Duration = Duration::from_secs(2);
/// A partition count holds for this long, and for four times as long as it took to get.
const COUNT_LIFETIME: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Whether the records that a reader holds are known to be from the same topic as those before.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Identity {
    #[default]
    Confirmed,
    Doubtful,
    /// The search that is under way began after the records came.
    Searching,
}

/// The topic's number of partitions, as it was at one time.
#[derive(Clone, Copy)]
struct Count {
    /// `None` if the topic is forbidden.
    partitions: Option<u32>,
    asked_at: Instant,
    lifetime: Duration,
}

/// The checks of one partition of a user's topic.
#[derive(Default)]
pub(super) struct TopicCheck {
    identity: Identity,
    /// When the reader last took records from its feed.
    last_arrival: Option<Instant>,
    /// A search that is under way, with the time that it looks for.
    search: Option<(SharedAnswer<u64>, Timestamp)>,
    last_search: Option<Instant>,
    count: Option<Count>,
    count_request: Option<(SharedAnswer<Option<u32>>, Instant)>,
    last_failure: Option<Instant>,
}

impl TopicCheck {
    /// Notes that the reader has taken records from its feed. `had_records_by` is that of its progress.
    pub(super) fn note_arrival(&mut self, had_records_by: Option<Timestamp>, now: Now) {
        if now.is_past(self.last_arrival.replace(now.steady), MIN_PAUSE) || had_records_by.is_none() {
            self.identity = Identity::Doubtful;
            self.search = None;
        }
    }

    /// Whether the held records are from the same topic as those before.
    pub(super) fn is_same_topic(&self) -> bool {
        self.identity == Identity::Confirmed
    }

    /// Whether the topic had no more than this many partitions when the held records came.
    pub(super) fn has_counted(&self, planned_count: usize) -> bool {
        let is_current = |count: Count| self.last_arrival <= Some(count.asked_at + count.lifetime);
        self.count.is_some_and(|count| is_current(count) && count.partitions <= Some(planned_count as u32))
    }

    /// Whether held records wait for a search.
    pub(super) fn needs_search(&self, now: Now) -> bool {
        self.identity == Identity::Doubtful && now.is_past(self.last_failure, RETRY_DELAY)
    }

    /// Whether a partition that gets no records is due for a search.
    pub(super) fn is_due_for_search(&self, now: Now) -> bool {
        let is_unchecked = now.is_past(self.last_search.max(self.last_arrival), SEARCH_INTERVAL);
        self.identity == Identity::Confirmed && self.search.is_none() && is_unchecked
    }

    pub(super) fn begin_search(&mut self, offset: SharedAnswer<u64>, time: Timestamp, now: Now) {
        if self.identity == Identity::Doubtful {
            self.identity = Identity::Searching;
        }
        self.search = Some((offset, time));
        self.last_search = Some(now.steady);
    }

    /// Whether the count should be asked for. It is renewed halfway through its life, so a busy partition never waits.
    pub(super) fn needs_count(&self, planned_count: usize, now: Now) -> bool {
        let is_aging = |count: Count| {
            let halfway = count.asked_at + count.lifetime / 2;
            self.last_arrival > Some(halfway) || count.partitions > Some(planned_count as u32) && now.steady > halfway
        };
        self.last_arrival.is_some()
            && self.count_request.is_none()
            && self.count.is_none_or(is_aging)
            && now.is_past(self.last_failure, RETRY_DELAY)
    }

    pub(super) fn begin_count(&mut self, count: SharedAnswer<Option<u32>>, now: Now) {
        self.count_request = Some((count, now.steady));
    }

    /// Takes the answers that have come, and may set `had_records_by`. Returns whether the topic has been recreated.
    pub(super) fn update(&mut self, had_records_by: &mut Option<Timestamp>, now: Now) -> Result<bool, NodeError> {
        if let Some((request, asked_at)) = &self.count_request
            && let Some(answer) = request.get()
        {
            let asked_at = *asked_at;
            let lifetime = COUNT_LIFETIME + 4 * now.since(asked_at).min(COUNT_LIFETIME);
            match if_available(answer)? {
                Some(partitions) => self.count = Some(Count { partitions, asked_at, lifetime }),
                None => self.last_failure = Some(now.steady),
            }
            self.count_request = None;
        }
        let Some((answer, time)) = self.search.as_ref().and_then(|(offset, time)| Some((offset.get()?, *time))) else {
            return Ok(false);
        };
        self.search = None;
        let offset = if_available(answer)?;
        if offset.is_none() {
            self.last_failure = Some(now.steady);
        }
        if self.identity == Identity::Searching {
            self.identity = if offset.is_some() { Identity::Confirmed } else { Identity::Doubtful };
        }
        if offset > Some(0) {
            *had_records_by = Some(time);
        }
        Ok(offset == Some(0) && had_records_by.is_some())
    }
}
