//! Checks `JOIN` against the probability of every pair of events, and checks its cost in probes and buffered events.

use std::collections::BTreeMap;

use fastrand::Rng;
use surmise_event::{Event, Key, Timestamp, Value};
use surmise_lang::plan::Query;
use surmise_ptmon::{JoinCounts, Joiner, Pair};

use crate::delays::{TestDelay, TestStream, random_confidence};
use crate::program::{event, query, snapshot_and_restore};

/// An event, with what the reference evaluator needs to know about it.
struct TestEvent<'a> {
    event: Event,
    distribution: &'a TestDelay,
    /// The probability that the event happened.
    event_probability: f64,
}

/// Passes the event to each side that reads its stream, in the order of `sides`. Returns each pair's offsets and
/// probability.
fn process_event(
    joiner: &mut Joiner,
    query: &Query,
    event: &Event,
    event_probability: f64,
    sides: [usize; 2],
) -> Vec<([u64; 2], f64)> {
    let mut pairs = Vec::new();
    for side in sides {
        let member = &query.template.patterns[side].members[0];
        if member.input.id == event.stream() {
            let key: Key = member.key_of(event.values());
            joiner.process(query, &key, side, event, event_probability, &mut |Pair { events, probability }| {
                pairs.push((events.map(|event| event.order().origin.offset), probability));
            });
        }
    }
    pairs
}

#[test]
fn the_pairs_are_those_whose_probability_reaches_the_confidence() {
    let mut total = 0;
    let mut counts = JoinCounts::default();
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let streams: Vec<_> = (0..rng.usize(1..=2)).map(|_| TestStream::random(rng, true)).collect();
        let window = rng.choice([0, 3, 15, 60, 300]).unwrap();
        let confidence = random_confidence(rng);
        let has_condition = rng.bool();
        let second = streams.len() - 1;
        let condition = if has_condition { "WHERE n > a.n" } else { "" };
        let declarations =
            streams.iter().enumerate().map(|(index, stream)| stream.declaration(index, "WITH (probability = trust)"));
        let program = declarations.collect::<String>()
            + &format!(
                "CREATE SUBSCRIPTION j AS SELECT k FROM s0 a JOIN s{second} b {condition}
                 PARTITION BY k WITHIN {window}us CONFIDENCE {confidence}"
            );
        let query = query(&program).unwrap();
        let mut time = 0;
        let test_event = |offset| {
            let stream = rng.usize(..streams.len());
            let choice = rng.choice(&streams[stream].choices).unwrap();
            time += rng.i64(0..25);
            let values = [rng.i64(0..2), rng.i64(0..5)].map(Value::Int).into_iter().chain(choice.values.clone());
            TestEvent {
                event: event(stream, offset, time, values),
                distribution: &choice.distribution,
                event_probability: rng.choice([1.0, 1.0, 0.8]).unwrap(),
            }
        };
        let test_events: Vec<_> = (0..40).map(test_event).collect();

        let mut joiner = Joiner::default();
        let mut found = BTreeMap::new();
        for (offset, TestEvent { event, event_probability, .. }) in test_events.iter().enumerate() {
            let sides = if rng.bool() { [0, 1] } else { [1, 0] };
            for (pair, probability) in process_event(&mut joiner, &query, event, *event_probability, sides) {
                assert!(found.insert(pair, probability).is_none(), "seed {seed}: {pair:?} came twice");
            }
            if offset == 20 {
                joiner = snapshot_and_restore(&joiner);
            }
        }
        total += found.len();
        counts.satisfied += joiner.counts().satisfied;
        counts.probed += joiner.counts().probed;

        let of_stream =
            |stream: usize| (0..).zip(&test_events).filter(move |(_, one)| one.event.stream().0 == stream as u64);
        for ((first, a), (second, b)) in of_stream(0).flat_map(|a| of_stream(second).map(move |b| (a, b))) {
            let ([_, a_key, a_n, ..], [_, b_key, b_n, ..]) = (a.event.values(), b.event.values()) else {
                unreachable!()
            };
            if first != second && a_key == b_key && (!has_condition || b_n.as_f64() > a_n.as_f64()) {
                let gap = b.event.time().since(a.event.time()).micros();
                let within_window = b.distribution.probability_no_later(a.distribution, gap - window)
                    + a.distribution.probability_no_later(b.distribution, -gap - window)
                    - 1.0;
                let expected = a.event_probability * b.event_probability * within_window;
                let actual = found.remove(&[first, second]);
                let agrees = actual
                    .map_or(expected < confidence, |actual| expected >= confidence && (actual - expected).abs() < 1e-6);
                assert!(agrees, "seed {seed}: {first} and {second} have {expected}, not {actual:?}\n{program}");
            }
        }
        assert!(found.is_empty(), "seed {seed}: {found:?} are no pairs\n{program}");
        joiner.advance(Timestamp::END);
        assert_eq!((joiner.state_size(), joiner.next_due()), (0, None));
    }
    assert!(total > 10_000 && counts.satisfied > 2_000 && counts.probed > 2_000, "{total} pairs, {counts:?}");
}

