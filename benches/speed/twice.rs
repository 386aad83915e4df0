//! Scores error recovery with `surmise tune` on Twice, the example of the PILOTS paper, for each of its sets of
//! signatures. In Twice, the input `b` should always be twice the input `a`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::Value;

use crate::bench::Bench;
use crate::report::{Report, Table};
use crate::workload::write_file;

const PROGRAM: &str = include_str!("../../examples/twice/program.cepsl");
const SKEW: &str = "skewed(k): k WHERE ABS(k) > 20";
const MODES_BY_MINUTE: [&str; 8] = ["normal", "b_stuck", "skewed", "a_stuck", "a_stuck", "skewed", "b_stuck", "normal"];
/// The number of random recordings over which a score is averaged.
const RECORDINGS: u64 = 5;

/// Writes the files `a`, `b` and `truth`. Each input counts up once a second unless it is stuck, with a noise of 0.05.
/// A reading is up to 300 ms early or, one time in ten, up to 100 ms late.
fn write_recording(bench: &Bench, rng: &mut Rng) -> Result<()> {
    for (input, increment) in [("a", 1.0), ("b", 2.0)] {
        let mut count = 0.0;
        let lines = (0..480).map(|second: i64| {
            count += if MODES_BY_MINUTE[second as usize / 60] == format!("{input}_stuck") { 0.0 } else { increment };
            let noise = 0.05 * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0);
            let offset = if rng.u8(..10) == 0 { rng.i64(1..=100) } else { -rng.i64(0..=300) };
            format!("{{\"ts\":{},\"value\":{}}}\n", 1_000 * (second + 1) + offset, count + noise)
        });
        write_file(&bench.path(input), lines)?;
    }
    let truth = MODES_BY_MINUTE.iter().enumerate();
    write_file(
        &bench.path("truth"),
        truth.map(|(minute, mode)| format!("{{\"ts\":{},\"mode\":\"{mode}\"}}\n", 60_000 * minute + 1_000)),
    )
}

/// Returns the mean accuracy, and the mean response time in seconds.
fn score(bench: &Bench, program: &str, window: &str, threshold: &str) -> Result<[f64; 2]> {
    write_file(&bench.path("twice"), [program.to_owned()])?;
    let mut means = [0.0; 2];
    for seed in 0..RECORDINGS {
        write_recording(bench, &mut Rng::with_seed(seed))?;
        let mut command = Command::new(&bench.surmise);
        command.current_dir(bench.scratch.path()).args("tune twice sa=a sb=b --truth truth --json".split(' '));
        let output = command.args(["--windows", window, "--thresholds", threshold]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let trial: Value = serde_json::from_slice(&output.stdout)?;
        for (mean, field) in means.iter_mut().zip(["accuracy", "response_seconds"]) {
            *mean += trial[field].as_f64().context("a trial has no score")? / RECORDINGS as f64;
        }
    }
    Ok(means)
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let without_skew = PROGRAM.replace(&format!(",\n          {SKEW}"), "");
    let base = PROGRAM.replace(SKEW, "skewed(k): k");
    ensure!(base != PROGRAM && without_skew != PROGRAM, "the example has changed");
    let mut table = Table::new(&[
        "Signatures",
        "Window",
        "Threshold",
        "Accuracy",
        "Response, s",
        "Reference: accuracy",
        "Response, s",
    ]);
    for (set, program, cells) in [
        ("Base: any skew", base.as_str(), ["5", "0.8", "0.729", "18.5"]),
        ("Restricted: a skew over 20", PROGRAM, ["5", "0.8", "0.970", "1.7"]),
        ("Removed: a skew is `unknown`", &without_skew, ["10", "0.8", "0.933", "3.8"]),
        ("Removed", &without_skew, ["5", "0.6", "0.951", "1.6"]),
    ] {
        let [window, threshold, reference_accuracy, reference_response] = cells;
        let [accuracy, response] = score(bench, program, window, threshold)?;
        let accuracy = format!("{accuracy:.3}");
        let response = format!("{response:.1}");
        table.row(
            set,
            [set, window, threshold, &accuracy, &response, reference_accuracy, reference_response].map(str::to_owned),
        );
    }
    Ok(Report::default().table("twice", table))
}
