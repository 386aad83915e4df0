//! The topics that earlier releases wrote are opened whole, and the work goes on from them. See `tests/stored`.

use crate::rig::{Cluster, OwnBroker, Turn};
use crate::support::Fixture;

const FILE: &str = "kafka.tar.gz";

/// Its one node has an empty disk.
fn cluster_on(turn: Turn, kafka: &OwnBroker) -> Cluster {
    let mut cluster = Cluster::on(turn, kafka.broker.clone(), &Fixture::FLAGS.join(" "));
    cluster.name = "stored".to_owned();
    cluster.grow(1);
    cluster
}

#[test]
fn every_stored_cluster_goes_on_to_its_rows() {
    for fixture in Fixture::all() {
        let (turn, kafka) = (Turn::wait(), OwnBroker::start(None));
        kafka.unpack(&fixture.folder.join(FILE));
        let mut cluster = cluster_on(turn, &kafka);
        fixture.assert_goes_on(&cluster.nodes[0]);
        assert_eq!(cluster.finish().len(), fixture.rows.len(), "no row is repeated");
    }
}

#[test]
#[ignore = "writes to a new folder, which FIXTURE names"]
fn record_a_fixture() {
    let (turn, kafka) = (Turn::wait(), OwnBroker::start(None));
    let mut cluster = cluster_on(turn, &kafka);
    Fixture::give_first_half(&cluster.nodes[0]);
    cluster.finish();
    let snapshots = kafka.broker.offsets(&cluster.topic("snapshots"));
    assert_eq!(snapshots.iter().filter(|held| !held.is_empty()).count(), Fixture::CELLS);
    kafka.pack(&Fixture::new_file(FILE));
}
