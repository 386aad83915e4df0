//! Tests a broker that is away for longer than `idle`. An outage must not make the streams idle, which would give false
//! rows of absence.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::rig::{Cluster, PrivateBroker, TestPermit, rows_of_run};
use crate::support::eventually;

const IDLE: Duration = Duration::from_secs(5);

/// Runs a cluster under load through an outage, which `begin` and `end` cause, and checks its probes and its rows.
fn assert_survives_outage(seed: u64, begin: impl Fn(&PrivateBroker), end: impl Fn(&PrivateBroker)) {
    let permit = TestPermit::wait();
    let kafka = PrivateBroker::start(None);
    let mut cluster = Cluster::on(permit, kafka.broker.clone(), "--rows 3");
    cluster.create_sources([2, 2]);
    cluster.add_nodes(2);
    let (program, load) = cluster.put_under_load(&format!("lateness = 1s, idle = {}s", IDLE.as_secs()), seed);
    assert_eq!(cluster.nodes[0].metric("surmise_log_reachable"), 1.0);

    begin(&kafka);
    cluster.start("latecomer");
    sleep(2 * IDLE);
    for node in &cluster.nodes {
        eventually("the node to say that Kafka is out of reach", || {
            (node.get("/readyz").status == 503 && node.metric("surmise_log_reachable") == 0.0).then_some(())
        });
    }
    cluster.nodes.remove(1).stop();
    for node in &cluster.nodes {
        assert_eq!((node.get("/healthz").status, node.get("/readyz").status), (200, 503), "{}", node.name);
    }
    end(&kafka);

    cluster.await_settled();
    cluster.await_latest_rows(&load);
    assert_eq!(cluster.nodes[0].metric("surmise_log_reachable"), 1.0);
    cluster.finish_and_assert_rows(&rows_of_run(&program, &load.finish()));
}

#[test]
fn a_stopped_broker_causes_no_false_absence_and_no_loss() {
    assert_survives_outage(6, |kafka| kafka.script("halt"), |kafka| kafka.script("resume"));
}

/// A frozen broker's connections stay open, so the nodes' clients hang rather than fail.
#[test]
fn a_frozen_broker_causes_no_false_absence_and_no_loss() {
    assert_survives_outage(7, |kafka| kafka.signal(Signal::SIGSTOP), |kafka| kafka.signal(Signal::SIGCONT));
}
