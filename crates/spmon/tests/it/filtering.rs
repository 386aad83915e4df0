//! Checks on simulated edges that filters reduce the number of messages, and change no row.

use fastrand::Rng;

use crate::simulation::{SECOND, Sample, Simulation, random_walk_step};

/// Three random constraints on the objects, as the text of a `REQUIRE` clause.
fn random_constraints(objects: usize, rng: &mut Rng) -> String {
    let constraint = |number| {
        let first = rng.usize(..objects);
        let confidence = f64::from(rng.u8(1..=10)) / 10.0;
        let (subject, low) = match rng.u8(..4) {
            0 => ("EACH".to_owned(), rng.i32(0..80)),
            1 => (first.to_string(), rng.i32(0..80)),
            _ => (format!("{first} - {}", (first + rng.usize(1..objects)) % objects), rng.i32(-60..20)),
        };
        format!("c{number}: {subject} BETWEEN {low} AND {} CONFIDENCE {confidence}", low + rng.i32(10..70))
    };
    (0..3).map(constraint).collect::<Vec<_>>().join(", ")
}

/// Runs a random simulation. Sensors skip steps, lack values, and have their own clocks, which may lag and be coarse.
/// Links delay messages, and the controller is restarted now and then.
fn simulate(seed: u64) -> Simulation {
    let rng = &mut Rng::with_seed(seed);
    let objects = rng.usize(2..6);
    let noise = rng.choice(["GAUSSIAN(3)", "UNIFORM(8)", "GAUSSIAN(spread)", "UNIFORM(spread)"]);
    let monitors: Vec<_> = (0..rng.u8(1..3)).map(|_| random_constraints(objects, rng)).collect();
    let mut simulation = Simulation::new(noise.unwrap(), "lateness = 100s, heartbeat = 200s", &monitors, objects);
    simulation.max_delay = rng.choice([0, 0, SECOND, 3 * SECOND]).unwrap();
    let max_step = rng.choice([0.3, 1.0, 3.0]).unwrap();
    let skip_percent = rng.choice([0, 30]).unwrap();
    let null_percent = rng.u8(..2);
    let clock_resolution = rng.choice([1, 1, 5 * SECOND]).unwrap();
    // A sensor is its value, its spread, and how far its clock lags.
    let sensor = |_| (100.0 * rng.f64(), 4.0, if rng.bool() { 0 } else { rng.i64(0..4 * SECOND) });
    let mut sensors: Vec<_> = (0..objects).map(sensor).collect();
    for now in (10..1_000).map(|step| step * SECOND) {
        let mut samples = Vec::new();
        for (object, (value, spread, clock_lag)) in sensors.iter_mut().enumerate() {
            *value = random_walk_step(*value, max_step, [0.0, 100.0], rng);
            *spread = random_walk_step(*spread, 0.1, [0.0, 9.0], rng);
            let sample = Sample {
                time: (now - *clock_lag) / clock_resolution * clock_resolution,
                object,
                value: (rng.u8(..100) >= null_percent).then_some(*value),
                spread: *spread,
            };
            if rng.u8(..100) >= skip_percent {
                samples.push(sample);
            }
        }
        simulation.step(now, samples);
        if rng.u16(..500) == 0 {
            simulation.restart_controller();
        }
    }
    simulation
}

#[test]
fn filtering_changes_no_row() {
    let seeds = std::env::var("THINNING_SEEDS").map_or(300, |count| count.parse().unwrap());
    let mut rate = 0.0;
    let mut probes = 0;
    let mut rows = 0;
    for seed in 0..seeds {
        let mut simulation = simulate(seed);
        let [filtered, unfiltered] = simulation.finish();
        let difference = filtered.iter().zip(&unfiltered).find(|(filtered, unfiltered)| filtered != unfiltered);
        assert_eq!((difference, filtered.len()), (None, unfiltered.len()), "seed {seed}");
        assert!(simulation.message_rate() <= 1.05, "seed {seed}: {}", simulation.message_rate());
        rate += simulation.message_rate();
        probes += simulation.probes as u64;
        rows += unfiltered.len() as u64;
    }
    assert!(rate < 0.7 * seeds as f64 && probes > 10 * seeds && rows > 10 * seeds, "{rate}, {probes}, {rows}");
}

/// The messages per reading for a constraint on the difference of two random walks, with steps of up to `max_step`
/// between the `bounds`.
fn rate_of_a_difference(max_step: f64, bounds: [f64; 2]) -> f64 {
    let constraint = "near: 0 - 1 BETWEEN -50 AND 50 CONFIDENCE 0.8".to_owned();
    let mut simulation = Simulation::new("GAUSSIAN(4)", "lateness = 1s", &[constraint], 2);
    let mut values = [0.0; 2];
    let rng = &mut Rng::with_seed(1);
    for time in (0..20_000).map(|step| step * SECOND) {
        values = values.map(|value| random_walk_step(value, max_step, bounds, rng));
        simulation.step(time, [0, 1].map(|object| Sample { time, object, value: Some(values[object]), spread: 0.0 }));
    }
    simulation.message_rate()
}

#[test]
fn a_slow_walk_saves_most_messages_and_a_wild_one_costs_few() {
    let [slow, wild] = [rate_of_a_difference(3.0, [-1e9, 1e9]), rate_of_a_difference(200.0, [-100.0, 100.0])];
    assert!(slow < 0.1 && (0.9..1.05).contains(&wild), "{slow}, {wild}");
}
