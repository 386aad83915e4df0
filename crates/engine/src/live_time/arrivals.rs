//! Remembers when a stream's events arrived, since an event passes a silent partition only after it has waited for it.

use std::collections::VecDeque;

use surmise_event::{Duration, Timestamp};

use super::profile::LONG_WAIT;

/// Arrivals within this time of one another are remembered as the last of them.
const GRAIN: Duration = Duration::from_micros(250_000);
/// The wait of the events that fill the cells, once such events have been waiting for a whole wait.
const CROWDED_WAIT: Duration = Duration::from_secs(1);
/// A stream that is crowded again within this time does not wait anew.
const CROWDING_MEMORY: Duration = Duration::from_secs(300);

struct Arrival {
    /// When the first and the last of the events arrived.
    first_at: Timestamp,
    last_at: Timestamp,
    latest: Timestamp,
    /// Whether the events were history or a file.
    is_bulk: bool,
}

/// How far the events reach that have waited long enough.
#[derive(Clone, Copy)]
pub(super) struct Waited {
    /// A watermark that passes them all.
    pub(super) until: Timestamp,
    /// Whether later events are still waiting.
    pub(super) has_more: bool,
}

#[derive(Default)]
pub(super) struct Arrivals {
    /// Those within the longest wait, and the one before.
    recent: VecDeque<Arrival>,
    /// The first and the last time at which the stream was crowded.
    crowded: Option<(Timestamp, Timestamp)>,
}

impl Arrivals {
    /// Notes the stream's latest event time, as it is now.
    pub(super) fn observe(&mut self, latest: Timestamp, is_bulk: bool, is_crowded: bool, now: Timestamp) {
        self.crowded.take_if(|(_, last)| now.since(*last) > CROWDING_MEMORY);
        if is_crowded {
            self.crowded.get_or_insert((now, now)).1 = now;
        }
        if latest > self.recent.back().map_or(Timestamp::BEGINNING, |last| last.latest) {
            let same_grain = self.recent.pop_back_if(|last| now.since(last.first_at) < GRAIN);
            let first_at = same_grain.map_or(now, |last| last.first_at);
            self.recent.push_back(Arrival { first_at, last_at: now, latest, is_bulk });
        }
        while self.recent.get(1).is_some_and(|second| now.since(second.last_at) >= LONG_WAIT) {
            self.recent.pop_front();
        }
    }

    /// `wait` is that of a live event. With `None`, no event waits.
    pub(super) fn waited(&self, wait: Option<Duration>, now: Timestamp) -> Waited {
        let has_waited = |arrival: &Arrival| {
            let Some(wait) = wait.map(|wait| if arrival.is_bulk { LONG_WAIT } else { wait }) else { return true };
            let is_hurried = self.crowded.is_some_and(|(first, last)| last == now && now.since(first) >= wait);
            now.since(arrival.last_at) >= if is_hurried { CROWDED_WAIT } else { wait }
        };
        let count = self.recent.iter().take_while(|arrival| has_waited(arrival)).count();
        let until = self.recent.range(..count).next_back().map_or(Timestamp::BEGINNING, |last| just_after(last.latest));
        Waited { until, has_more: count < self.recent.len() }
    }
}

/// The least watermark that passes an event of this time. With no event, no watermark is needed.
pub(super) fn just_after(time: Timestamp) -> Timestamp {
    if time == Timestamp::BEGINNING { time } else { Timestamp::just_after(time.micros()) }
}
