//! Tests statements that exceed their budgets, and statements that are paused and resumed.

use serde_json::{Value, json};

use crate::support::{Scratch, Server, column, eventually};

const STREAM: &str =
    "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT, n INT) WITH (idle = NEVER, lateness = 0s);";
/// A pattern whose runs grow exponentially. Each subset of the events has a sum of its own, so no two runs can merge.
const EXPLODING_PATTERN: &str = "CREATE SUBSCRIPTION bomb AS SELECT COUNT(b) AS n
    FROM s a THEN ANY s b+ THEN ANY s c WHERE n < -SUM(b.n * b.n * b.n) PARTITION BY k WITHIN 1d";
const NEIGHBOURS: &str = "
    CREATE SUBSCRIPTION pairs AS SELECT a.n FROM s a THEN ANY s b WHERE n > a.n PARTITION BY k WITHIN 5s;
    CREATE SUBSCRIPTION sums AS SELECT SUM(n) AS n FROM s WINDOW TUMBLE(10s);";

fn events(times: std::ops::Range<i64>) -> String {
    times.map(|ts| format!("{}\n", json!({"ts": ts, "k": 1, "n": ts * 7_919 % 10_007}))).collect()
}

/// Pauses or resumes a statement, and returns what the server then shows of it.
fn apply_action(server: &Server, name: &str, action: &str) -> Value {
    assert_eq!(server.send("POST", &format!("/v1/statements/{name}/{action}"), "").status, 204);
    server.get(&format!("/v1/statements/{name}")).json
}

#[test]
fn a_pattern_that_explodes_is_suspended_and_its_neighbours_rows_stay_the_same() {
    let scratch = Scratch::with(&[("alone", &[STREAM, NEIGHBOURS].concat()), ("s.jsonl", &events(0..200))]);
    let wanted = scratch.run(&["run", "alone", "s=s.jsonl"]).rows();
    let server = Server::start(&scratch, &["--max-runs", "20000"]);
    server.create(
        &[
            STREAM,
            NEIGHBOURS,
            EXPLODING_PATTERN,
            ";",
            &EXPLODING_PATTERN.replace("bomb", "modest"),
            " BUDGET (runs = 500)",
        ]
        .concat(),
    );
    let await_suspension = |name: &str, limit: &str| {
        let shown = || server.get(&format!("/v1/statements/{name}")).json;
        let shown = eventually("the suspension", || Some(shown()).filter(|shown| shown["status"] == "suspended"));
        assert!(
            shown["reason"].as_str().unwrap().contains(limit) && shown["counts"]["partial_matches"] == 0,
            "{shown}"
        );
    };
    server.publish("s", &events(0..100));
    await_suspension("bomb", "more than 20000 partial");
    await_suspension("modest", "more than 500 partial");
    assert_eq!(
        [&apply_action(&server, "bomb", "resume")["status"], &apply_action(&server, "pairs", "resume")["status"]],
        ["running"; 2]
    );
    server.publish("s", &(events(100..200) + r#"{"ts":1000}"#));
    await_suspension("bomb", "more than 20000 partial");

    for name in ["pairs", "sums"] {
        let mut wanted: Vec<_> = wanted.iter().filter(|row| row["stream"] == name).cloned().collect();
        let mut found = server.await_rows(name, wanted.len());
        wanted.sort_by_key(|row| row["id"].to_string());
        found.sort_by_key(|row| row["id"].to_string());
        assert!(wanted.len() >= 20 && found == wanted, "{name}");
    }
}

#[test]
fn a_statements_own_budget_holds_in_a_file_too() {
    let program = |clause: &str| {
        format!(
            "{STREAM} CREATE SUBSCRIPTION q AS SELECT a.n FROM s a THEN ANY s b PARTITION BY k WITHIN 1d {clause};
                 CREATE SUBSCRIPTION w AS SELECT COUNT(*) AS n FROM s PARTITION BY ts WINDOW TUMBLE(1d) {clause}"
        )
    };
    for (clause, status, cause) in [
        ("BUDGET (rows = 10)", 1, "more than 10 rows"),
        ("BUDGET (runs = 30, rows = 100)", 1, "`w` is suspended: it held more than 30"),
        ("BUDGET (runs = 1000)", 0, ""),
        ("BUDGET (runs = 0)", 2, "from 1"),
    ] {
        let scratch = Scratch::with(&[("p", &program(clause)), ("s.jsonl", &events(0..50))]);
        scratch.run(&["run", "p", "s=s.jsonl", "--threads", "2"]).assert_exit(status, cause);
    }
}

#[test]
fn listed_values_and_repeated_events_count_against_the_budget() {
    for query in [
        "LIST(n) AS l FROM s WINDOW TUMBLE(1d)",
        "LIST(n) AS l FROM s WINDOW SESSION(1h)",
        "COUNT(DISTINCT n) AS c FROM s WINDOW HOP(1d, 20s)",
        "a.n FROM s a WHERE n = 0 NEXT s b+ NEXT s c WHERE n < 0 WITHIN 1d",
    ] {
        for (runs, status, cause) in [(30, 1, "more than 30"), (60, 0, "")] {
            let program = format!("{STREAM} CREATE SUBSCRIPTION q AS SELECT {query} BUDGET (runs = {runs})");
            let scratch = Scratch::with(&[("p", &program), ("s.jsonl", &events(0..50))]);
            scratch.run(&["run", "p", "s=s.jsonl"]).assert_exit(status, cause);
        }
    }
}

#[test]
fn a_paused_statement_sees_nothing_and_a_model_keeps_what_it_learned() {
    let scratch = Scratch::with(&[]);
    let flags = ["--rows", "2"];
    let mut server = Server::start(&scratch, &flags);
    server.create(&format!(
        "{STREAM} CREATE SUBSCRIPTION times AS SELECT ts, CAST(ts > TIMESTAMP '1970-01-01T00:00:15Z' AS INT) AS later FROM s;
         CREATE MODEL m AS FROM s PARTITION BY k VARIABLE v (a, b) FROM 'a' LEARN PREDICT v;"
    ));
    server.publish("s", &(events(0..3) + r#"{"ts":5}"#));
    server.await_rows("m", 3);
    for name in ["times", "m", "m"] {
        assert_eq!(apply_action(&server, name, "pause")["status"], "paused");
    }
    server.publish("s", &(events(10..13) + r#"{"ts":15}"#));
    assert_eq!(server.stop(), Some(0));
    server = Server::start(&scratch, &flags);
    server.get("/v1/models/m?key=1").assert_refused(409, "is paused");
    assert_eq!(["times", "m"].map(|name| apply_action(&server, name, "resume")["status"].clone()), ["running"; 2]);
    server.publish("s", &(events(20..22) + r#"{"ts":25}"#));

    assert_eq!(column(&server.await_rows("times", 7), "later"), json!([0, 0, 0, 0, 1, 1, 1]));
    server.await_rows("m", 5);
    assert_eq!(server.get("/v1/models/m?key=1").json["belief"]["steps"], 5);
    server.send("POST", "/v1/statements/s/pause", "").assert_refused(409, "is a stream");
}
