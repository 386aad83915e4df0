//! Statements change under load, and send their rows to topics of their own.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Barrier;
use std::thread;

use nix::sys::signal::Signal;
use surmise_event::{Duration, Timestamp};

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, Load, Node, Row, assert_same, rows_of_run};

/// A filter that lived for part of the load.
struct Life {
    definition: String,
    /// It has no row outside these times.
    possible: Range<Timestamp>,
    /// It has every row from this time on, unless it was replaced or deleted.
    certain_from: Timestamp,
}

impl Life {
    /// `create` returns the definition that it has put in force.
    fn begin(load: &Load, create: impl FnOnce() -> String) -> Self {
        let possible = load.acknowledged_until()..Timestamp::END;
        Self { definition: create(), possible, certain_from: load.unsent_from() }
    }

    fn end(mut self, load: &Load) -> Self {
        (self.possible.end, self.certain_from) = (load.unsent_from(), Timestamp::END);
        self
    }
}

fn filter(verb: &str, name: &str, item: usize) -> String {
    format!("{verb} SUBSCRIPTION {name} AS SELECT shop, item, amount FROM payments WHERE item = {item}")
}

/// Each node is asked at once for another definition of one name. Returns the one that won.
fn race(nodes: &[Node], name: &str) -> String {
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

/// Races for a name, replaces the winner on one node, and deletes that on the other.
fn churn(cluster: &mut Cluster, load: &Load, round: usize) -> [Life; 3] {
    let (name, path) = (format!("passing_{round}"), format!("/v1/statements/passing_{round}"));
    let lasting = Life::begin(load, || race(&cluster.nodes, &format!("lasting_{round}")));
    let first = Life::begin(load, || race(&cluster.nodes, &name));
    cluster.await_progress(load);
    let second = Life::begin(load, || {
        let definition = filter("CREATE OR REPLACE", &name, 2);
        cluster.nodes[round % 2].create(&definition);
        definition
    });
    let first = first.end(load);
    cluster.await_progress(load);
    assert_eq!(cluster.nodes[1 - round % 2].send("DELETE", &path, "").status, 204);
    let second = second.end(load);
    assert_eq!(cluster.nodes[round % 2].get(&path).status, 404);
    [lasting, first, second]
}

#[test]
fn racing_creates_replaces_and_deletes_disturb_no_other_statement() {
    let mut cluster = Cluster::new("--rows 2 --columns 2");
    cluster.create_sources([3, 2]);
    cluster.grow(2);
    let (program, load) = cluster.put_under_load(NEVER_IDLE, 17);
    let streams = program::streams(&cluster, NEVER_IDLE);

    // A hole in its view would change its rows, which it promises for the runs that start after `since`.
    let pattern = "CREATE SUBSCRIPTION joined AS SELECT shop FROM orders o NEXT payments p PARTITION BY shop WITHIN 1s";
    let since = Timestamp::parse(cluster.nodes[1].create(pattern)["statements"][0]["since"].as_str().unwrap()).unwrap();
    assert!(since < load.unsent_from(), "`since` is {since}, which no event has reached");
    let is_promised = |row: &Row| row.time > since.plus(Duration::from_secs(1));
    let lives: Vec<_> = (0..4).flat_map(|round| churn(&mut cluster, &load, round)).collect();

    let events = load.finish();
    let mut wanted = rows_of_run(&program, &events);
    wanted.extend(rows_of_run(&format!("{streams}{pattern}"), &events).into_iter().filter(is_promised));
    let mut optional = Vec::new();
    for life in &lives {
        let rows = rows_of_run(&format!("{streams}{}", life.definition), &events).into_iter();
        let possible: Vec<_> = rows.filter(|row| life.possible.contains(&row.time)).collect();
        wanted.extend(possible.iter().filter(|row| row.time >= life.certain_from).cloned());
        optional.push(possible);
    }
    cluster.await_rows(&wanted);
    let found: Vec<_> = cluster.finish().iter().filter(|row| row.statement != "joined" || is_promised(row)).collect();
    let seen: BTreeSet<_> = found.iter().copied().collect();
    for (life, possible) in lives.iter().zip(&optional) {
        assert!(possible.iter().any(|row| seen.contains(row)), "no row came of {}", life.definition);
    }
    let came = optional.iter().flatten().filter(|row| seen.contains(row));
    assert_same(found, wanted.iter().chain(came).collect::<BTreeSet<_>>());
}

#[test]
fn rows_go_into_a_topic_once_as_well_as_into_matches() {
    let mut cluster = Cluster::new("--rows 2");
    cluster.create_sources([2, 2]);
    let (existing, missing) = (cluster.topic("existing"), cluster.topic("missing"));
    cluster.broker.create_topic(&existing, 3);
    cluster.grow(2);
    let program = program::whole(&cluster, NEVER_IDLE)
        + &format!(
            "CREATE SUBSCRIPTION existing AS SELECT shop FROM payments WHERE amount < 30 INTO TOPIC '{existing}';
             CREATE SUBSCRIPTION missing AS SELECT item, u.shop FROM unpaid u THEN NOT large
               PARTITION BY item WITHIN 200ms CONFIDENCE 0.2 INTO TOPIC '{missing}';"
        );
    cluster.nodes[0].create(&program);
    let load = Load::start(&cluster, Feed::new(18));
    cluster.await_progress(&load);
    cluster.nodes.remove(0).signal_in_commit(Signal::SIGKILL);
    cluster.await_progress(&load);

    let wanted = rows_of_run(&program, &load.finish());
    cluster.assert_gives(&wanted);
    for name in ["existing", "missing"] {
        assert_same(&cluster.reader(name).rows_to_end(), wanted.iter().filter(|row| row.statement == name));
    }
}
