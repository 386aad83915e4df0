//! How fast events come to a cell, how fast it serves them, and how long they take: over its last ten seconds.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use surmise_capacity::Queue;

pub(crate) const WINDOW: Duration = Duration::from_secs(10);
/// About how many batches can wait for a cell before it holds up the dispatchers.
const BUFFER: u64 = 1_024;

/// What a cell has done, since it started or in one step.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) events: f64,
    /// The steps that had events.
    pub(crate) batches: f64,
    /// Without commits, snapshots and changes of the catalog, which events do not cause.
    pub(crate) work_seconds: f64,
    /// Added up over the events.
    pub(crate) latency_seconds: f64,
    /// These two are of all the node's actors.
    pub(crate) commits: f64,
    pub(crate) commit_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    /// Events a second.
    pub arrival: f64,
    /// The share of the time that it works.
    pub load: f64,
    pub(crate) batches_a_second: f64,
    pub commit_seconds: f64,
    /// The mean, from when an event is written to the row log until what it gave is committed.
    pub observed_latency: Option<f64>,
}

impl Rates {
    /// The events a second that would keep it busy all the time.
    pub fn service(&self) -> Option<f64> {
        (self.arrival > 0.0 && self.load > 0.0).then(|| self.arrival / self.load)
    }

    /// A cell serves events in batches, so those are what queues.
    fn queue(&self) -> Option<Queue> {
        let arrival = Some(self.batches_a_second).filter(|&rate| rate > 0.0 && self.load > 0.0)?;
        Some(Queue { arrival, service: arrival / self.load, buffer: BUFFER })
    }

    /// One commit brings an event, and another takes its rows.
    pub fn predicted_latency(&self) -> Option<f64> {
        Some(self.queue()?.mean_latency() + 2.0 * self.commit_seconds)
    }

    pub fn predicted_p99_latency(&self) -> Option<f64> {
        Some(self.queue()?.latency_of(0.99) + 2.0 * self.commit_seconds)
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    pub(crate) totals: Totals,
    /// The totals as they were, about once a second.
    past: VecDeque<(Instant, Totals)>,
}

impl Meter {
    pub(crate) fn rates(&mut self, now: Instant) -> Rates {
        if self.past.back().is_none_or(|(when, _)| now - *when >= Duration::from_secs(1)) {
            self.past.push_back((now, self.totals));
        }
        while self.past.get(1).is_some_and(|(when, _)| now - *when >= WINDOW) {
            self.past.pop_front();
        }
        let ((when, then), totals) = (self.past[0], self.totals);
        let gain = |of: fn(&Totals) -> f64| of(&totals) - of(&then);
        let (seconds, events) = ((now - when).as_secs_f64().max(1.0), gain(|totals| totals.events));
        if events == 0.0 {
            return Rates::default();
        }
        Rates {
            arrival: events / seconds,
            load: gain(|totals| totals.work_seconds) / seconds,
            batches_a_second: gain(|totals| totals.batches) / seconds,
            commit_seconds: gain(|totals| totals.commit_seconds) / gain(|totals| totals.commits).max(1.0),
            observed_latency: Some(gain(|totals| totals.latency_seconds).max(0.0) / events),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_of_the_last_ten_seconds() {
        let (mut meter, start) = (Meter::default(), Instant::now());
        let mut after = |second: u64| {
            let batches = 10.0 * second.min(30) as f64;
            let (events, work_seconds, commits) = (100.0 * batches, batches / 20.0, batches);
            meter.totals = Totals {
                events,
                batches,
                work_seconds,
                latency_seconds: events / 4.0,
                commits,
                commit_seconds: commits / 8.0,
            };
            meter.rates(start + Duration::from_secs(second))
        };
        let all: Vec<_> = (0..=40).map(&mut after).collect();
        let busy = all[30];
        assert_eq!((busy.arrival, busy.service(), busy.observed_latency), (1_000.0, Some(2_000.0), Some(0.25)));
        assert!((busy.predicted_latency().unwrap() - (0.1 + 0.25)).abs() < 1e-12);
        assert_eq!((all[35].arrival, all[40]), (500.0, Rates::default()));
    }
}
