//! Tests that a paused or suspended statement holds up no stream, and that a statement whose owner has lost access
//! delivers nothing.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::{Value, json};

use crate::support::{Receiver, Scratch, Server, column, eventually};

const STREAMS: &str = "
    CREATE STREAM fast (ts TIMESTAMP FORMAT 'epoch_s') WITH (idle = NEVER, lateness = 0s);
    CREATE STREAM slow (ts TIMESTAMP FORMAT 'epoch_s') WITH (idle = NEVER, lateness = 0s);
    CREATE SUBSCRIPTION other AS SELECT ts FROM fast;
    CREATE SUBSCRIPTION joint AS SELECT f.ts FROM fast f THEN NOT slow WITHIN 1h BUDGET (runs = 5);
    CREATE SUBSCRIPTION downstream AS SELECT COUNT(*) AS n FROM joint WINDOW TUMBLE(1s);";

fn events(times: std::ops::Range<usize>) -> String {
    times.map(|ts| format!("{{\"ts\":{ts}}}\n")).collect()
}

/// Asserts that `fast` is not held up. Each batch alone exceeds `max_waiting_events`, and `slow` stays behind all of
/// them.
fn assert_fast_is_read(server: &Server) {
    let before = server.rows("other").len();
    for part in 1..=4 {
        server.publish("fast", &events(200 * part..200 * (part + 1)));
        server.await_rows("other", before + 200 * part);
    }
}

#[test]
fn a_paused_statement_and_its_readers_hold_up_no_stream() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--max-waiting-events", "100"]);
    server.create(STREAMS);
    assert_eq!(server.send("POST", "/v1/statements/joint/pause", "").status, 204);
    assert_fast_is_read(&server);
}

#[test]
fn a_suspended_statement_holds_up_no_stream_and_stays_suspended_across_a_restart() {
    let scratch = Scratch::with(&[]);
    let flags = ["--max-waiting-events", "100", "--rows", "2"];
    let server = Server::start(&scratch, &flags);
    server.create(STREAMS);
    server.publish("fast", &events(0..20));
    server.publish("slow", &events(20..21));
    server.await_rows("other", 20);
    eventually("the suspension", || (server.metric("surmise_statements_suspended") == 1.0).then_some(()));
    assert_fast_is_read(&server);
    drop(server);

    let server = Server::start(&scratch, &flags);
    assert!(server.get("/v1/statements/joint").json["reason"].as_str().unwrap().contains("more than 5"));
    server.create("CREATE OR REPLACE SUBSCRIPTION joint AS SELECT f.ts FROM fast f THEN NOT slow WITHIN 1h");
    assert_eq!(server.get("/v1/statements/joint").json["status"], "running");
}

/// A server with an admin, and with subscribers who each send the stream `secret` to a webhook.
struct Team {
    scratch: Scratch,
    server: Server,
    admin: String,
}

const FLAGS: [&str; 6] =
    ["--tokens-file", "tokens.toml", "--webhook-hosts", "127.0.0.1:*", "--webhook-key-file", "key"];

/// Issues a token, and returns it with its entry for the tokens file. `ops` is an admin, and any other name is a
/// subscriber of `streams`.
fn issue_token(scratch: &Scratch, name: &str, streams: &str) -> (String, String) {
    _ = fs::remove_file(scratch.join("entry"));
    let role: &[&str] = if name == "ops" { &["admin"] } else { &["subscriber", "--streams", streams] };
    let token = scratch.run(&[&["token", name, "--file", "entry", "--role"], role].concat()).stdout;
    (token.trim().to_owned(), fs::read_to_string(scratch.join("entry")).unwrap().replace("format = 1", ""))
}

impl Team {
    /// Starts the server with a subscriber and a statement for each name. Also returns each subscriber's token and
    /// entry.
    fn start(names: &[&str], receiver: &Receiver) -> (Self, Vec<(String, String)>) {
        let scratch = Scratch::with(&[("key", &"k".repeat(32))]);
        let (admin, entry) = issue_token(&scratch, "ops", "");
        let subscribers = Vec::from_iter(names.iter().map(|name| issue_token(&scratch, name, "secret")));
        fs::write(scratch.join("admin"), entry).unwrap();
        write_tokens(&scratch, subscribers.iter().map(|(_, entry)| entry));
        let team = Self { server: Server::start(&scratch, &FLAGS), scratch, admin };
        assert_eq!(team.post(&team.admin, "statements", "CREATE STREAM secret (n INT)"), 201);
        for (name, (token, _)) in names.iter().zip(&subscribers) {
            let url = format!("http://{}/{name}", receiver.address);
            let text = format!("CREATE SUBSCRIPTION {name} AS SELECT n FROM secret INTO WEBHOOK '{url}'");
            assert_eq!(team.post(token, "statements", &text), 201);
        }
        (team, subscribers)
    }

    fn post(&self, token: &str, route: &str, body: &str) -> u16 {
        self.server.send_as(token, "POST", &format!("/v1/{route}"), body).status
    }

