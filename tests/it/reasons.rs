//! Tests the explanations of a statement: the lineage of its rows, and the step counts that show why it gives none.

use serde_json::{Value, json};

use crate::support::{EveryKind, Scratch, Server, eventually};

const STREAM: &str = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT, x FLOAT NOISE UNIFORM(4), p FLOAT)
    WITH (probability = p, idle = NEVER, lateness = 0s);";

/// Runs the subscription with `--explain` on these CSV records, and returns each row's lineage.
fn lineages(subscription: &str, events: &str) -> Vec<Value> {
    let program = format!("{STREAM} CREATE SUBSCRIPTION o AS {subscription}");
    let scratch = Scratch::with(&[("program", &program), ("events", &format!("ts,k,x,p\n{events}"))]);
    let done = scratch.run(&["run", "--explain", "program", "s=events"]);
    assert_eq!(done.status, Some(0), "{}", done.stderr);
    done.rows().iter().map(|row| row["lineage"].clone()).collect()
}

/// For each item of `list`, the values at these JSON pointers.
fn fields(list: &Value, names: &[&str]) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| Value::from_iter(names.iter().map(|name| item.pointer(name).cloned())))
        .collect()
}

#[test]
fn a_match_lists_its_events_and_the_factors_of_its_probability() {
    let pattern = "SELECT k FROM s a WHERE x > 10 THEN s b WHERE x < 0 PARTITION BY k WITHIN 1m CONFIDENCE 0.3";
    let [lineage] = &lineages(pattern, "1,1,11,0.8\n2,1,-9,0.25\n3,1,-9,1\n")[..] else { panic!("not one row") };
    assert_eq!(
        fields(&lineage["events"], &["/step", "/data/x", "/probability"]),
        json!([["a", 11.0, 0.8], ["b", -9.0, 1.0]])
    );
    let factors = json!([["happened", 0, 0.8], ["satisfied", 0, 0.75], ["passed_over", null, 0.75]]);
    assert_eq!(fields(&lineage["factors"], &["/kind", "/event", "/probability"]), factors);
}

#[test]
fn two_rows_of_one_source_event_have_its_factors_once() {
    let statements = "SELECT k FROM s WHERE x > 10 CONFIDENCE 0.1;
        CREATE SUBSCRIPTION higher AS SELECT k FROM s WHERE x > 12 CONFIDENCE 0.1;
        CREATE SUBSCRIPTION both_rows AS SELECT a.k FROM o a THEN higher b WITHIN 1m CONFIDENCE 0.1";
    let lineages = lineages(statements, "1,1,11,0.8\n");
    let pair = lineages.iter().find(|lineage| lineage["events"].as_array().unwrap().len() == 2).unwrap();
    let factors = json!([["happened", 0, 0.6], ["related", null, 0.333_333_333_333]]);
    assert_eq!(fields(&pair["factors"], &["/kind", "/event", "/probability"]), factors);
}

#[test]
fn a_window_lists_the_events_that_are_in_it_and_says_when_there_are_more() {
    let summary = |window: &str, count: u32| {
        let events = String::from_iter((1..=count).map(|second| format!("{},{},0,1\n", second / 2, second / 3)));
        let program = format!("SELECT COUNT(*) AS n FROM s WINDOW {window}");
        let scratch = Scratch::with(&[("events", &format!("ts,k,x,p\n{events}"))]);
        std::fs::write(
            scratch.join("program"),
            format!("CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT); CREATE SUBSCRIPTION o AS {program}"),
        )
        .unwrap();
        let rows = scratch.run(&["run", "--explain", "program", "s=events"]).rows();
        let summarize = |row: &Value| {
            (
                row["data"]["n"].as_u64().unwrap(),
                row["lineage"]["events"].as_array().unwrap().len() as u64,
                row["lineage"]["partial"] == true,
            )
        };
        Vec::from_iter(rows.iter().map(summarize))
    };
    for window in ["TUMBLE(4s)", "HOP(4s, 3s)", "SLIDING(3s)", "ROWS(2)", "STATE(k)", "SESSION(1s)"] {
        let rows = summary(window, if window.starts_with("SESSION") { 9 } else { 40 });
        assert!(
            !rows.is_empty() && rows.iter().all(|&(n, listed, partial)| n == listed && !partial),
            "{window}: {rows:?}"
        );
    }
    assert_eq!(summary("TUMBLE(1m)", 40), [(40, 20, true)]);
}

