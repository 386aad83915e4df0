//! What an engine holds and does as its input grows. Work is counted in visits, never in wall time.

use serde_json::json;
use surmise_engine::{Budget, Load, Overrun};

use crate::rig::Rig;

fn forgets_a_million_keys(statement: &str) {
    const KEYS: i64 = 1_000_000;
    let mut rig = Rig::new(&format!("CREATE SUBSCRIPTION q AS {statement} PARTITION BY key;"));
    let id = rig.catalog.find("q").unwrap().id;
    let (empty_load, empty_size) = (rig.engine.load(), rig.engine.snapshot().len());
    let (mut rows, mut most_held) = (0, 0);
    for key in 0..KEYS {
        rig.push(key, key, 1);
        if key % 1_000 == 0 {
            rig.advance(key);
            rows += rig.output.rows.drain(..).count();
            most_held = most_held.max(rig.engine.held_by(id));
        }
    }
    rig.advance(KEYS + 60_000);
    assert_eq!(rows + rig.output.rows.len(), KEYS as usize);
    assert!((5_000..50_000).contains(&most_held), "ten seconds have 10,000 keys, but it held {most_held}");
    assert_eq!(rig.engine.held_by(id), 0);
    assert_eq!(Load { visits: 0, starts: 0, ..rig.engine.load() }, empty_load);
    // A statement that says it holds nothing is left out of a snapshot, which would hide a leak.
    rig.push(KEYS + 60_000, 0, 1);
    rig.advance(KEYS + 60_001);
    let size = rig.engine.snapshot().len();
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
    let mut rig = Rig::new(
        "CREATE SUBSCRIPTION q AS SELECT key FROM s a WHERE x = 0 THEN ANY s b WHERE x > a.x \
         PARTITION BY key WITHIN 10s EMIT FIRST;",
    );
    (0..50_000).for_each(|key| rig.push(0, key, 0));
    (0..3).for_each(|key| rig.push(9_000, key, 0));
    // The burst's memory is given back here, and the runs that are left are filed anew.
    rig.advance(11_000);
    assert_eq!(rig.engine.load().runs, 3);
    (0..10).for_each(|n| rig.push(12_000 + n, n % 5, 1));
    rig.advance(13_000);
    assert_eq!(rig.data("q"), [0, 1, 2].map(|key| json!({"key": key})));
}

#[test]
fn a_deleted_statements_runs_give_no_row_while_they_linger() {
    let waits = |name, x| {
        format!(
            "CREATE SUBSCRIPTION {name} AS SELECT key FROM s a WHERE x = {x} THEN NOT s WHERE x < 0 PARTITION BY key WITHIN 1s;"
        )
    };
    let mut rig = Rig::new(&(waits("gone", 0) + &waits("kept", 1)));
    (0..100).for_each(|key| rig.push(key, key, i64::from(key % 10 > 0)));
    rig.advance(200);
    let removal = rig.catalog.propose_removal(rig.catalog.find("gone").unwrap()).unwrap();
    rig.catalog.apply(&removal);
    rig.engine.apply(&removal, &mut rig.output);
    assert_eq!((rig.engine.load().runs, rig.engine.load().automata), (90, 1));
    rig.advance(1_050);
    rig.restart();
    rig.advance(2_000);
    assert_eq!((rig.output.rows.len(), rig.data("kept").len(), rig.engine.load().runs), (90, 90, 0));
}

/// The visits and rows that events of one key cost, one a millisecond from `start`.
fn cost(rig: &mut Rig, start: i64, values: impl IntoIterator<Item = i64>) -> (u64, usize) {
    let (visits, rows) = (rig.engine.load().visits, rig.output.rows.len());
    for (time, x) in (start..).zip(values) {
        rig.push(time, 0, x);
        rig.advance(time + 1);
    }
    assert!(rig.output.suspended.is_empty());
    (rig.engine.load().visits - visits, rig.output.rows.len() - rows)
}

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
        let among = |others: usize| {
            let numbers = std::iter::once(1).chain(100..100 + others);
            let statement =
                |n: usize| format!("CREATE SUBSCRIPTION q# AS SELECT a.x {form};").replace('#', &n.to_string());
            cost(&mut Rig::new(&numbers.map(statement).collect::<String>()), 0, (0..1_000).map(|n| n % 50))
        };
        assert_flat(form, among(50), among(3_000));
    }
}

