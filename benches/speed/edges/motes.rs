//! Four real motes, two indoors and two outdoors, which report every five seconds.

use std::path::Path;

use anyhow::Result;

use super::field::{Field, SECOND, Sample};
use super::outcome;
use crate::accuracy::numbers;
use crate::figures::{grouped, rounded};
use crate::report::Table;

/// What is measured, its place among the fields that are read, its noise, its range, and how far a pair may differ.
const MEASURES: [(&str, usize, &str, &str, f64); 2] =
    [("Humidity", 2, "GAUSSIAN(1)", "30 AND 60", 8.0), ("Temperature", 3, "GAUSSIAN(0.2)", "20 AND 32", 2.0)];

pub(super) fn measure(file: &Path) -> Result<Table> {
    let mut lines = numbers(file, [0, 1, 3, 4])?;
    lines.sort_by_key(|line| line[0] as i64);
    let mut table =
        Table::new(&["Measure", "Noise", "Range", "A pair differs by", "Rows", "Saved, %: heartbeat 1m", "10m"]);
    for (name, place, noise, range, gap) in MEASURES {
        let pair = |first: u8| format!("c{first}: {first} - {} BETWEEN -{gap} AND {gap} CONFIDENCE 0.8", first + 1);
        let constraints = [format!("fair: EACH BETWEEN {range} CONFIDENCE 0.8, {}, {}", pair(1), pair(3))];
        let with = |heartbeat| {
            let mut field = Field::new(noise, &format!("heartbeat = {heartbeat}"), &constraints, 5);
            for step in lines.chunk_by(|a, b| a[0] == b[0]) {
                let time = 5 * SECOND * step[0][0] as i64;
                let sample =
                    |line: &[f64; 4]| Sample { time, object: line[1] as usize, value: Some(line[place]), spread: 0.0 };
                field.step(time, step.iter().map(sample));
            }
            outcome(field)
        };
        let ((often, rows), (seldom, _)) = (with("1m")?, with("10m")?);
        let cells =
            [name.to_owned(), format!("`{noise}`"), range.replace("AND", "to"), gap.to_string(), grouped(rows as f64)];
        table.row(name, cells.into_iter().chain([often, seldom].map(|rate| rounded(100.0 * (1.0 - rate)))));
    }
    Ok(table)
}
