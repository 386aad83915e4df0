//! Tests how the cost of repetition and of overlapping windows grows with one key's events. Work is counted, never
//! timed.

use serde_json::{Value, json};
use surmise_engine::{Budget, Overrun};

use crate::harness::Harness;

/// `REPEAT`, `END` and `BEGIN` are values of `x`. The patterns below use their numbers.
const REPEAT: i64 = 1;
const END: i64 = 2;
const BEGIN: i64 = 3;

/// What one query cost on one input, and the `data` of its rows.
#[derive(Debug)]
struct Cost {
    /// The matcher's count of guards evaluated and runs examined.
    visits: u64,
    max_state_size: usize,
    /// The size of the snapshot before the last event.
    snapshot_bytes: usize,
    rows: Vec<Value>,
}

fn subscription(query: &str) -> String {
    format!("CREATE SUBSCRIPTION q AS SELECT {query} PARTITION BY key;")
}

/// Gives one key an event each millisecond with these values of `x`, restarts before the last event, and then advances
/// past every deadline.
fn cost(query: &str, values: &[i64]) -> Cost {
    let mut harness = Harness::new(&subscription(query));
    let id = harness.catalog.find("q").unwrap().id;
    let mut visits = 0;
    let mut max_state_size = 0;
    let mut snapshot_bytes = 0;
    for (time, &x) in (0..).zip(values) {
        if time + 1 == values.len() as i64 {
            let state_size = harness.engine.state_size(id);
            visits = harness.engine.stats().visits;
            snapshot_bytes = harness.engine.snapshot().len();
            harness.restart();
            assert_eq!(harness.engine.state_size(id), state_size, "{query} holds another amount after a restart");
        }
        harness.push(time, 0, x);
        harness.advance(time + 1);
        max_state_size = max_state_size.max(harness.engine.state_size(id));
    }
    harness.advance(100_000_000);
    assert!(harness.output.suspended.is_empty(), "{query}");
    assert_eq!(harness.engine.state_size(id), 0, "{query}");
    Cost { visits: visits + harness.engine.stats().visits, max_state_size, snapshot_bytes, rows: harness.data("q") }
}

const FEW: usize = 150;
const MANY: usize = 4 * FEW;

/// The costs at the sizes `FEW` and `MANY`. `values` makes the input for a size, and `#` in the query stands for the
/// size.
fn costs(query: &str, values: impl Fn(usize) -> Vec<i64>) -> [Cost; 2] {
    [FEW, MANY].map(|size| cost(&query.replace('#', &size.to_string()), &values(size)))
}

/// Asserts that four times the input needs at most five times the state.
#[track_caller]
fn assert_linear_state(query: &str, [few, many]: &[Cost; 2]) {
    assert!(
        many.max_state_size <= 5 * few.max_state_size,
        "{query}: {} held grew to {}",
        few.max_state_size,
        many.max_state_size
    );
    let before = few.snapshot_bytes;
    let after = many.snapshot_bytes;
    assert!(after <= 5 * before, "{query}: {before} bytes grew to {after}");
}

/// Asserts that both state and work grow about linearly. Returns the rows of the larger input.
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

/// The column `n` of the rows, sorted.
fn counts(rows: &[Value]) -> Vec<usize> {
    let mut counts: Vec<_> = rows.iter().map(|row| row["n"].as_u64().unwrap() as usize).collect();
    counts.sort_unstable();
    counts
}

#[test]
fn a_repetition_in_the_first_step_is_linear() {
    for (repeat, min, connector) in [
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
        assert_eq!(rows("LATEST"), [min], "{from}");
        assert_eq!(rows("FIRST"), Vec::from_iter(min..=MANY), "{from}");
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
        assert!(
            many.max_state_size <= few.max_state_size,
            "{emit}: {} held grew to {}",
            few.max_state_size,
            many.max_state_size
        );
    }
}

