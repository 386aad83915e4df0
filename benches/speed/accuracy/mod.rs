//! How often models are right on public data, which the project does not hold.

mod occupancy;
mod stocks;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::bench::Bench;
use crate::report::Report;
use crate::workload::write_file;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let Some(data) = &bench.data else {
        eprintln!("Skipped, as there is no --data");
        return Ok(Report::default());
    };
    let occupancy = occupancy::measure(bench, &data.join("occupancy"))?;
    Ok(Report::default()
        .table("occupancy", occupancy)
        .table("stocks", stocks::measure(bench, &data.join("stocks-daily"))?))
}

/// These fields of each line but the header, as numbers.
pub(crate) fn numbers<const N: usize>(file: &Path, fields: [usize; N]) -> Result<Vec<[f64; N]>> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let of_line = |line: &str| {
        let found = fields.iter().map(|&field| line.split(',').nth(field)?.trim().parse().ok());
        let found = found.collect::<Option<Vec<f64>>>().and_then(|found| found.try_into().ok());
        found.with_context(|| format!("{} has the line {line:?}", file.display()))
    };
    text.lines().skip(1).map(of_line).collect()
}

/// The probability of each row that the model `m` gives for the stream `s`. There must be one for each event.
fn predictions(bench: &Bench, program: &str, events: &[Value]) -> Result<Vec<f64>> {
    write_file(&bench.path("model.cepsl"), [program.to_owned()])?;
    write_file(&bench.path("s.jsonl"), events.iter().map(|event| format!("{event}\n")))?;
    let arguments = ["run", "model.cepsl", "s=s.jsonl", "--only", "m"];
    let done = Command::new(&bench.surmise).current_dir(bench.scratch.path()).args(arguments).output()?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    let rows = serde_json::Deserializer::from_slice(&done.stdout).into_iter::<Value>();
    let chances: Vec<_> =
        rows.map(|row| row?["probability"].as_f64().context("a row has no probability")).collect::<Result<_>>()?;
    ensure!(chances.len() == events.len(), "{} rows for {} events", chances.len(), events.len());
    Ok(chances)
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// The share of the cases in which the likelier outcome came.
fn accuracy(chances: &[f64], truths: &[bool]) -> f64 {
    mean(chances.iter().zip(truths).map(|(&chance, &truth)| f64::from((chance >= 0.5) == truth)))
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
