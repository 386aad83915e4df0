//! Notes what a cell's steps take, for its meter. Nothing here affects a row.

use std::time::{Duration, Instant};

use crate::meter::{Meter, Rates};
use crate::metrics::Metrics;
use crate::shared::now;

#[derive(Default)]
pub(super) struct Timesheet {
    meter: Meter,
    /// These are of the step that is under way: its events, the sum of their times of writing, and its work.
    events: u64,
    written_micros: i128,
    work: Duration,
    /// What of that went on changes of the catalog.
    pub(super) aside: Duration,
}

impl Timesheet {
    pub(super) fn note_events(&mut self, count: u64, written_micros: i64) {
        self.events += count;
        self.written_micros += i128::from(count) * i128::from(written_micros);
    }

    pub(super) fn note_work(&mut self, begun: Instant) {
        self.work = begun.elapsed().saturating_sub(std::mem::take(&mut self.aside));
    }

    /// Ends a step, once it is committed. One of a replay does not count.
    pub(super) fn close(&mut self, counts: bool, metrics: &Metrics) -> Rates {
        let (events, totals) = (std::mem::take(&mut self.events), &mut self.meter.totals);
        let waited = i128::from(events) * i128::from(now().micros()) - std::mem::take(&mut self.written_micros);
        let work = std::mem::take(&mut self.work);
        if counts {
            totals.events += events as f64;
            totals.batches += f64::from(events > 0);
            totals.work_seconds += work.as_secs_f64();
            totals.latency_seconds += waited as f64 / 1e6;
        }
        (totals.commits, totals.commit_seconds) =
            (metrics.commit_duration.get_sample_count() as f64, metrics.commit_duration.get_sample_sum());
        self.meter.rates(Instant::now())
    }
}
