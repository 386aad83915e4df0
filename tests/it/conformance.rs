//! Runs the conformance cases, with one test for each folder of `tests/conformance`.
//!
//! A case is a folder with `program.cepsl`, an input file named for each stream, and one of these files:
//! - `expected.jsonl` has the rows in any order. Only the fields that it lists are compared. If the file `only` exists,
//!   it names the statements whose rows count.
//! - `refused` has a regular expression that the diagnostics must match.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use surmise_event::Timestamp;

use crate::support::{Finished, surmise};

fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Whether `got` has all that `wanted` lists, within a tolerance for floats and for times with microseconds.
fn agrees(wanted: &Value, got: &Value) -> bool {
    match (wanted, got) {
        (Value::Object(wanted), Value::Object(got)) => {
            wanted.iter().all(|(name, value)| got.get(name).is_some_and(|got| agrees(value, got)))
        }
        (Value::Array(wanted), Value::Array(got)) => {
            wanted.len() == got.len() && wanted.iter().zip(got).all(|(a, b)| agrees(a, b))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            let a = a.as_f64().unwrap();
            let b = b.as_f64().unwrap();
            (a - b).abs() <= 1e-6 * a.abs().max(1.0)
        }
        // Surmise rounds a violation time down to a whole microsecond, whereas a case has the nearest microsecond.
        (Value::String(a), Value::String(b))
            if let [Some(a), Some(b)] = [a, b].map(|text| sub_millisecond_time(text)) =>
        {
            a.since(b).micros().abs() <= 3
        }
        _ => wanted == got,
    }
}

/// Parses a time, unless it is a whole number of milliseconds.
fn sub_millisecond_time(text: &str) -> Option<Timestamp> {
    Timestamp::parse(text).filter(|time| time.micros() % 1_000 != 0)
}

fn check_case(case: &Path) -> Result<(), String> {
    let mut command = surmise();
    command.current_dir(case);
    if let Ok(cause) = fs::read_to_string(case.join("refused")) {
        let done = Finished::from(command.args(["check", "program.cepsl"]).output().unwrap());
        // Only the message and the help count: the quoted program could match by itself.
        let messages: String =
            done.stderr.lines().filter(|line| line.starts_with("error") || line.contains("= help")).collect();
        let is_refused =
            done.status == Some(2) && regex::Regex::new(&format!("(?i){}", cause.trim())).unwrap().is_match(&messages);
        return if is_refused { Ok(()) } else { Err(done.stderr) };
    }
    command.args(["run", "program.cepsl"]);
    for file in sorted_entries(case)
        .iter()
        .filter(|file| file.extension().is_some_and(|kind| kind != "cepsl") && !file.ends_with("expected.jsonl"))
    {
        command.arg(format!("{}={}", file.file_stem().unwrap().display(), file.display()));
    }
    for name in fs::read_to_string(case.join("only")).unwrap_or_default().split_whitespace() {
        command.args(["--only", name]);
    }
    let done = Finished::from(command.output().unwrap());
    let mut rows = done.rows();
    if done.status != Some(0) || rows.iter().map(|row| row["id"].as_str()).collect::<BTreeSet<_>>().len() != rows.len()
    {
        return Err(format!("it failed, or two rows share an id: {}", done.stderr));
    }
    for line in fs::read_to_string(case.join("expected.jsonl")).unwrap().lines() {
        let wanted = serde_json::from_str(line).unwrap();
        rows.swap_remove(rows.iter().position(|row| agrees(&wanted, row)).ok_or(format!("missing {line}"))?);
    }
    rows.first().map_or(Ok(()), |extra| Err(format!("extra {extra}")))
}

fn check_folder(name: &str) {
    let cases = sorted_entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance").join(name));
    let failures: Vec<_> = cases
        .iter()
        .filter_map(|case| check_case(case).err().map(|why| format!("{}: {why}", case.display())))
        .collect();
    assert!(!cases.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn patterns() {
    check_folder("patterns");
}

#[test]
fn sql() {
    check_folder("sql");
}

#[test]
fn join() {
    check_folder("join");
}

#[test]
fn model() {
    check_folder("model");
}

#[test]
fn monitor() {
    check_folder("monitor");
}

#[test]
fn order() {
    check_folder("order");
}

#[test]
fn prediction() {
    check_folder("prediction");
}

#[test]
fn recovery() {
    check_folder("recovery");
}

#[test]
fn rules() {
    check_folder("rules");
}

#[test]
fn timing() {
    check_folder("timing");
}

#[test]
fn uncertain() {
    check_folder("uncertain");
}

#[test]
fn windows() {
    check_folder("windows");
}
