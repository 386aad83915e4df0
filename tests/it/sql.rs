//! Tests `MATCH_RECOGNIZE` in every mode. `conformance` checks `surmise run` against the cases' expected rows.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{LiveCase, Scratch, Server, eventually};

const STREAM: &str = "CREATE STREAM s (ts TIMESTAMP, k TEXT, n INT, x FLOAT);";

/// The cases without `$`, as one program. `FORGET AFTER` ends each partition on a server, as the end of a file does.
fn cases_for_a_server() -> (LiveCase, usize) {
    let mut all = LiveCase { name: "sql".to_owned(), program: String::new(), inputs: Vec::new() };
    let mut expected_rows = 0;
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/sql")).unwrap();
    for (number, folder) in folders.map(|folder| folder.unwrap().path()).enumerate() {
        let mut case = LiveCase::read(&folder);
        if case.program.contains('$') {
            continue;
        }
        let ending =
            if case.program.contains("WITHIN") && !case.program.contains("NEXT(") { "" } else { " FORGET AFTER 1d" };
        let program = format!("{}{ending};\n", case.program.trim_end().trim_end_matches(';'));
        all.program += &program
            .replace("STREAM s ", &format!("STREAM s{number} "))
            .replace("FROM s ", &format!("FROM s{number} "))
            .replace("SUBSCRIPTION m ", &format!("SUBSCRIPTION m{number} "));
        let mut events = case.inputs.remove(0).1;
        events.sort_by_key(|event| event.parse::<Value>().unwrap()["ts"].as_str().map(str::to_owned));
        all.inputs.push((format!("s{number}"), events));
        expected_rows += fs::read_to_string(folder.join("expected.jsonl")).unwrap().lines().count();
    }
    (all, expected_rows)
}

#[test]
fn the_cases_give_the_rows_of_run_on_a_grid_across_a_snapshot_and_a_kill() {
    let (case, expected_rows) = cases_for_a_server();
    let rows = case.rows_of_run(&case.program, &["--threads", "1"]);
    assert_eq!(rows.iter().filter(|row| row["time"].as_str().unwrap() < "2026-04-15").count(), expected_rows);
    assert!(case.rows_of_run(&case.program, &["--threads", "4"]) == rows);
    let (scratch, grid) = (Scratch::with(&[]), ["--rows", "3", "--columns", "2"]);
    let (program, server) = (case.live_program(""), Server::start(&scratch, &grid));
    server.create(&program);
    case.publish_half(&server, false);
    assert_eq!(server.stop(), Some(0));
    let server = Server::start(&scratch, &grid);
    case.publish_half(&server, true);
    drop(server);
    case.assert_rows_of_run(&Server::start(&scratch, &grid), &program);
}

#[test]
fn a_server_refuses_the_end_anchor_and_shows_each_variable() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k TEXT, n INT) WITH (idle = NEVER, lateness = 0s)");
    let statement = |pattern: &str| {
        format!(
            "CREATE SUBSCRIPTION m AS SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k MEASURES SUM(n) AS total
             AFTER MATCH SKIP TO FIRST low PATTERN ({pattern}) DEFINE low AS n < 5, high AS n > 5)"
        )
    };
    let refusal = server.send("POST", "/v1/statements", &statement("low high $"));
    assert!(refusal.status == 400 && refusal.text.contains("a live stream has no end"), "{}", refusal.text);
    server.create(&statement("low other? high"));
    server.publish("s", "ts,k,n\n1,,1\n2,,5\n3,,9\n4,a,2\n9,b,7\n");
    let rows = server.await_rows("m", 1);
    assert_eq!(rows[0]["data"], json!({"k": null, "total": 15}));
    let lineage = server.get(&format!("/v1/streams/m/events/{}/lineage", rows[0]["id"].as_str().unwrap())).json;
    assert!(["LOW", "OTHER", "HIGH"].iter().all(|label| lineage.to_string().contains(label)), "{lineage}");
    let wanted = json!([["LOW", 1, "n < 5", 2, 0], ["OTHER", null, null, 1, 1], ["HIGH", 2, "n > 5", 1, 1]]);
    eventually("the step counts", || {
        let steps = server.get("/v1/statements/m/steps").json["steps"].as_array()?.clone();
        let fields = |step: &Value| ["name", "need", "condition", "events", "waiting"].map(|name| step[name].clone());
        (json!(Vec::from_iter(steps.iter().map(fields))) == wanted).then_some(())
    });
    eventually("the metric", || (server.metric("surmise_stalled_skips_total") == 1.0).then_some(()));
}

