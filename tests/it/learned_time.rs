//! Tests a server whose streams have no `lateness` or `idle`, at a person's pace. The simulator tests the rules
//! themselves.

use std::collections::BTreeSet;
use std::thread::{scope, sleep};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use surmise_event::Timestamp;

use crate::support::{EveryKind, Finished, Scratch, Server, eventually};

/// Each example's inputs.
const EXAMPLES: [(&str, &str); 13] = [
    ("airspeed", "pitot=pitot.csv gps=gps.csv forecast=forecast.csv"),
    ("assembly", "reads=reads.csv"),
    ("baggage", "checkin=checkin.csv scans=scans.csv"),
    ("fulfilment", "orders=orders.csv payments=payments.csv deliveries=deliveries.csv"),
    ("health", "patients=patients.csv checkups=checkups.csv"),
    ("intrusion", "seismic=seismic.jsonl acoustic=acoustic.jsonl"),
    ("pipeline", "gauges=gauges.csv"),
    ("rebound", "quotes=quotes.csv"),
    ("room", "signals=signals.csv samples=samples.csv projector=projector.csv"),
    ("sector", "moves=moves.csv"),
    ("stocks", "days=days.csv"),
    ("twice", "sa=a.csv sb=b.csv"),
    ("warning", "steps=steps.csv"),
];

const UNPAID: &str = "CREATE STREAM orders (ts TIMESTAMP, id INT); CREATE STREAM payments (ts TIMESTAMP, id INT);
    CREATE SUBSCRIPTION unpaid AS SELECT o.id FROM orders o THEN NOT payments FOR 15m PARTITION BY id;";

fn run_client(scratch: &Scratch, server: &Server, arguments: &[&str]) -> Finished {
    scratch.command(arguments).env("SURMISE_SERVER", &server.url).output().unwrap().into()
}

fn in_history(seconds: i64) -> Timestamp {
    Timestamp::clamped((1_700_000_000 + seconds) * 1_000_000)
}

fn event_in(seconds: i64) -> String {
    let time = Timestamp::from(SystemTime::now()).plus(surmise_event::Duration::from_secs(seconds));
    format!("{{\"ts\":\"{time}\",\"id\":1}}\n")
}

fn assert_example_gives_the_rows_of_run(example: &str, inputs: &str) {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let in_folder = |arguments: &[&str]| {
        let mut command = scratch.command(arguments);
        command.current_dir(format!("{}/examples/{example}", env!("CARGO_MANIFEST_DIR")));
        let finished = Finished::from(command.env("SURMISE_SERVER", &server.url).output().unwrap());
        assert_eq!(finished.status, Some(0), "{example}: {}", finished.stderr);
        finished
    };
    let wanted = in_folder(&Vec::from_iter(["run", "program.cepsl"].into_iter().chain(inputs.split(' ')))).rows();
    in_folder(&["apply", "program.cepsl"]);
    for (index, input) in inputs.split(' ').enumerate() {
        sleep(Duration::from_secs(if index == 0 { 0 } else { 10 }));
        in_folder(&["publish", input, "--complete"]);
    }
    let names = BTreeSet::from_iter(wanted.iter().map(|row| row["stream"].as_str().unwrap()));
    let all = || Vec::from_iter(names.iter().flat_map(|name| server.rows(name)));
    let found = eventually(example, || Some(all()).filter(|rows| rows.len() >= wanted.len()));
    assert_eq!(EveryKind::sorted(found), EveryKind::sorted(wanted), "{example}");
    assert_eq!(server.dead_letters(), [] as [Value; 0], "{example}");
}

#[test]
fn every_example_gives_the_rows_of_run_when_its_files_are_published_ten_seconds_apart() {
    let folders = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let programs = folders.filter(|folder| folder.as_ref().unwrap().path().join("program.cepsl").exists());
    assert_eq!(programs.count(), EXAMPLES.len());
    scope(|scope| {
        for (example, inputs) in EXAMPLES {
            scope.spawn(move || assert_example_gives_the_rows_of_run(example, inputs));
        }
    });
}

#[test]
fn files_of_several_streams_are_merged_by_time_and_a_complete_history_closes() {
    let line = |id: i64, delay| format!("{{\"ts\":\"{}\",\"id\":{id}}}\n", in_history(60 * id + delay));
    let orders = String::from_iter((0..60_000).map(|id| line(id, 0)));
    let payments = String::from_iter((0..59_999).rev().filter(|&id| id != 500).map(|id| line(id, 30)));
    let scratch = Scratch::with(&[("o.jsonl", &orders), ("p.jsonl", &payments)]);
    // So few events may wait that a whole file before the other would be held up.
    let server = Server::start(&scratch, &["--max-waiting-events", "40000"]);
    server.create(UNPAID);
    let published = run_client(&scratch, &server, &["publish", "orders=o.jsonl", "payments=p.jsonl", "--complete"]);
    assert_eq!(published.stdout, "published 60000 events to orders\npublished 59998 events to payments\n");
    let ids = Vec::from_iter(server.await_rows("unpaid", 2).iter().map(|row| row["data"]["id"].clone()));
    assert_eq!(ids, [500, 59_999]);

    let again = run_client(&scratch, &server, &["publish", "orders", "o.jsonl", "--json"]);
    again.assert_exit(1, "60000 events came after the stream's time had passed");
    assert_eq!(again.rows(), [json!({"accepted": 60_000, "rejected": 0, "late": 60_000})]);
    assert_eq!(server.publish("orders", &event_in(0))["late"], Value::Null, "live events may follow");
    run_client(&scratch, &server, &["publish", "orders=o.jsonl", "p.jsonl"]).assert_exit(2, "name the stream");
}

