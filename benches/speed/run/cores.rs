//! Measures how much sooner `surmise run` ends on two cores than on one, and checks that its output is the same.

use std::fs;

use anyhow::{Result, ensure};

use super::{DEFAULT_WORKLOADS, Run, run_interleaved};
use crate::bench::Bench;
use crate::figures::{at_least, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::usage::proc_field;
use crate::workload::Workload;

const MIN_SPEEDUP: f64 = 1.6;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let mut table = Table::new(&[
        "Workload",
        "Rows",
        "One core, events a second",
        "Two cores, events a second",
        "Ratio",
        "Target",
        "CPU time, two against one",
    ]);
    let Some([first, second]) = two_cores() else {
        table.row("all", ["Not measured: this needs Linux and two cores".into()]);
        return Ok(Report::default().table("cores", table));
    };
    let core_lists = [first.to_string(), format!("{first},{second}")];
    let rows = bench.path("rows.jsonl");
    let expected_rows = bench.path("first-rows.jsonl");
    let workloads = DEFAULT_WORKLOADS.into_iter().chain([Workload::window_with_rows()]);
    for workload in workloads.filter(|workload| bench.wants(workload.kind)) {
        let run = Run::of(bench, &workload, bench.events())?;
        run.on_one_thread(&expected_rows)?;
        let both = run_interleaved(bench.rounds(5), &core_lists, |cores| {
            let outcome = run.on_cores(cores, &rows)?;
            ensure!(fs::read(&rows)? == fs::read(&expected_rows)?, "{workload} has other output on the cores {cores}");
            Ok(outcome)
        })?;
        let [one, two] = [0, 1].map(|side| both[side].median(|run| run.stats.events / run.usage.wall_seconds));
        let speedup = both[0].ratio_to(&both[1], |run| run.usage.wall_seconds);
        let cells = [
            workload.to_string(),
            with_commas(both[0].median(|run| run.stats.rows)),
            three_digits(one),
            three_digits(two),
            three_digits(speedup),
            at_least(MIN_SPEEDUP, speedup),
            three_digits(both[1].ratio_to(&both[0], |run| run.usage.cpu_seconds)),
        ];
        table.row(workload.kind, cells);
    }
    Ok(Report::default().table("cores", table))
}

/// The first and last cores that this process may use. They are seldom two threads of one physical core, unless there
/// are no others.
fn two_cores() -> Option<[u32; 2]> {
    let list = proc_field("/proc/self/status", "Cpus_allowed_list")?;
    let mut bounds = list.split([',', '-']).map_while(|core| core.parse().ok());
    Some([bounds.next()?, bounds.last()?])
}
