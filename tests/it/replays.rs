//! Tests subscriptions that replay a stream's past with `START FROM`, and `INTO TOPIC`, on a server without Kafka.

use serde_json::json;

use crate::support::{Scratch, Server, column};

const STREAM: &str = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', n INT) WITH (idle = NEVER, lateness = 0s);";
const PAIRS: &str = "SUBSCRIPTION pairs AS SELECT a.n FROM s a NEXT s b WITHIN 1h START FROM EARLIEST";

fn events(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|n| format!("{{\"ts\":{n},\"n\":{n}}}\n")).collect()
}

fn statement_names(server: &Server) -> Vec<String> {
    let listing = server.get("/v1/statements").json;
    listing["statements"]
        .as_array()
        .unwrap()
        .iter()
        .map(|statement| statement["name"].as_str().unwrap().to_owned())
        .collect()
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
fn a_replay_comes_and_goes_with_its_subscription_and_is_nobody_elses() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&format!("{STREAM} CREATE {PAIRS}; CREATE SUBSCRIPTION every AS SELECT n FROM s"));
    server.publish("s", &events(0..3));
    assert_eq!(server.create(&format!("CREATE {PAIRS}"))["statements"][0]["outcome"], "unchanged");
    server.create(&format!("CREATE OR REPLACE {PAIRS} EMIT FIRST"));
    assert_eq!(statement_names(&server), ["s", "pairs", "every", "s@pairs"]);
    for (method, path, body, status, cause) in [
        ("DELETE", "/v1/statements/s@pairs", "", 409, "read by `pairs`"),
        ("POST", "/v1/streams/s@pairs/events", "{}", 409, "no publishers"),
        ("POST", "/v1/statements", "CREATE SUBSCRIPTION t AS SELECT n FROM \"s@pairs\"", 400, "no stream"),
        (
            "POST",
            "/v1/statements",
            "CREATE SUBSCRIPTION t AS SELECT n FROM every START FROM 1h AGO",
            400,
            "is a subscription",
        ),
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
    assert_eq!(server.send("DELETE", "/v1/statements/pairs", "").status, 204);
    assert_eq!((statement_names(&server), server.rows("s").len()), (["s", "every", "t"].map(String::from).to_vec(), 3));
}

#[test]
fn a_replay_follows_its_stream_when_that_is_replaced() {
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

    server.create(&(stream("d") + &reader("past")));
    assert_eq!(statement_names(&server), ["pay", "past", "newcomer", "pay@newcomer"]);
}
