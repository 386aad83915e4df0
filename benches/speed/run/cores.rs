//! How much sooner `surmise run` ends on two cores than on one.

use std::fs;

use anyhow::{Result, ensure};

use super::{ONE_OF_EACH, Run, in_turns};
use crate::bench::Bench;
use crate::figures::{at_least, grouped, rounded};
use crate::report::{Report, Table};
use crate::usage::proc_field;
use crate::workload::Workload;

const LEAST_GAIN: f64 = 1.6;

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
    let lists = [first.to_string(), format!("{first},{second}")];
    let (rows, first_rows) = (bench.path("rows.jsonl"), bench.path("first-rows.jsonl"));
    let workloads = ONE_OF_EACH.into_iter().chain([Workload::window_with_rows()]);
    for workload in workloads.filter(|workload| bench.wants(workload.kind)) {
        let run = Run::of(bench, &workload, bench.events())?;
        run.on_one_thread(&first_rows)?;
        let both = in_turns(bench.rounds(5), &lists, |cores| {
            let outcome = run.on_cores(cores, &rows)?;
            ensure!(fs::read(&rows)? == fs::read(&first_rows)?, "{workload} has other output on the cores {cores}");
            Ok(outcome)
        })?;
        let [one, two] = [0, 1].map(|side| both[side].median(|run| run.stats.events / run.usage.wall_seconds));
        let gain = both[0].against(&both[1], |run| run.usage.wall_seconds);
        let cells = [
            workload.to_string(),
            grouped(both[0].median(|run| run.stats.rows)),
            rounded(one),
            rounded(two),
            rounded(gain),
            at_least(LEAST_GAIN, gain),
            rounded(both[1].against(&both[0], |run| run.usage.cpu_seconds)),
        ];
        table.row(workload.kind, cells);
    }
    Ok(Report::default().table("cores", table))
}

/// The first and last that this process may use, which are seldom two threads of one core unless there are no others.
fn two_cores() -> Option<[u32; 2]> {
    let list = proc_field("/proc/self/status", "Cpus_allowed_list")?;
    let mut bounds = list.split([',', '-']).map_while(|core| core.parse().ok());
    Some([bounds.next()?, bounds.last()?])
}
