//! Tests where a derived row is ordered among the other events of its time.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;
use surmise_engine::Grid;
use surmise_event::{Event, Header, Order, Origin, Timestamp, Value};

use crate::cluster::Cluster;
use crate::generate::Profile::{self, Alerting, Layered, Mixed};
use crate::generate::{Action, Script};
use crate::harness::{Harness, feed_one};
use crate::model::{self, COLUMNS, Connector, Emit, Expr, Member, SECOND, Step, Stream, Subscription};
use crate::properties::{Coverage, assert_same, compare_with_naive, for_scripts, forms};

/// Rounds times down to two seconds, so that most events, and many deadlines, share an instant.
fn with_many_ties(mut script: Script) -> Script {
    let round = |micros: i64| micros - micros.rem_euclid(2 * SECOND);
    for action in &mut script.actions {
        match action {
            Action::Push(published) => {
                published.time = round(published.time);
                *published.values.last_mut().unwrap() = Value::Timestamp(Timestamp::clamped(published.time));
            }
            Action::Advance(watermarks) => {
                for (_, watermark) in watermarks {
                    *watermark = round(*watermark);
                }
            }
            Action::Create(_) | Action::Delete(_) => {}
        }
    }
    script
}

/// Renames a source, and gives its old name to a filter of it, so that every statement that read the source now reads
/// rows.
fn read_through_filter(script: &mut Script, source: usize) {
    let name = script.sources[source].name.clone();
    let raw = Stream { name: format!("raw_{name}"), ..script.sources[source].clone() };
    for action in &mut script.actions {
        let names = match action {
            Action::Push(published) => vec![&mut published.stream],
            Action::Advance(watermarks) => watermarks.iter_mut().map(|(stream, _)| stream).collect(),
            Action::Create(_) | Action::Delete(_) => Vec::new(),
        };
        for stream in names.into_iter().filter(|stream| **stream == name) {
            stream.clone_from(&raw.name);
        }
    }
    let members = vec![Member { alias: 0, stream: raw.clone(), condition: None }];
    let filter = Subscription {
        name,
        items: COLUMNS[..5].iter().map(|column| Expr::Column(column)).collect(),
        steps: vec![Step { connector: Connector::Then, members, is_all_of: false, repeat: None }],
        key: Vec::new(),
        within: None,
        window: None,
        having: None,
        confidence: Some(0.1),
        emit: Emit::All,
        alerting: model::Alerting::default(),
    };
    script.sources[source] = raw;
    script.actions.insert(0, Action::Create(Box::new(filter)));
}

/// Checks that a single engine gives the naive rows, and that a grid that is restored now and then gives the same rows.
fn check_with_many_ties(profile: Profile, scripts: u64) -> Coverage {
    for_scripts(&[(profile, scripts)], |seed, script, coverage| {
        let mut rng = Rng::with_seed(!seed);
        let mut script = with_many_ties(script.clone());
        let mut filters = Vec::new();
        for source in 0..script.sources.len() {
            if profile != Layered && !script.sources[source].is_noisy && rng.u8(..3) > 0 {
                filters.push(script.sources[source].name.clone());
                read_through_filter(&mut script, source);
            }
        }
        let single = Cluster::single().play(&script)?;
        for lifetime in &single.lifetimes {
            let rows = compare_with_naive(&single, lifetime)?;
            if profile == Layered || filters.iter().any(|filter| lifetime.subscription.reads(filter)) {
                for form in forms(&lifetime.subscription) {
                    coverage.add(&form, rows);
                }
            }
        }
        let mut origins = BTreeSet::new();
        for order in single.rows.iter().map(|row| row.event.order()) {
            if order.origin.source == order.stream {
                assert!(origins.insert(order.origin), "two rows that time completed share an origin");
            } else if order.origin.is_deadline() {
                coverage.add("rows that follow a row of time", 1);
            }
        }

        let grid = Grid { shards: rng.u32(1..=3), statement_groups: rng.u32(1..=2) };
        let distributed = Cluster::new(grid, seed, 0.01).play(&script)?;
        let mut expected = single.lines();
        let mut actual = distributed.lines();
        expected.sort();
        actual.sort();
        assert_same(&expected, &actual);
        coverage.add("restarts", distributed.restarts);
        coverage.add("rows forwarded", distributed.forwarded);
        Some(())
    })
}