#[test]
fn starts_that_have_had_their_row_are_not_searched_or_kept() {
    let bursts = |size: usize| repeats_then_end(20).repeat(size / 10);
    for (emit, rows) in [("DISJOINT", MANY / 10), ("FIRST", 2 * MANY)] {
        let query = format!("COUNT(b) AS n FROM s b+ WHERE x = 1 THEN s c WHERE x = 2 WITHIN 1h EMIT {emit}");
        assert_eq!(assert_linear(&query, bursts).len(), rows, "{emit}");

        // Another key's run keeps the statement from ever being empty.
        let mut harness = Harness::with_budget(&subscription(&query), Budget { runs: 300, rows: 100 });
        harness.push(0, 1, REPEAT);
        for (time, x) in (1..).zip(bursts(MANY)) {
            harness.push(time, 0, x);
        }
        harness.advance(10_000);
        assert_eq!(harness.data("q").len(), rows, "{emit}");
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
        // Each start has its own row here, whose work grows with its number of events, so only the state is linear.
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
fn a_count_that_is_compared_with_constants_is_linear() {
    for (test, min, max) in [
        ("COUNT(b) >= 3", 3, MANY),
        ("2.5 < COUNT(b.x)", 3, MANY),
        ("COUNT(b) > 1 + 1 AND COUNT(b) <> 3", 4, MANY),
        ("COUNT(b) > -1", 1, MANY),
        ("COUNT(b) BETWEEN 3 AND 5", 3, 5),
        ("COUNT(b) IN (5, 4)", 4, 5),
        ("COUNT(b) >= 3 AND x > FIRST(b.x)", 3, MANY),
    ] {
        for step in ["b+ WHERE x = 1 THEN", "b+ WHERE x = 1 THEN ANY", "b+ CONSECUTIVE WHERE x = 1 NEXT"] {
            let from = format!("COUNT(b) AS n FROM s {step} s c WHERE x = 2 AND {test} WITHIN 1h");
            let rows = |emit| counts(&assert_linear(&format!("{from} EMIT {emit}"), repeats_then_end));
            assert_eq!(rows("DISJOINT"), [max], "{from}");
            assert_eq!(rows("LATEST"), [min], "{from}");
            // After `THEN`, an early start can stop repeating at `max`. After `NEXT`, it cannot match.
            let last_start = if step.ends_with("NEXT") { max } else { MANY };
            assert_eq!(rows("FIRST"), Vec::from_iter((min..=last_start).map(|count| count.min(max))), "{from}");
        }
    }
}

#[test]
fn a_compared_count_of_a_middle_step_is_linear() {
    for step in ["THEN s b+", "THEN s b*", "THEN ANY s b+"] {
        for (emit, rows) in [("DISJOINT", 1), ("LATEST", 1), ("FIRST", MANY)] {
            let query = format!(
                "COUNT(b) AS n FROM s a WHERE x = 3 {step} WHERE x = 1 THEN s c WHERE x = 2 AND COUNT(b) >= 3 \
                WITHIN 1h EMIT {emit}"
            );
            // Starts come between the repeats, so each has a count of its own.
            let values = |size| [[BEGIN, REPEAT].repeat(size), repeats_then_end(2)].concat();
            let counts = counts(&assert_linear(&query, values));
            assert_eq!(counts.len(), rows, "{query}");
            assert_eq!(counts.last(), Some(&if emit == "LATEST" { 3 } else { MANY + 2 }), "{query}");
        }
    }
}

#[test]
fn streaks_that_are_too_short_for_their_count_are_linear() {
    for emit in ["DISJOINT", "LATEST", "FIRST", "ALL"] {
        let query = format!(
            "COUNT(b) AS n FROM s b+ CONSECUTIVE WHERE x = 1 THEN s c WHERE x = 2 AND COUNT(b) >= 3 WITHIN 1h EMIT {emit}"
        );
        let values = |size| [repeats_then_end(2).repeat(size), repeats_then_end(3)].concat();
        assert_eq!(counts(&assert_linear(&query, values)), [3], "{emit}");
    }
}

fn at_least(min: usize, emit: &str) -> String {
    format!("COUNT(b) AS n FROM s b+ WHERE x = 1 THEN s c WHERE x = 2 AND COUNT(b) >= {min} WITHIN 1h EMIT {emit}")
}

#[test]
fn subscriptions_that_share_an_automaton_cap_their_counts_apart() {
    let named = |min| subscription(&at_least(min, "LATEST")).replace(" q ", &format!(" q{min} "));
    let mut harness = Harness::new(&[3, 20, 7].map(named).concat());
    for (time, x) in (0..).zip(repeats_then_end(30)) {
        harness.push(time, 0, x);
    }
    harness.advance(100);
    assert_eq!(harness.engine.stats().automata, 1);
    for min in [3, 20, 7] {
        assert_eq!(counts(&harness.data(&format!("q{min}"))), [min]);
    }
}

/// A snapshot of format 1 has exact counts. A statement with a constant that no count reaches stores the same.
#[test]
fn stored_counts_above_the_cap_are_merged_on_loading() {
    for (emit, rows) in [("DISJOINT", vec![41]), ("LATEST", vec![3]), ("FIRST", Vec::from_iter(3..=41))] {
        let mut harness = Harness::new(&subscription(&at_least(1_000, emit)));
        for time in 0..40 {
            harness.push(time, 0, REPEAT);
        }
        harness.advance(40);
        assert!(harness.engine.stats().runs >= 80, "{emit}");

        harness.catalog = Harness::new(&subscription(&at_least(3, emit))).catalog;
        harness.restart();
        assert_eq!(harness.engine.stats().runs, 8, "{emit}");
        harness.push(40, 0, REPEAT);
        harness.push(41, 0, END);
        harness.advance(42);
        assert_eq!(counts(&harness.data("q")), rows, "{emit}");
    }
}

#[test]
fn emit_latest_holds_no_start_that_cannot_win() {
    for from in ["s b WHERE x = 1 THEN", "s b WHERE x = 1 THEN s WHERE x = 1 THEN", "s b{2,1000} WHERE x = 1 THEN"] {
        let query = format!("COUNT(b) AS n FROM {from} s c WHERE x = 2 WITHIN 1h EMIT LATEST");
        let Cost { max_state_size, rows, .. } = cost(&query, &repeats_then_end(MANY));
        assert!(max_state_size <= 4, "{query} held {max_state_size}");
        assert_eq!(rows.len(), 1, "{query}");
    }
}

/// Each run carries its own value of `a.x`, so the 200 runs cannot merge, and they hold 20,000 events between them.
#[test]
fn the_budget_counts_the_events_of_runs_that_cannot_merge() {
    let query = "COUNT(b) AS n FROM s a THEN s b+ THEN s c WHERE x = -a.x WITHIN 1h EMIT DISJOINT";
    for (runs, suspended) in [(5_000, Some(Overrun::Runs(5_000))), (25_000, None)] {
        let mut harness = Harness::with_budget(&subscription(query), Budget { runs, rows: 100 });
        for x in 1..=200 {
            harness.push(x, 0, x);
            harness.advance(x + 1);
            if x % 50 == 0 {
                harness.restart();
            }
        }
        assert_eq!(harness.engine.suspended().map(|(_, overrun)| overrun).next(), suspended);
    }
}

/// A snapshot has all that the runs hold, so its bytes must grow no faster than what the budget counts.
#[test]
fn the_budget_keeps_pace_with_what_unmerged_runs_hold() {
    for from in [
        "s a{3,} THEN s b WHERE x > 1000 * AVG(a.x)",
        "s t NEXT s a+ NEXT s b WHERE x < t.x",
        "s a{3,1000} THEN s b WHERE x < 0",
        "s a+ THEN s b WHERE LIST_CONTAINS(LIST(a.x), x)",
    ] {
        let query = format!("COUNT(a) AS n FROM {from} WITHIN 1h EMIT DISJOINT");
        let [few, many] = [40, 160].map(|size| cost(&query, &Vec::from_iter(1..=size)));
        let [before, after] = [&few, &many].map(|cost| cost.snapshot_bytes as f64 / cost.max_state_size as f64);
        assert!(after <= 1.25 * before, "{from}: {before} bytes for each counted item grew to {after}");

        let budget = Budget { runs: few.max_state_size, rows: 100 };
        let mut harness = Harness::with_budget(&subscription(&query), budget);
        for x in 1..=50 {
            harness.push(x, 0, x);
        }
        harness.advance(51);
        let suspended = harness.engine.suspended().map(|(_, overrun)| overrun).next();
        assert_eq!(suspended, Some(Overrun::Runs(budget.runs)), "{from}");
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
