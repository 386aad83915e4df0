//! Tests `INTO WEBHOOK` against mock receivers on loopback.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::{Value, json};

use crate::support::{Call, Receiver, Scratch, Server, column, eventually};

/// Starts a server with the stream `s`. It gives up on a row after `retry_timeout`.
fn start(scratch: &Scratch, retry_timeout: &str) -> Server {
    let server = Server::start(
        scratch,
        &["--webhook-hosts", "127.0.0.1:*", "--webhook-key-file", "key", "--webhook-patience", retry_timeout],
    );
    server.create("CREATE STREAM s (n INT)");
    server
}

/// A directory with the key that signs webhooks.
fn scratch() -> Scratch {
    Scratch::with(&[("key", &"k".repeat(32))])
}

/// Creates or replaces a subscription that posts every event to the receiver, at the path `/{name}`.
fn create_webhook(server: &Server, name: &str, receiver: &Receiver) {
    let url = format!("http://{}/{name}", receiver.address);
    server.create(&format!("CREATE OR REPLACE SUBSCRIPTION {name} AS SELECT n FROM s INTO WEBHOOK '{url}'"));
}

fn publish(server: &Server, numbers: Range<i32>) {
    server.publish("s", &String::from_iter(numbers.map(|n| format!("{{\"n\":{n}}}\n"))));
}

fn numbers(rows: &[Value]) -> Vec<i64> {
    serde_json::from_value(column(rows, "n")).unwrap()
}

/// Waits until the `webhook` field of the statement passes the check, and returns that field.
fn await_status(server: &Server, name: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    eventually("the webhook's status", || {
        Some(server.get(&format!("/v1/statements/{name}")).json["webhook"].take()).filter(&is_wanted)
    })
}

#[test]
fn rows_come_signed_and_in_order_through_failures() {
    let scratch = scratch();
    let receiver = Receiver::start(|_, earlier| if [3, 4, 20].contains(&earlier.len()) { 503 } else { 200 });
    let server = start(&scratch, "1m");
    server.create("CREATE SUBSCRIPTION out AS SELECT n FROM s");
    publish(&server, -5..0);
    create_webhook(&server, "out", &receiver);
    publish(&server, 0..50);
    assert_eq!(receiver.await_rows(50), server.rows("out")[5..]);

    let status = await_status(&server, "out", |status| status["delivered"] == 50);
    let secret = BASE64_STANDARD.decode(status["secret"].as_str().unwrap().strip_prefix("whsec_").unwrap()).unwrap();
    for Call { headers, body, row, .. } in receiver.calls() {
        let id = &headers["webhook-id"];
        let key = PKey::hmac(&secret).unwrap();
        let signed = format!("{id}.{}.{body}", headers["webhook-timestamp"]);
        let signature =
            Signer::new(MessageDigest::sha256(), &key).unwrap().sign_oneshot_to_vec(signed.as_bytes()).unwrap();
        assert_eq!(headers["webhook-signature"], format!("v1,{}", BASE64_STANDARD.encode(signature)));
        assert!(row["id"] == **id && headers["idempotency-key"] == *id);
    }
    assert_eq!(
        (receiver.calls().len(), server.metric("surmise_webhook_requests_total{outcome=\"failed\"}")),
        (53, 3.0)
    );
    create_webhook(&server, "other", &receiver);
    assert_ne!(await_status(&server, "other", |_| true)["secret"], status["secret"]);
}

#[test]
fn a_receiver_that_hangs_delays_no_other_and_a_kill_loses_no_row() {
    let limit = Arc::new(AtomicU16::new(10));
    let receiver_limit = limit.clone();
    let stuck = Receiver::start(move |call, _| {
        if call.row["data"]["n"].as_u64() < Some(receiver_limit.load(Ordering::SeqCst).into()) { 200 } else { 0 }
    });
    let scratch = scratch();
    let dead = Receiver::start(|_, _| 0);
    let healthy = Receiver::start(|_, _| 200);
    let mut server = start(&scratch, "1h");
    for number in 0..150 {
        create_webhook(&server, &format!("dead{number}"), &dead);
    }
    create_webhook(&server, "stuck", &stuck);
    create_webhook(&server, "sound", &healthy);
    publish(&server, 0..30);
    assert_eq!(numbers(&healthy.await_rows(30)), Vec::from_iter(0..30));
    assert!(dead.calls().iter().all(|call| call.row["data"]["n"] == 0));

    await_status(&server, "stuck", |status| status["delivered"] == 10);
    drop(server);
    limit.store(100, Ordering::SeqCst);
    server = start(&scratch, "1h");
    assert_eq!(numbers(&stuck.await_rows(30)), Vec::from_iter(0..30));

    create_webhook(&server, "dead0", &healthy);
    eventually("the rows at the new URL", || {
        (healthy.calls().iter().filter(|call| call.path == "/dead0").count() == 30).then_some(())
    });
}

