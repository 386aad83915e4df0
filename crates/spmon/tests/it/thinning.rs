//! Filters change how many readings travel, and no row.

use fastrand::Rng;

use crate::field::{Field, SECOND, Sample, walked};

fn constraints(objects: usize, dice: &mut Rng) -> String {
    let constraint = |number| {
        let (first, confidence) = (dice.usize(..objects), f64::from(dice.u8(1..=10)) / 10.0);
        let (subject, low) = match dice.u8(..4) {
            0 => ("EACH".to_owned(), dice.i32(0..80)),
            1 => (first.to_string(), dice.i32(0..80)),
            _ => (format!("{first} - {}", (first + dice.usize(1..objects)) % objects), dice.i32(-60..20)),
        };
        format!("c{number}: {subject} BETWEEN {low} AND {} CONFIDENCE {confidence}", low + dice.i32(10..70))
    };
    (0..3).map(constraint).collect::<Vec<_>>().join(", ")
}

/// Sensors skip steps, lack values, and have clocks of their own, which may be coarse. Links delay, and the thinner is restarted.
fn play(seed: u64) -> Field {
    let dice = &mut Rng::with_seed(seed);
    let (objects, noise) =
        (dice.usize(2..6), dice.choice(["GAUSSIAN(3)", "UNIFORM(8)", "GAUSSIAN(spread)", "UNIFORM(spread)"]));
    let monitors: Vec<_> = (0..dice.u8(1..3)).map(|_| constraints(objects, dice)).collect();
    let mut field = Field::new(noise.unwrap(), "lateness = 100s, heartbeat = 200s", &monitors, objects);
    field.most_delay = dice.choice([0, 0, SECOND, 3 * SECOND]).unwrap();
    let (stride, skips, gaps) = (dice.choice([0.3, 1.0, 3.0]).unwrap(), dice.choice([0, 30]).unwrap(), dice.u8(..2));
    let grain = dice.choice([1, 1, 5 * SECOND]).unwrap();
    let sensor = |_| (100.0 * dice.f64(), 4.0, if dice.bool() { 0 } else { dice.i64(0..4 * SECOND) });
    let mut sensors: Vec<_> = (0..objects).map(sensor).collect();
    for now in (10..1_000).map(|step| step * SECOND) {
        let mut samples = Vec::new();
        for (object, (value, spread, behind)) in sensors.iter_mut().enumerate() {
            (*value, *spread) = (walked(*value, stride, [0.0, 100.0], dice), walked(*spread, 0.1, [0.0, 9.0], dice));
            let sample = Sample {
                time: (now - *behind) / grain * grain,
                object,
                value: (dice.u8(..100) >= gaps).then_some(*value),
                spread: *spread,
            };
            samples.extend((dice.u8(..100) >= skips).then_some(sample));
        }
        field.step(now, samples);
        if dice.u16(..500) == 0 {
            field.restart_thinner();
        }
    }
    field
}

#[test]
fn the_rows_are_those_of_all_readings() {
    let seeds = std::env::var("THINNING_SEEDS").map_or(300, |count| count.parse().unwrap());
    let (mut rate, mut probes, mut rows) = (0.0, 0, 0);
    for seed in 0..seeds {
        let mut field = play(seed);
        let [thinned, whole] = field.finish();
        let difference = thinned.iter().zip(&whole).find(|(thinned, whole)| thinned != whole);
        assert_eq!((difference, thinned.len()), (None, whole.len()), "seed {seed}");
        assert!(field.message_rate() <= 1.05, "seed {seed}: {}", field.message_rate());
        (rate, probes, rows) = (rate + field.message_rate(), probes + field.probes as u64, rows + whole.len() as u64);
    }
    assert!(rate < 0.7 * seeds as f64 && probes > 10 * seeds && rows > 10 * seeds, "{rate}, {probes}, {rows}");
}

fn rate_of_a_difference(stride: f64, ends: [f64; 2]) -> f64 {
    let constraint = "near: 0 - 1 BETWEEN -50 AND 50 CONFIDENCE 0.8".to_owned();
    let (mut field, mut values) = (Field::new("GAUSSIAN(4)", "lateness = 1s", &[constraint], 2), [0.0; 2]);
    let dice = &mut Rng::with_seed(1);
    for time in (0..20_000).map(|step| step * SECOND) {
        values = values.map(|value| walked(value, stride, ends, dice));
        field.step(time, [0, 1].map(|object| Sample { time, object, value: Some(values[object]), spread: 0.0 }));
    }
    field.message_rate()
}

#[test]
fn a_slow_walk_saves_most_messages_and_a_wild_one_costs_few() {
    let [slow, wild] = [rate_of_a_difference(3.0, [-1e9, 1e9]), rate_of_a_difference(200.0, [-100.0, 100.0])];
    assert!(slow < 0.1 && (0.9..1.05).contains(&wild), "{slow}, {wild}");
}
