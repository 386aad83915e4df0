//! Tests the times that Surmise assigns to events that have none of their own, on Kafka.

use std::time::SystemTime;

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use surmise_event::Timestamp;

use crate::rig::{Cluster, ORDERS};
use crate::support::eventually;

#[test]
fn a_request_that_lands_long_after_it_was_timed_is_not_late() {
    let mut cluster = Cluster::new("--rows 1");
    cluster.create_sources([1, 1]);
    cluster.add_nodes(1);
    let (node, topic) = (&cluster.nodes[0], cluster.topic(ORDERS));
    node.create(&format!(
        "CREATE STREAM s (k INT) WITH (topic = '{topic}', lateness = 0s, idle = 1s);
         CREATE SUBSCRIPTION trail AS SELECT k, LAG(k) AS before FROM s;"
    ));
    node.publish("s", "{\"k\":1}\n{\"k\":2}");
    let records = cluster.reader(ORDERS).read_to_end();
    assert_eq!(records[0].timestamp(), records[1].timestamp());
    let mark = records[0].headers().unwrap().get(0).key;

    // A node that froze in its publish would write the first record. Only its mark tells it from the second.
    let publisher = cluster.publisher(&[]);
    let long_ago = Timestamp::from(SystemTime::now()).micros() / 1_000 - 30_000;
    let record = |json: &'static str| BaseRecord::to(&topic).payload(json.as_bytes()).timestamp(long_ago);
    publisher.send(record("{\"k\":3}").headers(OwnedHeaders::new().insert(Header { key: mark, value: Some("") })));
    publisher.send(record("{\"k\":4}"));
    publisher.flush();
    let rows = node.await_rows("trail", 3);
    assert_eq!((&rows[2]["data"]["k"], &rows[2]["data"]["before"]), (&3.into(), &2.into()));
    let letters = eventually("a dead letter", || Some(node.dead_letters()).filter(|letters| !letters.is_empty()));
    assert!(letters.len() == 1 && letters[0]["record"] == "{\"k\":4}", "{letters:?}");
}
