//! Tests listing dead letters by stream and by reason, and replaying their events.

use serde_json::{Value, json};

use crate::support::{Scratch, Server, column, eventually};

/// A statement that creates or replaces a stream whose column `n` has the type `kind`.
fn stream(name: &str, kind: &str) -> String {
    format!(
        "CREATE OR REPLACE STREAM {name} (ts TIMESTAMP FORMAT 'epoch_s', n {kind}) WITH (idle = NEVER, lateness = 10s);"
    )
}

#[test]
fn letters_are_listed_by_stream_and_reason_and_replayed_once_they_fit() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&[stream("s", "INT"), stream("other", "INT"), stream("backfill", "FLOAT")].concat());
    server.publish("s", "{\"ts\":100,\"n\":1}\n{\"ts\":101,\"n\":1.5}\n{\"ts\":5,\"n\":2}\n{\"ts\":4e9}\nbroken");
    server.publish("s", "ts,n\n102,2.5\n103,3\n104,4,4");
    server.publish("other", "{\"ts\":1}\n{}");
    let count = |query: &str| server.get(&format!("/v1/dead-letters?{query}")).json["events"].as_array().unwrap().len();
    eventually("the letters", || (count("") == 7).then_some(()));
    assert_eq!(["stream=S", "reason=malformed", "stream=s&reason=late", "stream=none"].map(count), [6, 5, 1, 0]);
    server.get("/v1/dead-letters?reason=bad").assert_refused(400, "malformed, too_large");

    let replay = |query: &str| server.send("POST", &format!("/v1/dead-letters/replay?stream=s{query}"), "").json;
    let counts = |reply: &Value| [reply["replayed"].as_u64().unwrap(), reply["skipped"].as_u64().unwrap()];
    assert_eq!(counts(&replay("")), [0, 6]);
    server.create(&(stream("s", "FLOAT") + "CREATE SUBSCRIPTION seen AS SELECT n FROM s"));
    let first = replay("");
    assert!(counts(&first) == [2, 4] && first["causes"].to_string().contains("would be late again"), "{first}");
    assert_eq!(column(&server.await_rows("seen", 2), "n"), json!([1.5, 2.5]));
    assert_eq!(counts(&replay(&format!("&reason=malformed&after={}", first["next"].as_str().unwrap()))), [0, 0]);

    assert_eq!(counts(&replay("&reason=late&into=backfill")), [1, 0]);
    assert_eq!(server.rows("backfill"), [json!({"ts": 5, "n": 2})]);
    server.send("POST", "/v1/dead-letters/replay?stream=seen", "").assert_refused(409, "sends its rows nowhere");
}
