//! Measures the cost of an event as `WITHIN` grows. The number of partial matches grows with the cube of `WITHIN`.

use anyhow::Result;

use super::{Outcome, run_workloads_interleaved};
use crate::bench::Bench;
use crate::figures::{at_most, three_digits};
use crate::report::{Report, Table};
use crate::workload::{Kind, Workload};

const MAX_GROWTH: f64 = 1.5;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let mut table = Table::new(&["Workload", "CPU time for an event, ns", "Against 50 ms", "Target"]);
    if bench.wants(Kind::Window) {
        let workloads = [50, 500, 5_000, 50_000].map(Workload::window);
        let lengths = run_workloads_interleaved(bench, 5, &workloads)?;
        for (index, (workload, rounds)) in workloads.iter().zip(&lengths).enumerate() {
            let cost = rounds.median(Outcome::nanos_per_event_once_loaded);
            let growth = rounds.ratio_to(&lengths[0], Outcome::nanos_per_event_once_loaded);
            let target = if index == 0 { String::new() } else { at_most(MAX_GROWTH, growth) };
            table.row(workload.kind, [workload.to_string(), three_digits(cost), three_digits(growth), target]);
        }
    }
    Ok(Report::default().table("window", table))
}
