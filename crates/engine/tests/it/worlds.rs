//! Tests the probabilities of statements over related events against their definition: the engine is run on certain
//! events once for each possible world, and a row's probability is the sum over the worlds that give it.

use std::collections::BTreeMap;

use fastrand::Rng;
use surmise_engine::Budget;
use surmise_event::Value;

use crate::harness::Harness;

/// Every reported value is 6, with uniform noise this wide. The conditions cut that into three equal parts.
const NOISE: &str = "NOISE UNIFORM(12)";
const TRUE_VALUES: [f64; 3] = [2.0, 6.0, 10.0];
const CONDITIONS: [&str; 8] =
    ["t > 4", "t < 8", "t BETWEEN 4 AND 8", "(t < 4 OR t > 8)", "n % 2 = 0", "(n > 1 OR t > 8)", "TRUE", "TRUE"];
const CONFIDENCE: &str = "CONFIDENCE 0.0000001";

#[derive(Clone, Copy, Debug)]
struct Reading {
    millis: i64,
    /// Readings of one time with the same tag are alternatives.
    tag: Option<i64>,
    probability: f64,
}

/// Three filters, one of them behind another, and readers of each kind that is exact.
fn statements(rng: &mut Rng) -> String {
    let mut text = String::new();
    for (name, input) in [("f", "s"), ("g", "s"), ("h", "f")] {
        let condition = rng.choice(CONDITIONS).unwrap();
        text += &format!("CREATE SUBSCRIPTION {name} AS SELECT n, t FROM {input} WHERE {condition} {CONFIDENCE};\n");
    }
    let mut step = |alias: &str| {
        format!("{} {alias} WHERE {}", rng.choice(["s", "f", "g", "h"]).unwrap(), rng.choice(CONDITIONS).unwrap())
    };
    let readers = [
        format!("a.n AS a, b.n AS b FROM {} THEN {} WITHIN 2s", step("a"), step("b")),
        format!("a.n AS a, b.n AS b FROM {} NEXT {} THEN NOT {} WITHIN 1s", step("a"), step("b"), step("c")),
        format!("a.n AS a, c.n AS c FROM {} THEN NOT {} THEN ANY {} WITHIN 2s", step("a"), step("b"), step("c")),
        format!("a.n AS a, LIST(b.n) AS b FROM {} THEN ANY {} WITHIN 2s EMIT ALL", step("a"), step("b+")),
        format!("a.n AS a, b.n AS b FROM ALL OF ({}, {}) WITHIN 2s", step("a"), step("b")),
        format!("a.n AS a, b.n AS b, c.n AS c FROM {} THEN ONE OF ({}, {}) WITHIN 2s", step("a"), step("b"), step("c")),
        format!("WINDOW_END AS until FROM {} WINDOW HOP(2s, 1s) HAVING COUNT(*) = 1", step("a")),
        format!("WINDOW_END AS until FROM {} WINDOW TUMBLE(2s) HAVING COUNT(*) >= 2", step("a")),
        format!("n FROM {} FOR 1500ms", step("a")),
    ];
    for (index, reader) in readers.iter().enumerate() {
        text += &format!("CREATE SUBSCRIPTION q{index} AS SELECT {reader} {CONFIDENCE};\n");
    }
    text
}

/// The readings that happened in a world, each with its true value, and the world's probability.
fn worlds(readings: &[Reading]) -> Vec<(Vec<(usize, f64)>, f64)> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for (index, reading) in readings.iter().enumerate() {
        sets.entry((reading.millis, reading.tag.ok_or(index))).or_default().push(index);
    }
    let mut worlds = vec![(Vec::new(), 1.0)];
    for set in sets.values() {
        let none = 1.0 - set.iter().map(|&index| readings[index].probability).sum::<f64>();
        let one =
            set.iter().flat_map(|&it| TRUE_VALUES.map(|value| (Some((it, value)), readings[it].probability / 3.0)));
        let outcomes = Vec::from_iter(one.chain([(None, none)]));
        let extend = |(happened, probability): (Vec<_>, f64)| {
            let with = move |&(more, chance): &(Option<_>, f64)| {
                ([&happened[..], more.as_slice()].concat(), probability * chance)
            };
            outcomes.iter().map(with)
        };
        worlds = worlds.into_iter().flat_map(extend).collect();
    }
    worlds
}

/// Ends the input, and adds the probability of each reader's row to its sum, with this weight.
fn add_rows(harness: &mut Harness, weight: f64, sums: &mut BTreeMap<String, f64>) {
    harness.advance(60_000);
    for row in harness.output.rows.drain(..).filter(|row| row.statement.name().starts_with('q')) {
        let identity = format!("{} {} {:?}", row.statement.name(), row.event.time(), row.data());
        *sums.entry(identity).or_default() += weight * row.event.probability();
    }
}

#[test]
fn a_probability_is_the_sum_over_the_possible_worlds() {
    let mut compared = BTreeMap::<String, usize>::new();
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let statements = statements(&mut rng);
        let mut millis = 0;
        let readings = [(); 5].map(|()| {
            millis += rng.choice([0, 0, 1_000]).unwrap();
            Reading {
                millis,
                tag: rng.choice([None, Some(1), Some(1), Some(2)]).unwrap(),
                probability: rng.f64() / 5.0,
            }
        });
        let program = |noise, options| {
            format!("CREATE STREAM s (n INT, tag INT, t FLOAT {noise}, p FLOAT, ts TIMESTAMP) {options}; {statements}")
        };
        let values = |index: usize, t: f64| {
            vec![
                Value::Int(index as i64),
                readings[index].tag.map_or(Value::Null, Value::Int),
                Value::Float(t),
                Value::Null,
            ]
        };

        let mut wanted = BTreeMap::new();
        let mut certain = Harness::of_program(&program("", ""), Budget::default());
        for (mut happened, probability) in worlds(&readings) {
            certain.engine = certain.new_engine();
            happened.sort_by_key(|(index, _)| *index);
            happened.into_iter().for_each(|(index, t)| certain.push_values(readings[index].millis, values(index, t)));
            add_rows(&mut certain, probability, &mut wanted);
        }

        let mut found = BTreeMap::new();
        let text = program(NOISE, "WITH (probability = p, alternatives = tag)");
        let mut uncertain = Harness::of_program(&text, Budget::default());
        for (index, reading) in readings.iter().enumerate() {
            uncertain.advance(reading.millis);
            uncertain.push_uncertain(reading.millis, values(index, 6.0), reading.probability);
            uncertain.restart();
        }
        add_rows(&mut uncertain, 1.0, &mut found);
        for row in wanted.keys().chain(found.keys()) {
            let [wanted, found] = [&wanted, &found].map(|sums| sums.get(row).copied().unwrap_or(0.0));
            assert!((wanted - found).abs() < 2e-7, "{row} has {found}, not {wanted}, in\n{text}{readings:?}");
            *compared.entry(row[..2].to_owned()).or_default() += 1;
        }
    }
    assert!(compared.len() == 9 && compared.values().all(|&rows| rows > 50), "{compared:?}");
}
