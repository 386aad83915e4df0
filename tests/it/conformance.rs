//! A case is a folder of `tests/conformance` with `program.cepsl`, an input file named for each stream, and either
//! `expected.jsonl` (rows in any order, of the streams in `only` if that exists, compared by the fields listed)
//! or `refused` (a regular expression that the diagnostics must match).

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use surmise_event::Timestamp;

use crate::support::{Finished, surmise};

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn agrees(wanted: &Value, got: &Value) -> bool {
    match (wanted, got) {
        (Value::Object(wanted), Value::Object(got)) => {
            wanted.iter().all(|(name, value)| got.get(name).is_some_and(|got| agrees(value, got)))
        }
        (Value::Array(wanted), Value::Array(got)) => {
            wanted.len() == got.len() && wanted.iter().zip(got).all(|(a, b)| agrees(a, b))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            (a - b).abs() <= 1e-6 * a.abs().max(1.0)
        }
        // A violation time is the last whole microsecond that is in time, where a case has the nearest.
        (Value::String(a), Value::String(b)) if let [Some(a), Some(b)] = [a, b].map(|text| fine_time(text)) => {
            a.since(b).micros().abs() <= 3
        }
        _ => wanted == got,
    }
}

/// A time that is written to the microsecond.
fn fine_time(text: &str) -> Option<Timestamp> {
    Timestamp::parse(text).filter(|time| time.micros() % 1_000 != 0)
}

fn check(case: &Path) -> Result<(), String> {
    let mut command = surmise();
    command.current_dir(case);
    if let Ok(cause) = fs::read_to_string(case.join("refused")) {
        let done = Finished::from(command.args(["check", "program.cepsl"]).output().unwrap());
        // Only the message and the help count: the quoted program could match by itself.
        let said: String =
            done.stderr.lines().filter(|line| line.starts_with("error") || line.contains("= help")).collect();
        let is_refused =
            done.status == Some(2) && regex::Regex::new(&format!("(?i){}", cause.trim())).unwrap().is_match(&said);
        return if is_refused { Ok(()) } else { Err(done.stderr) };
    }
    command.args(["run", "program.cepsl"]);
    for file in entries(case)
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
    let cases = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance").join(name));
    let failures: Vec<_> =
        cases.iter().filter_map(|case| check(case).err().map(|why| format!("{}: {why}", case.display()))).collect();
    assert!(!cases.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn patterns() {
    check_folder("patterns");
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
fn recovery() {
    check_folder("recovery");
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
