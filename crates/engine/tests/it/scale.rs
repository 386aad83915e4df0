//! Tests how an engine's state and work grow with its input. Work is counted in visits (guards evaluated and runs
//! examined), never in wall time.

use serde_json::json;
use surmise_engine::{Budget, EngineStats, Overrun};

use crate::harness::Harness;

/// Gives each of a million keys one event, a millisecond apart, and asserts that the statement keeps only the recent
/// keys.
fn forgets_a_million_keys(statement: &str) {
    const KEYS: i64 = 1_000_000;
    let mut harness = Harness::new(&format!("CREATE SUBSCRIPTION q AS {statement} PARTITION BY key;"));
    let id = harness.catalog.find("q").unwrap().id;
    let empty_stats = harness.engine.stats();
    let empty_size = harness.engine.snapshot().len();
    let mut rows = 0;
    let mut max_state_size = 0;
    for key in 0..KEYS {
        harness.push(key, key, 1);
        if key % 1_000 == 0 {
            harness.advance(key);
            rows += harness.output.rows.drain(..).count();
            max_state_size = max_state_size.max(harness.engine.state_size(id));
        }
    }
    harness.advance(KEYS + 60_000);
    assert_eq!(rows + harness.output.rows.len(), KEYS as usize);
    assert!((5_000..50_000).contains(&max_state_size), "ten seconds have 10,000 keys, but it held {max_state_size}");
    assert_eq!(harness.engine.state_size(id), 0);
    assert_eq!(EngineStats { visits: 0, starts: 0, ..harness.engine.stats() }, empty_stats);
    // A state of size 0 is left out of a snapshot, which would hide a leak, so one more key is added first.
    harness.push(KEYS + 60_000, 0, 1);
    harness.advance(KEYS + 60_001);
    let size = harness.engine.snapshot().len();
    assert!(size < empty_size + 256, "{size} bytes, from {empty_size}");
}

#[test]
fn a_pattern_forgets_keys_whose_time_has_passed() {
    forgets_a_million_keys("SELECT key FROM s a THEN NOT s b WHERE x > a.x WITHIN 10s");
}

#[test]
fn a_tumbling_window_forgets_keys_whose_time_has_passed() {
    forgets_a_million_keys("SELECT key, SUM(x) AS total FROM s WINDOW TUMBLE(10s)");
}

#[test]
fn a_sliding_window_forgets_keys_whose_time_has_passed() {
    forgets_a_million_keys("SELECT key, MAX(x) AS most FROM s WINDOW SLIDING(10s)");
}

#[test]
fn a_session_window_forgets_keys_whose_time_has_passed() {
    forgets_a_million_keys("SELECT key, COUNT(*) AS n FROM s WINDOW SESSION(10s)");
}

#[test]
fn runs_that_outlive_a_burst_still_match() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION q AS SELECT key FROM s a WHERE x = 0 THEN ANY s b WHERE x > a.x \
         PARTITION BY key WITHIN 10s EMIT FIRST;",
    );
    for key in 0..50_000 {
        harness.push(0, key, 0);
    }
    for key in 0..3 {
        harness.push(9_000, key, 0);
    }
    // The burst's memory is freed here, and the remaining runs are indexed again.
    harness.advance(11_000);
    assert_eq!(harness.engine.stats().runs, 3);
    for n in 0..10 {
        harness.push(12_000 + n, n % 5, 1);
    }
    harness.advance(13_000);
    assert_eq!(harness.data("q"), [0, 1, 2].map(|key| json!({"key": key})));
}

