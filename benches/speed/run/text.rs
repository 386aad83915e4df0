//! Measures the cost of an event as subscriptions to substrings and prefixes grow in number.

use anyhow::{Result, ensure};

use super::{Outcome, Run, run_interleaved};
use crate::bench::Bench;
use crate::figures::{at_most, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::workload::{logs, write_file};

const MAX_GROWTH: f64 = 3.0;

/// The numbers of subscriptions to measure.
pub(crate) fn sizes(bench: &Bench) -> &'static [usize] {
    bench.full_or_quick(&[1_000, 10_000, 100_000], &[1_000, 3_000])
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let events = bench.full_or_quick(1_000_000, 10_000);
    let lines = logs::lines().take(events).map(|line| line + "\n");
    let file = bench.write_once("logs.jsonl", |path| write_file(path, lines))?;
    let counts = sizes(bench);
    let mut runs = Vec::new();
    for &count in counts {
        let program =
            bench.write_once(&format!("text-{count}.cepsl"), |path| write_file(path, [logs::program(count)]))?;
        runs.push(Run::new(bench, program, "logs", file.clone(), events));
    }
    let outcomes = run_interleaved(bench.rounds(5), &runs, |run| run.on_one_thread(&bench.path("rows.jsonl")))?;

    let mut table = Table::new(&[
        "Subscriptions",
        "Rows",
        "CPU time for an event, ns",
        "Against 1,000",
        "Loading, s",
        "Peak memory, MB",
    ]);
    for (count, rounds) in counts.iter().zip(&outcomes) {
        // An index that lost subscriptions would otherwise only look quick.
        let rows = rounds.ratio_to(&outcomes[0], |run| run.stats.rows);
        ensure!((0.7..1.5).contains(&rows), "{count} subscriptions give {rows} times the rows of the fewest");
        let growth = rounds.ratio_to(&outcomes[0], Outcome::nanos_per_event_once_loaded);
        let mut cells = [
            with_commas(*count as f64),
            with_commas(rounds.median(|run| run.stats.rows)),
            three_digits(rounds.median(Outcome::nanos_per_event_once_loaded)),
            three_digits(growth),
            three_digits(rounds.median(|run| run.stats.load_seconds)),
            three_digits(rounds.median(|run| run.usage.peak_bytes) / 1e6),
        ];
        if counts.last() == Some(count) {
            cells[3] += &format!(" ({})", at_most(MAX_GROWTH, growth));
        }
        table.row(count, cells);
    }
    Ok(Report::default().table("text", table))
}
