//! Tests that requests and node starts which would harm a cluster are refused.

use crate::rig::{Cluster, assert_start_refused};

#[test]
fn the_api_refuses_loops_crowded_topics_and_cursors_into_a_former_topic() {
    let mut cluster = Cluster::new("--rows 1");
    cluster.add_nodes(1);
    let node = &cluster.nodes[0];
    let [first, second, output] = ["first", "second", "output"].map(|name| cluster.topic(name));
    let stream = |name: &str, topic: &str| format!("CREATE OR REPLACE STREAM {name} (n INT) WITH (topic = '{topic}');");
    let assert_refused = |statement: &str, cause: &str| {
        let reply = node.send("POST", "/v1/statements", statement);
        assert!(reply.status == 400 && reply.text.contains(cause), "{}: {}", reply.status, reply.text);
    };

    node.create(&stream("s", &first));
    node.publish("s", &"{\"n\":1}\n".repeat(5));
    let mut cursor = String::new();
    assert_eq!(node.read_pages("/v1/streams/s/events", &mut cursor).len(), 5);
    node.create(&stream("s", &second));
    node.publish("s", &"{\"n\":2}\n".repeat(20));
    assert_eq!((node.get(&format!("/v1/streams/s/events?after={cursor}")).status, node.rows("s").len()), (410, 20));

    node.create(&format!("CREATE SUBSCRIPTION echo AS SELECT n FROM s INTO TOPIC '{output}'"));
    assert_refused(&stream("s", &output), &output);

    let past = |index| format!("CREATE SUBSCRIPTION past_{index} AS SELECT n FROM s START FROM EARLIEST;");
    node.create(&(0..100).map(past).collect::<String>());
    node.create(&(2..=16).map(|index| stream(&format!("s{index}"), &second)).collect::<String>());
    assert_refused(&stream("another", &second), "16");
    assert_eq!(node.await_rows("past_99", 20).len(), 20);
}

#[test]
fn a_node_refuses_to_start_with_an_unusable_option_or_without_its_positions() {
    let mut cluster = Cluster::new("--rows 1");
    cluster.add_nodes(1);
    cluster.nodes[0].create(&format!(
        "CREATE STREAM s (n INT) WITH (topic = '{}'); CREATE SUBSCRIPTION every AS SELECT n FROM s;",
        cluster.topic("source")
    ));
    cluster.nodes[0].publish("s", r#"{"n":1}"#);
    cluster.nodes[0].await_rows("every", 1);

    // This timeout is longer than a transaction may last, which shows only when a producer is created.
    let mut command = cluster.command("misconfigured");
    command.args(["--kafka-option", "message.timeout.ms=300000"]);
    assert!(!assert_start_refused(command, "message.timeout.ms").contains("took cells"));

    cluster.finish();
    let positions = cluster.topic("positions");
    cluster.broker.delete_topic(&positions);
    assert_start_refused(cluster.command("forgetful"), &positions);
    assert_eq!(cluster.reader("matches").rows_to_end().len(), 1);
}
