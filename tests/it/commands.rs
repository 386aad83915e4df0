//! Tests the commands `run`, `check` and `explain`, and the example in the README.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Finished, Scratch, column, surmise};

const STREAM: &str =
    "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms', k INT, v INT) WITH (idle = 200ms, lateness = 100ms);\n";

/// A program with the stream `s` and these subscriptions.
fn program(subscriptions: &str) -> String {
    format!("{STREAM}{subscriptions}")
}

#[test]
fn a_file_in_any_order_and_format_gives_the_same_bytes() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut events: Vec<_> = (0..5_000).map(|time| (time * 10, rng.u8(..5), rng.u8(..10))).collect();
    let json = |events: &[(i32, u8, u8)]| {
        events.iter().map(|(ts, k, v)| format!("{{\"ts\":{ts},\"k\":{k},\"v\":{v}}}\n")).collect::<String>()
    };
    let ordered = json(&events);
    rng.shuffle(&mut events);
    let csv: String = events.iter().map(|(ts, k, v)| format!("{v},{k},{ts}\r\n")).collect();
    let program = program(
        "CREATE SUBSCRIPTION high AS SELECT k FROM s WHERE v = 9;
         CREATE SUBSCRIPTION rise AS SELECT k, b.v FROM s a NEXT s b WHERE v > a.v + 5 PARTITION BY k WITHIN 1s;
         CREATE SUBSCRIPTION tally AS SELECT COUNT(*) AS n FROM rise WINDOW TUMBLE(1s);",
    );
    let shuffled = json(&events);
    let csv = format!("v,k,ts\r\n{csv}");
    let first = json(&events[..2_000]);
    let second = json(&events[2_000..]);
    let scratch = Scratch::with(&[
        ("p", &program),
        ("a.jsonl", &ordered),
        ("b.jsonl", &shuffled),
        ("c.csv", &csv),
        ("d", &first),
        ("e", &second),
    ]);
    let wanted = scratch.run(&["run", "p", "s=a.jsonl"]);
    assert!(wanted.status == Some(0) && wanted.rows().len() > 900, "{}", wanted.stderr);
    for inputs in [&["s=b.jsonl"][..], &["S=c.csv"], &["s=d", "s=e"]] {
        assert!(scratch.run(&[&["run", "p"], inputs].concat()).stdout == wanted.stdout, "{inputs:?}");
    }
    let only = scratch.run(&["run", "p", "s=a.jsonl", "--only", "TALLY"]).rows();
    assert_eq!(only, wanted.rows().into_iter().filter(|row| row["stream"] == "tally").collect::<Vec<_>>());
}

#[test]
fn a_bad_record_is_named_and_the_rest_is_processed() {
    let events = "{\"ts\":1,\"v\":1}\n\n{\"ts\":2,\"v\":\"many\"}\nnot json\n{\"v\":3}\n{\"ts\":4,\"v\":4}";
    let done = Scratch::with(&[("p", &program("CREATE SUBSCRIPTION q AS SELECT v FROM s")), ("in.jsonl", events)])
        .run(&["run", "p", "s=in.jsonl"]);
    assert_eq!(column(&done.rows(), "v"), json!([1, 4]));
    for cause in [
        "in.jsonl:3: column v: \"many\" is not an INT",
        "in.jsonl:4: the record is not a JSON object",
        "in.jsonl:5: the event has no time",
        "3 bad records",
    ] {
        done.assert_exit(1, cause);
    }
}