#[test]
fn a_deleted_statements_runs_give_no_row_while_they_linger() {
    let absence_statement = |name, x| {
        format!(
            "CREATE SUBSCRIPTION {name} AS SELECT key FROM s a WHERE x = {x} THEN NOT s WHERE x < 0 PARTITION BY key WITHIN 1s;"
        )
    };
    let mut harness = Harness::new(&(absence_statement("gone", 0) + &absence_statement("kept", 1)));
    for key in 0..100 {
        harness.push(key, key, i64::from(key % 10 > 0));
    }
    harness.advance(200);
    let removal = harness.catalog.propose_removal(harness.catalog.find("gone").unwrap()).unwrap();
    harness.catalog.apply(&removal);
    harness.engine.apply(&removal, &mut harness.output);
    assert_eq!((harness.engine.stats().runs, harness.engine.stats().automata), (90, 1));
    harness.advance(1_050);
    harness.restart();
    harness.advance(2_000);
    assert_eq!((harness.output.rows.len(), harness.data("kept").len(), harness.engine.stats().runs), (90, 90, 0));
}

/// Gives one key an event each millisecond from `start`, with these values of `x`. Returns the visits and the number of
/// rows that they caused.
fn cost(harness: &mut Harness, start: i64, values: impl IntoIterator<Item = i64>) -> (u64, usize) {
    let visits = harness.engine.stats().visits;
    let rows = harness.output.rows.len();
    for (time, x) in (start..).zip(values) {
        harness.push(time, 0, x);
        harness.advance(time + 1);
    }
    assert!(harness.output.suspended.is_empty());
    (harness.engine.stats().visits - visits, harness.output.rows.len() - rows)
}

/// Takes the results of `cost` for a small and a large setup, and asserts that they have as many rows and that the
/// visits at most double.
#[track_caller]
fn assert_flat(case: &str, (few_visits, few_rows): (u64, usize), (visits, rows): (u64, usize)) {
    assert!(few_rows > 0 && few_visits > 0, "{case} did nothing");
    assert_eq!(rows, few_rows, "{case}");
    assert!(visits <= 2 * few_visits, "{case}: {few_visits} visits grew to {visits}");
}

#[test]
fn unrelated_subscriptions_cost_an_event_nothing() {
    for form in [
        "FROM s a WHERE x = #",
        "FROM s a WHERE x IN (#, -#)",
        "FROM s a WHERE x BETWEEN # AND #.5",
        "FROM s a WHERE key = 0 AND x >= #",
        "FROM s a WHERE x = # OR key = #",
        "FROM s a WHERE x = # THEN s b WHERE x = 2 PARTITION BY key WITHIN 1s",
        "FROM s a WHERE x = # NEXT s b PARTITION BY key WITHIN 1s",
    ] {
        let cost_among = |others: usize| {
            let numbers = std::iter::once(1).chain(100..100 + others);
            let statement =
                |n: usize| format!("CREATE SUBSCRIPTION q# AS SELECT a.x {form};").replace('#', &n.to_string());
            cost(&mut Harness::new(&numbers.map(statement).collect::<String>()), 0, (0..1_000).map(|n| n % 50))
        };
        assert_flat(form, cost_among(50), cost_among(3_000));
    }
}

#[test]
fn a_hot_keys_waiting_runs_cost_an_event_nothing() {
    // The runs start with values of `x` from 1,000 up, and an event with the value -1 concerns only the first run.
    for later in [
        "THEN ANY s b WHERE x = 999 - a.x",
        "THEN ANY s b WHERE x < 0 AND x > a.x - 1002",
        "THEN ANY s b WHERE x <= 999 - a.x",
        "THEN NOT s n WHERE x = -a.x THEN ANY s b WHERE x = 999 - a.x",
        "THEN ANY ONE OF (s b WHERE x = 999 - a.x, s c WHERE x = 0)",
    ] {
        let cost_behind = |runs: i64| {
            let mut harness = Harness::new(&format!(
                "CREATE SUBSCRIPTION q AS SELECT a.x FROM s a WHERE x >= 1000 {later} PARTITION BY key WITHIN 1h;"
            ));
            cost(&mut harness, 0, 1_000..1_000 + runs);
            assert!(harness.engine.stats().runs >= runs as usize);
            cost(&mut harness, runs, [-1; 200])
        };
        assert_flat(later, cost_behind(100), cost_behind(10_000));
    }
}

