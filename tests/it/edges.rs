//! Tests edge filtering with real `surmise edge` processes and a real server, and the pipeline example.

use std::fs::File;
use std::io::Write;
use std::process::{Child, ChildStdin, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{ExampleRows, Finished, Gauges, Scratch, Server, column, eventually};

const STREAM: &str = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', o TEXT, x FLOAT NOISE GAUSSIAN(1))";
const MONITOR: &str = "CREATE MONITOR m AS FROM s VALUE x PER o REQUIRE near: 'a' - 'b' BETWEEN -10 AND 10;";

/// All the messages that the edge controller has sent to the stream's edges.
fn messages(server: &Server, stream: &str) -> Vec<Value> {
    server.read_pages(&format!("/v1/streams/{stream}/filters"), &mut String::new())
}

/// Waits for the first message of this kind whose version is greater than `after`.
#[track_caller]
fn await_message(server: &Server, kind: &str, after: &Value) -> Value {
    let is_wanted = |message: &Value| message["kind"] == kind && message["version"].as_u64() > after.as_u64();
    eventually(kind, || messages(server, "s").into_iter().find(is_wanted))
}

#[test]
fn filters_change_no_row_across_restarts_of_either_side() {
    let scratch = Scratch::with(&[]);
    let mut server = Server::start(&scratch, &[]);
    server.create(&Gauges::program("gauges"));
    let mut gauges = Gauges::start(&server);
    gauges.run_rounds(&server, 50);
    gauges.restart_edge(0);
    gauges.run_rounds(&server, 50);

    let address = server.url.trim_start_matches("http://").to_owned();
    drop(server);
    gauges.feed();
    server = Server::of(&scratch, scratch.command(&["serve", "--listen", &address, "--data-dir", "data"]));
    gauges.run_rounds(&server, 50);
    gauges.restart_edge(1);
    gauges.run_rounds(&server, 20);

    gauges.assert_no_row_differs(&server);
    assert!(gauges.arrived < gauges.taken() * 9 / 10, "{} of {} arrived", gauges.arrived, gauges.taken());
    let kinds: Vec<_> = messages(&server, "gauges").iter().map(|message| message["kind"].to_string()).collect();
    let count = |kind: &str| kinds.iter().filter(|found| found.contains(kind)).count();
    assert!(count("probe") > 10 && count("withdraw") == 2 && count("unanswered") == 0, "{kinds:?}");
    assert!(gauges.finish().contains("readings taken and"));
}

#[test]
fn a_probe_with_no_answer_and_a_dead_edge_are_reported() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&format!("{STREAM} WITH (heartbeat = 1s, lateness = 1m); {MONITOR}"));
    let version = await_message(&server, "withdraw", &json!(0))["version"].clone();
    let publish_as_edge = |o: &str, ts: u64, x: i32, version: &Value| {
        let status = json!({"id": o, "version": version, "taken": ts * 100});
        server.publish("s", &json!({"ts": ts, "o": o, "x": x, "$edge": status}).to_string());
    };
    publish_as_edge("b", 1, 0, &version);
    publish_as_edge("a", 1, 0, &version);
    let filter = await_message(&server, "filter", &version);
    let [low, high] = [0, 1].map(|end| filter["region"]["x"][end].as_f64().unwrap());
    assert!(low > -5.0 && low < -4.99 && high < 5.0 && high > 4.99, "{filter}");

    publish_as_edge("a", 2, 30, &json!(filter["version"].as_u64().unwrap() + 1));
    let probe = await_message(&server, "probe", &filter["version"]);
    assert_eq!(
        (&probe["edge"], &probe["object"], &probe["from"]),
        (&json!("b"), &json!({"o": "b"}), &json!(2_000_000))
    );
    assert_eq!(await_message(&server, "unanswered", &version)["edge"], "b");
    await_message(&server, "silent", &version);
    publish_as_edge("b", 3, 0, &probe["version"]);
    assert_eq!(await_message(&server, "back", &version)["edge"], "b");
    eventually("the metric", || {
        (server.metric("surmise_edge_messages_total{kind=\"unanswered\"}") == 1.0).then_some(())
    });
}

/// Starts an edge of the stream `s`, and returns it with its standard input.
fn spawn_edge(scratch: &Scratch, server: &Server) -> (Child, ChildStdin) {
    let mut command = scratch.command(&["edge", "s", "--server", &server.url, "--state", "state"]);
    let mut edge = command.env("NO_PROXY", "*").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let input = edge.stdin.take().unwrap();
    (edge, input)
}

#[test]
fn a_filtered_stream_does_not_go_idle_and_delays_no_verdict() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&format!(
        "{STREAM} WITH (idle = 1s, heartbeat = 1h, lateness = 5s);
         CREATE MONITOR m AS FROM s VALUE x PER o REQUIRE low: EACH BETWEEN 0 AND 10;
         CREATE SUBSCRIPTION hourly AS SELECT COUNT(*) AS n FROM m WINDOW TUMBLE(1h);"
    ));
    let (mut edge, mut input) = spawn_edge(&scratch, &server);
    let mut ts = 0;
    let mut measure_until = |what, x: i32, is_done: &dyn Fn() -> bool| {
        eventually(what, || {
            ts += 1;
            writeln!(input, "{}\n{}", json!({"ts": ts, "o": "a", "x": x}), json!({"ts": 4e9, "o": "a", "x": x}))
                .unwrap();
            is_done().then_some(())
        });
    };
    let is_lasting = |message: &Value| message["until"].as_i64() > Some(3_600_000_000);
    measure_until("a filter", 5, &|| messages(&server, "s").iter().any(is_lasting));
    let watermark = || server.get("/v1/statements/s").json["time_mark"].clone();
    let [before, after] = [(); 2].map(|()| {
        std::thread::sleep(std::time::Duration::from_millis(1_500));
        watermark()
    });
    assert_eq!(before, after, "time went on without the sensor");
    measure_until("the verdict", 50, &|| server.rows("m").len() == 2);
    assert!(ts < 3_600, "it took a heartbeat");
    assert!(server.dead_letters().iter().all(|letter| letter["reason"] == "future"));
    drop(input);
    assert!(edge.wait().unwrap().success());
}

