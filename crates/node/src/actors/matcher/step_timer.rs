//! Times a cell's steps for its rate meter. Nothing here affects a row.

use std::time::{Duration, Instant};

use crate::metrics::Metrics;
use crate::rate_meter::{RateMeter, Rates};
use crate::shared::now;

/// Collects the measurements of the current step, and adds them to the meter when the step is committed.
#[derive(Default)]
pub(super) struct StepTimer {
    meter: RateMeter,
    /// How many events the step has processed.
    events: u64,
    /// The sum of the times at which those events were written to the shard log.
    written_micros: i128,
    /// The time that the step spent, without `catalog_time`.
    work: Duration,
    /// The time that the step spent on catalog changes.
    pub(super) catalog_time: Duration,
}

impl StepTimer {
    /// Records `count` events of a frame that was written at `written_micros`.
    pub(super) fn record_events(&mut self, count: u64, written_micros: i64) {
        self.events += count;
        self.written_micros += i128::from(count) * i128::from(written_micros);
    }

    pub(super) fn record_work(&mut self, step_start: Instant) {
        self.work = step_start.elapsed().saturating_sub(std::mem::take(&mut self.catalog_time));
    }

    /// Ends a committed step, and returns the cell's rates. `is_measured` is false for a step that did no work or was
    /// part of a recovery.
    pub(super) fn finish_step(&mut self, is_measured: bool, metrics: &Metrics) -> Rates {
        let events = std::mem::take(&mut self.events);
        let totals = &mut self.meter.totals;
        let latency_micros = i128::from(events) * i128::from(now().micros()) - std::mem::take(&mut self.written_micros);
        let work = std::mem::take(&mut self.work);
        if is_measured {
            totals.events += events as f64;
            totals.batches += f64::from(events > 0);
            totals.work_seconds += work.as_secs_f64();
            totals.latency_seconds += latency_micros as f64 / 1e6;
        }
        totals.commits = metrics.commit_duration.get_sample_count() as f64;
        totals.commit_seconds = metrics.commit_duration.get_sample_sum();
        self.meter.rates(Instant::now())
    }
}
