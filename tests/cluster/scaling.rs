//! Nodes come and go in good order, under load.

use serde_json::Value;

use crate::rig::program::NEVER_IDLE;
use crate::rig::{Cluster, Load, rows_of_run};

/// Moving a cell shows little unless it has something to lose.
fn has_partial_matches_throughout(view: &Value) -> bool {
    let holds_some = |axis: &str, index: usize| {
        let mut cells = view["cells"].as_array().unwrap().iter();
        cells.any(|cell| cell[axis] == index && cell["partial_matches"].as_u64() > Some(0))
    };
    (0..3).all(|row| holds_some("row", row)) && (0..2).all(|column| holds_some("column", column))
}

fn loaded(nodes: usize, seed: u64) -> (Cluster, String, Load) {
    let mut cluster = Cluster::new("--rows 3 --columns 2");
    cluster.create_sources([4, 2]);
    cluster.grow(nodes);
    let (program, load) = cluster.put_under_load(NEVER_IDLE, seed);
    cluster.await_view("partial matches in every row and column", |_, view| has_partial_matches_throughout(view));
    (cluster, program, load)
}

#[test]
fn one_node_grows_to_three_and_shrinks_to_two() {
    let (mut cluster, program, load) = loaded(1, 1);
    cluster.grow(2);
    cluster.await_progress(&load);
    assert_eq!(cluster.nodes.remove(0).stop(), 0);
    cluster.await_settled();
    cluster.await_progress(&load);
    cluster.assert_gives(&rows_of_run(&program, &load.finish()));
}

#[test]
fn a_rolling_restart_crashes_nothing() {
    let (mut cluster, program, load) = loaded(3, 2);
    for _ in 0..3 {
        let node = cluster.nodes.remove(0);
        let name = node.name.clone();
        assert_eq!((node.metric("surmise_actor_restarts_total"), node.stop()), (0.0, 0), "{name}");
        cluster.start(&name);
        // An orchestrator waits for no more than this.
        cluster.nodes[2].await_ready();
    }
    cluster.await_settled();
    cluster.await_progress(&load);
    for node in &cluster.nodes {
        assert_eq!((node.metric("surmise_actor_restarts_total"), node.get("/healthz").status), (0.0, 200));
    }
    cluster.assert_gives(&rows_of_run(&program, &load.finish()));
}
