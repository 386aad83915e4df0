//! What repetition and overlapping windows cost as one key's events grow. Work is counted, never timed.

use serde_json::{Value, json};
use surmise_engine::{Budget, Overrun};

use crate::rig::Rig;

/// Values of `x`. Patterns below name them by number.
const REPEAT: i64 = 1;
const END: i64 = 2;
const BEGIN: i64 = 3;

#[derive(Debug)]
struct Cost {
    visits: u64,
    max_held: usize,
    snapshot_bytes: usize,
    rows: Vec<Value>,
}

fn subscription(query: &str) -> String {
    format!("CREATE SUBSCRIPTION q AS SELECT {query} PARTITION BY key;")
}

/// Gives one key an event each millisecond, restarts before the last, and then lets time run out.
fn cost(query: &str, values: &[i64]) -> Cost {
    let mut rig = Rig::new(&subscription(query));
    let id = rig.catalog.find("q").unwrap().id;
    let (mut visits, mut max_held, mut snapshot_bytes) = (0, 0, 0);
    for (time, &x) in (0..).zip(values) {
        if time + 1 == values.len() as i64 {
            let held = rig.engine.held_by(id);
            visits = rig.engine.load().visits;
            snapshot_bytes = rig.engine.snapshot().len();
            rig.restart();
            assert_eq!(rig.engine.held_by(id), held, "{query} holds another amount after a restart");
        }
        rig.push(time, 0, x);
        rig.advance(time + 1);
        max_held = max_held.max(rig.engine.held_by(id));
    }
    rig.advance(100_000_000);
    assert!(rig.output.suspended.is_empty(), "{query}");
    assert_eq!(rig.engine.held_by(id), 0, "{query}");
    Cost { visits: visits + rig.engine.load().visits, max_held, snapshot_bytes, rows: rig.data("q") }
}

const FEW: usize = 150;
const MANY: usize = 4 * FEW;

/// `#` in the query stands for the size.
fn costs(query: &str, values: impl Fn(usize) -> Vec<i64>) -> [Cost; 2] {
    [FEW, MANY].map(|size| cost(&query.replace('#', &size.to_string()), &values(size)))
}

#[track_caller]
fn assert_linear_state(query: &str, [few, many]: &[Cost; 2]) {
    assert!(many.max_held <= 5 * few.max_held, "{query}: {} held grew to {}", few.max_held, many.max_held);
    let (before, after) = (few.snapshot_bytes, many.snapshot_bytes);
    assert!(after <= 5 * before, "{query}: {before} bytes grew to {after}");
}

/// Returns the rows of the larger input.
#[track_caller]
fn assert_linear(query: &str, values: impl Fn(usize) -> Vec<i64>) -> Vec<Value> {
    let costs = costs(query, values);
    assert_linear_state(query, &costs);
    let [few, many] = costs;
    assert!(many.visits <= 5 * few.visits, "{query}: {} visits grew to {}", few.visits, many.visits);
    many.rows
}

fn repeats_then_end(size: usize) -> Vec<i64> {
    [vec![REPEAT; size], vec![END]].concat()
}

fn starts_then_repeats(size: usize) -> Vec<i64> {
    [vec![BEGIN; size], repeats_then_end(size)].concat()
}

fn counts(rows: &[Value]) -> Vec<usize> {
    let mut counts: Vec<_> = rows.iter().map(|row| row["n"].as_u64().unwrap() as usize).collect();
    counts.sort_unstable();
    counts
}

#[test]
fn a_repetition_in_the_first_step_is_linear() {
    for (repeat, least, connector) in [
        ("+", 1, "THEN"),
        ("{3,}", 3, "THEN"),
        ("{3,}", 3, "THEN ANY"),
        ("+", 1, "NEXT"),
        ("+ CONSECUTIVE", 1, "THEN"),
        ("{3,} CONSECUTIVE", 3, "NEXT"),
    ] {
        let from = format!("COUNT(b) AS n FROM s b{repeat} WHERE x = 1 {connector} s c WHERE x = 2 WITHIN 1h");
        let rows = |emit| counts(&assert_linear(&format!("{from} EMIT {emit}"), repeats_then_end));
        assert_eq!(rows("DISJOINT"), [MANY], "{from}");
        assert_eq!(rows("LATEST"), [least], "{from}");
        assert_eq!(rows("FIRST"), Vec::from_iter(least..=MANY), "{from}");
    }
}

