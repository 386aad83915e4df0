//! Tests what an operator relies on: settings, the data directory, retention, back-pressure, the routing of events to
//! shards, and the demo.

use std::fs;
use std::time::SystemTime;

use serde_json::json;

use crate::support::{Finished, Scratch, Server, column, eventually};

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = "listen = '127.0.0.1:0'\ndata_dir = 'from-file'\nrows = 2\ncolumns = 2\nlog_format = 'json'";
    let scratch = Scratch::with(&[("surmise.toml", file)]);
    let mut command = scratch.command(&["serve", "--config", "surmise.toml", "--rows", "4"]);
    command.env("SURMISE_ROWS", "3").env("SURMISE_COLUMNS", "3");
    let server = Server::of(&scratch, command);
    assert!(server.log().contains(r#""rows":4,"columns":3"#) && scratch.join("from-file").is_dir(), "{}", server.log());
}

#[test]
fn unknown_and_wrong_settings_are_refused() {
    let scratch =
        Scratch::with(&[("typo.toml", "retension = '1d'"), ("wrong.toml", "retention = 7"), ("table.toml", "[rows]")]);
    let serve = |flags: &[&str]| scratch.command(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat());
    let refused =
        |mut command: std::process::Command, cause| Finished::from(command.output().unwrap()).assert_exit(2, cause);
    refused(serve(&["--config", "typo.toml"]), "typo.toml: retension is not a setting; did you mean retention?");
    refused(serve(&["--config", "wrong.toml"]), "expected a duration");
    refused(serve(&["--config", "table.toml"]), "rows takes text or a whole number");
    refused(serve(&["--retention-bytes", "1KB"]), "at least 1.0 MiB");
    refused(serve(&["--log", "verbose"]), "the setting log has `verbose`");
    refused(scratch.command(&["serve", "--listen", "7878"]), "expected a host and a port");
    let mut command = serve(&[]);
    command.env("SURMISE_DATADIR", "x");
    refused(command, "did you mean SURMISE_DATA_DIR?");
    assert!(!scratch.join("surmise-data").exists());
}

#[test]
fn a_data_directory_has_one_process() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    let again =
        |flags: &[&str]| scratch.run(&[&["serve", "--listen", "127.0.0.1:0", "--data-dir", "data"], flags].concat());
    again(&[]).assert_exit(1, "another process is using the data directory data");
    assert_eq!((server.get("/healthz").status, server.stop()), (200, Some(0)));
    again(&["--rows", "200", "--columns", "3"]).assert_exit(2, "1 to 512 cells");
}

const PADDED_PROGRAM: &str = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms', kind TEXT, padding TEXT) WITH (idle = NEVER, lateness = 0s);
                    CREATE SUBSCRIPTION every AS SELECT padding FROM s;
                    CREATE SUBSCRIPTION span AS SELECT a.kind FROM s a WHERE kind = 'first' THEN s b WHERE kind = 'last' WITHIN 1d;";

