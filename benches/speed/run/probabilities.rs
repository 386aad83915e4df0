//! Compares the cost of a partial match when events are certain with its cost when they have probabilities.

use anyhow::{Result, ensure};

use super::{DEFAULT_WORKLOADS, Outcome, run_workloads_interleaved};
use crate::bench::Bench;
use crate::figures::{at_most, three_digits};
use crate::report::{Report, Table};
use crate::workload::Workload;

const MAX_GROWTH: f64 = 2.0;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let mut table = Table::new(&["Workload", "Certain, ns a run", "Uncertain, ns a run", "Ratio", "Target"]);
    let nanos_per_run = |run: &Outcome| run.stats.run_cpu_seconds * 1e9 / run.stats.runs_started;
    for workload in DEFAULT_WORKLOADS.into_iter().filter(|workload| bench.wants(workload.kind)) {
        let both = run_workloads_interleaved(bench, 3, &[workload, Workload { uncertain: true, ..workload }])?;
        let [certain, uncertain] = [0, 1].map(|side| both[side].median(nanos_per_run));
        ensure!(certain.is_finite() && uncertain.is_finite(), "{workload} started no run");
        let growth = both[1].ratio_to(&both[0], nanos_per_run);
        table.row(
            workload.kind,
            [
                workload.to_string(),
                three_digits(certain),
                three_digits(uncertain),
                three_digits(growth),
                at_most(MAX_GROWTH, growth),
            ],
        );
    }
    Ok(Report::default().table("probabilities", table))
}
