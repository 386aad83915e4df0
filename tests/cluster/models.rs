//! Tests that what models have learned survives kills and rescaling, and that any node shows it.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::rig::program::{self, NEVER_IDLE};
use crate::rig::{Cluster, Feed, Load, Node, rows_of_run};
use crate::support::eventually;

/// Neither model forgets, so one lost or repeated step changes every later row. `busy` reads rows, and looks up
/// others. A table would not do, since no event waits for its entries, and the load publishes both at once.
const MODELS: &str = "
    CREATE SUBSCRIPTION every_payment AS SELECT item, amount FROM payments WHERE amount >= 0;
    CREATE MODEL habit AS FROM orders PARTITION BY shop
      VARIABLE size (small = TRIANGLE(0, 0, 99), large = TRIANGLE(0, 99, 99)) FROM amount
        LEARN GIVEN (PREV(size)) SHARED
      PREDICT NEXT size;
    CREATE MODEL busy AS SELECT p.amount AS paid FROM large PARTITION BY amount LOOKUP every_payment p ON item
      VARIABLE paid (little = TRIANGLE(0, 0, 99), much = TRIANGLE(0, 99, 99)) FROM p.amount LEARN GIVEN (PREV(paid))
      PREDICT NEXT paid;";

#[test]
fn a_kill_and_a_rescale_change_no_row() {
    let mut cluster = Cluster::new("--rows 3 --columns 1 --snapshot-interval 500ms");
    cluster.create_sources([3, 2]);
    cluster.add_nodes(2);
    let program = program::whole(&cluster, NEVER_IDLE) + MODELS;
    cluster.nodes[0].create(&program);
    let load = Load::start(&cluster, Feed::new(11));
    cluster.await_latest_rows(&load);
    for _ in 0..2 {
        cluster.nodes.remove(0).signal_in_commit(Signal::SIGKILL);
        cluster.add_nodes(1);
        cluster.await_latest_rows(&load);
    }
    cluster.add_nodes(1);
    let wanted = rows_of_run(&program, &load.finish());
    cluster.await_rows(&wanted);

    let mut steps = 0;
    for key in 90..100 {
        let shown = |node: &Node| {
            eventually("a cell to answer", || {
                Some(node.get(&format!("/v1/models/busy?key={key}"))).filter(|reply| reply.status == 200)
            })
            .json
        };
        let shown: Vec<Value> = cluster.nodes.iter().map(shown).collect();
        assert!(shown.iter().all(|other| *other == shown[0]), "{shown:?}");
        steps += shown[0]["belief"]["steps"].as_u64().unwrap();
    }
    assert_eq!(steps as usize, wanted.iter().filter(|row| row.statement == "busy").count());
    cluster.finish_and_assert_rows(&wanted);
}