#[test]
fn a_rebuild_leaves_open_the_matches_that_are_open() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(
        "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT, n INT) WITH (idle = NEVER, lateness = 0s);
         CREATE SUBSCRIPTION m AS SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k MEASURES COUNT(*) AS c
             PATTERN (a+) WITHIN 1h DEFINE a AS n > 0)",
    );
    // The first match is decided by time, and the second is open when the events run out.
    server.publish("s", "ts,k,n\n1,1,1\n5000,2,1\n5001,2,1\n5002,3,0\n");
    assert_eq!(server.await_rows("m", 1)[0]["data"], json!({"k": 1, "c": 1}));
    let done = scratch.run(&["rebuild", "m", "--from", "earliest", "--server", &server.url]);
    assert!(done.status == Some(0) && server.rows("m").len() == 1, "{}{}", done.stdout, done.stderr);
}

#[test]
fn explain_shows_the_variables_in_order_of_preference() {
    let query = "SELECT * FROM s t MATCH_RECOGNIZE (MEASURES A.n AS n PATTERN (A B+? C) WITHIN 1m DEFINE A AS n > 5)";
    let scratch = Scratch::with(&[("program", &format!("{STREAM} CREATE SUBSCRIPTION m AS {query}"))]);
    let text = scratch.run(&["explain", "program"]).stdout;
    for wanted in
        ["on 1 automaton", "range(n from 5)", "state 1: A\n    on n > 5 -> state 2\n", "-> state 3, state 2\n"]
    {
        assert!(text.contains(wanted), "{wanted}\n{text}");
    }
    assert_eq!(scratch.run(&["explain", "--format", "dot", "program"]).status, Some(0));
}

#[test]
fn what_cannot_be_matched_is_refused_with_its_cause() {
    let sql = |inside: &str| format!("SELECT * FROM s MATCH_RECOGNIZE (MEASURES COUNT(*) AS c {inside})");
    let cepsl = |pattern: &str| format!("SELECT 1 AS one FROM {pattern} WITHIN 1s");
    for (query, cause) in [
        (sql("PATTERN (A)").replace("FROM s", "FROM u"), "are uncertain"),
        (sql("PATTERN (A) DEFINE A AS x > 1").replace("FROM s", "FROM noisy"), "is noisy"),
        (sql("PATTERN (A)").replace("(MEASURES", "(ORDER BY n MEASURES"), "not the event time"),
        (sql("PATTERN (A) DEFINE B AS n > 1"), "no variable `B`"),
        (sql("PATTERN (A) DEFINE A AS n > 1, A AS n > 2"), "defined twice"),
        (sql("PATTERN (A B) DEFINE B AS SUM(A.n + B.n) > 1"), "the same variable"),
        (sql("PATTERN (A) DEFINE A AS FINAL COUNT(*) > 1"), "no FINAL"),
        (sql("PATTERN (A) DEFINE A AS LAST(PREV(n)) > 1"), "inside a navigation"),
        (sql("PATTERN (A) DEFINE A AS PREV(n, 1001) > 1"), "from 0 to 1000"),
        (sql("ALL ROWS PER MATCH WITH UNMATCHED ROWS PATTERN ({- A -})"), "none is excluded"),
        (sql("PATTERN (A) WITHIN INTERVAL '1:30' MINUTE"), "one number"),
        (sql("PATTERN (PERMUTE(A, B, C, D, E, F, G))"), "too large"),
        (sql("PATTERN (((){1000000}){1000000})"), "too large"),
        (sql("PATTERN ((A?){5000})"), "too large"),
        (sql(&format!("PATTERN ({}A{})", "(".repeat(500), ")".repeat(500))), "nested too deeply"),
        (sql("PATTERN (A) DEFINE A AS n > LAG(n)"), "no function LAG"),
        (sql("PATTERN (A)") + " ORDER BY c", "cannot be sorted"),
        (sql("PATTERN (A)").replace("FROM s", "FROM (SELECT * FROM s)"), "subquery"),
        (cepsl("(s a+)+ THEN s b"), "ambiguous"),
        (cepsl("s a? THEN s b*"), "at least one event"),
        (cepsl("s a NEXT NOT s"), "must be followed"),
        (cepsl("s a+ GREEDY THEN s b?"), "must be followed"),
        (cepsl("u a NEXT NOT u WHERE p > 0.5 THEN u b"), "needs certain events"),
        (cepsl("(s a THEN s b){1000000}"), "too large"),
        (cepsl("(s a THEN s b)"), "a quantifier"),
        (cepsl("s a GAP 1s THEN s b"), "this step has none"),
        (cepsl("s a THEN NOT s n THEN s b") + " EMIT SKIP TO FIRST n", "binds no event"),
    ] {
        let streams = "CREATE STREAM u (ts TIMESTAMP, p FLOAT) WITH (probability = p);
            CREATE STREAM noisy (ts TIMESTAMP, x FLOAT NOISE GAUSSIAN(1));";
        let scratch = Scratch::with(&[("program", &format!("{STREAM}{streams} CREATE SUBSCRIPTION m AS {query}"))]);
        let done = scratch.run(&["check", "program"]);
        let first_error = done.stderr.lines().find(|line| line.starts_with("error")).unwrap_or_default();
        assert!(done.status == Some(2) && first_error.contains(cause), "{query}\n{}", done.stderr);
    }
}
