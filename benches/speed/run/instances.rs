//! Measures the cost of an event as a `TIMING` has more and more instances open.

use anyhow::{Result, ensure};

use super::{Outcome, Run, run_interleaved};
use crate::bench::Bench;
use crate::figures::{at_most, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::workload::write_file;

const MAX_GROWTH: f64 = 1.5;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    if !bench.workloads.is_empty() {
        return Ok(Report::default());
    }
    let (sizes, instances) =
        bench.full_or_quick(([1_000, 30_000, 1_000_000], 4_000_000), ([100, 1_000, 10_000], 40_000));
    // One instance opens each millisecond, and closes after `open` milliseconds on average. About a tenth close too
    // late.
    let run_holding = |open: i64| {
        let mut rng = fastrand::Rng::with_seed(4);
        let ends = |id| [(id, id, "bid"), (id + rng.i64(open / 2..open * 3 / 2), id, "fill")];
        let mut events: Vec<_> = (0..instances).flat_map(ends).collect();
        events.sort_unstable();
        let program = bench.path(&format!("open-{open}.cepsl"));
        let quotes = bench.path(&format!("open-{open}.jsonl"));
        write_file(
            &quotes,
            events.iter().map(|(ts, id, kind)| format!("{{\"ts\":{ts},\"id\":{id},\"kind\":\"{kind}\"}}\n")),
        )?;
        let text = format!(
            "CREATE STREAM quotes (ts TIMESTAMP FORMAT 'epoch_ms' DELAY GAUSSIAN(2ms, 2), id INT, kind TEXT);
             CREATE TIMING filled AS FROM quotes a WHERE kind = 'bid', quotes b WHERE kind = 'fill'
             PARTITION BY id WITHIN {}ms REQUIRE soon: b <= a + {}ms CONFIDENCE 0.9;",
            open * 2,
            open * 14 / 10
        );
        write_file(&program, [text])?;
        Ok(Run::new(bench, program, "quotes", quotes, events.len()))
    };
    let runs: Vec<_> = sizes.into_iter().map(run_holding).collect::<Result<_>>()?;
    let outcomes = run_interleaved(bench.rounds(3), &runs, |run| run.on_one_thread(&bench.path("rows.jsonl")))?;

    let mut table =
        Table::new(&["Open instances", "CPU time for an event, ns", "Against the fewest", "Target", "Peak memory, MB"]);
    for (open, rounds) in sizes.into_iter().zip(&outcomes) {
        let rows = rounds.median(|run| run.stats.rows);
        ensure!(rows == instances as f64, "{instances} instances gave {rows} rows");
        let cost = rounds.median(Outcome::nanos_per_event_once_loaded);
        let growth = rounds.ratio_to(&outcomes[0], Outcome::nanos_per_event_once_loaded);
        let target = if open == sizes[0] { String::new() } else { at_most(MAX_GROWTH, growth) };
        let peak = rounds.median(|run| run.usage.peak_bytes);
        table.row(
            open,
            [with_commas(open as f64), three_digits(cost), three_digits(growth), target, three_digits(peak / 1e6)],
        );
    }
    Ok(Report::default().table("instances", table))
}
