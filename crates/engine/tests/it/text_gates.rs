//! Tests that conditions on text keep events back from shards, that they keep back none that is needed, and that all
//! routers decide alike.

use fastrand::Rng;
use surmise_engine::{Grid, Router};
use surmise_event::{StreamId, Value, inet};

use crate::cluster::Cluster;
use crate::generate::{Action, Profile};
use crate::properties::{assert_same, for_scripts};
use crate::routing::{GRID, Routing};

const COLUMNS: &str = "key INT, t TEXT, tags LIST, ip INET";

/// An event with this text in `t` and `tags`, and in `ip` if it is an address.
fn event(key: i64, text: &str) -> Vec<Value> {
    let address = inet::parse(text).map_or(Value::Null, Value::Inet);
    vec![Value::Int(key), Value::Text(text.into()), Value::List([Value::Text(text.into())].into()), address]
}

fn shards(router: &Router, event: &[Value]) -> Vec<u32> {
    let mut shards = Vec::new();
    router.route(StreamId(0), event, &mut shards);
    shards.sort_unstable();
    shards
}

/// The statement `q<index>`. `query` is what follows its `FROM`.
fn statement(index: usize, query: &str) -> String {
    format!("CREATE SUBSCRIPTION q{index} AS SELECT 1 AS one FROM {query};")
}

fn routing_of(queries: impl IntoIterator<Item = impl AsRef<str>>) -> Routing {
    let statements = queries.into_iter().enumerate().map(|(index, query)| statement(index, query.as_ref()));
    Routing::of_stream(COLUMNS, &String::from_iter(statements))
}

fn is_sent(routing: &Routing, key: i64, text: &str) -> bool {
    !shards(&routing.router, &event(key, text)).is_empty()
}

#[test]
fn an_event_that_fails_a_test_of_text_goes_nowhere() {
    let long_list = Vec::from_iter((0..100).map(|n| format!("'host{n}'"))).join(", ");
    for (condition, needed) in [
        ("t LIKE 'adm%'", "admin"),
        ("t LIKE '%.exe'", "a.exe"),
        ("t ILIKE '%straße%'", "Die STRAßE hier"),
        ("STARTS_WITH(LOWER(t), 'adm')", "ADMIN"),
        (r"t MATCHES '(?i)(time|drop)out\s+\d+'", "a TimeOut 5"),
        ("LOWER(t) = 'root'", "Root"),
        ("t = 'root' OR t LIKE '%admin%'", "root"),
        (&format!("t IN ({long_list})"), "host99"),
        ("LIST_CONTAINS(tags, 'red')", "red"),
        ("ip <<= '10.0.0.0/8'", "10.1.2.3"),
        ("key > 0 AND t NOT LIKE '%other%' AND t LIKE '%.exe'", "a.exe"),
    ] {
        for key in ["", "PARTITION BY key"] {
            let routing = routing_of([format!("s WHERE {condition} {key}")]);
            assert_eq!([needed, "something", "11.0.0.1"].map(|text| is_sent(&routing, 1, text)), [true, false, false]);
            assert_eq!(shards(&routing.router, &[Value::Int(1), Value::Null, Value::Null, Value::Null]), [0; 0]);
        }
    }
}

#[test]
fn an_event_must_pass_both_the_equalities_and_the_text() {
    let routing = routing_of(["s WHERE key = 1 AND t LIKE '%.exe'"]);
    let events = [(1, "a.exe"), (1, "a.txt"), (2, "a.exe")];
    assert_eq!(events.map(|(key, text)| is_sent(&routing, key, text)), [true, false, false]);
}

#[test]
fn text_keeps_nothing_back_where_any_event_may_matter_or_most_would_pass() {
    for query in [
        "s WHERE t NOT LIKE '%admin%'",
        "s WHERE t LIKE '%admin%' OR key > 5",
        "s WHERE t LIKE '%q%'",
        "s WHERE t LIKE ANY ('%abc%', '%bcd%', '%cde%', '%def%')",
        "s a WHERE t LIKE 'open%' NEXT s b WHERE t LIKE 'close%' WITHIN 1s",
        "s a WHERE t LIKE 'open%' THEN s b WHERE STARTS_WITH(t, a.t) WITHIN 1s",
    ] {
        assert!(is_sent(&routing_of([query]), 1, "something"), "{query}");
    }
}

