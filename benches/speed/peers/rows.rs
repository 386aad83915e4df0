//! Compares two engines' rows as multisets.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Row {
    #[serde(default)]
    stream: String,
    time: String,
    data: BTreeMap<String, Value>,
}

/// Checks that two texts of JSON Lines have the same rows, and returns the number of rows in each.
pub(crate) fn ensure_same(ours: &str, theirs: &str) -> Result<usize> {
    ensure_same_by(canonical, ours, theirs)
}

/// As [`ensure_same`], for the hits of Sigma rules. A hit is a rule's id and the time of an event.
pub(crate) fn ensure_same_hits(ours: &str, theirs: &str) -> Result<usize> {
    ensure_same_by(hit, ours, theirs)
}

fn ensure_same_by(key: fn(&str) -> Result<String>, ours: &str, theirs: &str) -> Result<usize> {
    let mut surplus = BTreeMap::<_, i64>::new();
    for (rows, sign) in [(ours, 1), (theirs, -1)] {
        for line in rows.lines() {
            *surplus.entry(key(line).with_context(|| format!("in the row {line}"))?).or_default() += sign;
        }
    }
    surplus.retain(|_, count| *count != 0);
    if let Some((row, count)) = surplus.first_key_value() {
        let more = if *count > 0 { "Surmise" } else { "the peer" };
        let differing = surplus.len();
        bail!("{differing} rows differ. The first, of which {more} has {} more, is {row}", count.abs());
    }
    Ok(ours.lines().count())
}

fn hit(line: &str) -> Result<String> {
    let Row { time, data, .. } = serde_json::from_str(line)?;
    Ok(format!("{:.6} {}", time.parse::<Timestamp>()?, data.get("rule_id").context("it names no rule")?))
}

/// A row as text that is the same for all engines, which format times and numbers in different ways.
fn canonical(line: &str) -> Result<String> {
    let Row { stream, time, mut data } = serde_json::from_str(line)?;
    for value in data.values_mut() {
        if let Some(number) = value.as_f64() {
            *value = number.into();
        }
    }
    Ok(format!("{:.6} {stream} {}", time.parse::<Timestamp>()?, serde_json::to_string(&data)?))
}
