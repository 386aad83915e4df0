//! Edge filters on the random walks of the Spmon thesis.

use anyhow::Result;
use fastrand::Rng;

use super::message_rate_and_rows;
use super::simulation::{SECOND, Sample, Simulation, random_walk_step};
use crate::bench::Bench;
use crate::figures::{at_least, at_most, format_exact, format_range, median, three_digits, with_commas};
use crate::report::{Plot, Table};

const OBJECTS: usize = 10;
/// The bounds of each object's value.
const VALUES: [f64; 2] = [0.0, 500.0];
/// The bounds of the standard deviation of each object's noise.
const SPREADS: [f64; 2] = [1.0, 10.0];
/// The maximum steps of the walks that are compared.
const MAX_STEPS: [f64; 6] = [0.25, 1.0, 3.0, 10.0, 30.0, 100.0];

fn reading_times(bench: &Bench) -> impl Iterator<Item = i64> {
    (0..bench.full_or_quick(50_000, 500)).map(|step| step * SECOND)
}

/// The messages saved under a single constraint on the difference of two objects.
pub(super) fn one_difference(bench: &Bench) -> Result<Table> {
    let mut table = Table::new(&["Walks", "Changes of verdict", "Messages saved, % (range)", "Target"]);
    let constraint = ["near: 0 - 1 BETWEEN -50 AND 50 CONFIDENCE 0.8".to_owned()];
    for (walks, bound) in [("Free, as in the thesis", f64::MAX), ("Held within ±100", 100.0)] {
        let mut savings = Vec::new();
        let mut changes = Vec::new();
        for seed in 0..5 {
            let mut simulation = Simulation::new("GAUSSIAN(4)", "lateness = 1s", &constraint, 2);
            let mut values = [0.0; 2];
            let rng = &mut Rng::with_seed(seed);
            for time in reading_times(bench) {
                values = values.map(|value| random_walk_step(value, 3.0, [-bound, bound], rng));
                simulation
                    .step(time, [0, 1].map(|object| Sample { time, object, value: Some(values[object]), spread: 0.0 }));
            }
            let (rate, rows) = message_rate_and_rows(simulation)?;
            savings.push(100.0 * (1.0 - rate));
            changes.push(rows as f64 - 1.0);
        }
        let saving = median(savings.clone());
        let target = (bound == f64::MAX).then(|| at_least(90.0, saving));
        let cells = [
            walks.to_owned(),
            with_commas(median(changes)),
            format!("{} ({})", three_digits(saving), format_range(&savings)),
        ];
        table.row(walks, cells.into_iter().chain(target));
    }
    Ok(table)
}

/// The text of a `REQUIRE` clause in which each object has `count` constraints: alternately on its own value, and on
/// its difference from another object.
fn random_constraints(count: usize, rng: &mut Rng) -> String {
    let mut all = Vec::new();
    let mut objects = Vec::from_iter(0..OBJECTS);
    for round in 0..count {
        rng.shuffle(&mut objects);
        for group in objects.chunks(1 + round % 2) {
            let (subject, low) = match group {
                [first, second] => (format!("{first} - {second}"), rng.i32(-160..40)),
                _ => (group[0].to_string(), rng.i32(0..380)),
            };
            let high = low + rng.i32(50..=120);
            let confidence = f64::from(rng.u8(1..100)) / 100.0;
            all.push(format!("c{}: {subject} BETWEEN {low} AND {high} CONFIDENCE {confidence}", all.len()));
        }
    }
    all.join(", ")
}

/// The messages per reading, with `count` constraints for each object.
fn rate(bench: &Bench, count: usize, max_step: f64) -> Result<f64> {
    let rng = &mut Rng::with_seed(count as u64);
    let mut simulation =
        Simulation::new("GAUSSIAN(spread)", "lateness = 1s", &[random_constraints(count, rng)], OBJECTS);
    let mut sensors = [(); OBJECTS].map(|()| (VALUES[1] * rng.f64(), 4.0));
    for time in reading_times(bench) {
        sensors = sensors.map(|(value, spread)| {
            (random_walk_step(value, max_step, VALUES, rng), random_walk_step(spread, max_step / 2.0, SPREADS, rng))
        });
        let sample = |(object, (value, spread))| Sample { time, object, value: Some(value), spread };
        simulation.step(time, sensors.into_iter().enumerate().map(sample));
    }
    Ok(message_rate_and_rows(simulation)?.0)
}

/// The messages per reading, as the constraints grow in number and the walks in speed.
pub(super) fn many_constraints(bench: &Bench) -> Result<(Table, Plot)> {
    let steps = MAX_STEPS.map(|max_step| format!("Step {}", format_exact(max_step)));
    let header = ["Constraints for each object"].into_iter().chain(steps.iter().map(String::as_str)).chain(["Target"]);
    let mut table = Table::new(&Vec::from_iter(header));
    let mut plot = Plot::lines("Messages for each reading", "Largest step");
    for count in [1, 2, 4, 8] {
        let rates = MAX_STEPS.iter().map(|&max_step| rate(bench, count, max_step)).collect::<Result<Vec<_>>>()?;
        let target = at_most(1.05, rates.iter().copied().fold(0.0, f64::max));
        table.row(
            count,
            [count.to_string()].into_iter().chain(rates.iter().map(|rate| format!("{rate:.3}"))).chain([target]),
        );
        plot.line(count, &format!("{count} for each"), MAX_STEPS.into_iter().zip(rates).collect());
    }
    Ok((table, plot))
}
