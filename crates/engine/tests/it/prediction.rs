//! Tests of ranks, related events and relational models that the conformance cases leave out.

use serde_json::{Value as Json, json};
use surmise_engine::{Budget, Catalog, Environment};
use surmise_event::Value;

use crate::harness::Harness;

fn lineages(harness: &Harness) -> Vec<Json> {
    let lineage = |row: &surmise_engine::Row| {
        let mut json = Vec::new();
        row.write_lineage(&mut json);
        serde_json::from_slice(&json).unwrap()
    };
    harness.output.rows.iter().map(lineage).collect()
}

#[test]
fn long_and_short_rankings_give_the_greatest_events_in_order_of_rank() {
    for count in [3, 40] {
        let mut harness =
            Harness::new(&format!("CREATE SUBSCRIPTION o AS SELECT key FROM s WINDOW ROWS(100) TOP {count} BY x"));
        let mut rng = fastrand::Rng::with_seed(count as u64);
        let numbers = Vec::from_iter((0..400).map(|_| rng.i64(0..50)));
        (0..).zip(&numbers).for_each(|(index, &x)| harness.push(index, index, x));
        harness.advance(1_000);
        let ranked = |last: usize| {
            let mut window = Vec::from_iter(last.saturating_sub(99)..=last);
            window.sort_by_key(|&index| -numbers[index]);
            (1..).zip(window).take(count).map(|(rank, key)| json!({"key": key, "rank": rank}))
        };
        assert_eq!(harness.data("o"), Vec::from_iter((0..400).flat_map(ranked)));
    }
}

#[test]
fn a_sliding_count_takes_alternatives_as_one_event_while_they_come() {
    let mut harness = Harness::of_program(
        "CREATE STREAM s (tag INT, p FLOAT, ts TIMESTAMP) WITH (probability = p, alternatives = tag);
         CREATE SUBSCRIPTION o AS SELECT PROBABILITY AS p FROM s WINDOW SLIDING(1s) HAVING COUNT(*) = 1 CONFIDENCE 0.01",
        Budget::default(),
    );
    for (millis, tag, p) in [(0, 1, 0.6), (0, 2, 0.5), (0, 1, 0.4), (1_000, 1, 0.2), (2_000, 1, 0.5), (2_000, 1, 0.5)] {
        harness.push_uncertain(millis, vec![Value::Int(tag), Value::Null], p);
    }
    harness.advance(5_000);
    assert_eq!(harness.data("o"), [0.6, 0.5, 0.5, 0.4, 0.5, 0.8].map(|p| json!({"p": p})));
}

#[test]
fn a_run_remembers_each_of_many_groups_of_alternatives_at_one_instant() {
    let mut harness = Harness::of_program(
        "CREATE STREAM s (tag INT, p FLOAT, ts TIMESTAMP) WITH (probability = p, alternatives = tag);
         CREATE SUBSCRIPTION o AS SELECT PROBABILITY AS p FROM s a WHERE tag = 0 THEN NOT s WITHIN 1s CONFIDENCE 0.01",
        Budget::default(),
    );
    harness.push_uncertain(0, vec![Value::Int(0), Value::Null], 1.0);
    for tag in (1..=100).cycle().take(200) {
        harness.push_uncertain(1, vec![Value::Int(tag), Value::Null], 0.01);
    }
    harness.advance(5_000);
    assert_eq!(harness.data("o"), [json!({"p": surmise_prob::round_probability(0.98_f64.powi(100))})]);
}

#[test]
fn the_row_of_a_filter_comes_directly_after_the_row_that_it_stands_for() {
    let mut harness = Harness::new(
        "CREATE SUBSCRIPTION pairs AS SELECT a.x FROM s a THEN s b WHERE x = 0 WITHIN 1s;
         CREATE SUBSCRIPTION copies AS SELECT x FROM pairs;
         CREATE SUBSCRIPTION again AS SELECT x FROM copies;
         CREATE SUBSCRIPTION o AS SELECT a.x - b.x AS gap FROM pairs a NEXT again b WITHIN 1s",
    );
    (0..6).for_each(|x| harness.push(x, 0, 5 - x));
    harness.advance(5_000);
    assert_eq!(harness.data("o"), vec![json!({"gap": 0}); 5]);
}