#[test]
fn a_repetition_in_a_middle_step_is_linear() {
    for step in ["THEN s b+", "THEN s b*", "THEN s b{2,100000}", "THEN s b+ CONSECUTIVE", "THEN ANY s b+"] {
        let from = format!("COUNT(b) AS n FROM s a WHERE x = 3 {step} WHERE x = 1 THEN s c WHERE x = 2 WITHIN 1h");
        for (emit, rows) in [("DISJOINT", 1), ("LATEST", 1), ("FIRST", MANY)] {
            let query = format!("{from} EMIT {emit}");
            assert_eq!(counts(&assert_linear(&query, starts_then_repeats)), vec![MANY; rows], "{query}");
        }
    }
}

#[test]
fn a_repetition_in_the_last_step_is_linear() {
    for (emit, rows) in [("DISJOINT", 1), ("LATEST", 1), ("FIRST", MANY)] {
        let query = format!("COUNT(b) AS n FROM s a WHERE x = 3 THEN s b{{#,}} WHERE x = 1 WITHIN 1h EMIT {emit}");
        assert_eq!(counts(&assert_linear(&query, starts_then_repeats)), vec![MANY; rows], "{query}");
    }
}

#[test]
fn two_repetitions_of_the_same_events_are_linear() {
    let query = "COUNT(a) AS n, SUM(b.x) AS total, LIST(b.x) AS xs \
        FROM s a+ WHERE x = 1 THEN s b+ WHERE x = 1 THEN s c WHERE x = 2 WITHIN 1h EMIT DISJOINT";
    assert_eq!(assert_linear(query, repeats_then_end), [json!({"n": MANY - 1, "total": 1, "xs": [1]})]);
}

#[test]
fn a_streak_is_linear_under_emit_all() {
    let query = "COUNT(b) AS n FROM s b+ CONSECUTIVE WHERE x = 1 NEXT s c WHERE x = 2 WITHIN 1h EMIT ALL";
    assert_eq!(counts(&assert_linear(query, repeats_then_end)), Vec::from_iter(1..=MANY));
}

#[test]
fn starts_that_expire_on_a_hot_key_are_linear_and_forgotten() {
    for emit in ["DISJOINT", "FIRST"] {
        let from = format!("COUNT(b) AS n FROM s b{{3,}} WHERE x = 1 THEN s c WHERE x = 2 EMIT {emit}");
        let rows = assert_linear(&format!("{from} WITHIN #ms"), |size| repeats_then_end(4 * size));
        assert_eq!(counts(&rows).last(), Some(&MANY), "{emit}");
        let [few, many] = costs(&format!("{from} WITHIN 50ms"), repeats_then_end);
        assert!(many.max_held <= few.max_held, "{emit}: {} held grew to {}", few.max_held, many.max_held);
    }
}

#[test]
fn starts_that_have_had_their_row_are_not_searched_or_kept() {
    let bursts = |size: usize| repeats_then_end(20).repeat(size / 10);
    for (emit, rows) in [("DISJOINT", MANY / 10), ("FIRST", 2 * MANY)] {
        let query = format!("COUNT(b) AS n FROM s b+ WHERE x = 1 THEN s c WHERE x = 2 WITHIN 1h EMIT {emit}");
        assert_eq!(assert_linear(&query, bursts).len(), rows, "{emit}");

        // Another key's run keeps the statement from ever being empty.
        let mut rig = Rig::with_budget(&subscription(&query), Budget { runs: 300, rows: 100 });
        rig.push(0, 1, REPEAT);
        (1..).zip(bursts(MANY)).for_each(|(time, x)| rig.push(time, 0, x));
        rig.advance(10_000);
        assert_eq!(rig.data("q").len(), rows, "{emit}");
    }
}

