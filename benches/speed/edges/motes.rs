//! Edge filters on recorded data from four sensor nodes (motes), two indoors and two outdoors, which report every five
//! seconds.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::message_rate_and_rows;
use super::simulation::{SECOND, Sample, Simulation};
use crate::figures::{three_digits, with_commas};
use crate::report::Table;

/// Each measure's name, its index among the columns that are read, its noise, its allowed range, and the maximum
/// difference between the two motes of a pair.
const MEASURES: [(&str, usize, &str, &str, f64); 2] =
    [("Humidity", 2, "GAUSSIAN(1)", "30 AND 60", 8.0), ("Temperature", 3, "GAUSSIAN(0.2)", "20 AND 32", 2.0)];

/// Reads a CSV file with a header, and returns the numbers in the columns with these indexes, for each line.
fn read_numbers<const N: usize>(file: &Path, fields: [usize; N]) -> Result<Vec<[f64; N]>> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let parse_line = |line: &str| {
        let found = fields.iter().map(|&field| line.split(',').nth(field)?.trim().parse().ok());
        let found = found.collect::<Option<Vec<f64>>>().and_then(|found| found.try_into().ok());
        found.with_context(|| format!("{} has the line {line:?}", file.display()))
    };
    text.lines().skip(1).map(parse_line).collect()
}

pub(super) fn measure(file: &Path) -> Result<Table> {
    // The columns are the reading's number, the mote's id, humidity and temperature.
    let mut lines = read_numbers(file, [0, 1, 3, 4])?;
    lines.sort_by_key(|line| line[0] as i64);
    let mut table =
        Table::new(&["Measure", "Noise", "Range", "A pair differs by", "Rows", "Saved, %: heartbeat 1m", "10m"]);
    for (name, column, noise, range, max_difference) in MEASURES {
        let pair = |first: u8| {
            format!("c{first}: {first} - {} BETWEEN -{max_difference} AND {max_difference} CONFIDENCE 0.8", first + 1)
        };
        let constraints = [format!("fair: EACH BETWEEN {range} CONFIDENCE 0.8, {}, {}", pair(1), pair(3))];
        let simulate = |heartbeat| {
            let mut simulation = Simulation::new(noise, &format!("heartbeat = {heartbeat}"), &constraints, 5);
            for step in lines.chunk_by(|a, b| a[0] == b[0]) {
                let time = 5 * SECOND * step[0][0] as i64;
                let sample =
                    |line: &[f64; 4]| Sample { time, object: line[1] as usize, value: Some(line[column]), spread: 0.0 };
                simulation.step(time, step.iter().map(sample));
            }
            message_rate_and_rows(simulation)
        };
        let (rate_at_1m, rows) = simulate("1m")?;
        let (rate_at_10m, _) = simulate("10m")?;
        let cells = [
            name.to_owned(),
            format!("`{noise}`"),
            range.replace("AND", "to"),
            max_difference.to_string(),
            with_commas(rows as f64),
        ];
        table.row(
            name,
            cells.into_iter().chain([rate_at_1m, rate_at_10m].map(|rate| three_digits(100.0 * (1.0 - rate)))),
        );
    }
    Ok(table)
}
