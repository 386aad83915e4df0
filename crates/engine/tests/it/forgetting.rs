//! Tests `FORGET AFTER`, against rows worked out by hand.

use serde_json::{Value, json};

use crate::harness::Harness;

const MODEL: &str = "CREATE MODEL r AS FROM s PARTITION BY key
    VARIABLE level (low, high) FROM CASE WHEN x > 0 THEN 'high' ELSE 'low' END LEARN GIVEN (PREV(level))
    FORGET AFTER 10s PREDICT NEXT level IS high CONFIDENCE 0.01";

/// One key has these events, as seconds and values. The engine restarts after each.
fn play(statement: &str, events: &[(i64, i64)]) -> Harness {
    let mut harness = Harness::new(statement);
    for &(second, x) in events {
        harness.push(1_000 * second, 1, x);
        harness.advance(1_000 * second + 1_000);
        harness.restart();
    }
    harness
}

fn column(harness: &Harness, name: &str) -> Value {
    harness.data("r").iter().map(|data| data[name].clone()).collect()
}

#[test]
fn a_key_starts_afresh_once_it_has_been_unused_for_that_long() {
    let events = [(0, 5), (9, 5), (18, 5), (28, 5), (29, 6)];
    let rows = |select: &str, rest: &str| {
        let text =
            format!("CREATE SUBSCRIPTION r AS SELECT {select} AS v FROM s PARTITION BY key {rest} FORGET AFTER 10s");
        column(&play(&text, &events), "v")
    };
    assert_eq!(rows("LAG(x)", ""), json!([null, 5, 5, null, 5]));
    assert_eq!(rows("x", "EMIT CHANGES"), json!([5, 5, 6]));
    assert_eq!(rows("MAX(x)", "WINDOW TUMBLE(1s) EMIT CHANGES"), json!([5, 5, 6]));
}

#[test]
fn a_model_forgets_what_a_key_has_taught_it() {
    let harness = play(MODEL, &[(0, 1), (1, 1), (2, 1), (12, 1), (13, 1), (14, 1)]);
    let chances = Vec::from_iter(harness.output.rows.iter().map(|row| row.event.probability()));
    assert!(chances[0] < chances[2], "{chances:?}");
    assert_eq!(chances[..3], chances[3..]);
}

#[test]
fn forgotten_keys_free_their_state() {
    let lag = "CREATE SUBSCRIPTION r AS SELECT LAG(x) AS v FROM s PARTITION BY key FORGET AFTER 10s";
    let windows = "CREATE SUBSCRIPTION r AS SELECT MAX(x) AS v FROM s PARTITION BY key WINDOW TUMBLE(1s) EMIT CHANGES
        FORGET AFTER 10s";
    for statement in [lag, windows, MODEL] {
        let mut harness = Harness::new(statement);
        let id = harness.catalog.find("r").unwrap().id;
        let sizes = Vec::from_iter((0..1_000).map(|second| {
            harness.push(1_000 * second, second, 1);
            harness.advance(1_000 * second + 1);
            harness.engine.state_size(id)
        }));
        assert!(sizes[999] > 0 && sizes[999] == sizes[20], "{statement}: {} and {}", sizes[20], sizes[999]);
    }
}

#[test]
fn a_statement_that_keeps_no_key_has_nothing_to_forget() {
    let refusal = Harness::new("").catalog.propose("CREATE SUBSCRIPTION r AS SELECT x FROM s FORGET AFTER 1h").err();
    assert!(format!("{:?}", refusal.unwrap().errors).contains("nothing to forget"));
}