#[test]
fn readings_are_saved_while_the_node_hangs() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(STREAM);
    let (mut edge, mut input) = spawn_edge(&scratch, &server);
    writeln!(input, "{{\"ts\":0}}").unwrap();
    server.await_rows("s", 1);
    server.signal(Signal::SIGSTOP);
    for ts in 1..=20 {
        writeln!(input, "{{\"ts\":{ts}}}").unwrap();
        let is_saved = || std::fs::read_to_string(scratch.join("state")).unwrap().contains(&format!(":{ts}}}"));
        eventually("the reading to be saved", || is_saved().then_some(()));
    }
    edge.kill().unwrap();
    edge.wait().unwrap();
    server.signal(Signal::SIGCONT);
    let (mut edge, _) = spawn_edge(&scratch, &server);
    assert!(edge.wait().unwrap().success());
    let times = std::collections::BTreeSet::from_iter(server.rows("s").iter().map(|event| event["ts"].as_u64()));
    assert_eq!(times.len(), 21);
}

#[test]
fn a_new_constraint_or_reader_withdraws_the_filters() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let reason = || server.get("/v1/streams/s/edge").json["reason"].clone();
    server.create(STREAM);
    assert_eq!(reason(), "no monitor reads it");
    let mut version = json!(0);
    for (statement, is_filtered) in [
        (MONITOR, true),
        ("CREATE MONITOR n AS FROM s VALUE x PER o REQUIRE low: EACH BETWEEN 0 AND 1", true),
        ("CREATE SUBSCRIPTION mean AS SELECT AVG(x) AS x FROM s WINDOW TUMBLE(1m)", false),
    ] {
        server.create(statement);
        version = await_message(&server, "withdraw", &version)["version"].clone();
        assert_eq!(reason().is_null(), is_filtered);
    }
    assert!(reason().as_str().unwrap().contains("thinning = ALWAYS"));
}

#[test]
fn an_edge_says_what_is_wrong() {
    let scratch = Scratch::with(&[
        ("in", "{\"ts\":1,\"o\":\"a\",\"x\":1}\nts,o\n{\"ts\":2,\"x\":\"hot\"}\n"),
        ("state", "{\"format\":2}"),
    ]);
    let server = Server::start(&scratch, &[]);
    server.create(STREAM);
    let edge = |arguments: &[&str]| {
        let mut command = scratch.command(&[&["edge", "--server", &server.url], arguments].concat());
        Finished::from(command.env("NO_PROXY", "*").stdin(File::open(scratch.join("in")).unwrap()).output().unwrap())
    };
    edge(&["t"]).assert_exit(2, "`t`");
    edge(&["s", "--state", "state"]).assert_exit(2, "it has format 2");
    let done = edge(&["s"]);
    for cause in ["since no monitor reads it", "standard input:2:", "\"hot\" is not a FLOAT", "2 bad records"] {
        done.assert_exit(1, cause);
    }
    assert_eq!(server.rows("s").len(), 1);
}

#[test]
fn the_pipeline_example_finds_the_leak() {
    let rows = ExampleRows::of("pipeline");
    assert_eq!(rows.column("pipe", "constraint"), json!(["safe", "safe", "drop", "drop", "safe"]));
    assert_eq!(rows.times("leak"), ["09:01:27"]);
}

#[test]
fn the_pipeline_examples_gauges_get_filters() {
    let scratch = Scratch::with(&[]);
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pipeline");
    let server = Server::start(&scratch, &[]);
    server.create(&std::fs::read_to_string(format!("{folder}/program.cepsl")).unwrap());
    // An edge that starts before the controller has taken the stream up is probed first, which takes seconds.
    eventually("the first withdrawal", || messages(&server, "gauges").pop());
    let edges = [["inlet", "900", "60"], ["outlet", "890", "60"]].map(|arguments| {
        let mut gauge = std::process::Command::new(format!("{folder}/gauge"))
            .args(arguments)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut edge = scratch.command(&["edge", "gauges", "--server", &server.url]);
        let edge =
            edge.env("NO_PROXY", "*").stdin(gauge.stdout.take().unwrap()).stderr(Stdio::piped()).spawn().unwrap();
        (gauge, edge)
    });
    for (mut gauge, edge) in edges {
        Finished::from(edge.wait_with_output().unwrap()).assert_exit(0, "60 readings taken");
        assert!(gauge.wait().unwrap().success());
    }
    assert_eq!(column(&server.await_rows("pipe", 3), "verdict"), json!(["satisfied", "satisfied", "satisfied"]));
    assert!(messages(&server, "gauges").iter().any(|message| message["kind"] == "filter"));
}
