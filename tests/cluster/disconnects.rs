//! Tests a node that is cut off from the broker while its process runs on, and is then reconnected.

use crate::rig::program::NEVER_IDLE;
use crate::rig::{Cluster, PrivateBroker, TestPermit, rows_of_run};
use crate::support::eventually;

#[test]
fn a_node_that_is_cut_off_and_reconnected_loses_and_repeats_no_row() {
    let permit = TestPermit::wait();
    let (kafka, proxy) = PrivateBroker::start_with_proxy();
    let mut cluster = Cluster::on(permit, kafka.broker.clone(), "--rows 2 --columns 2 --snapshot-interval 500ms");
    cluster.create_sources([3, 2]);
    cluster.start_as("remote", cluster.command_via("remote", &proxy.address.to_string()));
    cluster.add_nodes(1);
    let (program, load) = cluster.put_under_load(NEVER_IDLE, 25);

    // The cut holds back a request that writes rows, so they reach the broker after another node has written them too.
    proxy.cut_before(br#""stream":""#);
    eventually("the node to write a row", || proxy.is_cut().then_some(()));
    let remote = cluster.nodes.remove(0);
    cluster.await_cluster_view("the other node to take every cell", |node, view| {
        view["cells"].as_array().unwrap().iter().all(|cell| cell["node"] == node.name && cell["state"] == "running")
    });
    cluster.await_latest_rows(&load);
    eventually("the node to say that Kafka is out of reach", || {
        (remote.get("/readyz").status == 503 && remote.metric("surmise_log_reachable") == 0.0).then_some(())
    });

    proxy.restore();
    cluster.nodes.push(remote);
    cluster.await_settled();
    cluster.await_latest_rows(&load);
    assert!(proxy.late_bytes() > 0);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &load.finish()));
}
