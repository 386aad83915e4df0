//! Compares the speed of `surmise run` with that of rsigma on public Sigma rules. The project does not hold the rules
//! or the events, so this section runs only with `--data`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use super::harness::{Peer, run_to_success};
use super::{Score, rows};
use crate::bench::Bench;
use crate::figures::{at_least, format_range, median, ratio, ratios, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::run::Run;
use crate::workload::{Processes, write_file};

const MIN_RATIO: f64 = 5.0;
/// The stream that the backend names after the rules' log source.
const STREAM: &str = "windows_process_creation";

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let Some(data) = &bench.data else {
        eprintln!("Skipped, as there is no --data");
        return Ok(Report::default());
    };
    let events = bench.full_or_quick(100_000, 2_000);
    let Score { ours, theirs, rows, version } = compare(bench, &data.join("sigma"), events)?;
    let mut table =
        Table::new(&["Peer", "Events", "Equal hits", "The peer's rate", "Surmise's rate", "Ratio (range)", "Target"]);
    let ratio = ratio(&ours, &theirs);
    let cells = [
        format!("{} {version}", Peer::Rsigma),
        with_commas(events as f64),
        with_commas(rows as f64),
        three_digits(median(theirs.iter().copied())),
        three_digits(median(ours.iter().copied())),
        format!("**{}** ({})", three_digits(ratio), format_range(&ratios(&ours, &theirs))),
        at_least(MIN_RATIO, ratio),
    ];
    table.row(Peer::Rsigma, cells);
    Ok(Report::default().table("sigma", table))
}

/// Measures both engines in alternation, on the same file. Neither is charged for loading the rules.
fn compare(bench: &Bench, data: &Path, events: usize) -> Result<Score> {
    let rules = data.join("process_creation.yml");
    let recorded = data.join("events.jsonl");
    let recorded = fs::read_to_string(&recorded).with_context(|| format!("cannot read {}", recorded.display()))?;
    let lines = Processes::new(&recorded)?.take(events).map(|event| event + "\n");
    let file = bench.write_once("processes.jsonl", |path| write_file(path, lines))?;
    let [our_rows, their_rows] = ["rows.jsonl", "peer-rows.jsonl"].map(|name| bench.path(name));
    let mut peer = Peer::Rsigma.build()?.start(&rules, &file, &their_rows)?;
    let run = Run::new(bench, convert(bench, &rules)?, STREAM, file, events);

    let mut score = Score::default();
    for _ in 0..bench.rounds(5) {
        let pass = peer.pass()?;
        ensure!(pass.events == events, "the peer read {} of {events} events", pass.events);
        score.theirs.push(events as f64 / pass.cpu_seconds);
        score.ours.push(1e9 / run.on_one_thread(&our_rows)?.nanos_per_event_once_loaded());
        score.rows = rows::ensure_same_hits(&fs::read_to_string(&our_rows)?, &fs::read_to_string(&their_rows)?)?;
        ensure!(score.rows > 0, "neither side gave a hit");
        score.version = pass.version;
    }
    Ok(score)
}

/// Installs the pySigma backend as a user would, and returns the path of the program that it makes from the rules.
fn convert(bench: &Bench, rules: &Path) -> Result<PathBuf> {
    let environment = bench.path("python");
    let backend = Path::new(crate::PROJECT).join("integrations/pysigma");
    let program = bench.path("sigma.cepsl");
    run_to_success(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    run_to_success(Command::new(environment.join("bin/pip")).args(["install", "sigma-cli"]).arg(backend))?;
    let mut sigma = Command::new(environment.join("bin/sigma"));
    run_to_success(sigma.args(["convert", "-t", "surmise", "-O", "time=ts", "-o"]).arg(&program).arg(rules))?;
    // The peer's hits have none of the event's fields, so the rows must have none either.
    let fields = Regex::new(r#"(?m)( AS "rule_level"),.*$"#)?;
    fs::write(&program, fields.replace_all(&fs::read_to_string(&program)?, "$1").as_bytes())?;
    Ok(program)
}