#[test]
fn what_is_given_up_is_a_dead_letter_that_can_be_replayed() {
    let answer = Arc::new(AtomicU16::new(307));
    let status = answer.clone();
    let scratch = scratch();
    let receiver = Receiver::start(move |_, _| status.load(Ordering::SeqCst));
    let server = start(&scratch, "1s");
    create_webhook(&server, "out", &receiver);
    publish(&server, 0..200);
    await_status(&server, "out", |status| status["given_up"] == 200);
    let letters = server.dead_letters();
    let calls = receiver.calls();
    assert!(letters.len() == 200 && letters[199]["cause"].as_str().unwrap().contains("redirects are not followed"));
    assert!((3..10).contains(&calls.len()) && calls.iter().all(|call| call.path == "/out"), "{calls:?}");

    answer.store(200, Ordering::SeqCst);
    let replay = server.send("POST", "/v1/dead-letters/replay?stream=out&reason=undeliverable", "").json;
    assert_eq!((&replay["replayed"], receiver.await_rows(200)), (&json!(200), server.rows("out")));
}

#[test]
fn a_row_that_the_receiver_cannot_take_costs_only_itself() {
    let answer =
        |call: &Call, _: &[Call]| [200, 422, 200, 500, 200, 200][call.row["data"]["n"].as_u64().unwrap() as usize];
    let scratch = scratch();
    let receiver = Receiver::start(answer);
    let server = start(&scratch, "1s");
    create_webhook(&server, "out", &receiver);
    publish(&server, 0..6);
    assert_eq!(numbers(&receiver.await_rows(4)), [0, 2, 4, 5]);
    assert_eq!(receiver.calls().iter().filter(|call| call.status == 422).count(), 1);
    await_status(&server, "out", |status| status["given_up"] == 2);
}

#[test]
fn a_paused_webhook_gives_up_no_row() {
    let answer = Arc::new(AtomicU16::new(503));
    let status = answer.clone();
    let scratch = scratch();
    let receiver = Receiver::start(move |_, _| status.load(Ordering::SeqCst));
    let server = start(&scratch, "3s");
    create_webhook(&server, "out", &receiver);
    publish(&server, 0..3);
    await_status(&server, "out", |status| status["failure"].is_string());
    assert_eq!(server.send("POST", "/v1/statements/out/pause", "").status, 204);
    create_webhook(&server, "later", &receiver);
    publish(&server, 9..10);
    await_status(&server, "later", |status| status["given_up"] == 1);
    answer.store(200, Ordering::SeqCst);
    assert_eq!(server.send("POST", "/v1/statements/out/resume", "").status, 204);
    assert_eq!(numbers(&receiver.await_rows(3)), [0, 1, 2]);
}

#[test]
fn only_listed_hosts_are_called() {
    let scratch = scratch();
    let listed = Receiver::start(|_, _| 200);
    let other = Receiver::start(|_, _| 200);
    let server = start(&scratch, "1h");
    create_webhook(&server, "old", &other);
    drop(server);
    let server = Server::start(&scratch, &["--webhook-hosts", &listed.address, "--webhook-key-file", "key"]);
    for (url, status, cause) in [
        (format!("http://{}/", other.address), 403, "is not in the setting webhook_hosts"),
        (format!("http://{}@{}/", listed.address, other.address), 400, "cannot have a user"),
        (format!("ftp://{}/", listed.address), 400, "begins with https://"),
        (format!("http://{}/a b", listed.address), 400, "percent-encoded"),
    ] {
        let text = format!("CREATE SUBSCRIPTION out AS SELECT n FROM s INTO WEBHOOK '{url}'");
        server.send("POST", "/v1/statements", &text).assert_refused(status, cause);
    }
    publish(&server, 0..1);
    await_status(&server, "old", |status| {
        status["failure"].as_str().is_some_and(|cause| cause.contains("webhook_hosts"))
    });
    assert!(other.calls().is_empty());
}