#[test]
fn chains_keep_the_order_on_any_grid_and_across_snapshots() {
    let coverage = check_with_many_ties(Layered, 400);
    coverage.expect("derived", 10_000);
    coverage.expect("rows that follow a row of time", 500);
    coverage.expect("rows forwarded", 5_000);
    coverage.expect("restarts", 500);
}

#[test]
fn every_form_reads_rows_in_order() {
    let coverage = check_with_many_ties(Mixed, 300);
    for form in ["NEXT", "THEN NOT", "SLIDING", "ROWS", "STATE", "DURING"] {
        coverage.expect(form, 50);
    }
}

#[test]
fn the_forms_for_alerting_read_rows_in_order() {
    let coverage = check_with_many_ties(Alerting, 300);
    for form in ["LOOKUP", "UNLESS", "THROTTLE", "lasting"] {
        coverage.expect(form, 200);
    }
}

fn apply_text(harness: &mut Harness, statements: &str) {
    let proposal = harness.catalog.propose(statements).unwrap();
    harness.engine.apply(&proposal.change, &mut harness.output);
    harness.catalog.apply(&proposal.change);
}

#[test]
fn a_replace_orders_waiting_rows_as_a_restore_does() {
    for restarts in [false, true] {
        let mut harness = Harness::new(
            "CREATE SUBSCRIPTION base AS SELECT x FROM s;
             CREATE SUBSCRIPTION middle AS SELECT x FROM base;
             CREATE SUBSCRIPTION top AS SELECT x FROM middle;
             CREATE SUBSCRIPTION later AS SELECT x FROM s;
             CREATE SUBSCRIPTION o AS SELECT b.x FROM later a NEXT top b WHERE x = a.x WITHIN 1s",
        );
        harness.push(0, 0, 1);
        harness.advance(5_000);
        harness.push(5_000, 0, 2);
        apply_text(&mut harness, "CREATE OR REPLACE SUBSCRIPTION middle AS SELECT x FROM later");
        harness.push(5_000, 0, 3);
        if restarts {
            harness.restart();
        }
        harness.advance(10_000);
        apply_text(&mut harness, "CREATE OR REPLACE SUBSCRIPTION middle AS SELECT x FROM base");
        harness.push(10_000, 0, 4);
        harness.advance(15_000);
        assert_eq!(harness.data("o"), [json!({"x": 2}), json!({"x": 3})]);
    }
}

const AFTER_WINDOWS: &str = "
    CREATE SUBSCRIPTION sums AS SELECT SUM(x) AS x FROM s WHERE x > 5 WINDOW TUMBLE(1s);
    CREATE SUBSCRIPTION copies AS SELECT x FROM sums;
    CREATE SUBSCRIPTION later AS SELECT SUM(x) AS x FROM s WINDOW TUMBLE(1s);
    CREATE SUBSCRIPTION o AS SELECT a.x AS a, b.x AS b FROM sums a NEXT later b WITHIN 1s";

/// A row of `sums` in the form in which format 1 stores a row that the passing of time completed.
fn stored_row(harness: &Harness, late: bool) -> Event {
    let time = Timestamp::clamped(SECOND);
    let stream = harness.catalog.find("sums").unwrap().id;
    let order = Order { time, stream, origin: Origin::DEADLINE, tie: 42 };
    let header = Header { order, probability: 1.0, version: harness.catalog.version(), late };
    Event::new(header, [Value::Int(7), Value::Timestamp(time)].into_iter())
}

#[test]
fn a_waiting_row_of_format_1_that_time_completed_goes_by_its_own_stream() {
    let mut harness = Harness::new(AFTER_WINDOWS);
    harness.push(0, 0, 1);
    let row = stored_row(&harness, false);
    feed_one(&mut harness.engine, &row, &mut harness.output);
    harness.restart();
    harness.advance(5_000);
    assert_eq!(harness.data("o"), [json!({"a": 7, "b": 1})]);
}

#[test]
fn the_origin_of_a_row_that_time_completed_is_in_no_id() {
    let [stored, deserialized] = [false, true].map(|is_deserialized| {
        let mut harness = Harness::new(AFTER_WINDOWS);
        let mut row = stored_row(&harness, true);
        if is_deserialized {
            row = postcard::from_bytes(&postcard::to_stdvec(&row).unwrap()).unwrap();
        }
        feed_one(&mut harness.engine, &row, &mut harness.output);
        (harness.output.rows[0].id, harness.output.rows[0].event.order().origin)
    });
    assert_eq!(stored.0, deserialized.0);
    assert_ne!(stored.1, deserialized.1);
}
