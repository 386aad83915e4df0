//! The random walks of the Spmon thesis.

use anyhow::Result;
use fastrand::Rng;

use super::field::{Field, SECOND, Sample, walked};
use super::outcome;
use crate::bench::Bench;
use crate::figures::{at_least, at_most, grouped, median, rounded, spelled, spread};
use crate::report::{Plot, Table};

const OBJECTS: usize = 10;
const VALUES: [f64; 2] = [0.0, 500.0];
const SPREADS: [f64; 2] = [1.0, 10.0];
const STRIDES: [f64; 6] = [0.25, 1.0, 3.0, 10.0, 30.0, 100.0];

fn times(bench: &Bench) -> impl Iterator<Item = i64> {
    (0..bench.full_or_quick(50_000, 500)).map(|step| step * SECOND)
}

pub(super) fn one_difference(bench: &Bench) -> Result<Table> {
    let mut table = Table::new(&["Walks", "Changes of verdict", "Messages saved, % (range)", "Target"]);
    let constraint = ["near: 0 - 1 BETWEEN -50 AND 50 CONFIDENCE 0.8".to_owned()];
    for (walks, end) in [("Free, as in the thesis", f64::MAX), ("Held within ±100", 100.0)] {
        let (mut savings, mut changes) = (Vec::new(), Vec::new());
        for seed in 0..5 {
            let (mut field, mut values) = (Field::new("GAUSSIAN(4)", "lateness = 1s", &constraint, 2), [0.0; 2]);
            let dice = &mut Rng::with_seed(seed);
            for time in times(bench) {
                values = values.map(|value| walked(value, 3.0, [-end, end], dice));
                field
                    .step(time, [0, 1].map(|object| Sample { time, object, value: Some(values[object]), spread: 0.0 }));
            }
            let (rate, rows) = outcome(field)?;
            savings.push(100.0 * (1.0 - rate));
            changes.push(rows as f64 - 1.0);
        }
        let saving = median(savings.clone());
        let target = (end == f64::MAX).then(|| at_least(90.0, saving));
        let cells = [walks.to_owned(), grouped(median(changes)), format!("{} ({})", rounded(saving), spread(&savings))];
        table.row(walks, cells.into_iter().chain(target));
    }
    Ok(table)
}

/// Each object is in this many: on its own and with a partner, in turns.
fn constraints(count: usize, dice: &mut Rng) -> String {
    let (mut all, mut objects) = (Vec::new(), Vec::from_iter(0..OBJECTS));
    for turn in 0..count {
        dice.shuffle(&mut objects);
        for group in objects.chunks(1 + turn % 2) {
            let (subject, low) = match group {
                [first, second] => (format!("{first} - {second}"), dice.i32(-160..40)),
                _ => (group[0].to_string(), dice.i32(0..380)),
            };
            let (high, confidence) = (low + dice.i32(50..=120), f64::from(dice.u8(1..100)) / 100.0);
            all.push(format!("c{}: {subject} BETWEEN {low} AND {high} CONFIDENCE {confidence}", all.len()));
        }
    }
    all.join(", ")
}

fn rate(bench: &Bench, count: usize, stride: f64) -> Result<f64> {
    let dice = &mut Rng::with_seed(count as u64);
    let mut field = Field::new("GAUSSIAN(spread)", "lateness = 1s", &[constraints(count, dice)], OBJECTS);
    let mut sensors = [(); OBJECTS].map(|()| (VALUES[1] * dice.f64(), 4.0));
    for time in times(bench) {
        sensors = sensors
            .map(|(value, spread)| (walked(value, stride, VALUES, dice), walked(spread, stride / 2.0, SPREADS, dice)));
        let sample = |(object, (value, spread))| Sample { time, object, value: Some(value), spread };
        field.step(time, sensors.into_iter().enumerate().map(sample));
    }
    Ok(outcome(field)?.0)
}

pub(super) fn many_constraints(bench: &Bench) -> Result<(Table, Plot)> {
    let steps = STRIDES.map(|stride| format!("Step {}", spelled(stride)));
    let header = ["Constraints for each object"].into_iter().chain(steps.iter().map(String::as_str)).chain(["Target"]);
    let (mut table, mut plot) =
        (Table::new(&Vec::from_iter(header)), Plot::lines("Messages for each reading", "Largest step"));
    for count in [1, 2, 4, 8] {
        let rates = STRIDES.iter().map(|&stride| rate(bench, count, stride)).collect::<Result<Vec<_>>>()?;
        let target = at_most(1.05, rates.iter().copied().fold(0.0, f64::max));
        table.row(
            count,
            [count.to_string()].into_iter().chain(rates.iter().map(|rate| format!("{rate:.3}"))).chain([target]),
        );
        plot.line(count, &format!("{count} for each"), STRIDES.into_iter().zip(rates).collect());
    }
    Ok((table, plot))
}
