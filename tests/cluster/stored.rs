//! Tests that the topics which earlier releases wrote can be opened, and that processing continues from them. See
//! `tests/stored`.

use crate::rig::{Cluster, PrivateBroker, TestPermit};
use crate::support::{Fixture, Kill, KilledFixture};

const FILE: &str = "kafka.tar.gz";

/// The cluster named `stored` on this broker, with no node yet.
fn stopped_cluster_on(permit: TestPermit, kafka: &PrivateBroker) -> Cluster {
    let mut cluster = Cluster::on(permit, kafka.broker.clone(), &Fixture::FLAGS.join(" "));
    cluster.name = "stored".to_owned();
    cluster
}

/// Starts the cluster named `stored` on this broker, with one node whose disk is empty.
fn cluster_on(permit: TestPermit, kafka: &PrivateBroker) -> Cluster {
    let mut cluster = stopped_cluster_on(permit, kafka);
    cluster.add_nodes(1);
    cluster
}

#[test]
fn every_stored_cluster_goes_on_to_its_rows() {
    for fixture in Fixture::all() {
        let permit = TestPermit::wait();
        let kafka = PrivateBroker::start(None);
        kafka.unpack(&fixture.folder.join(FILE));
        let mut cluster = cluster_on(permit, &kafka);
        fixture.assert_resumes(&cluster.nodes[0]);
        assert!(!cluster.logs().contains("before the catalog has caught up"), "no change has come since the start");
        assert_eq!(cluster.finish().len(), fixture.rows.len(), "no row is repeated");
    }
}

fn assert_killed_clusters_resume(kill: Kill) {
    for fixture in KilledFixture::all(kill, FILE) {
        let permit = TestPermit::wait();
        let kafka = PrivateBroker::start(None);
        kafka.unpack(&fixture.file);
        let mut cluster = cluster_on(permit, &kafka);
        fixture.assert_resumes(&cluster.nodes[0]);
        // Whatever the first start has migrated must survive another kill.
        cluster.nodes.clear();
        cluster.add_nodes(1);
        fixture.assert_complete(&cluster.nodes[0]);
        assert_eq!(cluster.finish().len(), fixture.rows.len(), "no row is repeated");
    }
}

#[test]
fn every_cluster_that_was_killed_between_snapshots_goes_on_to_its_rows() {
    assert_killed_clusters_resume(Kill::BetweenSnapshots);
}

#[test]
fn every_cluster_that_was_killed_in_a_flood_goes_on_to_its_rows() {
    assert_killed_clusters_resume(Kill::InFlood);
}

#[test]
#[ignore = "writes to a new folder, which FIXTURE names"]
fn record_a_fixture() {
    let permit = TestPermit::wait();
    let kafka = PrivateBroker::start(None);
    let mut cluster = cluster_on(permit, &kafka);
    Fixture::load_first_half(&cluster.nodes[0]);
    cluster.finish();
    let snapshots = kafka.broker.offsets(&cluster.topic("snapshots"));
    assert_eq!(snapshots.iter().filter(|range| !range.is_empty()).count(), Fixture::CELLS);
    kafka.pack(&Fixture::new_file(FILE));
}

#[test]
#[ignore = "writes to a new folder, which FIXTURE names"]
fn record_a_fixture_of_each_kill() {
    for kill in Kill::ALL {
        let permit = TestPermit::wait();
        let kafka = PrivateBroker::start(None);
        let cluster = stopped_cluster_on(permit, &kafka);
        kill.record(FILE, || cluster.command("recorder"), |file| kafka.pack(file));
    }
}
