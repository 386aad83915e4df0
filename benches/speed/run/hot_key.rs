//! Measures the cost of an event as a single key holds more and more partial matches.

use anyhow::{Result, ensure};

use super::{Outcome, Run, run_interleaved};
use crate::bench::Bench;
use crate::figures::{three_digits, with_commas};
use crate::report::{Report, Table};
use crate::workload::{Kind, Quote, Workload, write_file};

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    if !bench.workloads.is_empty() {
        return Ok(Report::default());
    }
    let (sizes, events) =
        bench.full_or_quick(([10_000, 100_000, 1_000_000], 5_000_000), ([1_000, 3_000, 10_000], 50_000));
    let source = Workload::new(Kind::Sequence);
    let quotes = bench.path("one-symbol.jsonl");
    write_file(&quotes, source.quotes().take(events).map(|quote| format!("{}\n", Quote { symbol: 0, ..quote })))?;
    // There is one quote a millisecond, so `WITHIN` sets the number of runs that are held.
    let run_holding = |held| {
        // Every quote starts a run and is tested against the waiting runs. Few runs complete, since prices span just
        // under 200.
        let subscription = format!(
            "CREATE SUBSCRIPTION hot AS SELECT a.price AS opening, b.price AS closing \
             FROM quotes a THEN quotes b WHERE price > a.price + 198.005 PARTITION BY symbol WITHIN {held}ms;"
        );
        let program = bench.path(&format!("hot-{held}.cepsl"));
        write_file(&program, [source.stream(), subscription])?;
        Ok(Run::new(bench, program, "quotes", quotes.clone(), events))
    };
    let runs: Vec<_> = sizes.into_iter().map(run_holding).collect::<Result<_>>()?;
    let outcomes = run_interleaved(bench.rounds(3), &runs, |run| run.on_one_thread(&bench.path("rows.jsonl")))?;

    let mut table =
        Table::new(&["Runs held", "Rows", "CPU time for an event, ns", "Against the fewest", "Peak memory, MB"]);
    for (held, rounds) in sizes.into_iter().zip(&outcomes) {
        let rows = rounds.median(|run| run.stats.rows);
        ensure!(
            rows > 0.0 && rows < events as f64 / 50.0,
            "{rows} of {events} runs completed, which is not a rare few"
        );
        let cost = rounds.median(Outcome::nanos_per_event_once_loaded);
        let growth = rounds.ratio_to(&outcomes[0], Outcome::nanos_per_event_once_loaded);
        let peak = rounds.median(|run| run.usage.peak_bytes);
        table.row(
            held,
            [
                with_commas(f64::from(held)),
                with_commas(rows),
                three_digits(cost),
                three_digits(growth),
                three_digits(peak / 1e6),
            ],
        );
    }
    Ok(Report::default().table("hot-key", table))
}
