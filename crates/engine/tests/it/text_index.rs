//! Tests that an event pays only for the subscriptions that it concerns, when they test text, lists, addresses or noisy
//! columns. Work is counted in visits.

use surmise_engine::Budget;
use surmise_event::{Value, inet};

use crate::harness::Harness;

const COLUMNS: &str = "key INT, t TEXT, tags LIST, ip INET, sd FLOAT, z FLOAT NOISE GAUSSIAN(0.5), \
    w FLOAT NOISE UNIFORM(4), v FLOAT NOISE GAUSSIAN(sd)";

/// A harness with the subscription 1 of this form, which the events of `concerning` match, and `others` more.
fn subscriptions(form: &str, others: usize) -> Harness {
    let statement =
        |n: usize| format!("CREATE SUBSCRIPTION q# AS SELECT 1 AS one {form};").replace('#', &n.to_string());
    let statements: String = std::iter::once(1).chain(100..100 + others).map(statement).collect();
    Harness::of_stream(COLUMNS, &statements, Budget::default())
}

/// An event for the subscription `n`. All subscriptions' events have the same long start.
fn concerning(n: i64) -> Vec<Value> {
    let text = Value::Text(format!("Connection timed out <{n}>").into());
    let address = Value::Inet(inet::parse(&format!("fd00:{}::9", n.abs())).unwrap());
    let number = || Value::Float(n as f64);
    vec![
        Value::Int(n),
        text.clone(),
        Value::List([text].into()),
        address,
        Value::Float(0.5),
        number(),
        number(),
        number(),
    ]
}

/// Pushes 200 events from the time `start`, and returns their visits and rows.
fn cost(harness: &mut Harness, start: i64) -> (u64, usize) {
    let visits = harness.engine.stats().visits;
    (0..200).for_each(|n| harness.push_values(start + n, concerning(n % 10)));
    harness.advance(start + 200);
    (harness.engine.stats().visits - visits, harness.output.rows.drain(..).count())
}

const CONDITIONS: [&str; 29] = [
    "t LIKE '%<#>%'",
    "t ILIKE 'CONNECTION TIMED OUT <#>%'",
    "t LIKE '%out <#_'",
    "t LIKE 'Connection timed%<#>'",
    "t LIKE '%' || '<#>'",
    "t LIKE ANY (ARRAY['%<#>%', 'other #%'])",
    r"t MATCHES '(?i)OUT\s+<#>'",
    "STARTS_WITH(t, 'Connection timed out <#>')",
    "ENDS_WITH(LOWER(t), '<#>')",
    "LOWER(t) = 'connection timed out <#>'",
    "LOWER(t) IN ('connection timed out <#>', 'other')",
    "LIST_CONTAINS(tags, 'Connection timed out <#>')",
    "ip <<= 'fd00:#::/32'",
    "t LIKE '%Connection timed out%' AND t LIKE '%<#>%'",
    "t LIKE '%timed%' AND key = #",
    "t LIKE '%timed%' AND t NOT LIKE '%other #%' AND key BETWEEN # AND #.5",
    "NOT (t NOT LIKE '%<#>%' OR t LIKE '%other%')",
    "(t LIKE '%<#>%' OR key = -#) IS TRUE AND (t LIKE '%other%') IS NOT TRUE",
    "(key BETWEEN # AND #.5 AND sd > 0) OR (t LIKE '%other #%' AND (key = 1 OR key = 2))",
    "key = # AND (sd < # OR t IS NULL)",
    "key = # AND t LIKE '%timed%' AND (sd < # OR t IS NULL)",
    "t LIKE '%timed%' AND (key < -# OR key > #)",
    "t LIKE '%timed%' AND key NOT BETWEEN -# AND #",
    "(t LIKE '%timed%' AND key > #) OR t LIKE '%other #%'",
    "(sd = 0.5 AND key > # AND ABS(key) >= 0) OR (sd = 1 AND key > #)",
    "z > # - 1",
    "w BETWEEN # - 2 AND # + 2",
    "v > # - 1",
    "NOT (v < # - 1 OR v > # + 1)",
];

#[test]
fn unrelated_first_steps_cost_an_event_nothing() {
    for condition in CONDITIONS {
        let cost_among = |others| {
            let mut harness = subscriptions(&format!("FROM s WHERE {condition}"), others);
            cost(&mut harness, 0);
            cost(&mut harness, 200)
        };
        let few = cost_among(20);
        assert!(few.1 > 0, "{condition} gave no row");
        assert_eq!(cost_among(1_000), few, "{condition}");
    }
}

#[test]
fn unrelated_later_steps_cost_an_event_nothing() {
    for condition in CONDITIONS {
        for key in ["", "PARTITION BY sd"] {
            let cost_among = |others| {
                let form = format!("FROM s a WHERE key = -1 THEN ANY s b WHERE {condition} {key} WITHIN 1h");
                let mut harness = subscriptions(&form, others);
                harness.push_values(0, [Value::Int(-1)].into_iter().chain(concerning(0).split_off(1)).collect());
                cost(&mut harness, 1);
                cost(&mut harness, 201)
            };
            let (few_visits, few_rows) = cost_among(50);
            let (visits, rows) = cost_among(1_000);
            assert!(rows > 0 && rows == few_rows, "{condition}: {few_rows} rows, and then {rows}");
            assert!(visits <= few_visits + 200, "{condition}: {few_visits} visits grew to {visits}");
        }
    }
}

#[test]
fn a_subscription_stops_watching_a_text_that_proves_common() {
    let condition = "t LIKE '%Connection timed out%' AND t LIKE '%zz%'";
    let mut harness = subscriptions(&format!("FROM s WHERE {condition}"), 0);
    assert!(cost(&mut harness, 0).0 > 0, "the longer text is not watched first");
    assert_eq!(cost(&mut harness, 200), (0, 0));
}

#[test]
fn subscriptions_that_differ_only_in_their_patterns_share_an_automaton() {
    let harness = subscriptions(r"FROM s WHERE t LIKE '%#%' OR t MATCHES '\w#'", 50);
    assert_eq!(harness.engine.stats().automata, 1);
}

#[test]
fn a_tiny_confidence_sees_the_far_tail_of_the_noise() {
    for column in ["z", "v"] {
        // The events with 9 are 22 standard deviations from the bound, which has a chance of 10^-107.
        let rows_at = |confidence| {
            cost(&mut subscriptions(&format!("FROM s WHERE {column} < -2 CONFIDENCE {confidence}"), 0), 0).1
        };
        assert_eq!(["1e-110", "1e-100", "1e-15", "1e-5"].map(rows_at), [200, 180, 40, 20]);
    }
}

#[test]
fn a_long_list_in_a_later_step_is_not_evaluated_for_each_run() {
    let patterns: Vec<_> = (9..500).map(|n| format!("'%<{n}>%'")).collect();
    let form = format!("FROM s a WHERE key = -1 THEN s b WHERE t LIKE ANY ({}) WITHIN 1h", patterns.join(", "));
    let mut harness = subscriptions(&form, 0);
    for start in [0, 1_000] {
        for time in start..start + 3 {
            harness.push_values(time, concerning(-1));
        }
        let (visits, rows) = cost(&mut harness, start + 3);
        assert!(rows == 3 && visits < 20, "{rows} rows took {visits} visits");
    }
}