#[test]
fn a_complete_history_closes_nothing_in_the_future_unless_it_is_final() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(UNPAID);
    let publish = |stream: &str, flag: &str, body: &str| {
        let answer = server.send("POST", &format!("/v1/streams/{stream}/events?{flag}=true"), body);
        assert!(answer.status == 202 && answer.json["late"].is_null(), "{}", answer.text);
    };
    publish("payments", "complete", "");
    publish("orders", "complete", &[event_in(-1_200), event_in(-600), event_in(3_000)].concat());
    assert_eq!(server.await_rows("unpaid", 1).len(), 1);
    publish("payments", "final", "");
    publish("orders", "final", &event_in(-60));
    assert_eq!(server.await_rows("unpaid", 4).len(), 4);
    assert_eq!(server.get("/v1/statements/orders").json["time"]["is_complete"], true);
}

#[test]
fn a_large_body_may_be_in_any_order() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(
        "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT);
         CREATE SUBSCRIPTION tally AS SELECT COUNT(*) AS n FROM s WINDOW TUMBLE(7d);",
    );
    // The first key's events are in order, and more than a watch holds.
    let pad = "x".repeat(200);
    let line = |k, second: u64| format!("{{\"ts\":{},\"k\":{k},\"pad\":\"{pad}\"}}\n", 1_700_000_000 + second);
    let body = String::from_iter((0..90_000).map(|second| line(0, second)).chain([line(1, 0)]));
    let answer = server.send("POST", "/v1/streams/s/events?complete=true", &body);
    assert_eq!(answer.json["accepted"], 90_001);
    assert_eq!(server.await_rows("tally", 1)[0]["data"]["n"], 90_001);
}

#[test]
fn a_stream_says_what_it_has_learned_and_what_it_waits_for() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(UNPAID);
    server.publish("orders", &event_in(0));
    server.publish("orders", &event_in(-40));
    server.publish("payments", &event_in(-50));
    let answer = server.publish("payments", &event_in(600));
    assert!(answer["ahead"] == 1 && answer["warnings"][0].as_str().unwrap().contains("600 s ahead"), "{answer}");
    let time_of = |name| server.get(&format!("/v1/statements/{name}")).json["time"].clone();
    let is_near = |value: &Value, seconds: f64| value.as_f64().is_some_and(|value| (value - seconds).abs() < 5.0);

    let payments = eventually("a fast clock", || {
        Some(time_of("payments")).filter(|it| is_near(&it["clock_ahead_seconds"], 600.0))
    });
    assert!(is_near(&payments["delay_seconds"], 50.0), "{payments}");
    // A stream that has no time yet waits for the other one too.
    let waits_behind = |it: &Value| it["waits_for"]["stream"] == "payments" && it["behind_seconds"].is_number();
    let orders = eventually("time to move", || Some(time_of("orders")).filter(waits_behind));
    assert!(is_near(&orders["lateness_seconds"], 41.0) && orders["lateness_is_learned"] == true, "{orders}");
    assert!(orders["behind_seconds"].as_f64().unwrap() > 50.0, "{orders}");
    let shown = run_client(&scratch, &server, &["show", "orders"]).stdout;
    assert!(shown.contains("s, learned") && shown.contains("waits for        the stream payments"), "{shown}");
    let (id, other) = (&orders["stream_id"], &payments["stream_id"]);
    assert!(server.metric(&format!("surmise_stream_lateness_seconds{{stream_id=\"{id}\"}}")) > 36.0);
    let held = format!("surmise_stream_time_held{{by=\"{other}\",cause=\"stream\",stream_id=\"{id}\"}}");
    assert_eq!(server.metric(&held), 1.0);
    assert!(server.log().contains("ahead of this node's clock"));
}

#[test]
fn a_publish_counts_the_events_that_an_explicit_lateness_makes_late() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s') WITH (lateness = 5s)");
    assert_eq!(server.publish("s", "{\"ts\":100}\n{\"ts\":95}\n{\"ts\":94}")["late"], 1);
    let answers = [0, 1].map(|_| server.publish_with_key("s", "key", "{\"ts\":90}\n{\"ts\":91}").json);
    assert!(answers[0]["late"] == 2 && answers[0] == answers[1], "{answers:?}");
    eventually("the dead letters", || (server.dead_letters().len() == 3).then_some(()));
}
