//! Tests how time moves on a server: late events, events from the future, idle streams and the wall clock.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use serde_json::json;
use surmise_event::Timestamp;

use crate::support::{Scratch, Server, column, eventually};

fn event(time: Timestamp, kind: &str) -> String {
    format!("{{\"ts\":\"{time}\",\"kind\":\"{kind}\"}}\n")
}

fn plus_seconds(time: Timestamp, seconds: i64) -> Timestamp {
    time.plus(surmise_event::Duration::from_secs(seconds))
}

/// Starts a server whose stream `s` has these options. `alone` gives a row for each A that no B follows within 5 s.
fn start_server(options: &str) -> (Server, Scratch) {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(&format!(
        "CREATE STREAM s (ts TIMESTAMP, kind TEXT) {options};
         CREATE SUBSCRIPTION every AS SELECT kind FROM s;
         CREATE SUBSCRIPTION alone AS SELECT a.ts FROM s a WHERE kind = 'A' THEN NOT s WHERE kind = 'B' WITHIN 5s;"
    ));
    (server, scratch)
}

#[test]
fn an_idle_stream_gives_one_absence_at_the_deadline() {
    let (server, _scratch) = start_server("");
    let sent = Timestamp::from(SystemTime::now());
    server.publish("s", &event(sent, "A"));
    let rows = server.await_rows("alone", 1);
    assert!(Timestamp::from(SystemTime::now()) > plus_seconds(sent, 5), "not before the deadline");
    assert_eq!(rows[0]["time"], plus_seconds(sent, 5).to_string());
    sleep(Duration::from_secs(1));
    assert_eq!(server.rows("alone"), rows);
}

#[test]
fn an_event_dated_tomorrow_is_a_dead_letter_and_spoils_nothing() {
    let (server, _scratch) = start_server("WITH (idle = NEVER, lateness = 1s)");
    let now = Timestamp::from(SystemTime::now());
    let tomorrow = event(plus_seconds(now, 86_400), "A");
    server.publish("s", &[event(plus_seconds(now, -60), "A"), tomorrow.clone()].concat());
    server.publish(
        "s",
        &[event(plus_seconds(now, -58), "B"), event(plus_seconds(now, -50), "A"), event(plus_seconds(now, -40), "C")]
            .concat(),
    );
    assert_eq!(column(&server.await_rows("alone", 1), "ts"), json!([plus_seconds(now, -50).to_string()]));
    assert_eq!(column(&server.await_rows("every", 4), "kind"), json!(["A", "B", "A", "C"]));
    let letters = server.dead_letters();
    assert_eq!(
        (letters.len(), &letters[0]["reason"], &letters[0]["record"]),
        (1, &json!("future"), &json!(tomorrow.trim()))
    );
    assert_eq!(letters[0]["origin"], json!({"partition": 0, "offset": 1}));
}

#[test]
fn a_late_event_reaches_only_plain_filters() {
    let (server, _scratch) = start_server("WITH (idle = NEVER, lateness = 10s)");
    let at = |seconds, kind| event(plus_seconds(Timestamp::EPOCH, seconds), kind);
    // The first B is out of order, but within the lateness. The other two are late, and identical.
    server.publish(
        "s",
        &[at(100, "A"), at(110, "A"), at(101, "B"), at(124, "C"), at(111, "B"), at(111, "B"), at(200, "C")].concat(),
    );
    assert_eq!(column(&server.await_rows("alone", 1), "ts"), json!(["1970-01-01T00:01:50.000Z"]));
    let rows = server.await_rows("every", 7);
    assert_eq!(column(&rows, "kind"), json!(["A", "A", "B", "C", "B", "B", "C"]));
    assert_ne!(rows[4]["id"], rows[5]["id"]);
    assert_eq!(server.dead_letters().iter().map(|letter| &letter["reason"]).collect::<Vec<_>>(), ["late", "late"]);
}

#[test]
fn a_stream_that_is_never_written_holds_no_deadline_back() {
    let (server, _scratch) = start_server("WITH (idle = NEVER, lateness = 1s)");
    server.create(
        "CREATE STREAM acks (ts TIMESTAMP) WITH (idle = 300ms, lateness = 1s);
         CREATE SUBSCRIPTION unanswered AS SELECT a.ts FROM alone a THEN NOT acks WITHIN 1m;",
    );
    server.publish("s", &[event(Timestamp::EPOCH, "A"), event(plus_seconds(Timestamp::EPOCH, 100), "C")].concat());
    assert_eq!(server.await_rows("unanswered", 1)[0]["time"], "1970-01-01T00:01:05.000Z");
}

