//! Compares a `MATCH_RECOGNIZE` that finds V shapes with the same query in Flink SQL.
//!
//! No quote fits both a repeated variable and the one after it, so Flink's departures from the standard change no row.

use std::fs;

use anyhow::{Context, Result};

use super::harness::Peer;
use super::{Race, race};
use crate::bench::Bench;
use crate::figures::{at_least, format_range, median, ratios, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::run::Run;
use crate::workload::{Kind, Workload, write_file};

const TARGET: f64 = 15.0;

/// `benches/peers` has the same query for Flink.
const STATEMENT: &str = "
    CREATE SUBSCRIPTION v_shape_0 AS SELECT * FROM quotes MATCH_RECOGNIZE (
        PARTITION BY symbol ORDER BY ts
        MEASURES B.ts AS ended, A.price AS opening, B.price AS closing, COUNT(D.price) AS falls
        ONE ROW PER MATCH AFTER MATCH SKIP PAST LAST ROW
        PATTERN (A D{2,} U+ B) WITHIN INTERVAL '1' MINUTE
        DEFINE D AS D.price < COALESCE(LAST(D.price, 1), A.price),
            U AS U.price > COALESCE(LAST(U.price, 1), D.price) AND U.price <= A.price,
            B AS B.price > A.price);";

/// Gives each row the time of its last quote, as the peer does, instead of the time at which the match was decided.
fn dated_by_last_quote(rows: &str) -> Result<String> {
    let date = |line: &str| {
        let mut row: serde_json::Value = line.parse()?;
        row["time"] = row["data"].as_object_mut().and_then(|data| data.remove("ended")).context("a row has no end")?;
        Ok(format!("{row}\n"))
    };
    rows.lines().map(date).collect()
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let (workload, events) = (Workload::new(Kind::Rebound), bench.full_or_quick(400_000, 20_000));
    let [program, our_rows] = ["v-shape.cepsl", "rows.jsonl"].map(|name| bench.path(name));
    write_file(&program, [workload.stream(), STATEMENT.to_owned()])?;
    let run_on =
        |events| anyhow::Ok(Run::new(bench, program.clone(), "quotes", bench.quotes(&workload, events)?, events));
    run_on(events)?.on_one_thread(&our_rows)?;
    let (expected, quotes) = (dated_by_last_quote(&fs::read_to_string(&our_rows)?)?, bench.quotes(&workload, events)?);
    let terms = Race { peer: Peer::FlinkSql, constants: &program, quotes: &quotes, events, expected: &expected };
    let score = race(bench, &Peer::FlinkSql.build()?, &terms, &run_on(bench.events())?)?;
    let score = score.filter(|score| score.rows > 0).context("Flink SQL failed, or gave no row")?;
    let each_round = ratios(&score.ours, &score.theirs);
    let ratio = median(each_round.iter().copied());
    let mut table = Table::new(&["Peer", "Equal rows", "The peer's rate", "Surmise's rate", "Ratio (range)", "Target"]);
    let cells = [
        format!("{} {}", Peer::FlinkSql, score.version),
        with_commas(score.rows as f64),
        three_digits(median(score.theirs)),
        three_digits(median(score.ours)),
        format!("**{}** ({})", three_digits(ratio), format_range(&each_round)),
        at_least(TARGET, ratio),
    ];
    table.row("v-shape", cells);
    Ok(Report::default().table("v-shape", table))
}
