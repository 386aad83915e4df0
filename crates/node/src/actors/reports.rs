//! Turns a worker's reports into the node's metrics, backlogs and status.

use std::time::{Duration, Instant};

use surmise_dataflow::{CellTotals, Report, Role};
use surmise_event::StreamId;
use surmise_predict::Omission;

use crate::clock::now;
use crate::health::ActorHealth;
use crate::rate_meter::RateMeter;
use crate::shared::Shared;

/// Records the reports of one instance of a worker.
#[derive(Default)]
pub(super) struct Reporter {
    meter: RateMeter,
}

impl Reporter {
    /// Records the reports of a step that took this long.
    pub(super) fn record(&mut self, reports: Vec<Report>, duration: Duration, shared: &Shared, health: &ActorHealth) {
        let metrics = &shared.metrics;
        for report in reports {
            match report {
                Report::Dispatched { stream, reader, bytes, counts } => {
                    metrics.events_dispatched.inc_by(counts.events);
                    metrics.events_unneeded.inc_by(counts.unneeded);
                    metrics.tombstones.inc_by(counts.tombstones);
                    metrics.null_keys.inc_by(counts.null_keys);
                    shrink_backlog(shared, stream, reader, bytes);
                }
                // A backlog may include a failed commit's bytes, which will never be read.
                Report::Drained { stream, reader } => shrink_backlog(shared, stream, reader, u64::MAX),
                Report::SourceDropped { stream, reader } => {
                    shared.streams.entry(stream).and_modify(|stats| _ = stats.backlogs.remove(&reader));
                    shared.streams.remove(&reader);
                }
                Report::SourceLag { records, awaiting_schemas } => {
                    let mut stats = health.stats.lock();
                    stats.source_lag = records;
                    stats.awaiting_schemas = awaiting_schemas;
                }
                Report::Matched => self.meter.totals.work_seconds += duration.as_secs_f64(),
                Report::TookSnapshot(duration, bytes) => {
                    metrics.snapshot_duration.observe(duration.as_secs_f64());
                    metrics.snapshot_written.inc_by(bytes);
                }
                Report::Settled(totals, load) => {
                    self.count(&totals, shared);
                    health.stats.lock().cell.load = load;
                }
            }
        }
        if let Role::Cell(_) = health.role {
            self.meter.totals.commits = metrics.commit_duration.get_sample_count() as f64;
            self.meter.totals.commit_seconds = metrics.commit_duration.get_sample_sum();
            health.stats.lock().cell.rates = self.meter.rates(Instant::now());
        }
    }

    fn count(&mut self, totals: &CellTotals, shared: &Shared) {
        let metrics = &shared.metrics;
        metrics.cell_events.inc_by(totals.events);
        metrics.rows.inc_by(totals.rows);
        metrics.null_keys.inc_by(totals.null_keys);
        metrics.stalled_skips.inc_by(totals.stalled_skips);
        for (cause, count) in Omission::ALL.into_iter().zip(totals.omitted) {
            metrics.omitted.with_label_values(&[cause.label()]).inc_by(count);
        }
        for (status, &count) in &totals.ticks {
            metrics.ticks.with_label_values(&[status]).inc_by(count);
        }
        shared.count_dead_letters(&totals.dead_letters);
        let latency_micros = i128::from(totals.events) * i128::from(now().micros()) - totals.written_micros;
        self.meter.totals.events += totals.events as f64;
        self.meter.totals.batches += f64::from(totals.events > 0);
        self.meter.totals.latency_seconds += latency_micros as f64 / 1e6;
    }
}

/// Takes bytes that `reader` has read off the backlog that holds the stream's publishers back.
fn shrink_backlog(shared: &Shared, stream: StreamId, reader: StreamId, bytes: u64) {
    if shared.log.capabilities().is_on_local_disk {
        let mut stats = shared.streams.entry(stream).or_default();
        stats.backlogs.entry(reader).and_modify(|backlog| *backlog = backlog.saturating_sub(bytes)).or_default();
    }
}