#[test]
fn a_node_gives_the_lineage_of_run_from_memory_or_from_the_latest_events() {
    for (bytes, step, recomputed) in [("16MiB", 1, false), ("0B", 7, true)] {
        let scratch = Scratch::with(&[]);
        let server = Server::start(&scratch, &["--rows", "2", "--columns", "2", "--lineage-bytes", bytes]);
        server.create(EveryKind::PROGRAM);
        server.publish("s", EveryKind::EVENTS);
        EveryKind::rows_of(&server, &EveryKind::rows_of_run(&[]));
        // The repeated events are late, so they are in no row's lineage.
        let again = EveryKind::EVENTS
            .lines()
            .filter(|line| ["17", "18", "19"].iter().all(|x| !line.contains(&format!("\"x\":{x}"))));
        server.publish("s", &Vec::from_iter(again.take(60)).join("\n"));
        eventually("the progress to be saved", || {
            (server.get("/v1/cluster").json["sources"][0]["lag"] == 0).then_some(())
        });
        EveryKind::assert_same_lineage(&server, step, recomputed);
        server.get(&format!("/v1/streams/plain/events/{:032}/lineage", 0)).assert_refused(404, "no cell has");
        server.get("/v1/streams/plain/events/7/lineage").assert_refused(400, "32 hexadecimal digits");
    }
}

#[test]
fn a_busy_statement_does_not_push_out_the_lineage_of_a_quiet_one() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--lineage-bytes", "1MiB"]);
    server.create("CREATE STREAM s (n INT); CREATE SUBSCRIPTION rare AS SELECT n FROM s WHERE n = 0; CREATE SUBSCRIPTION busy AS SELECT n FROM s");
    server.publish("s", &String::from_iter((0..5_000).map(|n| format!("{{\"n\":{n}}}\n"))));
    let recomputed = |name: &str, count| {
        let id = server.await_rows(name, count)[0]["id"].clone();
        server.get(&format!("/v1/streams/{name}/events/{}/lineage", id.as_str().unwrap())).json["recomputed"].clone()
    };
    assert_eq!([recomputed("busy", 5_000), recomputed("rare", 1)], [true, false]);
}

#[test]
fn step_counts_show_how_far_events_came_even_after_a_restart() {
    let scratch = Scratch::with(&[]);
    let flags = ["--rows", "2"];
    let server = Server::start(&scratch, &flags);
    server.create(&format!(
        "{STREAM} CREATE SUBSCRIPTION o AS SELECT k FROM s a WHERE REPORTED(x) = 1 THEN NOT s veto WHERE REPORTED(x) = 9
         THEN s b WHERE REPORTED(x) = 2 THEN s c WHERE REPORTED(x) > a.k + 10 PARTITION BY k WITHIN 1h"
    ));
    server.publish("s", "ts,k,x,p\n1,1,1,\n2,1,1,\n3,2,1,\n4,3,1,\n5,1,2,\n6,2,9,\n7,,1,\n2,1,1,\nsoon,1,1,\n8,4,1,\n");
    let check = |server: &Server| {
        let steps = || server.get("/v1/statements/o/steps").json;
        let wanted =
            json!([["a", "takes", 4, 0], ["veto", "forbids", 1, 0], ["b", "takes", 1, 1], ["c", "takes", 0, 2]]);
        let is_there = |item: &Value| {
            item["steps"].is_array() && fields(&item["steps"], &["/name", "/role", "/events", "/waiting"]) == wanted
        };
        let found = eventually("the steps", || Some(steps()).filter(is_there));
        assert_eq!((&found["steps"][3]["condition"], &found["waiting_events"]), (&json!("x > a.k + 10"), &json!(1)));
        assert_eq!(fields(&found["inputs"], &["/name", "/events", "/late", "/null_keys"]), json!([["s", 9, 1, 1]]));
    };
    check(&server);
    assert_eq!(server.stop(), Some(0));
    check(&Server::start(&scratch, &flags));
}
