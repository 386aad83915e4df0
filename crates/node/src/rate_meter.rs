//! Measures a cell's arrival rate, service rate and latency over the last ten seconds, for the metrics, the capacity
//! report and admission control.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use surmise_capacity::Queue;

pub(crate) const RATE_WINDOW: Duration = Duration::from_secs(10);
/// About how many batches can wait for a cell before the dispatchers stop reading.
const QUEUE_CAPACITY: u64 = 1_024;

/// Running totals of a cell's work since it started.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) events: f64,
    /// How many steps had events.
    pub(crate) batches: f64,
    /// The time spent on events. It leaves out commits, snapshots and catalog changes.
    pub(crate) work_seconds: f64,
    /// The sum of all events' latencies.
    pub(crate) latency_seconds: f64,
    /// The commits of all the node's actors, not only this cell's.
    pub(crate) commits: f64,
    /// The time that those commits took.
    pub(crate) commit_seconds: f64,
}

/// A cell's averages over the last ten seconds. They are all zero if it had no events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    /// Events per second.
    pub arrival: f64,
    /// The fraction of the time that the cell spends on events.
    pub load: f64,
    pub(crate) batches_per_second: f64,
    /// The mean duration of a commit.
    pub commit_seconds: f64,
    /// The mean seconds from when an event is written to the shard log until its rows are committed.
    pub observed_latency: Option<f64>,
}

impl Rates {
    /// The events per second that would keep the cell busy all the time.
    pub fn service(&self) -> Option<f64> {
        (self.arrival > 0.0 && self.load > 0.0).then(|| self.arrival / self.load)
    }

    /// The cell as an M/M/1/B queue. A cell serves events in batches, so the queue's items are batches.
    fn queue(&self) -> Option<Queue> {
        let arrival = Some(self.batches_per_second).filter(|&rate| rate > 0.0 && self.load > 0.0)?;
        Some(Queue { arrival, service: arrival / self.load, buffer: QUEUE_CAPACITY })
    }

    /// The mean latency in seconds: the time in the queue plus two commits, one for the event and one for its rows.
    pub fn predicted_latency(&self) -> Option<f64> {
        Some(self.queue()?.mean_latency() + 2.0 * self.commit_seconds)
    }

    pub fn predicted_p99_latency(&self) -> Option<f64> {
        Some(self.queue()?.latency_quantile(0.99) + 2.0 * self.commit_seconds)
    }
}

/// Turns running totals into rates. The cell adds to `totals` and calls `rates` after each step.
#[derive(Default)]
pub(crate) struct RateMeter {
    pub(crate) totals: Totals,
    /// Earlier values of `totals`, about one for each second of the window.
    samples: VecDeque<(Instant, Totals)>,
}

impl RateMeter {
    pub(crate) fn rates(&mut self, now: Instant) -> Rates {
        if self.samples.back().is_none_or(|(sampled_at, _)| now - *sampled_at >= Duration::from_secs(1)) {
            self.samples.push_back((now, self.totals));
        }
        while self.samples.get(1).is_some_and(|(sampled_at, _)| now - *sampled_at >= RATE_WINDOW) {
            self.samples.pop_front();
        }
        let (sampled_at, old_totals) = self.samples[0];
        let totals = self.totals;
        let increase = |field: fn(&Totals) -> f64| field(&totals) - field(&old_totals);
        let seconds = (now - sampled_at).as_secs_f64().max(1.0);
        let events = increase(|totals| totals.events);
        if events == 0.0 {
            return Rates::default();
        }
        Rates {
            arrival: events / seconds,
            load: increase(|totals| totals.work_seconds) / seconds,
            batches_per_second: increase(|totals| totals.batches) / seconds,
            commit_seconds: increase(|totals| totals.commit_seconds) / increase(|totals| totals.commits).max(1.0),
            observed_latency: Some(increase(|totals| totals.latency_seconds).max(0.0) / events),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_of_the_last_ten_seconds() {
        let mut meter = RateMeter::default();
        let start = Instant::now();
        let mut after = |second: u64| {
            let batches = 10.0 * second.min(30) as f64;
            let events = 100.0 * batches;
            let work_seconds = batches / 20.0;
            let commits = batches;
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