#[test]
fn wrong_programs_and_arguments_exit_2() {
    let bad = program(
        "CREATE SUBSCRIPTION q AS SELECT v FROM s WHERE tss > 0;\nCREATE SUBSCRIPTION echo AS SELECT v FROM q;",
    );
    let scratch =
        Scratch::with(&[("bad", &bad), ("p", &program("CREATE SUBSCRIPTION rising AS SELECT v FROM s")), ("in", "")]);
    let checked = scratch.run(&["check", "bad"]);
    checked.assert_exit(2, "bad:2:48");
    checked.assert_exit(2, "did you mean `ts`?");
    assert!(!checked.stderr.contains("echo"), "a reader of the broken statement is not blamed");
    scratch.run(&["run", "bad", "s=in"]).assert_exit(2, "no column `tss`");
    scratch.run(&["run", "p", "s=missing"]).assert_exit(2, "cannot read missing");
    scratch.run(&["run", "p", "rising=in"]).assert_exit(2, "no file can feed it");
    scratch.run(&["run", "p", "s=in", "--only", "risign"]).assert_exit(2, "did you mean `rising`?");
    assert_eq!(scratch.run(&["check", "p"]).status, Some(0));
}

#[test]
fn a_statement_over_its_budget_is_suspended_and_harms_no_other() {
    let program = program(
        "CREATE SUBSCRIPTION greedy AS SELECT a.v FROM s a THEN s b WHERE v < 0 WITHIN 1h;
         CREATE SUBSCRIPTION modest AS SELECT b.v FROM s a NEXT s b WITHIN 1h;",
    );
    let events: String = (0..100).map(|ts| format!("{{\"ts\":{ts},\"v\":1}}\n")).collect();
    let done = Scratch::with(&[("p", &program), ("in", &events)]).run(&["run", "p", "s=in", "--max-runs", "50"]);
    done.assert_exit(1, "`greedy` is suspended: it held more than 50");
    assert_eq!(done.rows().len(), 99);
}

#[test]
fn standard_input_is_live() {
    let program = program("CREATE SUBSCRIPTION alone AS SELECT a.v FROM s a THEN NOT s WITHIN 300ms;");
    let scratch = Scratch::with(&[("p", &program)]);
    let mut child = scratch
        .command(&["run", "p", "s=-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut line = String::new();
    writeln!(input, r#"{{"ts":1000,"v":7}}"#).unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&line).unwrap()["time"],
        "1970-01-01T00:00:01.300Z",
        "silence alone brings the deadline"
    );
    writeln!(input, r#"{{"ts":1100,"v":8}}"#).unwrap();
    drop(input);
    let done = Finished::from(child.wait_with_output().unwrap());
    done.assert_exit(1, "standard input:2: the event is late");
    assert_eq!(done.stdout, "");
}

#[test]
fn explain_shows_what_is_shared() {
    let program = program(
        "CREATE SUBSCRIPTION one AS SELECT b.v FROM s a WHERE k = 1 AND v > 5 THEN s b WHERE v > a.v + 1 WITHIN 1s;
         CREATE SUBSCRIPTION two AS SELECT b.v FROM s a WHERE k = 1 AND 5 < v THEN s b WHERE v > a.v + 2 WITHIN 9s;
         CREATE SUBSCRIPTION \"th\"\"ree\" AS SELECT b.v FROM s a WHERE k = 2 AND v > 5 THEN s b WHERE v > a.v + 3 WITHIN 1s;",
    );
    let scratch = Scratch::with(&[("p", &program)]);
    let text = scratch.run(&["explain", "p"]).stdout;
    for part in [
        "3 subscriptions in 2 clusters, on 1 automaton",
        "hash(k = 1) and range(v from 5)",
        "starts:           one, two\n",
        "heap(v by a.v + $3)",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    let graph = scratch.run(&["explain", "p", "--format", "dot"]).stdout;
    assert!(
        graph.starts_with("digraph")
            && graph.contains(r#"label="one, two, th\"ree";"#)
            && graph.contains("c1 -> a0_0;"),
        "{graph}"
    );
}

#[test]
fn the_readme_shows_its_example_and_the_row_that_it_gives() {
    let readme = include_str!("../../README.md");
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/rebound");
    let done = Finished::from(
        surmise().current_dir(folder).args(["run", "program.cepsl", "quotes=quotes.csv"]).output().unwrap(),
    );
    assert!(readme.contains(include_str!("../../examples/rebound/program.cepsl")));
    // The comparison includes the row's id, which must stay the same from one release to the next.
    assert!(readme.contains(&format!("```json\n{}```", done.stdout)), "{}", done.stdout);
}