    fn publish(&self, n: u32) {
        assert_eq!(self.post(&self.admin, "streams/secret/events", &json!({"n": n}).to_string()), 202);
    }

    fn show(&self, name: &str) -> Value {
        self.server.send_as(&self.admin, "GET", &format!("/v1/statements/{name}"), "").json
    }

    /// Waits until the statement is suspended, and returns the reason.
    fn await_suspension(&self, name: &str) -> Value {
        eventually("the suspension", || Some(self.show(name)).filter(|shown| shown["status"] == "suspended"))["reason"]
            .take()
    }
}

/// Replaces the tokens file atomically, with the admin's entry and these subscribers' entries.
fn write_tokens<'a>(scratch: &Scratch, subscribers: impl IntoIterator<Item = &'a String>) {
    let admin = fs::read_to_string(scratch.join("admin")).unwrap();
    fs::write(scratch.join("next"), subscribers.into_iter().fold(admin, |all, entry| all + entry)).unwrap();
    fs::rename(scratch.join("next"), scratch.join("tokens.toml")).unwrap();
}

/// The values of `n` that the receiver has accepted from this statement.
fn delivered(receiver: &Receiver, name: &str) -> Value {
    let calls = receiver.calls().into_iter().filter(|call| call.status == 200 && call.row["stream"] == name);
    column(&Vec::from_iter(calls.map(|call| call.row)), "n")
}

#[test]
fn losing_a_token_or_a_stream_suspends_and_rotating_a_token_does_not() {
    let receiver = Receiver::start(|_, _| 200);
    let (team, _) = Team::start(&["gone", "narrowed", "rotated"], &receiver);
    let (_, narrowed) = issue_token(&team.scratch, "narrowed", "public");
    let (_, rotated) = issue_token(&team.scratch, "rotated", "sec*");
    write_tokens(&team.scratch, [&narrowed, &rotated]);
    assert_eq!(team.await_suspension("gone"), "its owner `gone` no longer has a subscriber's token");
    assert_eq!(team.await_suspension("narrowed"), "its owner `narrowed` may no longer read `secret`");

    assert_eq!(team.post(&team.admin, "statements/gone/resume", ""), 409);
    let replacement =
        team.show("gone")["text"].as_str().unwrap().replace("CREATE", "CREATE OR REPLACE") + " THROTTLE 1ms";
    assert_eq!(team.post(&team.admin, "statements", &replacement), 201);
    assert_eq!(team.show("gone")["status"], "suspended");
    team.publish(1);

    let (token, restored) = issue_token(&team.scratch, "narrowed", "secret");
    write_tokens(&team.scratch, [&restored, &rotated]);
    eventually("the new token", || (team.post(&token, "statements/narrowed/resume", "") == 204).then_some(()));
    team.publish(2);
    receiver.await_rows(3);
    let all = ["gone", "narrowed", "rotated"].map(|name| delivered(&receiver, name));
    assert_eq!(all, [json!([]), json!([2]), json!([1, 2])]);
}

#[test]
fn rows_that_wait_are_not_delivered_after_a_token_was_revoked_while_the_node_was_down() {
    let status = Arc::new(AtomicU16::new(503));
    let answer = status.clone();
    let receiver = Receiver::start(move |_, _| answer.load(Ordering::Relaxed));
    let (mut team, subscribers) = Team::start(&["gone", "kept"], &receiver);
    team.publish(1);
    eventually("both to fail", || {
        ["gone", "kept"].iter().all(|name| team.show(name)["webhook"]["failure"].is_string()).then_some(())
    });
    assert_eq!(team.server.stop(), Some(0));
    write_tokens(&team.scratch, [&subscribers[1].1]);
    status.store(200, Ordering::Relaxed);

    team.server = Server::start(&team.scratch, &FLAGS);
    team.await_suspension("gone");
    team.publish(2);
    receiver.await_rows(2);
    assert_eq!(["gone", "kept"].map(|name| delivered(&receiver, name)), [json!([]), json!([1, 2])]);
}

#[test]
fn only_an_admin_resumes_what_an_admin_has_paused() {
    let (team, subscribers) = Team::start(&["mine"], &Receiver::start(|_, _| 200));
    let own = &subscribers[0].0;
    let admin = &team.admin;
    let act = |token, action| team.post(token, &format!("statements/mine/{action}"), "");
    assert_eq!([act(own, "pause"), act(own, "resume"), act(own, "pause")], [204; 3]);
    assert_eq!([act(admin, "pause"), act(own, "resume"), act(own, "pause"), act(own, "resume")], [204, 403, 204, 403]);
    assert_eq!(team.post(own, "statements", "CREATE OR REPLACE SUBSCRIPTION mine AS SELECT n FROM secret"), 201);
    assert_eq!((act(own, "resume"), &team.show("mine")["status"]), (403, &json!("paused")));
    assert_eq!((act(admin, "resume"), &team.show("mine")["status"]), (204, &json!("running")));
}
