//! Tests that a bad value costs a Kafka record only to the statements that read it, and that its replay reaches no
//! statement twice.

use serde_json::json;

use crate::rig::{Cluster, ORDERS};
use crate::support::{column, eventually};

#[test]
fn a_bad_value_and_its_replay_reach_each_statement_once() {
    let mut cluster = Cluster::new("--rows 2");
    cluster.create_sources([1, 1]);
    cluster.add_nodes(1);
    let topic = cluster.topic(ORDERS);
    let stream = |name: &str, field_of_x: &str| {
        format!(
            "CREATE OR REPLACE STREAM {name} (ts TIMESTAMP FORMAT 'epoch_s', n INT, x INT FROM {field_of_x}, unread INT,
                raw TEXT FROM RECORD TEXT) WITH (topic = '{topic}', idle = NEVER, lateness = 1h);"
        )
    };
    let node = &cluster.nodes[0];
    node.create(&format!(
        "{} {} CREATE SUBSCRIPTION loser AS SELECT n, x FROM s; CREATE SUBSCRIPTION other AS SELECT n, raw FROM s;
        CREATE SUBSCRIPTION neighbour AS SELECT n FROM twin",
        stream("s", "x"),
        stream("twin", "x"),
    ));
    let publisher = cluster.publisher(&[]);
    let produced = r#"{"ts":1, "n":1, "x":"bad", "mended":1, "unread":7}"#;
    publisher.publish_bytes(ORDERS, 0, Some(produced.as_bytes()));
    publisher.flush();
    let letter = eventually("the dead letter", || node.dead_letters().pop());
    assert_eq!((&letter["columns"], &letter["lost_by"]), (&json!(["x"]), &json!(["loser"])));
    node.send("POST", "/v1/streams/s/events", r#"{"ts":2,"n":2,"x":"bad","mended":2}"#).assert_refused(400, "column x");
    let row = node.await_rows("other", 2).remove(0);
    assert_eq!(row["data"]["raw"], produced);
    let lineage = node.get(&format!("/v1/streams/other/events/{}/lineage", row["id"].as_str().unwrap())).json;
    assert_eq!(lineage["lineage"]["events"][0]["data"]["unread"], 7, "{lineage}");

    node.create(&stream("s", "mended"));
    assert_eq!(node.send("POST", "/v1/dead-letters/replay?stream=s", "").json["replayed"], 2);
    node.create("CREATE SUBSCRIPTION later AS SELECT n, x FROM s START FROM EARLIEST");
    node.publish("s", r#"{"ts":3,"n":3}"#);
    for name in ["loser", "other", "neighbour", "later"] {
        let numbers = || Some(column(&node.rows(name), "n")).filter(|all| all.as_array().unwrap().contains(&json!(3)));
        assert_eq!(eventually(name, numbers), json!([1, 2, 3]), "{name}");
    }
    assert_eq!(node.dead_letters().len(), 2);
}