#[test]
fn a_repetition_before_a_trailing_not_is_linear() {
    let repeats = |size| vec![REPEAT; size];
    let from = "COUNT(b) AS n FROM s b+ WHERE x = 1 THEN NOT s c";
    let query = format!("{from} WHERE x = 2 WITHIN 1h EMIT DISJOINT");
    assert_eq!(counts(&assert_linear(&query, repeats)), [MANY]);
    for (emit, rows) in [("DISJOINT", vec![MANY]), ("LATEST", vec![1]), ("FIRST", Vec::from_iter(1..=MANY))] {
        let query = format!("{from} FOR 1s WITHIN 1h EMIT {emit}");
        assert_eq!(counts(&assert_linear(&query, repeats)), rows, "{query}");
    }
    for emit in ["FIRST", "LATEST"] {
        let query = format!("{from} WHERE x = 2 WITHIN 1h EMIT {emit}");
        assert_eq!(assert_linear(&query, repeats_then_end), [] as [Value; 0], "{query}");
        // Each start has a row of its own here, which costs as much as it has events.
        let costs = costs(&query, repeats);
        assert_linear_state(&query, &costs);
        assert_eq!(counts(&costs[1].rows), Vec::from_iter(1..=MANY), "{query}");
    }
}

#[test]
fn many_starts_of_a_short_match_meet_their_deadlines_in_linear_time() {
    for emit in ["FIRST", "LATEST"] {
        let query = format!(
            "COUNT(b) AS n FROM s a WHERE x = 3 THEN s b+ WHERE x = 1 THEN NOT s c WHERE x = 2 WITHIN 1h EMIT {emit}"
        );
        let [few, many] = [1_000, 4_000].map(|size| cost(&query, &[vec![BEGIN; size], vec![REPEAT; 2]].concat()));
        assert!(many.visits <= 6 * few.visits, "{emit}: {} visits grew to {}", few.visits, many.visits);
        assert_eq!(counts(&many.rows), [2; 4_000]);
    }
}

#[test]
fn emit_latest_holds_no_start_that_cannot_win() {
    for from in ["s b WHERE x = 1 THEN", "s b WHERE x = 1 THEN s WHERE x = 1 THEN", "s b{2,1000} WHERE x = 1 THEN"] {
        let query = format!("COUNT(b) AS n FROM {from} s c WHERE x = 2 WITHIN 1h EMIT LATEST");
        let Cost { max_held, rows, .. } = cost(&query, &repeats_then_end(MANY));
        assert!(max_held <= 4, "{query} held {max_held}");
        assert_eq!(rows.len(), 1, "{query}");
    }
}

/// Each start reads a value of its own, so 200 starts share nothing and hold 20,000 events between them.
#[test]
fn the_budget_counts_the_events_of_runs_that_cannot_merge() {
    let query = "COUNT(b) AS n FROM s a THEN s b+ THEN s c WHERE x = -a.x WITHIN 1h EMIT DISJOINT";
    for (runs, suspended) in [(5_000, Some(Overrun::Runs(5_000))), (25_000, None)] {
        let mut rig = Rig::with_budget(&subscription(query), Budget { runs, rows: 100 });
        for x in 1..=200 {
            rig.push(x, 0, x);
            rig.advance(x + 1);
            if x % 50 == 0 {
                rig.restart();
            }
        }
        assert_eq!(rig.engine.suspended().map(|(_, overrun)| overrun).next(), suspended);
    }
}

#[test]
fn overlapping_during_windows_hold_each_event_once() {
    let query = "COUNT(*) AS n, COUNT(DISTINCT x) AS kinds, PERCENTILE(x, 1) AS top FROM s WINDOW DURING(s, 1h)";
    let costs = costs(query, |size| Vec::from_iter(0..size as i64));
    assert_linear_state(query, &costs);
    let expected = (1..=MANY).rev().map(|count| json!({"n": count, "kinds": count, "top": MANY - 1}));
    assert_eq!(costs[1].rows, Vec::from_iter(expected));
}
