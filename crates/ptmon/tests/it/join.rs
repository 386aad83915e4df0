//! `JOIN` against the chance of every pair, and what it costs in probes and held events.

use std::collections::BTreeMap;

use fastrand::Rng;
use surmise_event::{Event, Key, Timestamp, Value};
use surmise_lang::plan::Query;
use surmise_ptmon::{Joiner, Pair, Tally};

use crate::delays::{Law, Stream, any_confidence};
use crate::program::{event, query, through_a_snapshot};

struct Sighting<'a> {
    event: Event,
    law: &'a Law,
    trust: f64,
}

/// Gives the event to each side that reads its stream, and returns the pairs by their offsets.
fn give(joiner: &mut Joiner, query: &Query, event: &Event, trust: f64, sides: [usize; 2]) -> Vec<([u64; 2], f64)> {
    let mut pairs = Vec::new();
    for side in sides {
        let member = &query.template.patterns[side].members[0];
        if member.input.id == event.stream() {
            let key: Key = member.key_of(event.values());
            joiner.take(query, &key, side, (event, trust), &mut |Pair { events, probability }| {
                pairs.push((events.map(|event| event.order().origin.offset), probability));
            });
        }
    }
    pairs
}

#[test]
fn the_pairs_are_those_whose_chance_reaches_the_confidence() {
    let (mut total, mut tally) = (0, Tally::default());
    for seed in 0..600 {
        let dice = &mut Rng::with_seed(seed);
        let streams: Vec<_> = (0..dice.usize(1..=2)).map(|_| Stream::any(dice, true)).collect();
        let (window, confidence, compares) =
            (dice.choice([0, 3, 15, 60, 300]).unwrap(), any_confidence(dice), dice.bool());
        let (second, condition) = (streams.len() - 1, if compares { "WHERE n > a.n" } else { "" });
        let declared =
            streams.iter().enumerate().map(|(index, stream)| stream.declared(index, "WITH (probability = trust)"));
        let program = declared.collect::<String>()
            + &format!(
                "CREATE SUBSCRIPTION j AS SELECT k FROM s0 a JOIN s{second} b {condition}
                 PARTITION BY k WITHIN {window}us CONFIDENCE {confidence}"
            );
        let (query, mut time) = (query(&program).unwrap(), 0);
        let sighting = |offset| {
            let stream = dice.usize(..streams.len());
            let choice = dice.choice(&streams[stream].choices).unwrap();
            time += dice.i64(0..25);
            let values = [dice.i64(0..2), dice.i64(0..5)].map(Value::Int).into_iter().chain(choice.values.clone());
            Sighting {
                event: event(stream, offset, time, values),
                law: &choice.law,
                trust: dice.choice([1.0, 1.0, 0.8]).unwrap(),
            }
        };
        let sightings: Vec<_> = (0..40).map(sighting).collect();

        let (mut joiner, mut found) = (Joiner::default(), BTreeMap::new());
        for (offset, Sighting { event, trust, .. }) in sightings.iter().enumerate() {
            for (pair, probability) in
                give(&mut joiner, &query, event, *trust, if dice.bool() { [0, 1] } else { [1, 0] })
            {
                assert!(found.insert(pair, probability).is_none(), "seed {seed}: {pair:?} came twice");
            }
            if offset == 20 {
                joiner = through_a_snapshot(&joiner);
            }
        }
        total += found.len();
        (tally.satisfied, tally.probed) =
            (tally.satisfied + joiner.tally().satisfied, tally.probed + joiner.tally().probed);

        let of_stream =
            |stream: usize| (0..).zip(&sightings).filter(move |(_, one)| one.event.stream().0 == stream as u64);
        for ((first, a), (second, b)) in of_stream(0).flat_map(|a| of_stream(second).map(move |b| (a, b))) {
            let ([_, a_key, a_n, ..], [_, b_key, b_n, ..]) = (a.event.values(), b.event.values()) else {
                unreachable!()
            };
            if first != second && a_key == b_key && (!compares || b_n.position() > a_n.position()) {
                let gap = b.event.time().since(a.event.time()).micros();
                let near = b.law.no_later(a.law, gap - window) + a.law.no_later(b.law, -gap - window) - 1.0;
                let (chance, given) = (a.trust * b.trust * near, found.remove(&[first, second]));
                let agrees =
                    given.map_or(chance < confidence, |given| chance >= confidence && (given - chance).abs() < 1e-6);
                assert!(agrees, "seed {seed}: {first} and {second} have {chance}, not {given:?}\n{program}");
            }
        }
        assert!(found.is_empty(), "seed {seed}: {found:?} are no pairs\n{program}");
        joiner.advance(Timestamp::END);
        assert_eq!((joiner.held(), joiner.next_due()), (0, None));
    }
    assert!(total > 10_000 && tally.satisfied > 2_000 && tally.probed > 2_000, "{total} pairs, {tally:?}");
}