#[test]
fn retention_bounds_the_directory_and_spares_partial_matches() {
    let scratch = Scratch::with(&[]);
    let flags = ["--retention-bytes", "2MiB", "--rows", "2"];
    let server = Server::start(&scratch, &flags);
    server.create(PADDED_PROGRAM);
    server.publish("s", r#"{"ts":0,"kind":"first"}"#);
    let first_cursor = server.get("/v1/streams/every/events?limit=1").json["next"].as_str().unwrap().to_owned();
    let padding = "x".repeat(1_000);
    for request in 0..400 {
        server.publish("s", &format!("{{\"ts\":{request},\"padding\":\"{padding}\"}}\n").repeat(100));
        // Statements that come and go must not pile up either.
        server
            .create(&format!("CREATE SUBSCRIPTION brief AS SELECT kind FROM s WHERE kind = '{}'", padding.repeat(100)));
        assert_eq!(server.send("DELETE", "/v1/statements/brief", "").status, 204);
    }
    let size = fs::metadata(scratch.join("data/log.redb")).unwrap().len();
    assert!(size < 24 << 20, "{size} bytes remain of 160 MB");
    assert_eq!(server.get(&format!("/v1/streams/every/events?after={first_cursor}")).status, 410);
    drop(server);

    let server = Server::start(&scratch, &flags);
    server.publish("s", "{\"ts\":1000,\"kind\":\"last\"}\n{\"ts\":2000}");
    assert_eq!(column(&server.await_rows("span", 1), "kind"), json!(["first"]));
    assert_eq!(server.get("/v1/statements/every").json["counts"]["rows"], 40_003);
    assert_eq!(server.get("/v1/statements").json["total"], 3);
}

#[test]
fn rows_expire_with_age() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--retention", "100ms"]);
    server.create(PADDED_PROGRAM);
    server.publish("s", r#"{"ts":0}"#);
    eventually("the row", || (server.metric("surmise_rows_total") == 1.0).then_some(()));
    eventually("it to expire", || (server.get("/v1/streams/every/events").json["events"] == json!([])).then_some(()));
    eventually("the space to be free", || (server.metric("surmise_retained_bytes") == 0.0).then_some(()));
}

#[test]
fn a_stream_far_ahead_of_its_partner_is_held_up_and_loses_nothing() {
    assert_held_up("");
}

#[test]
fn the_streams_of_a_statement_that_starts_in_the_past_are_held_up_too() {
    assert_held_up("START FROM EARLIEST");
}

/// Publishes to one stream until back-pressure refuses more, and checks that the other stream releases it. `start` is
/// the subscription's `START FROM` clause.
fn assert_held_up(start: &str) {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--max-waiting-events", "100", "--retention-bytes", "2MiB"]);
    server.create(&format!(
        "CREATE STREAM fast (ts TIMESTAMP FORMAT 'epoch_s', padding TEXT) WITH (idle = NEVER, lateness = 0s);
         CREATE STREAM slow (ts TIMESTAMP FORMAT 'epoch_s') WITH (idle = NEVER, lateness = 1s);
         CREATE SUBSCRIPTION lone AS SELECT f.ts FROM fast f THEN NOT slow WITHIN 1s {start};"
    ));
    let mut sent = 0;
    let refusal = loop {
        let events: String =
            (sent..sent + 200).map(|ts| format!("{{\"ts\":{ts},\"padding\":\"{:200}\"}}\n", "")).collect();
        match server.send("POST", "/v1/streams/fast/events", &events) {
            reply if reply.status == 202 && sent < 100_000 => sent += 200,
            reply => break reply,
        }
    };
    assert_eq!((refusal.status, &refusal.json["error"]), (429, &json!("overloaded")));
    assert_eq!(
        (server.get("/v1/statements/fast").json["held_up_by"].as_str(), server.metric("surmise_streams_held_up")),
        (Some("slow"), 1.0)
    );
    server.publish("slow", r#"{"ts":1000000}"#);
    eventually("every row", || (server.get("/v1/statements/lone").json["counts"]["rows"] == sent - 2).then_some(()));
}

#[test]
fn events_ahead_of_the_clock_cannot_fill_the_memory() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--max-waiting-events", "100", "--rows", "1"]);
    server.create(PADDED_PROGRAM);
    let soon = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() + 3_000_000;
    let events = format!("{{\"ts\":{soon}}}\n").repeat(200);
    server.publish("s", &events);
    eventually("them to wait", || (server.metric("surmise_waiting_events") == 200.0).then_some(()));
    server.publish("s", &events);
    eventually("the others to be refused", || {
        (server.metric("surmise_dead_letters_total{reason=\"future\"}") == 200.0).then_some(())
    });
}

#[test]
fn the_demo_prints_matches_and_leaves_nothing_behind() {
    let scratch = Scratch::with(&[]);
    let server = Server::of(&scratch, scratch.command(&["serve", "--demo", "--listen", "127.0.0.1:0"]));
    eventually("matches of both patterns", || {
        let printed = fs::read_to_string(scratch.join("server.out")).unwrap();
        (printed.contains(r#"{"stream":"rebound""#) && printed.contains(r#"{"stream":"overheating""#)).then_some(())
    });
    assert!(server.rows("overheating")[0]["probability"].as_f64().unwrap() < 1.0);
    let directory = server.log().split("data_dir=").nth(1).unwrap().lines().next().unwrap().to_owned();
    assert!(fs::exists(&directory).unwrap());
    assert_eq!((server.stop(), fs::exists(&directory).unwrap()), (Some(0), false));
}

#[test]
fn a_bad_kafka_option_is_refused_without_its_value() {
    let scratch = Scratch::with(&[("bad.toml", "[kafka_options]\nsasl.password = hunter2")]);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let unanswered = listener.local_addr().unwrap().to_string();
    // Each option is refused before the node connects to a broker.
    for (flags, cause) in [
        (["--kafka-option", "sasl.pasword=hunter2"], "No such configuration property"),
        (["--kafka-option", "security.protocol=hunter2"], "security.protocol is refused"),
        (["--kafka-option", "isolation.level=hunter2"], "exactly-once"),
        (["--kafka-option", "hunter2"], "KEY=VALUE"),
        (["--config", "bad.toml"], "line 2"),
    ] {
        let done = scratch.run(&[&["serve", "--listen", "127.0.0.1:0", "--kafka", &unanswered], &flags[..]].concat());
        done.assert_exit(2, cause);
        assert!(!done.stderr.contains("hunter2"), "{}", done.stderr);
    }
    scratch.run(&["serve", "--kafka-option", "linger.ms=1"]).assert_exit(2, "no brokers");
}

#[test]
fn an_event_goes_only_to_the_shard_whose_gate_it_passes() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "4"]);
    let pair = |key| {
        format!("CREATE SUBSCRIPTION k{key} AS SELECT b.n FROM s a WHERE k = {key} THEN s b WHERE k = {key} WITHIN 1h;")
    };
    let publish = |numbers: std::ops::Range<u64>| {
        server.publish("s", &String::from_iter(numbers.map(|n| format!("{{\"ts\":{n},\"n\":{n},\"k\":{}}}\n", n % 20))))
    };
    let await_counts = |wanted| {
        let counts = || ["surmise_cell_events_total", "surmise_events_unneeded_total"].map(|name| server.metric(name));
        eventually(&format!("the counts {wanted:?}"), || (counts() == wanted).then_some(()));
    };
    server.create("CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', n INT, k INT) WITH (idle = NEVER, lateness = 0s);");
    server.create(&String::from_iter((0..10).map(pair)));
    publish(0..100);
    await_counts([50.0, 50.0]);
    server.create(&pair(15));
    publish(100..200);
    await_counts([105.0, 95.0]);
    // The events after the last row's were dropped at the gates, but they still moved time.
    assert_eq!(column(&server.await_rows("k15", 4), "n"), json!([135, 155, 175, 195]));
    assert_eq!(server.await_rows("k9", 9).len(), 9);
}