#[test]
fn gates_that_together_pass_most_events_are_not_run_until_some_are_gone() {
    let queries = ["abc", "abc", "bcd", "cde", "def"].map(|text| format!("s WHERE t LIKE '%{text}%' PARTITION BY key"));
    let mut routing = routing_of(queries);
    routing.delete("q0");
    assert!(is_sent(&routing, 1, "something"));
    routing.delete("q1");
    assert_eq!(["something", "abc", "bcd"].map(|text| is_sent(&routing, 1, text)), [false, false, true]);
}

#[test]
fn an_event_goes_to_the_home_shard_of_the_statement_that_it_concerns() {
    let routing = routing_of((0..200).map(|n| format!("s WHERE t LIKE '%<item {n}>%' AND key > {n}")));
    for n in 0..200 {
        let home = GRID.home_shard(routing.catalog.find(&format!("q{n}")).unwrap().running_query().unwrap());
        assert_eq!(shards(&routing.router, &event(0, &format!("an <item {n}> here"))), Vec::from_iter(home));
    }
}

/// With two letters, long literals are much alike, and so fill every kind of table that the text index has.
#[test]
fn routes_depend_only_on_the_catalog_and_the_event() {
    let word = |rng: &mut Rng, length| String::from_iter((0..length).map(|_| rng.choice(['a', 'b']).unwrap()));
    let [mut sent, mut kept_back] = [0; 2];
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let mut routing = routing_of([""; 0]);
        for step in 0..1_500 {
            let index = rng.usize(..1_500);
            let name = format!("q{index}");
            if routing.catalog.find(&name).is_some() {
                routing.delete(&name);
            } else {
                let length = if rng.u8(..40) == 0 { rng.usize(3..8) } else { rng.usize(9..16) };
                let pattern =
                    rng.choice(["%#%", "%#%", "%#%", "%#%", "#%", "%#"]).unwrap().replace('#', &word(rng, length));
                let rest = rng.choice(["", "", "AND key = 1", "AND key IN (2, 3)", "PARTITION BY key"]).unwrap();
                routing.define(&statement(index, &format!("s WHERE t LIKE '{pattern}' {rest}")));
            }
            if step % 100 == 99 {
                let mut successor = Router::new(GRID);
                successor.apply(&routing.catalog.as_change());
                let events = Vec::from_iter((0..100).map(|_| event(rng.i64(0..4), &word(rng, 16))));
                let masks = successor.route_all(StreamId(0), events.iter().map(|event| &event[..]));
                for (event, mask) in events.iter().zip(masks) {
                    let shards = shards(&routing.router, event);
                    assert_eq!(shards.iter().map(|shard| 1 << shard).sum::<u64>(), mask, "seed {seed}, step {step}");
                    sent += shards.len();
                    kept_back += GRID.shards as usize - shards.len();
                }
            }
        }
    }
    assert!(sent > 2_000 && kept_back > 2_000, "{sent} sent and {kept_back} kept back");
}

#[test]
fn a_gated_grid_gives_the_rows_of_an_ungated_engine() {
    let coverage = for_scripts(&[(Profile::Text, 600), (Profile::HotText, 60)], |seed, script, coverage| {
        let mut rng = Rng::with_seed(!seed);
        // Among many statements, some member would need every event.
        let mut script = script.clone();
        let chosen = Vec::from_iter((0..rng.usize(1..5)).map(|_| format!("q{}", rng.usize(..6))));
        script.actions.retain(|action| match action {
            Action::Create(subscription) => chosen.contains(&subscription.name),
            Action::Delete(name) => chosen.contains(name),
            Action::Push(_) | Action::Advance(_) => true,
        });
        let grid = Grid { shards: rng.u32(1..=4), statement_groups: rng.u32(1..=2) };
        let gated = Cluster::new(grid, seed, 0.0).play(&script)?;
        let [mut expected, mut actual] = [Cluster::single().routed_by(None).play(&script)?.lines(), gated.lines()];
        expected.sort();
        actual.sort();
        assert_same(&expected, &actual);
        let without_text = Cluster::new(grid, seed, 0.0).routed_by(Some(Router::in_process(grid))).play(&script)?;
        coverage.add("events kept back by text", without_text.dispatched - gated.dispatched);
        coverage.add(
            "rows where text kept events back",
            actual.len() * usize::from(gated.dispatched < without_text.dispatched),
        );
        Some(())
    });
    coverage.expect("events kept back by text", 2_000);
    coverage.expect("rows where text kept events back", 500);
}
