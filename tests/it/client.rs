//! Tests the commands that act on a running node: `apply`, `list`, `show`, `drop`, `status`, `publish` and `tail`. It
//! also tests `completions`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Finished, Scratch, Server, column};

const PROGRAM: &str =
    "CREATE STREAM s (n INT, note TEXT);\nCREATE SUBSCRIPTION \"big one\" AS SELECT * FROM s WHERE n > 1;";

/// Runs a command against the server.
fn run_client(scratch: &Scratch, server: &Server, arguments: &[&str]) -> Finished {
    scratch.command(arguments).env("SURMISE_SERVER", &server.url).output().unwrap().into()
}

#[test]
fn apply_is_idempotent_and_shows_a_mistake_in_its_place() {
    let changed = PROGRAM.replace("> 1", "> 2");
    let scratch = Scratch::with(&[
        ("p", PROGRAM),
        ("empty", "-- to come"),
        ("changed", &changed),
        ("replaced", &changed.replace("E SUB", "E OR REPLACE SUB")),
    ]);
    let server = Server::start(&scratch, &[]);
    let apply = |arguments: &[&str]| run_client(&scratch, &server, &[&["apply"], arguments].concat());
    assert_eq!(
        apply(&["p", "--dry-run"]).stdout,
        "stream s: would be created\nsubscription big one: would be created\n"
    );
    assert_eq!(apply(&["p"]).stdout, "stream s: created\nsubscription big one: created\n");
    assert_eq!(apply(&["p"]).stdout, "stream s: unchanged\nsubscription big one: unchanged\n");
    apply(&["empty"]).assert_exit(2, "empty is refused: the text has no statement");
    apply(&["-"]).assert_exit(2, "standard input is refused");
    apply(&["changed"]).assert_exit(2, "--> changed:2:21");
    assert_eq!(apply(&["changed", "--json"]).rows()[0]["error"], "conflict");
    for outcome in ["replaced", "unchanged"] {
        assert_eq!(apply(&["replaced", "--json"]).rows()[0]["statements"][1]["outcome"], outcome);
    }
}

#[test]
fn statements_are_listed_shown_and_dropped() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let run_client = |arguments: &[&str]| run_client(&scratch, &server, arguments);
    server.create(PROGRAM);
    assert_eq!(
        run_client(&["list"]).stdout,
        "NAME     KIND          STATUS   OWNER\ns        stream        running  -\nbig one  subscription  running  -\n"
    );
    assert_eq!(
        run_client(&["list", "BIG", "--json"]).rows(),
        [json!({"name": "big one", "kind": "subscription", "status": "running"})]
    );
    assert!(run_client(&["show", "big one"]).stdout.contains("s     takes  s       0       0        n > 1"));
    assert_eq!(run_client(&["show", "s", "--json"]).rows()[0]["counts"]["readers"], 1);
    run_client(&["show", "big on"]).assert_exit(2, "did you mean `big one`?");
    let status = run_client(&["status", "--json"]);
    assert_eq!((status.status, &status.rows()[0]["statements"]), (Some(0), &json!(2)));

    run_client(&["drop", "s"]).assert_exit(2, "delete its readers first");
    run_client(&["drop", "big one", "s", "s"]).assert_exit(1, "no stream or statement named `s`");
    assert_eq!(run_client(&["drop", "s", "--if-exists", "--json"]).rows(), [json!({"name": "s", "outcome": "absent"})]);
}

#[test]
fn a_file_larger_than_a_request_is_published_and_its_bad_records_are_named() {
    let rows = String::from_iter((0..60_000).map(|n| format!("{n};\"two\nlines \x1b[2J\"\n")));
    let scratch = Scratch::with(&[("events.csv", &format!("N;Note\nx;bad\n{rows}"))]);
    let server = Server::start(&scratch, &["--max-body-bytes", "2MiB"]);
    server.create(PROGRAM);
    let done = run_client(&scratch, &server, &["publish", "s", "events.csv"]);
    done.assert_exit(1, "events.csv:2: column n");
    assert_eq!(done.stdout, "published 60000 events to s\n");
    let all = run_client(&scratch, &server, &["tail", "big one", "--all", "--count", "59998", "--json"]).rows();
    assert_eq!(column(&all, "n"), Value::from_iter(2..60_000));
    assert_eq!(run_client(&scratch, &server, &["tail", "s", "--all", "--no-follow"]).stdout.lines().count(), 60_000);
    let last = run_client(&scratch, &server, &["tail", "big one", "-n", "1", "--no-follow"]).stdout;
    assert!(
        last.ends_with("p=1.000  {\"n\":59999,\"note\":\"two\\nlines \\u001b[2J\"}\n") && last.lines().count() == 1,
        "{last}"
    );
    run_client(&scratch, &server, &["publish", "big one", "events.csv"]).assert_exit(2, "takes no events");
}