#[test]
fn a_hot_keys_waiting_runs_cost_an_event_nothing() {
    // Runs start at values from 1,000, and the probe -1 concerns only the first of them.
    for later in [
        "THEN ANY s b WHERE x = 999 - a.x",
        "THEN ANY s b WHERE x < 0 AND x > a.x - 1002",
        "THEN ANY s b WHERE x <= 999 - a.x",
        "THEN NOT s n WHERE x = -a.x THEN ANY s b WHERE x = 999 - a.x",
        "THEN ANY ONE OF (s b WHERE x = 999 - a.x, s c WHERE x = 0)",
    ] {
        let behind = |runs: i64| {
            let mut rig = Rig::new(&format!(
                "CREATE SUBSCRIPTION q AS SELECT a.x FROM s a WHERE x >= 1000 {later} PARTITION BY key WITHIN 1h;"
            ));
            cost(&mut rig, 0, 1_000..1_000 + runs);
            assert!(rig.engine.load().runs >= runs as usize);
            cost(&mut rig, runs, [-1; 200])
        };
        assert_flat(later, behind(100), behind(10_000));
    }
}

#[test]
fn a_then_any_chain_costs_the_same_whatever_its_deadline() {
    for emit in ["ALL", "FIRST", "LATEST", "DISJOINT"] {
        let within = |length: &str| {
            let mut rig = Rig::new(&format!(
                "CREATE SUBSCRIPTION q AS SELECT a.x FROM s a WHERE x = 0 THEN ANY s b WHERE x = 1 \
                 THEN ANY s c WHERE x = 2 THEN ANY s d WHERE x = 3 PARTITION BY key WITHIN {length} EMIT {emit};"
            ));
            let (visits, _) = cost(&mut rig, 0, (0..6_000).map(|n| n % 3));
            assert!(rig.engine.load().runs <= 6_000, "EMIT {emit} holds combinations, and not events");
            // Once those runs have expired, one whole match shows that the statement is at work.
            (visits, cost(&mut rig, 100_000, 0..4).1)
        };
        assert_flat(emit, within("30ms"), within("3s"));
    }
}

/// One start, 60 repeats and one end: 2^60 - 1 matches.
fn explode(emit: &str) -> Rig {
    let statements = format!(
        "CREATE SUBSCRIPTION wild AS SELECT COUNT(b) AS n FROM s a WHERE x = 0 THEN ANY s b+ WHERE x = 1 \
         THEN s c WHERE x = 2 PARTITION BY key WITHIN 1m EMIT {emit};
         CREATE SUBSCRIPTION tame AS SELECT b.x FROM s a WHERE x = 0 THEN s b WHERE x = 2 PARTITION BY key WITHIN 1m;"
    );
    let mut rig = Rig::with_budget(&statements, Budget { runs: 10_000, rows: 1_000 });
    for start in [0, 100_000] {
        for (time, x) in (start..).zip([0].into_iter().chain([1; 60]).chain([2])) {
            rig.push(time, 0, x);
        }
        rig.advance(start + 100);
        rig.restart();
    }
    assert_eq!(rig.data("tame"), vec![json!({"x": 2}); 2]);
    rig
}

#[test]
fn emit_chooses_among_countless_matches_without_listing_them() {
    for emit in ["FIRST", "LATEST", "DISJOINT"] {
        assert_eq!(explode(emit).data("wild"), vec![json!({"n": 60}); 2], "{emit}");
    }
}

#[test]
fn emit_all_of_countless_matches_is_suspended_and_harms_no_other() {
    let rig = explode("ALL");
    let id = rig.catalog.find("wild").unwrap().id;
    assert_eq!(rig.output.suspended.len(), 1);
    assert_eq!(rig.engine.suspended().collect::<Vec<_>>(), [(id, Overrun::Rows(1_000))]);
    assert_eq!(rig.engine.held_by(id), 0);
}

/// Recursion over the run's events would overflow a test thread's stack.
#[test]
fn a_run_of_200_000_repeats_is_restored_finished_and_dropped() {
    const REPEATS: i64 = 200_000;
    for connector in ["NEXT", "THEN"] {
        let mut rig = Rig::new(&format!(
            "CREATE SUBSCRIPTION q AS SELECT COUNT(b) AS n, SUM(b.x) AS total FROM s a WHERE x = 0 \
             {connector} s b+ WHERE x > 0 NEXT s c WHERE x < 0 PARTITION BY key WITHIN 1h;"
        ));
        cost(&mut rig, 0, 0..=REPEATS);
        rig.restart();
        cost(&mut rig, REPEATS + 1, [-1]);
        assert_eq!(rig.data("q"), [json!({"n": REPEATS, "total": REPEATS * (REPEATS + 1) / 2})]);
        rig.advance(4_000_000);
        assert_eq!(rig.engine.load().runs, 0);
    }
}
