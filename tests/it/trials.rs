//! Tests trials and dry runs, which show what statements would do and leave nothing behind.

use serde_json::{Value, json};

use crate::support::{EveryKind, Reply, Scratch, Server, column};

fn post_trial(server: &Server, statements: &str, events: Value) -> Reply {
    server.send("POST", "/v1/trials", &json!({"statements": statements, "events": events}).to_string())
}

#[test]
fn a_trial_on_given_events_has_the_rows_and_lineage_of_run() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let trial =
        post_trial(&server, EveryKind::PROGRAM, json!({"S": format!("{}{{\"ts\":[]}}", EveryKind::EVENTS)})).json;
    let wanted = EveryKind::rows_of_run(&["--explain"]);
    assert_eq!(
        (&trial["row_count"], &trial["events"], &trial["complete"]),
        (&json!(wanted.len()), &json!(161), &json!(true))
    );
    let rows = trial["rows"].as_array().unwrap();
    assert!(rows.len() == 100 && rows.iter().all(|row| wanted.contains(row)), "{rows:?}");
    assert!(trial["remarks"][0].as_str().unwrap().starts_with("s, line 162: column ts"), "{}", trial["remarks"]);
    assert_eq!(server.send("POST", "/v1/statements?dry_run=true", EveryKind::PROGRAM).status, 200);
    assert_eq!((server.get("/v1/statements").json["total"].clone(), server.dead_letters()), (json!(0), vec![]));
}

#[test]
fn a_trial_of_a_replacement_on_the_latest_events_leaves_the_statement_alone() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE STREAM s (n INT); CREATE SUBSCRIPTION o AS SELECT n FROM s WHERE n > 2");
    server.publish("s", "n\n1\n2\n3\n");
    server.await_rows("o", 1);
    assert_eq!(server.send("POST", "/v1/statements/o/pause", "").status, 204);
    for start in ["", "START FROM EARLIEST"] {
        let text = format!("CREATE OR REPLACE SUBSCRIPTION o AS SELECT n FROM s WHERE n > 1 {start}");
        for (events, found) in [(Value::Null, json!([2, 3])), (json!({"s": "n\n7"}), json!([7]))] {
            let trial = post_trial(&server, &text, events).json;
            assert_eq!(column(trial["rows"].as_array().expect(&text), "n"), found, "{text}");
            assert_eq!(trial["statements"][0]["outcome"], "replaced");
            assert_eq!(trial["events"], if found[0] == 7 { 1 } else { 3 });
        }
    }
    assert_eq!(column(&server.await_rows("o", 1), "n"), json!([3]));
}

#[test]
fn a_trial_is_bounded_and_names_the_limit() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE STREAM s (n INT)");
    let filter = "CREATE SUBSCRIPTION o AS SELECT n FROM s";
    let events = |count| json!({"s": format!("n\n{}", "1\n".repeat(count))});
    let greedy = post_trial(
        &server,
        "CREATE SUBSCRIPTION o AS SELECT a.n FROM s a THEN ANY s b+ WITHIN 1h BUDGET (rows = 50)",
        events(200),
    );
    assert!(greedy.json["statements"][0]["suspended"].as_str().unwrap().contains("more than 50 rows"), "{greedy:?}");
    post_trial(&server, filter, events(50_001)).assert_refused(413, "50000 events");
    post_trial(&server, &format!("{filter};").repeat(101), Value::Null).assert_refused(413, "100 statements");
    post_trial(&server, filter, json!({"t": ""})).assert_refused(404, "no stream named `t`");
    post_trial(&server, "CREATE SUBSCRIPTION o AS SELECT m FROM s", Value::Null).assert_refused(400, "no column `m`");
    server.send("POST", "/v1/trials", filter).assert_refused(400, "not a trial");
    server.send("POST", "/v1/statements?dryrun=true", filter).assert_refused(400, "dryrun");
}

#[test]
fn the_latest_events_reach_the_end_however_large_they_are() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE STREAM s (n INT)");
    server.publish("s", &String::from_iter((0..1_200).map(|n| format!("{{\"n\":{n},\"more\":\"{:10000}\"}}\n", ""))));
    let trial = post_trial(&server, "CREATE SUBSCRIPTION o AS SELECT n FROM s", Value::Null).json;
    assert_eq!(trial["rows"][99]["data"]["n"], 1_199);
}
