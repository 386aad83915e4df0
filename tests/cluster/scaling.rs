//! Tests that nodes can be added, stopped and restarted under load without changing any row.

use serde_json::Value;

use crate::rig::program::NEVER_IDLE;
use crate::rig::{Cluster, Load, rows_of_run};

/// Whether every shard and every statement group has partial matches. Moving a cell proves little unless it has state
/// to lose.
fn has_partial_matches_throughout(view: &Value) -> bool {
    let holds_some = |axis: &str, index: usize| {
        let mut cells = view["cells"].as_array().unwrap().iter();
        cells.any(|cell| cell[axis] == index && cell["partial_matches"].as_u64() > Some(0))
    };
    (0..3).all(|shard| holds_some("row", shard)) && (0..2).all(|group| holds_some("column", group))
}

/// Starts a cluster under load, and waits for partial matches. Also returns the text of its program.
fn start_under_load(nodes: usize, seed: u64) -> (Cluster, String, Load) {
    let mut cluster = Cluster::new("--rows 3 --columns 2");
    cluster.create_sources([4, 2]);
    cluster.add_nodes(nodes);
    let (program, load) = cluster.put_under_load(NEVER_IDLE, seed);
    cluster.await_cluster_view("partial matches in every shard and statement group", |_, view| {
        has_partial_matches_throughout(view)
    });
    (cluster, program, load)
}

#[test]
fn one_node_grows_to_three_and_shrinks_to_two() {
    let (mut cluster, program, load) = start_under_load(1, 1);
    cluster.add_nodes(2);
    cluster.await_latest_rows(&load);
    assert_eq!(cluster.nodes.remove(0).stop(), 0);
    cluster.await_settled();
    cluster.await_latest_rows(&load);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &load.finish()));
}

#[test]
fn a_rolling_restart_crashes_nothing() {
    let (mut cluster, program, load) = start_under_load(3, 2);
    for _ in 0..3 {
        let node = cluster.nodes.remove(0);
        let name = node.name.clone();
        assert_eq!((node.metric("surmise_actor_restarts_total"), node.stop()), (0.0, 0), "{name}");
        cluster.start(&name);
        // Like an orchestrator, the test waits only for readiness before it restarts the next node.
        cluster.nodes[2].await_ready();
    }
    cluster.await_settled();
    cluster.await_latest_rows(&load);
    for node in &cluster.nodes {
        assert_eq!((node.metric("surmise_actor_restarts_total"), node.get("/healthz").status), (0.0, 200));
    }
    cluster.finish_and_assert_rows(&rows_of_run(&program, &load.finish()));
}
