//! Tests `RECOVERY` on a server, its examples, and `surmise tune`.

use serde_json::{Value, json};

use crate::support::{ExampleRows, Scratch, Server, eventually};

/// The successive values of a statement's column, without `unknown` and without consecutive repeats.
fn phases(rows: &ExampleRows, stream: &str, column: &str) -> Vec<Value> {
    let mut values = rows.column(stream, column).as_array().unwrap().clone();
    values.retain(|value| value != "unknown");
    values.dedup();
    values
}

#[test]
fn the_twice_example_follows_the_modes() {
    let modes = ["a_stuck", "normal", "b_stuck", "skewed", "a_stuck", "skewed", "b_stuck", "normal"];
    assert_eq!(ExampleRows::of("twice").column("changes", "mode"), json!(modes));
    let table = ExampleRows::command("twice", "surmise tune").stdout;
    assert!(include_str!("../../examples/twice/README.md").contains(&table), "{table}");
}

#[test]
fn the_airspeed_example_raises_no_stall_alarm_for_an_iced_tube() {
    let rows = ExampleRows::of("airspeed");
    assert_eq!(phases(&rows, "speeds", "mode"), ["normal", "pitot_iced", "normal", "gps_lost", "normal"]);
    assert_eq!(rows.column("raw_stall", "verdict"), json!(["satisfied", "violated", "satisfied"]));
    assert_eq!(rows.column("stall", "verdict"), json!(["satisfied"]));
}

const PROGRAM: &str = "
    CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', unit TEXT, a FLOAT, b FLOAT) WITH (idle = NEVER, lateness = 1s);
    CREATE RECOVERY r AS INPUT a = LATEST(s.a), b = LATEST(s.b) PARTITION BY unit ERROR b - a
      SIGNATURE normal: 0, low: 10 CORRECT a = b, high: -10 WINDOW ROWS(1) THRESHOLD 0.8";
const RECORDING: &str = "ts,unit,a,b\n1,u,5,5\n2,u,5,5\n3,u,0,10\n4,u,0,10\n5,u,10,0\n6,u,0,5\n";

#[test]
fn ticks_are_counted_by_status() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(PROGRAM);
    server.publish("s", &format!("{RECORDING}99,,,\n"));
    assert_eq!(server.await_rows("r", 6)[2]["data"]["a"], 10.0);
    let count = |status| server.metric(&format!("surmise_recovery_ticks_total{{status=\"{status}\"}}"));
    let counts = || ["normal", "recovered", "unrecoverable", "unknown"].map(count);
    eventually("the counts", || (counts() == [2.0, 2.0, 1.0, 1.0]).then_some(()));
}

#[test]
fn tune_scores_each_window_and_says_what_is_wrong() {
    let truth = "ts,unit,mode\n1,u,normal\n3,u,LOW\n5,u,high\n";
    let scratch = Scratch::with(&[
        ("p", PROGRAM),
        ("s.csv", RECORDING),
        ("truth.csv", truth),
        ("other.csv", "ts,unit,mode\n1,v,low\n"),
    ]);
    let tune = |flags: &str| scratch.run(&Vec::from_iter("tune p s=s.csv".split(' ').chain(flags.split(' '))));
    let scores = tune("--truth truth.csv --windows 1,2 --thresholds 0.8 --json").rows();
    let scores: Vec<_> = scores.iter().map(|row| [&row["accuracy"], &row["response_seconds"]]).collect();
    assert_eq!(json!(scores), json!([[5.0 / 6.0, 0.0], [0.5, 2.0 / 3.0]]));

    tune("--truth other.csv").assert_exit(2, "no tick has a true mode");
    tune("--truth truth.csv --mode-column label").assert_exit(2, "--mode-column");
    tune("--truth truth.csv --only s").assert_exit(2, "there is no RECOVERY `s`");
    tune("--truth truth.csv --thresholds 2").assert_exit(2, "from 0 to 1");
}