#[test]
fn a_tail_that_does_not_follow_leaves_out_what_comes_while_it_writes() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(PROGRAM);
    // These events are more than a pipe holds, so the tail blocks within its first page.
    let events = format!("{}\n", json!({"n": 2, "note": "x".repeat(500)})).repeat(2_500);
    server.publish("s", &events);
    let mut command = scratch.command(&["tail", "s", "--all", "--no-follow", "--server", &server.url]);
    let mut tail = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    server.publish("s", &events);
    assert_eq!((1 + lines.count(), tail.wait().unwrap().code()), (2_500, Some(0)));
}

#[test]
fn a_file_is_published_in_order_of_time_and_a_second_time_is_late() {
    let scratch = Scratch::with(&[("events", "ts\n30\n20\n10\n")]);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE STREAM t (ts TIMESTAMP FORMAT 'epoch_s') WITH (idle = NEVER, lateness = 1s); CREATE SUBSCRIPTION o AS SELECT a.ts FROM t a NEXT t b WITHIN 1m");
    let publish = || run_client(&scratch, &server, &["publish", "t", "events", "--json"]);
    assert_eq!(publish().rows(), [json!({"accepted": 3, "rejected": 0, "late": 0})]);
    assert_eq!(column(&server.await_rows("o", 1), "ts"), json!(["1970-01-01T00:00:10.000Z"]));
    publish().assert_exit(1, "2 events came after the stream's time had passed");
}

#[test]
fn live_input_is_sent_as_it_comes_and_a_tail_outlasts_a_restart() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(PROGRAM);
    let url = server.url.clone();
    let start = |arguments: &[&str], url: &str| {
        scratch.command(arguments).args(["--server", url]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut tail = start(&["tail", "big one", "--json", "--count", "2"], &url);
    let mut publisher = start(&["publish", "s"], &url);
    let mut lines =
        BufReader::new(tail.stdout.take().unwrap()).lines().map(|line| line.unwrap().parse::<Value>().unwrap());
    writeln!(publisher.stdin.as_ref().unwrap(), r#"{{"n":2}}"#).unwrap();
    assert_eq!(lines.next().unwrap()["data"]["n"], 2);
    assert!(publisher.wait().unwrap().success());

    assert_eq!(server.stop(), Some(0));
    let server =
        Server::of(&scratch, scratch.command(&["serve", "--data-dir", "data", "--listen", &url["http://".len()..]]));
    server.publish("s", r#"{"n":3}"#);
    assert_eq!(column(&Vec::from_iter(lines), "n"), json!([3]));
    assert!(tail.wait().unwrap().success());
}

#[test]
fn a_missing_token_a_suspension_and_a_stopped_node_fail_the_command() {
    let scratch = Scratch::with(&[]);
    let token = scratch.run(&["token", "ops", "--role", "admin"]).stdout;
    let server = Server::start(&scratch, &["--tokens-file", "tokens.toml"]);
    run_client(&scratch, &server, &["list"]).assert_exit(2, "put a token in the variable SURMISE_TOKEN");
    let greedy = "CREATE STREAM s (n INT) WITH (idle = 10ms); CREATE SUBSCRIPTION o AS SELECT a.n FROM s a THEN NOT s WHERE n = 0 WITHIN 1h BUDGET (runs = 1)";
    server.send_as(token.trim(), "POST", "/v1/statements", greedy);
    server.send_as(token.trim(), "POST", "/v1/streams/s/events", "n\n1\n2\n");
    let status = |url: &str| {
        Finished::from(scratch.command(&["status", "--server", url]).env("SURMISE_TOKEN", &token).output().unwrap())
    };
    crate::support::eventually("the suspension", || Some(status(&server.url)).filter(|done| done.status != Some(0)))
        .assert_exit(1, "1 statement suspended");
    let url = server.url.clone();
    server.stop();
    status(&url).assert_exit(1, "no answer from");
}

#[test]
fn each_shell_gets_completions_that_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Scratch::with(&[]).run(&["completions", shell]).stdout.contains("dry-run"), "{shell}");
    }
}
