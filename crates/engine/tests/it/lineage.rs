//! Tests that rows' lineages and statements' step counts are correct.

use serde_json::Value;
use surmise_engine::{Grid, Row};

use crate::cluster::Cluster;
use crate::generate::Profile::{Alerting, Chain, Mixed};
use crate::properties::for_scripts;

fn lineage(row: &Row) -> Value {
    let mut json = Vec::new();
    row.write_lineage(&mut json);
    serde_json::from_slice(&json).unwrap()
}

#[test]
fn the_factors_multiply_to_the_probability_and_no_event_is_after_its_row() {
    let coverage = for_scripts(&[(Mixed, 300), (Chain, 50), (Alerting, 200)], |_, script, coverage| {
        for row in &Cluster::single().play(script)?.rows {
            let lineage = lineage(row);
            let text = &row.statement.definition.text;
            let factors = lineage["factors"].as_array().unwrap();
            let product: f64 = factors.iter().map(|factor| factor["probability"].as_f64().unwrap()).product();
            assert!((product - row.event.probability()).abs() < 1e-9, "{text}: {lineage}");
            for factor in factors {
                coverage.add(factor["kind"].as_str().unwrap(), 1);
            }
            let times = lineage["events"].as_array().unwrap().iter().map(|event| event["time"].as_str().unwrap());
            let times: Vec<_> = times.map(|time| surmise_event::Timestamp::parse(time).unwrap()).collect();
            assert!(times.is_sorted() && times.last() <= Some(&row.event.time()), "{text}: {lineage}");
            assert!(!times.is_empty() || text.contains("EMIT EMPTY"), "{text}");
        }
        Some(())
    });
    for kind in ["happened", "satisfied", "passed_over", "window", "lasted"] {
        coverage.expect(kind, 20);
    }
}

#[test]
fn step_counts_survive_snapshots() {
    let coverage = for_scripts(&[(Mixed, 100), (Alerting, 100)], |seed, script, coverage| {
        let counts = Cluster::single().play(script)?.step_counts();
        assert_eq!(Cluster::new(Grid::SINGLE, seed, 0.1).play(script)?.step_counts(), counts);
        coverage.add("events", counts.iter().flatten().sum::<u64>() as usize);
        Some(())
    });
    coverage.expect("events", 10_000);
}
