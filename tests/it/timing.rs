//! Tests `DELAY`, `TIMING` and `JOIN`, from files and on a server.

use std::time::SystemTime;

use serde_json::{Value, json};
use surmise_event::{Duration, Timestamp};

use crate::support::{Finished, Scratch, Server, column, eventually, surmise};

/// Runs the example's program on these inputs, and returns its rows.
fn run_example(name: &str, inputs: [&str; 2]) -> Vec<Value> {
    let mut command = surmise();
    command.current_dir(format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR")));
    let done = Finished::from(command.args(["run", "program.cepsl"]).args(inputs).output().unwrap());
    assert_eq!(done.status, Some(0), "{}", done.stderr);
    done.rows()
}

#[test]
fn the_baggage_example_gives_the_verdicts_of_its_readme() {
    let rows = run_example("baggage", ["checkin=checkin.csv", "scans=scans.csv"]);
    assert_eq!(column(&rows, "constraint"), json!(["sorted", null, "screened", null]));
    for row in &rows {
        let [bag, verdict, time] =
            [&row["data"]["bag"], &row["data"]["verdict"], &row["time"]].map(|value| value.as_str().unwrap());
        let line = format!("| `{bag}` | {verdict} | {} |", &time[11..19]);
        assert!(include_str!("../../examples/baggage/README.md").contains(&line), "{line}");
    }
}

#[test]
fn the_intrusion_example_pairs_by_occurrence() {
    let rows = run_example("intrusion", ["seismic=seismic.jsonl", "acoustic=acoustic.jsonl"]);
    assert_eq!((column(&rows, "tremor"), column(&rows, "sound")), (json!(["t1", "t2"]), json!(["s1", "s2"])));
    // The tremor must be a second later than the sound: 0.8 × (1 s − the sound's mean delay of 110 ms).
    assert_eq!([&rows[0]["probability"], &rows[1]["probability"]], [0.9, 0.712]);
}

#[test]
fn explain_shows_the_constraint_graph_of_the_manual() {
    let section = include_str!("../../docs/timing.md").split_once("### Implied constraints").unwrap().1;
    let block = |kind: &str| section.split_once(&format!("```{kind}\n")).unwrap().1.split_once("```").unwrap().0;
    let scratch = Scratch::with(&[("p", block("sql"))]);
    let text = scratch.run(&["explain", "p"]).stdout;
    assert!(text.ends_with(block("text")), "{text}");
    let graph = scratch.run(&["explain", "p", "--format", "dot"]).stdout;
    for edge in [
        r#"t0_0 -> t0_2 [label="10m\nimplied by shipped, cooled", style=dashed];"#,
        r#"t0_0 -> t0_2 [label="30m\nfrom packed", color=grey"#,
    ] {
        assert!(graph.contains(edge), "{graph}");
    }
}

const SENSORS: &str = "
    CREATE STREAM s (
      ts TIMESTAMP FORMAT 'epoch_ms' DELAY BY sensor (
        'fixed' = UNIFORM(1s), 'blurred' = GAUSSIAN(blur BETWEEN 1ms AND 50ms, 2), 'own' = HISTOGRAM(lag BETWEEN 0s AND 1s)),
      sensor TEXT, blur DURATION FORMAT 'ms', lag TEXT);
    CREATE SUBSCRIPTION every AS SELECT sensor FROM s;";

#[test]
fn an_event_with_no_delay_is_refused_with_its_reason() {
    let refused = [
        (r#""sensor":"other""#, "column sensor: 'other' is not listed in the stream's DELAY BY"),
        (r#""blur":5"#, "column sensor: NULL is not listed"),
        (
            r#""sensor":"blurred","blur":51"#,
            "column blur: 51ms is not within the bounds of the stream's DELAY, 1ms to 50ms",
        ),
        (r#""sensor":"blurred""#, "column blur: NULL is not within the bounds"),
        (r#""sensor":"own","lag":"0s TO 2s = 1""#, "is not within the bounds of the stream's DELAY, 0s to 1s"),
        (r#""sensor":"own","lag":"0s TO 1s = 0.9""#, "its chances must sum to 1, but they sum to 0.9"),
        (r#""sensor":"own","lag":"0s TO 1s = NaN""#, "NaN is not a chance"),
        (r#""sensor":"own","lag":"soon""#, "column lag: 'soon' is not a histogram such as"),
    ];
    let valid = [r#""sensor":"fixed""#, r#""sensor":"blurred","blur":50"#, r#""sensor":"own","lag":"0.5s to 1s=1""#];
    let fields = refused.iter().map(|(fields, _)| fields).chain(&valid);
    let events: String = fields.map(|fields| format!("{{\"ts\":1,{fields}}}\n")).collect();
    let scratch = Scratch::with(&[("p", SENSORS), ("in.jsonl", &events)]);
    let done = scratch.run(&["run", "p", "s=in.jsonl"]);
    assert_eq!(column(&done.rows(), "sensor"), json!(["fixed", "blurred", "own"]));

    let server = Server::start(&scratch, &[]);
    server.create(SENSORS);
    server.publish("s", &events);
    assert_eq!(server.await_rows("every", valid.len()), done.rows());
    let letters =
        eventually("the dead letters", || Some(server.dead_letters()).filter(|all| all.len() == refused.len()));
    for ((_, cause), letter) in refused.iter().zip(&letters) {
        done.assert_exit(1, cause);
        assert!(letter["reason"] == "malformed" && letter["cause"].as_str().unwrap().contains(cause), "{letter}");
    }

    let replacement =
        SENSORS.replace("CREATE STREAM", "CREATE OR REPLACE STREAM").replace("UNIFORM(1s)", "UNIFORM(2s)");
    let reply = server.send("POST", "/v1/statements", &replacement);
    assert!(reply.status == 409 && reply.text.contains("delays"), "{}", reply.text);
}

#[test]
fn an_idle_stream_still_gives_its_verdicts_after_a_crash() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(
        "CREATE STREAM seen (ts TIMESTAMP DELAY UNIFORM(1s), who TEXT) WITH (idle = 200ms, lateness = 100ms);
         CREATE STREAM arrived (ts TIMESTAMP DELAY UNIFORM(2s), who TEXT) WITH (idle = 200ms, lateness = 100ms);
         CREATE TIMING missing AS FROM seen a, arrived b PARTITION BY who WITHIN 1h
           REQUIRE soon: b <= a + 3s CONFIDENCE 0.75;
         CREATE TIMING open AS FROM seen a, arrived b PARTITION BY who WITHIN 4s REQUIRE later: b >= a;",
    );
    let sent = Timestamp::from(SystemTime::now());
    server.publish("seen", &format!("{{\"ts\":\"{sent}\",\"who\":\"professor\"}}"));
    drop(server);
    let server = Server::start(&scratch, &[]);
    for (statement, verdict, seconds) in [("missing", "violated", 3), ("open", "unknown", 4)] {
        let rows = server.await_rows(statement, 1);
        let due = sent.plus(Duration::from_secs(seconds));
        assert!(Timestamp::from(SystemTime::now()) > due, "not before its time");
        assert_eq!((column(&rows, "verdict"), &rows[0]["time"]), (json!([verdict]), &json!(due.to_string())));
    }
}

#[test]
fn instances_and_held_events_count_against_the_budget() {
    let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT);
        CREATE TIMING waiting AS FROM s a, s b PARTITION BY k WITHIN 1h REQUIRE soon: b <= a + 1h;
        CREATE SUBSCRIPTION holding AS SELECT k FROM s a JOIN s b PARTITION BY k WITHIN 1h;
        CREATE TIMING brief AS FROM s a, s b PARTITION BY k WITHIN 10s REQUIRE soon: b <= a + 1s;";
    let events: String = (0..100).map(|n| format!("{{\"ts\":{n},\"k\":{n}}}\n")).collect();
    let scratch = Scratch::with(&[("p", program), ("in", &events)]);
    let done = scratch.run(&["run", "p", "s=in", "--max-runs", "30", "--threads", "1"]);
    done.assert_exit(1, "`waiting` is suspended: it held more than 30");
    done.assert_exit(1, "`holding` is suspended: it held more than 30");
    assert_eq!(done.rows().len(), 100);
}

#[test]
fn noisy_tests_of_a_pair_are_one_interval() {
    let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', n INT, level FLOAT NOISE UNIFORM(10));
        CREATE SUBSCRIPTION j AS SELECT a.n FROM s a WHERE n = 3 JOIN s b WHERE level > a.n AND level < 7
        WITHIN 1s CONFIDENCE 0.1;";
    let events = "{\"ts\":0,\"level\":5}\n{\"ts\":1,\"n\":3}\n";
    let rows = Scratch::with(&[("p", program), ("in", events)]).run(&["run", "p", "s=in"]).rows();
    assert_eq!(rows.iter().map(|row| &row["probability"]).collect::<Vec<_>>(), [0.4]);
}