fn join_of(first: &str, second: &str, clauses: &str) -> Query {
    query(&format!(
        "CREATE STREAM x (ts TIMESTAMP {first}, sensor INT); CREATE STREAM y (ts TIMESTAMP {second}, sensor INT);
         CREATE SUBSCRIPTION j AS SELECT a.sensor FROM x a JOIN y b {clauses}"
    ))
    .unwrap()
}

#[test]
fn an_event_is_held_for_just_as_long_as_it_can_find_a_partner() {
    let query = join_of("DELAY HISTOGRAM(5s TO 6s = 1)", "", "WITHIN 1s CONFIDENCE 0.75");
    let joiner = &mut Joiner::default();
    give(joiner, &query, &event(0, 0, 0, []), 1.0, [0, 1]);
    assert_eq!(joiner.held(), 0, "every partner of so late a detection came before it");
    give(joiner, &query, &event(1, 1, 0, []), 1.0, [0, 1]);
    assert_eq!(joiner.next_due(), Some(6_250_000));
    assert_eq!(give(joiner, &query, &event(0, 2, 6_250_000, []), 1.0, [0, 1]), [([2, 1], 0.75)]);
    joiner.advance(Timestamp::just_after(6_250_000));
    assert_eq!(joiner.held(), 0);
}

#[test]
fn each_sensor_is_held_for_its_own_time() {
    let slow = "HISTOGRAM(59m TO 60m = 1)";
    let query =
        join_of(&format!("DELAY BY sensor (0 = UNIFORM(1s), 1 = {slow})"), &format!("DELAY {slow}"), "WITHIN 1s");
    let joiner = &mut Joiner::default();
    for (offset, sensor) in [0, 1, 1, 0, 1].into_iter().enumerate() {
        give(joiner, &query, &event(0, offset, offset as i64, [Value::Int(sensor)]), 1.0, [0, 1]);
    }
    joiner.advance(Timestamp::clamped(2_000_000));
    assert_eq!(joiner.held(), 2);
}

#[test]
fn a_longer_window_adds_pairs_but_no_probes() {
    let delay = "DELAY BY sensor (0 = UNIFORM(100ms), 1 = HISTOGRAM(0ms TO 50ms = 0.2, 300ms TO 500ms = 0.8))";
    // Of the last ten seconds of events, when the longest window is full.
    let tally_of = |seconds: i64| {
        let (query, mut joiner) = (join_of(delay, delay, &format!("WITHIN {seconds}s")), Joiner::default());
        for offset in 0..3_000 {
            if offset == 2_000 {
                joiner = through_a_snapshot(&joiner);
            }
            let event = event(offset % 2, offset, offset as i64 * 10_000, [Value::Int(offset as i64 / 2 % 2)]);
            give(&mut joiner, &query, &event, 1.0, [0, 1]);
        }
        joiner.tally()
    };
    let (short, long) = (tally_of(1), tally_of(16));
    assert_eq!((short.probed, short.compared), (long.probed, long.compared));
    assert!(long.satisfied > 15 * short.satisfied && short.compared < short.probed, "{short:?}, {long:?}");
}
