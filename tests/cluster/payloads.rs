//! Tests Avro, Protobuf and CloudEvents on real topics, with a schema registry that is sometimes down.

use rdkafka::Message;
use rdkafka::message::Headers;
use serde_json::{Value, json};

use crate::rig::Cluster;
use crate::support::{ORDER_COLUMNS, RecordedMessage, Registry, SCHEMA_DIR, Scratch, column, eventually};

/// Starts one node with a stream `s`, and a subscription `o` to all its events. `options` is empty or begins with a
/// comma.
fn start(flags: &str, columns: &str, options: &str) -> Cluster {
    let mut cluster = Cluster::new(flags);
    let topic = cluster.topic("s");
    cluster.broker.create_topic(&topic, 1);
    cluster.add_nodes(1);
    cluster.nodes[0].create(&format!(
        "CREATE STREAM s ({columns}) WITH (topic = '{topic}' {options}); CREATE SUBSCRIPTION o AS SELECT * FROM s"
    ));
    cluster
}

#[test]
fn formats_and_versions_mix_on_a_topic_and_an_outage_loses_nothing() {
    let registry = Registry::start();
    let columns = format!(
        "{ORDER_COLUMNS}, channel TEXT, trace TEXT FROM RECORD HEADER 'trace', sent TIMESTAMP FROM RECORD TIME"
    );
    let cluster = start(&format!("--schema-registry {}", registry.url), &columns, ", time = ts");
    let node = &cluster.nodes[0];
    let publisher = cluster.publisher(&[]);
    let mut traced = RecordedMessage::named("avro");
    traced.headers.push(("trace".to_owned(), b"t-1".to_vec()));
    publisher.publish_recorded("s", &traced);
    node.await_rows("o", 1);

    registry.set_down(true);
    for name in ["avro-second-version", "avro-id-in-header", "protobuf", "json", "avro"] {
        publisher.publish_recorded("s", &RecordedMessage::named(name));
    }
    eventually("the pause", || (node.metric("surmise_partitions_awaiting_schemas") == 1.0).then_some(()));
    eventually("its cause", || node.log().contains("the schema registry at").then_some(()));
    assert_eq!(node.rows("o").len(), 1);
    registry.set_down(false);

    let rows = node.await_rows("o", 6);
    assert_eq!(column(&rows, "channel"), json!([null, "web", null, "", null, null]));
    assert_eq!(column(&rows, "trace"), json!(["t-1", null, null, null, null, null]));
    assert_eq!(column(&rows, "order_id"), json!(vec![9_007_199_254_740_993_u64; 6]));
    let stamped = cluster.reader("s").read_to_end()[0].timestamp().to_millis();
    assert_eq!(
        Some(rows[0]["data"]["sent"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()),
        stamped
    );
    assert_eq!(node.dead_letters(), [(); 0].map(|()| Value::Null));
    assert_eq!(Vec::from_iter(node.rows("s").iter().map(|event| event["total"]["currency"].clone())), ["USD"; 6]);

    let topic = cluster.topic("s");
    let kafka = &cluster.broker.address;
    let inferred =
        Scratch::with(&[]).run(&["infer", "--topic", &topic, "--kafka", kafka, "--schema-registry", &registry.url]);
    let words = inferred.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        ["ts TIMESTAMP", "FLOAT FROM total.amount", "tags LIST"].iter().all(|part| words.contains(part)),
        "{words}"
    );
}

#[test]
fn a_framed_record_waits_among_the_dead_letters_until_a_registry_is_set() {
    let mut cluster = start("", "order_id INT, shop TEXT FROM RECORD KEY", "");
    cluster.publisher(&[]).publish_recorded("s", &RecordedMessage::named("avro-id-in-header"));
    let letter = eventually("a dead letter", || cluster.nodes[0].dead_letters().pop());
    assert!(letter["cause"].as_str().unwrap().contains("the setting schema_registry is empty"), "{letter}");

    assert_eq!(cluster.nodes.remove(0).stop(), 0);
    let registry = Registry::start();
    let mut command = cluster.command("mended");
    command.args(["--schema-registry", &registry.url]);
    cluster.start_as("mended", command);
    cluster.await_settled();
    assert_eq!(cluster.nodes[0].send("POST", "/v1/dead-letters/replay?stream=s", "").json["replayed"], 1);
    assert_eq!(column(&cluster.nodes[0].await_rows("o", 1), "shop"), json!(["north"]));
}

#[test]
fn a_schema_file_reads_a_topic_whose_rows_leave_as_cloud_events() {
    let flags = format!("--schema-dir {SCHEMA_DIR}");
    let cluster = start(&flags, ORDER_COLUMNS, ", schema = 'order.proto'");
    let node = &cluster.nodes[0];
    let out = cluster.topic("out");
    node.send("POST", "/v1/statements", "CREATE STREAM t (n INT) WITH (schema = 'absent.avsc')")
        .assert_refused(400, "the schema absent.avsc cannot be used");
    node.create(&format!("CREATE SUBSCRIPTION sent AS SELECT amount FROM s INTO TOPIC '{out}' AS CLOUDEVENTS"));
    cluster.publisher(&[]).publish_recorded("s", &RecordedMessage::named("protobuf-plain"));

    let row = node.await_rows("sent", 1).remove(0);
    let message = eventually("the CloudEvent", || cluster.reader("out").read_to_end().pop());
    let wanted = json!({"specversion": "1.0", "id": row["id"], "source": "/surmise", "type": "sent", "time": row["time"],
        "datacontenttype": "application/json", "probability": "1.0", "likelihood": "very_high", "data": {"amount": -12.5}});
    assert_eq!(serde_json::from_slice::<Value>(message.payload().unwrap()).unwrap(), wanted);
    let kind = message.headers().unwrap().iter().find(|header| header.key == "content-type").unwrap();
    assert!(kind.value.unwrap().starts_with(b"application/cloudevents+json"));
}
