//! Tests webhooks, pauses and replays of dead letters on Kafka, when the node with the webhook sink is killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;

use crate::rig::Cluster;
use crate::support::{Receiver, Scratch, column, eventually};

#[test]
fn another_node_resumes_webhook_delivery_where_a_dead_one_stopped() {
    let scratch = Scratch::with(&[("key", &"k".repeat(32))]);
    let limit = Arc::new(AtomicU64::new(40));
    let receiver_limit = limit.clone();
    // The receiver accepts the numbers below the limit, except that it refuses 7 until the limit is raised.
    let receiver = Receiver::start(move |call, _| match call.row["data"]["n"].as_u64().unwrap() {
        7 if receiver_limit.load(Ordering::SeqCst) == 40 => 422,
        n if n < receiver_limit.load(Ordering::SeqCst) => 200,
        _ => 503,
    });
    let address = &receiver.address;
    let key = scratch.join("key");
    let mut cluster = Cluster::new(&format!(
        "--rows 2 --webhook-hosts {address} --webhook-key-file {} --memory-objective 1GiB",
        key.display()
    ));
    let view = cluster.add_nodes(2);
    // The node with the first cell also runs the webhook sink.
    cluster.nodes.sort_by_key(|node| view["cells"][0]["node"] == node.name);
    let sink_node = cluster.nodes.pop();
    let node = &cluster.nodes[0];
    node.create(&format!(
        "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms', n INT) WITH (topic = '{}', idle = NEVER, lateness = 1s);
         CREATE SUBSCRIPTION out AS SELECT n FROM s INTO WEBHOOK 'http://{address}/'",
        cluster.topic("s")
    ));
    let publish = |numbers: std::ops::Range<u64>| {
        node.publish("s", &String::from_iter(numbers.map(|n| format!("{{\"ts\":{n},\"n\":{n}}}\n"))))
    };
    let post = |path: &str| node.send("POST", path, "");
    publish(0..80);
    let greedy = "CREATE SUBSCRIPTION greedy AS SELECT a.n FROM s a THEN s b WHERE n < 0 WITHIN 1d";
    node.send("POST", "/v1/statements", greedy).assert_refused(409, "the objective is 1.0 GiB");
    assert_eq!(post("/v1/statements/out/pause").status, 204);
    publish(500..510);
    assert_eq!(post("/v1/statements/out/resume").status, 204);
    eventually("the failure", || node.get("/v1/statements/out").json["webhook"]["failure"].as_str().map(drop));
    let cells = node.get("/v1/capacity").json["cells"].take();
    assert!(cells.as_array().unwrap().iter().any(|cell| cell["observed_latency_seconds"].is_number()), "{cells}");

    drop(sink_node);
    limit.store(1_000, Ordering::SeqCst);
    publish(80..100);
    receiver.await_rows(99);
    assert_eq!(post("/v1/dead-letters/replay?stream=out").json["replayed"], 1);
    let wanted = (0..100).filter(|&n| n != 7).chain([7]);
    assert_eq!(column(&receiver.await_rows(100), "n"), Value::from_iter(wanted));
}
