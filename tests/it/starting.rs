//! Tests subscriptions that start in the past with `START FROM`, and `INTO TOPIC`, on a server without Kafka.

use serde_json::json;

use crate::support::{Scratch, Server, column, eventually};

const STREAM: &str = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', n INT) WITH (idle = NEVER, lateness = 0s);";
const PAIRS: &str = "SUBSCRIPTION pairs AS SELECT a.n FROM s a NEXT s b WITHIN 1h START FROM EARLIEST";

fn events(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|n| format!("{{\"ts\":{n},\"n\":{n}}}\n")).collect()
}

#[test]
fn a_subscription_from_the_past_has_the_rows_of_a_file_across_a_restart() {
    let scratch = Scratch::with(&[("p.cepsl", &format!("{STREAM} CREATE {PAIRS}")), ("s.jsonl", &events(0..9))]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(STREAM);
    server.publish("s", &events(0..5));
    server.create(&format!("CREATE {PAIRS}; CREATE SUBSCRIPTION present AS SELECT n FROM s START FROM NOW"));
    server.await_rows("pairs", 3);
    drop(server);
    let server = Server::start(&scratch, &[]);
    server.publish("s", &events(5..10));
    assert_eq!(server.await_rows("pairs", 8), scratch.run(&["run", "p.cepsl", "s=s.jsonl"]).rows());
    assert_eq!(column(&server.await_rows("present", 5), "n"), json!([5, 6, 7, 8, 9]));
}

#[test]
fn many_subscriptions_share_one_reading_and_then_the_matcher() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(STREAM);
    server.publish("s", &events(0..5));
    server
        .create(&String::from_iter((0..100).map(|n| format!("CREATE {};", PAIRS.replace("pairs", &format!("p{n}"))))));
    assert_eq!(server.metric("surmise_catch_ups"), 1.0);
    let catch_up = || Some(server.get("/v1/statements/p7").json["catch_up"].take());
    let joining = eventually("the reading to end", || catch_up().filter(|it| it["phase"] == "joining"));
    assert_eq!(joining, json!({"phase": "joining", "read": 5, "total": 5, "failure": null}));
    server.publish("s", &events(5..8));
    server.await_caught_up();
    server.publish("s", &events(8..10));
    for name in ["p0", "p99"] {
        assert_eq!(column(&server.await_rows(name, 8), "n"), json!([0, 1, 2, 3, 4, 5, 6, 7]));
    }
    assert_eq!((catch_up(), &server.get("/v1/statements").json["total"]), (Some(json!(null)), &json!(101)));
}

#[test]
fn a_subscription_from_the_past_reads_other_subscriptions_and_repeats_none_of_their_rows() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(&format!("{STREAM} CREATE SUBSCRIPTION even AS SELECT n FROM s WHERE n % 2 = 0"));
    server.publish("s", &events(0..5));
    server.create("CREATE SUBSCRIPTION pairs AS SELECT a.n FROM even a NEXT even b WITHIN 1h START FROM EARLIEST");
    server.publish("s", &events(5..10));
    assert_eq!(column(&server.await_rows("pairs", 4), "n"), json!([0, 2, 4, 6]));
    assert_eq!(column(&server.await_rows("even", 5), "n"), json!([0, 2, 4, 6, 8]));
}

#[test]
fn a_wrong_start_or_topic_is_explained() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(STREAM);
    for (method, path, body, status, cause) in [
        ("POST", "/v1/statements", "CREATE SUBSCRIPTION t AS SELECT n FROM s START FROM 'noon'", 400, "not a time"),
        ("POST", "/v1/statements", "CREATE SUBSCRIPTION t AS SELECT n FROM s INTO TOPIC 'a b'", 400, "a topic's name"),
        (
            "POST",
            "/v1/statements",
            "CREATE SUBSCRIPTION t AS SELECT start.n FROM s start INTO TOPIC 'a'",
            201,
            "no effect",
        ),
    ] {
        let reply = server.send(method, path, body);
        assert!(reply.status == status && reply.text.contains(cause), "{body}: {}", reply.text);
    }
}

#[test]
fn a_subscription_from_the_past_follows_its_stream_when_that_is_replaced() {
    let scratch = Scratch::with(&[]);
    let mut server = Server::start(&scratch, &[]);
    let stream = |field: &str| format!("CREATE OR REPLACE STREAM pay (n INT FROM {field});");
    let reader = |name: &str| format!("CREATE OR REPLACE SUBSCRIPTION {name} AS SELECT n FROM pay WHERE n > 0");
    server.create(&(stream("a") + &reader("past") + " START FROM EARLIEST"));
    server.publish("pay", r#"{"a":1}"#);
    server.await_rows("past", 1);
    server.create(&stream("b"));
    server.publish("pay", r#"{"b":2}"#);
    server.await_rows("past", 2);

    // A reader that precedes the replacement in the same request has the new definition from its start.
    server.create(&(reader("newcomer") + " START FROM EARLIEST;" + &stream("c")));
    drop(server);
    server = Server::start(&scratch, &[]);
    server.publish("pay", r#"{"c":3}"#);
    assert_eq!(column(&server.await_rows("past", 3), "n"), json!([1, 2, 3]));
    assert_eq!(column(&server.await_rows("newcomer", 1), "n"), json!([3]));
}
