//! What an event costs as `WITHIN` grows, and the partial matches with its cube.

use anyhow::Result;

use super::{Outcome, workloads_in_turns};
use crate::bench::Bench;
use crate::figures::{at_most, rounded};
use crate::report::{Report, Table};
use crate::workload::{Kind, Workload};

const MOST_GROWTH: f64 = 1.5;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let mut table = Table::new(&["Workload", "An event, ns", "Against 50 ms", "Target"]);
    if bench.wants(Kind::Window) {
        let workloads = [50, 500, 5_000, 50_000].map(Workload::window);
        let lengths = workloads_in_turns(bench, 5, &workloads)?;
        for (index, (workload, rounds)) in workloads.iter().zip(&lengths).enumerate() {
            let cost = rounds.median(Outcome::nanos_per_event_once_loaded);
            let growth = rounds.against(&lengths[0], Outcome::nanos_per_event_once_loaded);
            let target = if index == 0 { String::new() } else { at_most(MOST_GROWTH, growth) };
            table.row(workload.kind, [workload.to_string(), rounded(cost), rounded(growth), target]);
        }
    }
    Ok(Report::default().table("window", table))
}