#[test]
fn ten_thousand_members_inform_one_another_and_each_counts_against_the_budget() {
    let model = "CREATE MODEL m AS FROM s VARIABLE mood (bull, bear)
        EACH key (VARIABLE move (up, down) FROM CASE WHEN x > 0 THEN 'up' ELSE 'down' END
          RULES (IF mood IS bull THEN (up = 0.6, down = 0.4), ELSE (up = 0.4, down = 0.6)))
        PREDICT mood IS bull";
    for (runs, probabilities) in [(20_000, vec![0.692_307_692_308]), (5_000, Vec::new())] {
        let mut harness = Harness::with_budget(model, Budget { runs, ..Budget::default() });
        // Two more rise than fall, so the odds are 1.5 squared.
        (0..10_000).for_each(|key| harness.push(0, key, i64::from(key <= 5_000)));
        harness.advance(1);
        assert_eq!(harness.output.suspended.len(), 1 - probabilities.len());
        assert_eq!(Vec::from_iter(harness.output.rows.iter().map(|row| row.event.probability())), probabilities);
    }
}

#[test]
fn a_lineage_names_the_evidence_that_was_left_out_and_the_output_counts_it() {
    let mut harness = Harness::of_stream(
        "id INT, seen TEXT",
        "CREATE MODEL m AS FROM s VARIABLE supply (live, dead)
         EACH id (VARIABLE lamp (lit, dark) FROM seen RULES (IF supply IS live THEN lit, ELSE dark)) PREDICT supply",
        Budget::default(),
    );
    harness.engine.enable_inspection(1 << 20);
    for (millis, id, seen) in [(0, 1, "lit"), (0, 2, "dim"), (1, 2, "dark"), (1, 1, "lit"), (2, 1, "lit")] {
        harness.push_values(millis, vec![Value::Int(id), Value::Text(seen.into())]);
    }
    harness.advance(5);
    let left_out = |member, value, cause| json!({"variable": "lamp", "member": member, "value": value, "cause": cause});
    let impossible = [left_out(1, "lit", "impossible"), left_out(2, "dark", "impossible")];
    let found = Vec::from_iter(lineages(&harness).into_iter().map(|mut lineage| lineage["left_out"].take()));
    assert_eq!(found, [json!([left_out(2, "dim", "unknown")]), json!(impossible), json!([])]);
    assert_eq!(harness.output.omitted, [1, 2]);
}

/// A catalog as format 1 stored it, which is the list of its statements' texts.
fn stored_by_format_1(texts: &[&str]) -> Catalog {
    let statement = |(id, text)| (id, 1_u64, 1_u16, text, None::<()>, None::<()>, 0_u8);
    let added = Vec::from_iter((0_u64..).zip(texts).map(statement));
    let bytes = postcard::to_stdvec(&(1_u64, texts.len() as u64, [(); 0].as_slice(), added)).unwrap();
    let mut catalog = Catalog::with_environment(Environment::Embedded);
    catalog.apply(&catalog.restore_change(&postcard::from_bytes(&bytes).unwrap()).unwrap());
    catalog
}

#[test]
fn stored_statements_keep_the_plan_that_their_state_needs() {
    let symmetric = "CREATE MODEL hidden AS FROM s VARIABLE v (a, b) LEARN PREDICT v";
    let counted = "CREATE SUBSCRIPTION counted AS SELECT COUNT(*) AS n FROM copied WHERE t > 4 WINDOW TUMBLE(1s)";
    let catalog = stored_by_format_1(&[
        "CREATE STREAM s (t FLOAT NOISE UNIFORM(10), ts TIMESTAMP)",
        "CREATE SUBSCRIPTION copied AS SELECT t FROM s",
        "CREATE SUBSCRIPTION warm AS SELECT t FROM copied WHERE t > 4",
        counted,
        symmetric,
    ]);
    // The pins must survive being stored again.
    let bytes = postcard::to_stdvec(&catalog.as_change().stored()).unwrap();
    let mut reopened = Catalog::with_environment(Environment::Embedded);
    reopened.apply(&reopened.restore_change(&postcard::from_bytes(&bytes).unwrap()).unwrap());
    let count_type =
        |catalog: &Catalog| catalog.find("counted").unwrap().definition.schema().columns[0].kind.to_string();
    assert!(reopened.find("warm").unwrap().definition.uncertain() && count_type(&reopened) == "INT");
    assert!(reopened.propose(symmetric).is_ok() && reopened.propose(&symmetric.replace("hidden", "new")).is_err());
    reopened
        .apply(&reopened.propose(&counted.replace("CREATE", "CREATE OR REPLACE").replace("1s", "2s")).unwrap().change);
    assert_eq!(count_type(&reopened), "FLOAT");
}
