//! Where a derived row stands among the events of its time.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;
use surmise_engine::Grid;
use surmise_event::{Event, Header, Order, Origin, Timestamp, Value};

use crate::drive::Cluster;
use crate::generate::Profile::{self, Alerting, Layered, Mixed};
use crate::generate::{Action, Script};
use crate::model::{self, COLUMNS, Connector, Emit, Expr, Member, SECOND, Step, Stream, Subscription};
use crate::properties::{Tally, assert_same, compare_with_naive, for_scripts, forms};
use crate::rig::Rig;

/// Rounds times down to two seconds, so that most events, and many deadlines, share an instant.
fn with_many_ties(mut script: Script) -> Script {
    let round = |micros: i64| micros - micros.rem_euclid(2 * SECOND);
    for action in &mut script.actions {
        match action {
            Action::Push(published) => {
                published.time = round(published.time);
                *published.values.last_mut().unwrap() = Value::Timestamp(Timestamp::clamped(published.time));
            }
            Action::Advance(marks) => marks.iter_mut().for_each(|(_, mark)| *mark = round(*mark)),
            Action::Create(_) | Action::Delete(_) => {}
        }
    }
    script
}

/// Puts a filter in the place of a source, so that every form that read the source reads rows.
fn read_through_filter(script: &mut Script, source: usize) {
    let name = script.sources[source].name.clone();
    let raw = Stream { name: format!("raw_{name}"), ..script.sources[source].clone() };
    for action in &mut script.actions {
        let names = match action {
            Action::Push(published) => vec![&mut published.stream],
            Action::Advance(marks) => marks.iter_mut().map(|(stream, _)| stream).collect(),
            Action::Create(_) | Action::Delete(_) => Vec::new(),
        };
        names.into_iter().filter(|stream| **stream == name).for_each(|stream| stream.clone_from(&raw.name));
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

/// One engine gives the naive rows, and a grid that is restored now and then gives the same.
fn holds_with_many_ties(profile: Profile, scripts: u64) -> Tally {
    for_scripts(&[(profile, scripts)], |seed, script, tally| {
        let (mut rng, mut script) = (Rng::with_seed(!seed), with_many_ties(script.clone()));
        let mut filters = Vec::new();
        for source in 0..script.sources.len() {
            if profile != Layered && !script.sources[source].is_noisy && rng.u8(..3) > 0 {
                filters.push(script.sources[source].name.clone());
                read_through_filter(&mut script, source);
            }
        }
        let single = Cluster::single().play(&script)?;
        for life in &single.lives {
            let rows = compare_with_naive(&single, life)?;
            if profile == Layered || filters.iter().any(|filter| life.subscription.reads(filter)) {
                forms(&life.subscription).iter().for_each(|form| tally.add(form, rows));
            }
        }
        let mut origins = BTreeSet::new();
        for order in single.rows.iter().map(|row| row.event.order()) {
            if order.origin.source == order.stream {
                assert!(origins.insert(order.origin), "two rows that time completed share an origin");
            } else if order.origin.is_deadline() {
                tally.add("rows that follow a row of time", 1);
            }
        }

        let grid = Grid { rows: rng.u32(1..=3), columns: rng.u32(1..=2) };
        let spread = Cluster::new(grid, seed, 0.01).play(&script)?;
        let [mut expected, mut actual] = [single.lines(), spread.lines()];
        expected.sort();
        actual.sort();
        assert_same(&expected, &actual);
        tally.add("restarts", spread.restarts);
        tally.add("rows forwarded", spread.forwarded);
        Some(())
    })
}

#[test]
fn chains_keep_the_order_on_any_grid_and_across_snapshots() {
    let tally = holds_with_many_ties(Layered, 400);
    tally.expect("derived", 10_000);
    tally.expect("rows that follow a row of time", 500);
    tally.expect("rows forwarded", 5_000);
    tally.expect("restarts", 500);
}

#[test]
fn every_form_reads_rows_in_order() {
    let tally = holds_with_many_ties(Mixed, 300);
    ["NEXT", "THEN NOT", "SLIDING", "ROWS", "STATE", "DURING"].iter().for_each(|form| tally.expect(form, 50));
}

#[test]
fn the_forms_for_alerting_read_rows_in_order() {
    let tally = holds_with_many_ties(Alerting, 300);
    ["LOOKUP", "UNLESS", "THROTTLE", "lasting"].iter().for_each(|form| tally.expect(form, 200));
}

fn change(rig: &mut Rig, statements: &str) {
    let change = rig.catalog.propose(statements).unwrap().change;
    rig.engine.apply(&change, &mut rig.output);
    rig.catalog.apply(&change);
}

#[test]
fn a_replace_orders_waiting_rows_as_a_restore_does() {
    for restarts in [false, true] {
        let mut rig = Rig::new(
            "CREATE SUBSCRIPTION base AS SELECT x FROM s;
             CREATE SUBSCRIPTION middle AS SELECT x FROM base;
             CREATE SUBSCRIPTION top AS SELECT x FROM middle;
             CREATE SUBSCRIPTION later AS SELECT x FROM s;
             CREATE SUBSCRIPTION o AS SELECT b.x FROM later a NEXT top b WHERE x = a.x WITHIN 1s",
        );
        rig.push(0, 0, 1);
        rig.advance(5_000);
        rig.push(5_000, 0, 2);
        change(&mut rig, "CREATE OR REPLACE SUBSCRIPTION middle AS SELECT x FROM later");
        rig.push(5_000, 0, 3);
        if restarts {
            rig.restart();
        }
        rig.advance(10_000);
        change(&mut rig, "CREATE OR REPLACE SUBSCRIPTION middle AS SELECT x FROM base");
        rig.push(10_000, 0, 4);
        rig.advance(15_000);
        assert_eq!(rig.data("o"), [json!({"x": 2}), json!({"x": 3})]);
    }
}

const AFTER_WINDOWS: &str = "
    CREATE SUBSCRIPTION sums AS SELECT SUM(x) AS x FROM s WHERE x > 5 WINDOW TUMBLE(1s);
    CREATE SUBSCRIPTION copies AS SELECT x FROM sums;
    CREATE SUBSCRIPTION later AS SELECT SUM(x) AS x FROM s WINDOW TUMBLE(1s);
    CREATE SUBSCRIPTION o AS SELECT a.x AS a, b.x AS b FROM sums a NEXT later b WITHIN 1s";

/// A row of `sums`, as format 1 stores one that time completed.
fn stored_row(rig: &Rig, late: bool) -> Event {
    let (time, stream) = (Timestamp::clamped(SECOND), rig.catalog.find("sums").unwrap().id);
    let order = Order { time, stream, origin: Origin::DEADLINE, tie: 42 };
    let header = Header { order, probability: 1.0, version: rig.catalog.version(), late };
    Event::new(header, [Value::Int(7), Value::Timestamp(time)].into_iter())
}

#[test]
fn a_waiting_row_of_format_1_that_time_completed_goes_by_its_own_stream() {
    let mut rig = Rig::new(AFTER_WINDOWS);
    rig.push(0, 0, 1);
    rig.engine.push(stored_row(&rig, false), &mut rig.output);
    rig.restart();
    rig.advance(5_000);
    assert_eq!(rig.data("o"), [json!({"a": 7, "b": 1})]);
}

#[test]
fn the_origin_of_a_row_that_time_completed_is_in_no_id() {
    let [stored, opened] = [false, true].map(|is_opened| {
        let mut rig = Rig::new(AFTER_WINDOWS);
        let mut row = stored_row(&rig, true);
        if is_opened {
            row = postcard::from_bytes(&postcard::to_stdvec(&row).unwrap()).unwrap();
        }
        rig.engine.push(row, &mut rig.output);
        (rig.output.rows[0].id, rig.output.rows[0].event.order().origin)
    });
    assert_eq!(stored.0, opened.0);
    assert_ne!(stored.1, opened.1);
}
