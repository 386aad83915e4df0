//! Measures how often models predict correctly on public data sets. The project does not hold the data, so this section
//! runs only with `--data`.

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

/// Reads a CSV file with a header, and returns the numbers in the columns with these indexes, for each line.
pub(crate) fn read_numbers<const N: usize>(file: &Path, fields: [usize; N]) -> Result<Vec<[f64; N]>> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let parse_line = |line: &str| {
        let found = fields.iter().map(|&field| line.split(',').nth(field)?.trim().parse().ok());
        let found = found.collect::<Option<Vec<f64>>>().and_then(|found| found.try_into().ok());
        found.with_context(|| format!("{} has the line {line:?}", file.display()))
    };
    text.lines().skip(1).map(parse_line).collect()
}

/// Runs `program` with `events` as the stream `s`, and returns the probability of each row of its model `m`. The model
/// must give one row for each event.
fn predictions(bench: &Bench, program: &str, events: &[Value]) -> Result<Vec<f64>> {
    write_file(&bench.path("model.cepsl"), [program.to_owned()])?;
    write_file(&bench.path("s.jsonl"), events.iter().map(|event| format!("{event}\n")))?;
    let arguments = ["run", "model.cepsl", "s=s.jsonl", "--only", "m"];
    let output = Command::new(&bench.surmise).current_dir(bench.scratch.path()).args(arguments).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let probabilities: Vec<_> =
        rows.map(|row| row?["probability"].as_f64().context("a row has no probability")).collect::<Result<_>>()?;
    ensure!(probabilities.len() == events.len(), "{} rows for {} events", probabilities.len(), events.len());
    Ok(probabilities)
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// The share of the cases in which the outcome that was predicted as likelier is the true one.
fn accuracy(probabilities: &[f64], truths: &[bool]) -> f64 {
    mean(probabilities.iter().zip(truths).map(|(&probability, &truth)| f64::from((probability >= 0.5) == truth)))
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