/// A join of two streams with the `DELAY` clauses `first` and `second`. `clauses` ends the statement.
fn join_of(first: &str, second: &str, clauses: &str) -> Query {
    query(&format!(
        "CREATE STREAM x (ts TIMESTAMP {first}, sensor INT); CREATE STREAM y (ts TIMESTAMP {second}, sensor INT);
         CREATE SUBSCRIPTION j AS SELECT a.sensor FROM x a JOIN y b {clauses}"
    ))
    .unwrap()
}

#[test]
fn an_event_is_buffered_for_just_as_long_as_it_can_find_a_partner() {
    let query = join_of("DELAY HISTOGRAM(5s TO 6s = 1)", "", "WITHIN 1s CONFIDENCE 0.75");
    let joiner = &mut Joiner::default();
    process_event(joiner, &query, &event(0, 0, 0, []), 1.0, [0, 1]);
    assert_eq!(joiner.state_size(), 0, "every partner of so late a detection came before it");
    process_event(joiner, &query, &event(1, 1, 0, []), 1.0, [0, 1]);
    assert_eq!(joiner.next_due(), Some(6_250_000));
    assert_eq!(process_event(joiner, &query, &event(0, 2, 6_250_000, []), 1.0, [0, 1]), [([2, 1], 0.75)]);
    joiner.advance(Timestamp::just_after(6_250_000));
    assert_eq!(joiner.state_size(), 0);
}

#[test]
fn each_sensor_has_its_own_retention() {
    let slow = "HISTOGRAM(59m TO 60m = 1)";
    let query =
        join_of(&format!("DELAY BY sensor (0 = UNIFORM(1s), 1 = {slow})"), &format!("DELAY {slow}"), "WITHIN 1s");
    let joiner = &mut Joiner::default();
    for (offset, sensor) in [0, 1, 1, 0, 1].into_iter().enumerate() {
        process_event(joiner, &query, &event(0, offset, offset as i64, [Value::Int(sensor)]), 1.0, [0, 1]);
    }
    joiner.advance(Timestamp::clamped(2_000_000));
    assert_eq!(joiner.state_size(), 2);
}

#[test]
fn a_longer_window_adds_pairs_but_no_probes() {
    let delay = "DELAY BY sensor (0 = UNIFORM(100ms), 1 = HISTOGRAM(0ms TO 50ms = 0.2, 300ms TO 500ms = 0.8))";
    // The snapshot resets the counts, so they cover the last ten seconds of events, when even the longest window is
    // full.
    let counts_for = |seconds: i64| {
        let query = join_of(delay, delay, &format!("WITHIN {seconds}s"));
        let mut joiner = Joiner::default();
        for offset in 0..3_000 {
            if offset == 2_000 {
                joiner = snapshot_and_restore(&joiner);
            }
            let event = event(offset % 2, offset, offset as i64 * 10_000, [Value::Int(offset as i64 / 2 % 2)]);
            process_event(&mut joiner, &query, &event, 1.0, [0, 1]);
        }
        joiner.counts()
    };
    let short = counts_for(1);
    let long = counts_for(16);
    assert_eq!((short.probed, short.compared), (long.probed, long.compared));
    assert!(long.satisfied > 15 * short.satisfied && short.compared < short.probed, "{short:?}, {long:?}");
}