#[test]
fn a_then_any_chain_costs_the_same_whatever_its_deadline() {
    for emit in ["ALL", "FIRST", "LATEST", "DISJOINT"] {
        let within = |length: &str| {
            let mut harness = Harness::new(&format!(
                "CREATE SUBSCRIPTION q AS SELECT a.x FROM s a WHERE x = 0 THEN ANY s b WHERE x = 1 \
                 THEN ANY s c WHERE x = 2 THEN ANY s d WHERE x = 3 PARTITION BY key WITHIN {length} EMIT {emit};"
            ));
            let (visits, _) = cost(&mut harness, 0, (0..6_000).map(|n| n % 3));
            assert!(harness.engine.stats().runs <= 6_000, "EMIT {emit} holds combinations, and not events");
            // Once those runs have expired, one whole match shows that the statement still works.
            (visits, cost(&mut harness, 100_000, 0..4).1)
        };
        assert_flat(emit, within("30ms"), within("3s"));
    }
}

/// Twice pushes one start, 60 repeats and one end, which make 2^60 - 1 matches of `wild` and one of `tame`.
fn run_exponential_pattern(emit: &str) -> Harness {
    let statements = format!(
        "CREATE SUBSCRIPTION wild AS SELECT COUNT(b) AS n FROM s a WHERE x = 0 THEN ANY s b+ WHERE x = 1 \
         THEN s c WHERE x = 2 PARTITION BY key WITHIN 1m EMIT {emit};
         CREATE SUBSCRIPTION tame AS SELECT b.x FROM s a WHERE x = 0 THEN s b WHERE x = 2 PARTITION BY key WITHIN 1m;"
    );
    let mut harness = Harness::with_budget(&statements, Budget { runs: 10_000, rows: 1_000 });
    for start in [0, 100_000] {
        for (time, x) in (start..).zip([0].into_iter().chain([1; 60]).chain([2])) {
            harness.push(time, 0, x);
        }
        harness.advance(start + 100);
        harness.restart();
    }
    assert_eq!(harness.data("tame"), vec![json!({"x": 2}); 2]);
    harness
}

#[test]
fn emit_chooses_among_countless_matches_without_listing_them() {
    for emit in ["FIRST", "LATEST", "DISJOINT"] {
        assert_eq!(run_exponential_pattern(emit).data("wild"), vec![json!({"n": 60}); 2], "{emit}");
    }
}

#[test]
fn emit_all_of_countless_matches_is_suspended_and_harms_no_other() {
    let harness = run_exponential_pattern("ALL");
    let id = harness.catalog.find("wild").unwrap().id;
    assert_eq!(harness.output.suspended.len(), 1);
    assert_eq!(harness.engine.suspended().collect::<Vec<_>>(), [(id, Overrun::Rows(1_000))]);
    assert_eq!(harness.engine.state_size(id), 0);
}

/// Recursion over the run's events would overflow a test thread's stack.
#[test]
fn a_run_of_200_000_repeats_is_restored_finished_and_dropped() {
    const REPEATS: i64 = 200_000;
    for connector in ["NEXT", "THEN"] {
        let mut harness = Harness::new(&format!(
            "CREATE SUBSCRIPTION q AS SELECT COUNT(b) AS n, SUM(b.x) AS total FROM s a WHERE x = 0 \
             {connector} s b+ WHERE x > 0 NEXT s c WHERE x < 0 PARTITION BY key WITHIN 1h;"
        ));
        cost(&mut harness, 0, 0..=REPEATS);
        harness.restart();
        cost(&mut harness, REPEATS + 1, [-1]);
        assert_eq!(harness.data("q"), [json!({"n": REPEATS, "total": REPEATS * (REPEATS + 1) / 2})]);
        harness.advance(4_000_000);
        assert_eq!(harness.engine.stats().runs, 0);
    }
}
