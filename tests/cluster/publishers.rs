//! Tests that publishers need not agree on keys, partitioners, compression, clocks or numbers of partitions.

use std::collections::BTreeSet;

use rdkafka::Message;

use crate::rig::{Cluster, Event, Feed, PAYMENTS, program, rows_of_run};

fn key(event: &Event) -> &'static str {
    ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"][usize::from(event.shop)]
}

/// Publishes with Kafka's Java client, which hashes keys with murmur2.
fn publish_from_java(cluster: &Cluster, events: &[Event]) {
    let line = |event: &Event| format!("{}\t{}\t{}\n", cluster.topic(event.stream), key(event), event.json);
    cluster.broker.run_java("Publisher", &events.iter().map(line).collect::<String>());
}

#[test]
fn every_match_is_found_however_its_events_were_partitioned() {
    let mut cluster = Cluster::new("--rows 4 --columns 2");
    let mut feed = Feed::new(11);
    cluster.create_sources([3, 5]);
    cluster.add_nodes(2);
    // The publishers go over the same stretch of time one after another.
    let program = program::whole(&cluster, "idle = NEVER, lateness = 1h");
    cluster.nodes[0].create(&program);
    let events = feed.take(8_000);
    let share = |index: usize| events.iter().skip(index).step_by(4).cloned().collect::<Vec<_>>();

    publish_from_java(&cluster, &share(0));
    for (index, partitioner, codec) in [(1, "consistent", "zstd"), (2, "fnv1a", "gzip")] {
        let publisher = cluster.publisher(&[("partitioner", partitioner), ("compression.type", codec)]);
        publisher.publish_as(&share(index), |record, event| record.key(key(event).as_bytes()));
    }
    let keyless = cluster.publisher(&[("sticky.partitioning.linger.ms", "0"), ("compression.type", "snappy")]);
    // These records are stamped in seconds by mistake, so each event's time is decades ahead of its record's.
    keyless.publish_as(&share(3), |record, _| record.timestamp(1_700_000_000));
    keyless.close(&feed);

    let records = cluster.reader(PAYMENTS).read_to_end();
    let keys_and_partitions =
        records.iter().filter_map(|record| Some((record.key().filter(|key| key.len() == 1)?, record.partition())));
    assert!(keys_and_partitions.collect::<BTreeSet<_>>().len() > 2 * 12, "the partitioners mostly agree");
    cluster.finish_and_assert_rows(&rows_of_run(&program, &feed.events));
}
