//! Which rows an event is sent to. That no needed one is dropped is shown by the properties, which run on grids.

use surmise_engine::{Catalog, Grid, Router};
use surmise_event::{StreamId, Value};

const GRID: Grid = Grid { rows: 4, columns: 1 };

struct Rig(Catalog, Router);

impl Rig {
    fn new(statements: &str) -> Self {
        let mut rig = Self(Catalog::default(), Router::new(GRID));
        let change = rig.0.propose(&format!("CREATE STREAM s (key INT, x FLOAT); {statements}")).unwrap().change;
        rig.0.apply(&change);
        rig.1.apply(&change);
        rig
    }

    fn delete(&mut self, name: &str) {
        let change = self.0.propose_removal(self.0.find(name).unwrap()).unwrap();
        self.0.apply(&change);
        self.1.apply(&change);
    }

    fn rows(&self, key: i64, x: f64) -> Vec<u32> {
        let mut rows = Vec::new();
        self.1.route(StreamId(0), &[Value::Int(key), Value::Float(x)], &mut rows);
        rows
    }
}

#[test]
fn statements_that_ask_for_one_value_share_a_row_and_only_it_gets_the_event() {
    let statement = |index| {
        let (key, x) = (index % 100, index / 100);
        format!(
            "CREATE SUBSCRIPTION q{index} AS SELECT a.x FROM s a WHERE key = {key} AND x > {x}
             THEN s b WHERE {key} = key AND x > a.x WITHIN 1s;"
        )
    };
    let rig = Rig::new(&String::from_iter((0..1_000).map(statement)));
    let rows = Vec::from_iter((0..100).flat_map(|key| rig.rows(key, 0.0)));
    assert_eq!(rows.len(), 100);
    assert!((0..GRID.rows).all(|row| rows.iter().filter(|&&own| own == row).count() > 10));
    assert!((100..200).all(|key| rig.rows(key, 0.0).is_empty()));
}

#[test]
fn an_event_is_dropped_only_if_it_can_concern_no_member() {
    for (query, needed) in [
        ("s a WHERE key = 1 THEN s b WHERE key = 2 WITHIN 1s", [true, true, false]),
        ("s a WHERE key = 1 THEN NOT s b WHERE key IN (3, 4) WITHIN 1s", [true, false, true]),
        ("s a WHERE key = 1 THEN s b WHERE key = a.key + 1 WITHIN 1s", [true; 3]),
        ("s a WHERE key = 1 NEXT s b WHERE key = 2 WITHIN 1s", [true; 3]),
        ("s a WHERE key = 1 NEXT s b WHERE key = 2 PARTITION BY x WITHIN 1s", [true; 3]),
        ("s a WHERE key = 1 OR x > 0", [true; 3]),
        ("s a WHERE key = 2 AND x = 5 PARTITION BY x", [false, true, false]),
        ("s a WHERE key = 2 AND x = 6", [false; 3]),
    ] {
        let rig = Rig::new(&format!("CREATE SUBSCRIPTION q AS SELECT a.x FROM {query};"));
        assert_eq!([1, 2, 3].map(|key| rig.rows(key, 5.0).len()), needed.map(usize::from), "{query}");
    }
}

#[test]
fn a_value_is_routed_until_its_last_statement_is_gone() {
    let mut rig = Rig::new(
        "CREATE SUBSCRIPTION one AS SELECT x FROM s WHERE key = 1;
         CREATE SUBSCRIPTION two AS SELECT key FROM s WHERE key = 1 AND x > 0;
         CREATE SUBSCRIPTION other AS SELECT x FROM s WHERE key = 2;",
    );
    rig.delete("one");
    assert_eq!(rig.rows(1, 0.0).len(), 1);
    rig.delete("two");
    assert_eq!([1, 2].map(|key| rig.rows(key, 0.0).len()), [0, 1]);
}

#[test]
fn a_null_key_is_reported_even_if_the_event_is_dropped() {
    let rig = Rig::new("CREATE SUBSCRIPTION q AS SELECT x FROM s WHERE x = 1 PARTITION BY key;");
    let mut rows = Vec::new();
    assert!(rig.1.route(StreamId(0), &[Value::Null, Value::Float(2.0)], &mut rows) && rows.is_empty());
}

#[test]
fn with_many_sets_of_gated_columns_every_event_goes_through() {
    let columns = String::from_iter((0..9).map(|n| format!("c{n} INT,")));
    let statements =
        String::from_iter((0..9).map(|n| format!("CREATE SUBSCRIPTION q{n} AS SELECT x FROM w WHERE c{n} = 1;")));
    let mut rig = Rig::new(&format!("CREATE STREAM w ({columns} x INT); {statements}"));
    let rows_for_zeros = |rig: &Rig| {
        let mut rows = Vec::new();
        rig.1.route(StreamId(1), &[const { Value::Int(0) }; 10], &mut rows);
        rows.len()
    };
    assert!(rows_for_zeros(&rig) > 0);
    rig.delete("q0");
    assert_eq!(rows_for_zeros(&rig), 0);
}
