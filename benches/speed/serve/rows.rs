//! Checks that a server gives the same rows as `surmise run`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use surmise_event::Timestamp;

use crate::bench::Bench;

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Row {
    pub(super) stream: String,
    id: String,
    time: String,
    probability: f64,
    data: Value,
}

impl Row {
    /// The `ts` of the quote that completed the row, in milliseconds.
    pub(super) fn ts(&self) -> Result<i64> {
        Ok(Timestamp::parse(&self.time).context("a row has no time")?.micros() / 1_000)
    }
}

/// Runs `surmise run`, and returns its rows as JSON Lines. It fails if there are none.
pub(super) fn output_of_run(bench: &Bench, program: &Path, quotes: &Path) -> Result<String> {
    let input = format!("quotes={}", quotes.display());
    let output = Command::new(&bench.surmise).arg("run").arg(program).arg(input).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    ensure!(!output.stdout.is_empty(), "`surmise run` gave no row to compare with");
    Ok(String::from_utf8(output.stdout)?)
}

pub(super) fn parse(lines: &str) -> Result<Vec<Row>> {
    Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// Checks that both lists have the same rows, in any order.
pub(super) fn ensure_same(found: &[Row], wanted: &[Row]) -> Result<()> {
    let [found, wanted] = [found, wanted].map(|rows| {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| &row.id);
        rows
    });
    ensure!(found.len() == wanted.len(), "the server gave {} rows, and `surmise run` {}", found.len(), wanted.len());
    let difference = found.into_iter().zip(wanted).find(|(found, wanted)| found != wanted);
    ensure!(difference.is_none(), "the rows of the server and of `surmise run` differ: {difference:?}");
    Ok(())
}
