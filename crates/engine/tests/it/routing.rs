//! Tests which shards the router sends an event to. The properties that run on grids show that no needed event is
//! dropped.

use surmise_engine::{Catalog, Grid, Router};
use surmise_event::{StreamId, Value};

pub(crate) const GRID: Grid = Grid { shards: 4, statement_groups: 1 };

/// A catalog with the stream `s`, and a router that follows the catalog.
pub(crate) struct Routing {
    pub(crate) catalog: Catalog,
    pub(crate) router: Router,
}

impl Routing {
    fn new(statements: &str) -> Self {
        Self::of_stream("key INT, x FLOAT", statements)
    }

    pub(crate) fn of_stream(columns: &str, statements: &str) -> Self {
        let mut routing = Self { catalog: Catalog::default(), router: Router::new(GRID) };
        routing.define(&format!("CREATE STREAM s ({columns}); {statements}"));
        routing
    }

    pub(crate) fn define(&mut self, text: &str) {
        let change = self.catalog.propose(text).unwrap().change;
        self.catalog.apply(&change);
        self.router.apply(&change);
    }

    pub(crate) fn delete(&mut self, name: &str) {
        let change = self.catalog.propose_removal(self.catalog.find(name).unwrap()).unwrap();
        self.catalog.apply(&change);
        self.router.apply(&change);
    }

    /// The shards that an event of `s` is sent to.
    fn shards(&self, key: i64, x: f64) -> Vec<u32> {
        let mut shards = Vec::new();
        self.router.route(StreamId(0), &[Value::Int(key), Value::Float(x)], &mut shards);
        shards
    }
}

#[test]
fn statements_that_test_for_one_value_share_a_shard_and_only_it_gets_the_event() {
    let statement = |index| {
        let key = index % 100;
        let x = index / 100;
        format!(
            "CREATE SUBSCRIPTION q{index} AS SELECT a.x FROM s a WHERE key = {key} AND x > {x}
             THEN s b WHERE {key} = key AND x > a.x WITHIN 1s;"
        )
    };
    let routing = Routing::new(&String::from_iter((0..1_000).map(statement)));
    let shards = Vec::from_iter((0..100).flat_map(|key| routing.shards(key, 0.0)));
    assert_eq!(shards.len(), 100);
    assert!((0..GRID.shards).all(|shard| shards.iter().filter(|&&target| target == shard).count() > 10));
    assert!((100..200).all(|key| routing.shards(key, 0.0).is_empty()));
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
        let routing = Routing::new(&format!("CREATE SUBSCRIPTION q AS SELECT a.x FROM {query};"));
        assert_eq!([1, 2, 3].map(|key| routing.shards(key, 5.0).len()), needed.map(usize::from), "{query}");
    }
}

#[test]
fn a_value_is_routed_until_its_last_statement_is_gone() {
    let mut routing = Routing::new(
        "CREATE SUBSCRIPTION one AS SELECT x FROM s WHERE key = 1;
         CREATE SUBSCRIPTION two AS SELECT key FROM s WHERE key = 1 AND x > 0;
         CREATE SUBSCRIPTION other AS SELECT x FROM s WHERE key = 2;",
    );
    routing.delete("one");
    assert_eq!(routing.shards(1, 0.0).len(), 1);
    routing.delete("two");
    assert_eq!([1, 2].map(|key| routing.shards(key, 0.0).len()), [0, 1]);
}

#[test]
fn a_null_key_is_reported_even_if_the_event_is_dropped() {
    let routing = Routing::new("CREATE SUBSCRIPTION q AS SELECT x FROM s WHERE x = 1 PARTITION BY key;");
    let mut shards = Vec::new();
    assert!(routing.router.route(StreamId(0), &[Value::Null, Value::Float(2.0)], &mut shards) && shards.is_empty());
}

#[test]
fn with_many_sets_of_gated_columns_every_event_goes_through() {
    let columns = String::from_iter((0..9).map(|n| format!("c{n} INT,")));
    let statements =
        String::from_iter((0..9).map(|n| format!("CREATE SUBSCRIPTION q{n} AS SELECT x FROM w WHERE c{n} = 1;")));
    let mut routing = Routing::new(&format!("CREATE STREAM w ({columns} x INT); {statements}"));
    let shards_for_zeros = |routing: &Routing| {
        let mut shards = Vec::new();
        routing.router.route(StreamId(1), &[const { Value::Int(0) }; 10], &mut shards);
        shards.len()
    };
    assert!(shards_for_zeros(&routing) > 0);
    routing.delete("q0");
    assert_eq!(shards_for_zeros(&routing), 0);
}
