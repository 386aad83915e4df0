//! Tests statements that are created, replaced and deleted under load, and statements with `INTO TOPIC`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Barrier;
use std::thread;

use nix::sys::signal::Signal;
use surmise_event::{Duration, Timestamp};

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, Load, Node, Row, assert_same, rows_of_run};

/// A filter that was in force for part of the load, with the bounds on the rows that it may give.
struct FilterLifetime {
    definition: String,
    /// The filter has no row outside these times.
    possible: Range<Timestamp>,
    /// The filter has every row from this time on. This is the end of time if it was replaced or deleted.
    certain_from: Timestamp,
}

impl FilterLifetime {
    /// Calls `create`, which puts a filter in force and returns its definition.
    fn begin(load: &Load, create: impl FnOnce() -> String) -> Self {
        let possible = load.acknowledged_until()..Timestamp::END;
        Self { definition: create(), possible, certain_from: load.unsent_from() }
    }

    /// Records that the filter has just been replaced or deleted.
    fn end(mut self, load: &Load) -> Self {
        self.possible.end = load.unsent_from();
        self.certain_from = Timestamp::END;
        self
    }
}

fn filter(verb: &str, name: &str, item: usize) -> String {
    format!("{verb} SUBSCRIPTION {name} AS SELECT shop, item, amount FROM payments WHERE item = {item}")
}

/// Asks two nodes at once to create different filters under one name. Returns the definition that won.
fn race_to_create(nodes: &[Node], name: &str) -> String {
    let start = Barrier::new(2);
    let statuses = thread::scope(|scope| {
        let ask = |index: usize| {
            start.wait();
            nodes[index].send("POST", "/v1/statements", &filter("CREATE", name, index)).status
        };
        [0, 1].map(|index| scope.spawn(move || ask(index))).map(|thread| thread.join().unwrap())
    });
    assert!(matches!(statuses, [201, 409] | [409, 201]), "the race for {name} was answered with {statuses:?}");
    let winner = usize::from(statuses[1] == 201);
    for node in nodes {
        let shown = node.get(&format!("/v1/statements/{name}"));
        assert!(shown.text.contains(&format!("item = {winner}")), "{} shows {}", node.name, shown.text);
    }
    filter("CREATE", name, winner)
}

/// Races to create two filters. One stays, and the other is replaced on one node and then deleted on the other node.
fn churn(cluster: &mut Cluster, load: &Load, round: usize) -> [FilterLifetime; 3] {
    let name = format!("passing_{round}");
    let path = format!("/v1/statements/passing_{round}");
    let lasting = FilterLifetime::begin(load, || race_to_create(&cluster.nodes, &format!("lasting_{round}")));
    let first = FilterLifetime::begin(load, || race_to_create(&cluster.nodes, &name));
    cluster.await_latest_rows(load);
    let second = FilterLifetime::begin(load, || {
        let definition = filter("CREATE OR REPLACE", &name, 2);
        cluster.nodes[round % 2].create(&definition);
        definition
    });
    let first = first.end(load);
    cluster.await_latest_rows(load);
    assert_eq!(cluster.nodes[1 - round % 2].send("DELETE", &path, "").status, 204);
    let second = second.end(load);
    assert_eq!(cluster.nodes[round % 2].get(&path).status, 404);
    [lasting, first, second]
}

#[test]
fn racing_creates_replaces_and_deletes_disturb_no_other_statement() {
    let mut cluster = Cluster::new("--rows 2 --columns 2");
    cluster.create_sources([3, 2]);
    cluster.add_nodes(2);
    let (program, load) = cluster.put_under_load(NEVER_IDLE, 17);
    let streams = program::streams(&cluster, NEVER_IDLE);

    // Any event that this pattern missed would change its rows. They are guaranteed for the runs that start after
    // `since`.
    let pattern = "CREATE SUBSCRIPTION joined AS SELECT shop FROM orders o NEXT payments p PARTITION BY shop WITHIN 1s";
    let since = Timestamp::parse(cluster.nodes[1].create(pattern)["statements"][0]["since"].as_str().unwrap()).unwrap();
    assert!(since < load.unsent_from(), "`since` is {since}, which no event has reached");
    let is_guaranteed = |row: &Row| row.time > since.plus(Duration::from_secs(1));
    let lifetimes: Vec<_> = (0..4).flat_map(|round| churn(&mut cluster, &load, round)).collect();

    let events = load.finish();
    let mut wanted = rows_of_run(&program, &events);
    wanted.extend(rows_of_run(&format!("{streams}{pattern}"), &events).into_iter().filter(is_guaranteed));
    let mut optional = Vec::new();
    for lifetime in &lifetimes {
        let rows = rows_of_run(&format!("{streams}{}", lifetime.definition), &events).into_iter();
        let possible: Vec<_> = rows.filter(|row| lifetime.possible.contains(&row.time)).collect();
        wanted.extend(possible.iter().filter(|row| row.time >= lifetime.certain_from).cloned());
        optional.push(possible);
    }
    cluster.await_rows(&wanted);
    let found: Vec<_> = cluster.finish().iter().filter(|row| row.statement != "joined" || is_guaranteed(row)).collect();
    let seen: BTreeSet<_> = found.iter().copied().collect();
    for (lifetime, possible) in lifetimes.iter().zip(&optional) {
        assert!(possible.iter().any(|row| seen.contains(row)), "no row came of {}", lifetime.definition);
    }
    let came = optional.iter().flatten().filter(|row| seen.contains(row));
    assert_same(found, wanted.iter().chain(came).collect::<BTreeSet<_>>());
}

#[test]
fn rows_go_into_a_topic_once_as_well_as_into_matches() {
    let mut cluster = Cluster::new("--rows 2");
    cluster.create_sources([2, 2]);
    let existing = cluster.topic("existing");
    let missing = cluster.topic("missing");
    cluster.broker.create_topic(&existing, 3);
    cluster.add_nodes(2);
    let program = program::whole(&cluster, NEVER_IDLE)
        + &format!(
            "CREATE SUBSCRIPTION existing AS SELECT shop FROM payments WHERE amount < 30 INTO TOPIC '{existing}';
             CREATE SUBSCRIPTION missing AS SELECT item, u.shop FROM unpaid u THEN NOT large
               PARTITION BY item WITHIN 200ms CONFIDENCE 0.2 INTO TOPIC '{missing}';"
        );
    cluster.nodes[0].create(&program);
    let load = Load::start(&cluster, Feed::new(18));
    cluster.await_latest_rows(&load);
    cluster.nodes.remove(0).signal_in_commit(Signal::SIGKILL);
    cluster.await_latest_rows(&load);

    let wanted = rows_of_run(&program, &load.finish());
    cluster.finish_and_assert_rows(&wanted);
    for name in ["existing", "missing"] {
        assert_same(&cluster.reader(name).rows_to_end(), wanted.iter().filter(|row| row.statement == name));
    }
}
