//! Compares two engines' rows as multisets of statement, time and data.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Row {
    stream: String,
    time: String,
    data: BTreeMap<String, Value>,
}

/// Checks that two texts of JSON Lines have the same rows, and returns the number of rows in each.
pub(crate) fn ensure_same(ours: &str, theirs: &str) -> Result<usize> {
    let mut surplus = BTreeMap::<_, i64>::new();
    for (rows, sign) in [(ours, 1), (theirs, -1)] {
        for line in rows.lines() {
            *surplus.entry(canonical(line).with_context(|| format!("in the row {line}"))?).or_default() += sign;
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