#[test]
fn a_frozen_node_does_not_take_its_streams_for_idle() {
    let (server, _scratch) = start_server("WITH (lateness = 0s)");
    server.publish("s", &event(Timestamp::EPOCH, "A"));
    server.await_rows("every", 1);
    server.signal(Signal::SIGSTOP);
    sleep(Duration::from_secs(6));
    server.signal(Signal::SIGCONT);
    let at = |seconds, kind| event(plus_seconds(Timestamp::EPOCH, seconds), kind);
    server.publish("s", &[at(1, "B"), at(10, "A"), at(20, "C")].concat());
    assert_eq!(column(&server.await_rows("alone", 1), "ts"), json!(["1970-01-01T00:00:10.000Z"]));
}

#[test]
fn an_event_that_is_late_beside_another_stream_still_counts_on_its_own() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(
        "CREATE STREAM s (ts TIMESTAMP, kind TEXT) WITH (idle = 100ms, lateness = 1s);
         CREATE STREAM other (ts TIMESTAMP, kind TEXT) WITH (idle = NEVER, lateness = 1s);
         CREATE SUBSCRIPTION own AS SELECT a.kind FROM s a THEN s b WITHIN 1h;
         CREATE SUBSCRIPTION joint AS SELECT a.kind FROM s a THEN NOT other WITHIN 1m;",
    );
    let at = |seconds, kind| event(plus_seconds(Timestamp::EPOCH, seconds), kind);
    server.publish("s", &at(0, "A"));
    server.publish("other", &at(86_400, "X"));
    server.await_rows("joint", 1);
    server.publish("s", &[at(600, "B"), at(90_000, "C"), at(99_000, "D")].concat());
    server.publish("other", &at(186_400, "X"));
    assert_eq!(column(&server.await_rows("own", 1), "kind"), json!(["A"]));
    assert_eq!(column(&server.await_rows("joint", 3), "kind"), json!(["A", "C", "D"]));
    let letters = server.dead_letters();
    assert!(
        letters.len() == 1 && letters[0]["cause"].as_str().unwrap().contains("while its stream was idle"),
        "{letters:?}"
    );
}

#[test]
fn events_that_the_server_times_are_never_late() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(
        "CREATE STREAM s (v INT) WITH (lateness = 0s, idle = 1ms);
         CREATE SUBSCRIPTION tally AS SELECT COUNT(*) AS n FROM s WINDOW TUMBLE(1s);",
    );
    for _ in 0..40 {
        server.publish("s", &"{}\n".repeat(20_000));
        sleep(Duration::from_millis(60));
    }
    let counted = || server.rows("tally").iter().map(|row| row["data"]["n"].as_u64().unwrap()).sum::<u64>();
    eventually("every event to be counted", || {
        (server.metric("surmise_dead_letters_total") > 0.0 || counted() == 800_000).then_some(())
    });
    assert_eq!(counted(), 800_000);
}

#[test]
fn an_event_behind_a_timeline_that_is_in_use_again_is_a_dead_letter() {
    const PAIRS: &str = "CREATE SUBSCRIPTION pairs AS SELECT a.kind FROM s a NEXT s b WITHIN 1h";
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&format!("CREATE STREAM s (ts TIMESTAMP, kind TEXT) WITH (idle = 100ms, lateness = 0s); {PAIRS}"));
    server.publish("s", &event(Timestamp::EPOCH, "A"));
    let has_moved = |watermark: &str| watermark > "1970-01-01T00:00:01";
    eventually("time to move", || {
        server.get("/v1/statements/s").json["time_mark"].as_str().map(has_moved)?.then_some(())
    });
    assert_eq!(server.send("DELETE", "/v1/statements/pairs", "").status, 204);
    server.create("CREATE OR REPLACE STREAM s (ts TIMESTAMP, kind TEXT) WITH (idle = NEVER, lateness = 0s)");
    let at = |micros, kind| event(Timestamp::clamped(micros), kind);
    server.publish("s", &at(1, "B"));
    server.create(PAIRS);
    server.publish("s", &at(2, "C"));
    let letters = eventually("a dead letter", || Some(server.dead_letters()).filter(|letters| !letters.is_empty()));
    assert!(letters.len() == 1 && letters[0]["record"] == at(2, "C").trim(), "{letters:?}");
}
