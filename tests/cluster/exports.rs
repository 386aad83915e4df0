//! Tests who may send rows to which topic with `INTO TOPIC`, that cycles of topics are refused, and that a replay
//! follows its stream to another topic.

use std::fs;

use serde_json::json;

use crate::rig::Cluster;
use crate::support::{Scratch, column, eventually};

#[test]
fn a_cycle_of_topics_is_refused_however_it_is_closed() {
    let mut cluster = Cluster::new("--rows 1");
    cluster.add_nodes(1);
    let node = &cluster.nodes[0];
    let stream = |name: &str, topic: &str| {
        format!("CREATE OR REPLACE STREAM {name} (n INT) WITH (topic = '{}');", cluster.topic(topic))
    };
    let link = |name: &str, from: &str, to: &str| {
        format!("CREATE OR REPLACE SUBSCRIPTION {name} AS SELECT n FROM {from} INTO TOPIC '{}';", cluster.topic(to))
    };
    node.create(&["a", "b", "c", "d"].map(|name| stream(name, name)).concat());
    node.create(&(link("ab", "a", "b") + &link("bc", "b", "c") + "CREATE SUBSCRIPTION of_c AS SELECT n FROM c;"));
    node.create(&link("past", "d START FROM EARLIEST", "a"));
    assert_eq!(node.send("POST", "/v1/statements/bc/pause", "").status, 204);
    for text in [
        link("back", "a", "a"),
        link("back", "c", "a"),
        link("back", "of_c", "d"),
        link("back", "c START FROM EARLIEST", "b"),
        stream("twin", "c") + &link("back", "twin", "a"),
        stream("x", "x") + &stream("y", "y") + &link("xy", "x", "y") + &link("yx", "y", "x"),
        stream("a", "c"),
        stream("d", "b"),
    ] {
        node.send("POST", "/v1/statements", &text).assert_refused(400, "round for ever");
    }
    // Two paths to one topic are no cycle. Nor is a link that a single request reverses.
    node.create(&link("ac", "a", "c"));
    node.create(&(link("back", "b", "a") + &link("ab", "a", "c")));
}

#[test]
fn a_replay_follows_its_stream_to_another_topic() {
    let mut cluster = Cluster::new("--rows 2");
    cluster.add_nodes(1);
    let node = &cluster.nodes[0];
    let stream = |topic| format!("CREATE OR REPLACE STREAM s (n INT) WITH (topic = '{}');", cluster.topic(topic));
    node.create(&stream("old"));
    node.publish("s", r#"{"n":1}"#);
    node.create("CREATE SUBSCRIPTION past AS SELECT n FROM s START FROM EARLIEST");
    node.await_rows("past", 1);
    // The new topic mirrors the old one, so its history has been read already and must not be read again.
    cluster.broker.create_topic(&cluster.topic("new"), 1);
    cluster.publisher(&[]).publish_bytes("new", 0, Some(br#"{"n":1}"#));
    node.create(&stream("new"));
    cluster.publisher(&[]).publish_bytes("old", 0, Some(br#"{"n":-1}"#));
    node.publish("s", r#"{"n":2}"#);
    assert_eq!(column(&node.await_rows("past", 2), "n"), json!([1, 2]));
}

#[test]
fn a_topic_gets_rows_only_from_the_subscriber_whose_it_is_and_only_while_they_have_access() {
    let scratch = Scratch::with(&[]);
    let issue = |arguments: &str| {
        scratch.run(&Vec::from_iter(["token"].into_iter().chain(arguments.split(' ')))).stdout.trim().to_owned()
    };
    let [admin, token_of_a] = ["ops --role admin", "a --role subscriber --streams s"].map(issue);
    let file = scratch.join("tokens.toml");
    let mut cluster = Cluster::new("--rows 1");
    let mut command = cluster.command("only");
    command.arg("--tokens-file").arg(&file).args(["--topic-prefixes", &cluster.topic("{name}.")]);
    cluster.start_as("only", command);
    let node = &cluster.nodes[0];
    node.await_ready();
    let create = |token: &str, text: &str| node.send_as(token, "POST", "/v1/statements", text);
    let export = |token: &str, name: &str, topic: &str| {
        create(token, &format!("CREATE SUBSCRIPTION {name} AS SELECT n FROM s INTO TOPIC '{}'", cluster.topic(topic)))
    };
    let await_suspension = |name: &str| {
        let shown = || node.send_as(&admin, "GET", &format!("/v1/statements/{name}"), "").json;
        eventually("the suspension", || shown()["reason"].as_str().map(str::to_owned))
    };
    let publish = |n: u32, topic_to_await: &str| {
        node.send_as(&admin, "POST", "/v1/streams/s/events", &json!({"n": n}).to_string());
        eventually("the row", || (cluster.reader(topic_to_await).values_to_end().len() == n as usize).then_some(()));
    };
    assert_eq!(create(&admin, &format!("CREATE STREAM s (n INT) WITH (topic = '{}')", cluster.topic("s"))).status, 201);
    for topic in ["a.b.alerts", "a.c.alerts"] {
        cluster.broker.create_topic(&cluster.topic(topic), 1);
    }
    assert_eq!(
        [export(&token_of_a, "early", "a.b.alerts").status, export(&token_of_a, "own", "a.c.alerts").status],
        [201; 2]
    );

    let file_without_a_b = fs::read(&file).unwrap();
    let token_of_a_b = issue("a.b --role subscriber --streams s");
    assert!(await_suspension("early").contains("another subscriber's prefix"));
    for token in [&token_of_a, &admin] {
        node.send_as(token, "POST", "/v1/dead-letters/replay?stream=early", "").assert_refused(409, "may not be sent");
    }
    export(&token_of_a, "late", "a.b.alerts").assert_refused(403, "another subscriber's prefix");
    assert_eq!(export(&token_of_a_b, "rightful", "a.b.alerts").status, 201);
    publish(1, "a.c.alerts");

    fs::write(&file, file_without_a_b).unwrap();
    assert!(await_suspension("rightful").contains("no longer has"));
    publish(2, "a.c.alerts");
    let rows = cluster.reader("a.b.alerts").values_to_end();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| json!([row["stream"], row["data"]["n"]]))),
        [json!(["rightful", 1])]
    );
}
