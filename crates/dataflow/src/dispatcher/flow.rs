//! Pauses a partition that is ahead of the others while too many of its events wait for them in the cells.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use surmise_event::Timestamp;

use crate::io::Now;
use crate::metadata::SourcePlan;

/// A paused partition is reported as held up after this long. A shorter pause is only the delay of the coordinator's
/// next plan.
const HELD_UP_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    /// More events wait than the partition's share of the limit, but the partition is the one that they wait for.
    Crowded,
    /// The partition is crowded and ahead of others, and has not been read since this time.
    Paused(Instant),
}

/// The flow control of one partition.
pub(super) struct Flow {
    state: State,
    /// How many events of each dispatched batch may still wait in the cells, by the batch's latest event time.
    waiting_by_time: BTreeMap<Timestamp, u64>,
    /// The sum of those counts.
    pub(super) waiting_events: u64,
}

impl Flow {
    /// Starts with this many events waiting, of which none is later than `newest`.
    pub(super) fn new(waiting_events: u64, newest: Timestamp) -> Self {
        Self { state: State::Free, waiting_by_time: [(newest, waiting_events)].into(), waiting_events }
    }

    pub(super) fn add(&mut self, events: u64, latest: Timestamp) {
        self.waiting_events += events;
        *self.waiting_by_time.entry(latest).or_default() += events;
    }

    /// Forgets the batches that the slowest watermark has passed. `watermark` is the partition's own.
    pub(super) fn update(&mut self, plan: &SourcePlan, watermark: Timestamp, max_waiting_events: usize, now: Now) {
        let slowest = plan.pauses_for.map_or(Timestamp::END, |(slowest, _)| slowest);
        while let Some(batch) = self.waiting_by_time.first_entry().filter(|batch| *batch.key() < slowest) {
            self.waiting_events -= batch.remove();
        }
        self.state = match self.state {
            _ if self.waiting_events <= plan.max_waiting(max_waiting_events) => State::Free,
            // The slowest partition is never ahead, so one is always read.
            _ if watermark <= slowest => State::Crowded,
            State::Paused(since) => State::Paused(since),
            State::Free | State::Crowded => State::Paused(now.steady),
        };
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.state != State::Free
    }

    pub(super) fn is_paused(&self) -> bool {
        matches!(self.state, State::Paused(_))
    }

    pub(super) fn is_held_up(&self, now: Now) -> bool {
        matches!(self.state, State::Paused(since) if now.since(since) > HELD_UP_AFTER)
    }
}
