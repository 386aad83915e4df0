//! Tests the cursors in server-sent events, as a browser's `EventSource` uses them.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::support::{Scratch, Server, column};

#[test]
fn a_reader_that_has_had_no_row_reconnects_where_it_was() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE STREAM s (n INT); CREATE SUBSCRIPTION every AS SELECT n FROM s");
    server.publish("s", r#"{"n":1}"#);
    server.await_rows("every", 1);

    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let request = agent.get(format!("{}/v1/streams/every/events?last=0", server.url));
    let response = request.header("Accept", "text/event-stream").call().unwrap();
    assert_eq!(response.headers()["x-accel-buffering"], "no");
    let lines = Vec::from_iter(BufReader::new(response.into_body().into_reader()).lines().take(6).map(Result::unwrap));
    let id = lines[1].strip_prefix("id: ").unwrap();
    assert_eq!(lines, [": connected", &lines[1], "", ": keep-alive", &lines[1], ""]);

    server.publish("s", "{\"n\":2}\n{\"n\":3}");
    let missed = Vec::from_iter(server.follow("every", id).take(2).map(|(_, row)| row));
    assert_eq!(column(&missed, "n"), json!([2, 3]));
}
