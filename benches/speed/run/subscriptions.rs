//! Measures the cost of an event, the loading time and the memory as subscriptions grow in number.

use anyhow::{Result, ensure};

use super::{Outcome, run_workloads_interleaved};
use crate::bench::Bench;
use crate::figures::{at_most, three_digits, with_commas};
use crate::report::{Plot, Report, Table};
use crate::workload::{Kind, Workload};

const MAX_GROWTH: f64 = 3.0;
const MAX_BYTES_PER_SUBSCRIPTION: f64 = 1_500.0;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let counts = bench.full_or_quick(&[1_000, 10_000, 100_000, 1_000_000][..], &[1_000, 3_000]);
    let mut table = Table::new(&[
        "Workload",
        "CPU time for an event, ns",
        "Against 1,000",
        "Loading, s",
        "Peak memory, MB",
        "Bytes a subscription",
    ]);
    let mut plot = Plot::lines("Nanoseconds of CPU time for an event", "Subscriptions");
    for kind in [Kind::Many, Kind::Ranges, Kind::Filters].into_iter().filter(|&kind| bench.wants(kind)) {
        let workloads: Vec<_> = counts.iter().map(|&count| Workload::sized(kind, count)).collect();
        let sizes = run_workloads_interleaved(bench, 3, &workloads)?;
        let mut points = Vec::new();
        for (workload, rounds) in workloads.iter().zip(&sizes) {
            // An index that lost subscriptions would otherwise only look quick.
            let started = rounds.ratio_to(&sizes[0], |run| run.stats.runs_started);
            ensure!((0.7..1.5).contains(&started), "{workload} starts {started} times the runs of the smallest");
            let cost = rounds.median(Outcome::nanos_per_event_once_loaded);
            let growth = rounds.ratio_to(&sizes[0], Outcome::nanos_per_event_once_loaded);
            let loading = rounds.median(|run| run.stats.load_seconds);
            let peak = rounds.median(|run| run.usage.peak_bytes);
            let mut cells = vec![
                workload.to_string(),
                three_digits(cost),
                three_digits(growth),
                three_digits(loading),
                three_digits(peak / 1e6),
            ];
            if counts.last() == Some(&workload.count) {
                let bytes_each = peak / workload.count as f64;
                cells[2] += &format!(" ({})", at_most(MAX_GROWTH, growth));
                cells.push(format!(
                    "{} ({})",
                    with_commas(bytes_each),
                    at_most(MAX_BYTES_PER_SUBSCRIPTION, bytes_each)
                ));
            }
            table.row(kind, cells);
            points.push((workload.count as f64, cost));
        }
        plot.line(kind, &kind.to_string(), points);
    }
    Ok(Report::default().table("subscriptions", table).plot("subscriptions-plot", plot))
}
