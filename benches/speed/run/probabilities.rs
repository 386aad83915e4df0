//! What a run costs when events may not have happened.

use anyhow::{Result, ensure};

use super::{ONE_OF_EACH, Outcome, workloads_in_turns};
use crate::bench::Bench;
use crate::figures::{at_most, rounded};
use crate::report::{Report, Table};
use crate::workload::Workload;

const MOST_GROWTH: f64 = 2.0;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let mut table = Table::new(&["Workload", "Certain, ns a run", "Uncertain, ns a run", "Ratio", "Target"]);
    let nanos_per_run = |run: &Outcome| run.stats.run_cpu_seconds * 1e9 / run.stats.runs_started;
    for workload in ONE_OF_EACH.into_iter().filter(|workload| bench.wants(workload.kind)) {
        let both = workloads_in_turns(bench, 3, &[workload, Workload { uncertain: true, ..workload }])?;
        let [certain, uncertain] = [0, 1].map(|side| both[side].median(nanos_per_run));
        ensure!(certain.is_finite() && uncertain.is_finite(), "{workload} started no run");
        let growth = both[1].against(&both[0], nanos_per_run);
        table.row(
            workload.kind,
            [workload.to_string(), rounded(certain), rounded(uncertain), rounded(growth), at_most(MOST_GROWTH, growth)],
        );
    }
    Ok(Report::default().table("probabilities", table))
}
