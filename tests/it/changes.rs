//! Tests that a replace, a pause, a resume or a delete loses nothing, on a server without Kafka.

use std::time::SystemTime;

use serde_json::{Value, json};
use surmise_event::Timestamp;

use crate::support::{Receiver, Scratch, Server, column, eventually};

const STREAM: &str = "CREATE OR REPLACE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT, step INT);";
const HEADER: &str = "ts,k,step\n";

fn pair(name: &str, rest: &str) -> String {
    format!(
        "CREATE OR REPLACE SUBSCRIPTION {name} AS SELECT k FROM s a WHERE step = 1 THEN s b WHERE step = 2
         PARTITION BY k {rest};"
    )
}

/// One event of this step for each key.
fn steps(ts: u32, keys: std::ops::Range<u32>, step: u32) -> String {
    keys.map(|k| format!("{ts},{k},{step}\n")).collect()
}

fn sorted(rows: &[Value], name: &str) -> Vec<i64> {
    let mut values = Vec::from_iter(rows.iter().map(|row| row["data"][name].as_i64().unwrap()));
    values.sort_unstable();
    values
}

/// Pauses, resumes or deletes a statement, and returns a header of the answer.
#[track_caller]
fn act(server: &Server, method: &str, path: &str, header: &str) -> Option<String> {
    let reply = server.send(method, &format!("/v1/statements/{path}"), "");
    assert_eq!(reply.status, 204, "{}", reply.text);
    reply.headers.get(header).map(|value| value.to_str().unwrap().to_owned())
}

#[test]
fn a_longer_memory_raises_no_false_alarm_and_keeps_its_counts() {
    let program = |length: &str| {
        format!(
            "CREATE STREAM factors (ts TIMESTAMP, account INT); CREATE STREAM logins (ts TIMESTAMP, account INT);
             CREATE OR REPLACE SUBSCRIPTION no_2fa AS SELECT l.account FROM logins l
             UNLESS PRECEDED BY factors FOR {length} PARTITION BY account;
             CREATE OR REPLACE SUBSCRIPTION n AS SELECT COUNT(*) AS n FROM factors WINDOW SLIDING({length});"
        )
    };
    let events = |accounts: std::ops::Range<u32>| {
        let now = Timestamp::from(SystemTime::now());
        String::from_iter(accounts.map(|account| format!("{{\"ts\":\"{now}\",\"account\":{account}}}\n")))
    };
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&program("10m"));
    server.publish("factors", &events(0..50));
    server.await_rows("n", 50);
    assert_eq!(server.create(&program("15m"))["warnings"], json!([]));
    server.complete("logins", &events(0..51));
    server.complete("factors", &events(99..100));
    assert_eq!(sorted(&server.await_rows("no_2fa", 1), "account"), [50]);
    assert_eq!(sorted(&server.await_rows("n", 51), "n"), Vec::from_iter(1..=51));
}

#[test]
fn the_old_definition_finishes_its_events_and_the_new_one_has_the_pending_matches_across_a_crash() {
    let scratch = Scratch::with(&[]);
    let mut server = Server::start(&scratch, &["--rows", "2"]);
    server.create(&(STREAM.to_owned() + &pair("p", "WITHIN 1m") + &pair("afresh", "WITHIN 1m")));
    server.publish("s", &[HEADER, &steps(0, 0..20, 1), &steps(1, 0..10, 2)].concat());
    server.create(&(pair("p", "WITHIN 5m") + &pair("afresh", "WITHIN 5m START FROM NOW")));
    drop(server);
    server = Server::start(&scratch, &[]);
    server.complete("s", &[HEADER, &steps(200, 10..20, 2), &steps(201, 20..21, 1), &steps(202, 20..21, 2)].concat());
    server.await_caught_up();
    assert_eq!(sorted(&server.await_rows("p", 21), "k"), Vec::from_iter(0..21));
    assert_eq!(sorted(&server.await_rows("afresh", 11), "k"), Vec::from_iter((0..10).chain([20])));
}

#[test]
fn a_pause_finishes_the_acknowledged_events_and_a_resume_catches_up() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(&(STREAM.to_owned() + &pair("p", "WITHIN 1h")));
    server.publish("s", &[HEADER, &steps(0, 0..10, 1), &steps(1, 0..5, 2)].concat());
    assert_eq!(act(&server, "POST", "p/pause", "surmise-events-left").unwrap(), "0");
    assert_eq!(sorted(&server.await_rows("p", 5), "k"), [0, 1, 2, 3, 4]);
    server.publish("s", &[HEADER, &steps(2, 5..6, 2), &steps(3, 10..11, 1)].concat());
    assert_eq!(act(&server, "POST", "p/resume", "surmise-warning"), None);
    server.complete("s", &[HEADER, &steps(4, 9..11, 2)].concat());
    assert_eq!(sorted(&server.await_rows("p", 7), "k"), [0, 1, 2, 3, 4, 9, 10]);
    // The match that was completed during the pause is for a rebuild to find.
    assert_eq!(
        server.send("POST", "/v1/statements/p/rebuild?from=earliest", "").json["missed"][0]["data"],
        json!({"k": 5})
    );
}

#[test]
fn a_delete_delivers_what_it_can_finish_and_reports_the_rest() {
    let receiver = Receiver::start(|_, _| 200);
    let scratch = Scratch::with(&[]);
    let server = receiver.start_server(&scratch, &[]);
    server.create(&format!(
        "{STREAM} {} CREATE STREAM t (ts TIMESTAMP, k INT);
         CREATE SUBSCRIPTION lone AS SELECT k FROM s a THEN NOT t FOR 1s PARTITION BY k",
        pair("p", &format!("WITHIN 1h INTO WEBHOOK 'http://{}/'", receiver.address))
    ));
    server.publish("s", &[HEADER, &steps(0, 0..3, 1), &steps(10, 0..3, 2)].concat());
    assert_eq!(act(&server, "DELETE", "p", "surmise-events-left").unwrap(), "0");
    assert_eq!(sorted(&receiver.await_rows(3), "k"), [0, 1, 2]);
    // Nothing is known yet of the other stream, so no absence is.
    let dropped = scratch.run(&["drop", "lone", "--server", &server.url]);
    assert_eq!(dropped.stdout, "lone: dropped, leaving 6 events unprocessed\n");
}

#[test]
fn another_sink_or_budget_keeps_the_state_and_the_ids_and_repeats_no_history() {
    let receiver = Receiver::start(|_, _| 200);
    let events = [HEADER.to_owned() + &steps(0, 0..4, 1) + &steps(1, 0..2, 2), HEADER.to_owned() + &steps(2, 2..4, 2)];
    let scratch = Scratch::with(&[
        ("p.cepsl", &(STREAM.to_owned() + &pair("p", "WITHIN 1h"))),
        ("a.csv", &events[0]),
        ("b.csv", &events[1]),
    ]);
    // One cell gives the rows of different keys in the order of `run`.
    let server = receiver.start_server(&scratch, &["--rows", "1"]);
    let into = |path, rest| {
        pair("p", &format!("WITHIN 1h START FROM EARLIEST INTO WEBHOOK 'http://{}/{path}' {rest}", receiver.address))
    };
    server.create(STREAM);
    server.complete("s", &events[0]);
    server.create(&into("old", ""));
    receiver.await_rows(2);
    server.await_caught_up();
    assert_eq!(server.create(&into("new", "BUDGET (runs = 1000)"))["statements"][0]["outcome"], "replaced");
    assert_eq!(server.metric("surmise_catch_ups"), 0.0);
    server.complete("s", &events[1]);
    assert_eq!(receiver.await_rows(4), scratch.run(&["run", "p.cepsl", "s=a.csv", "s=b.csv"]).rows());
    assert_eq!(Vec::from_iter(receiver.calls().into_iter().map(|call| call.path)), ["/old", "/old", "/new", "/new"]);
}

#[test]
fn a_model_keeps_what_it_has_learned_while_its_variables_stay() {
    let model = |states: &str, rest: &str| {
        format!(
            "CREATE OR REPLACE MODEL m AS FROM s VARIABLE v ({states}) FROM step LEARN PREDICT NEXT v IS low {rest};"
        )
    };
    let [two, other] = [
        "low = TRAPEZOID(0, 0, 1, 2), high = TRAPEZOID(1, 2, 9, 9)",
        "low = TRAPEZOID(0, 0, 2, 3), high = TRAPEZOID(2, 3, 9, 9)",
    ];
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&(STREAM.to_owned() + &model(two, "")));
    server.complete("s", &(HEADER.to_owned() + &steps(0, 0..7, 1)));
    server.await_rows("m", 7);
    server.create(&model(two, "CONFIDENCE 0.1"));
    assert_eq!(server.metric("surmise_catch_ups"), 0.0);
    server.complete("s", &(HEADER.to_owned() + &steps(1, 0..1, 1)));
    assert_eq!(server.await_rows("m", 8)[7]["probability"], 0.9);
    server.create(&model(other, "START FROM NOW"));
    server.complete("s", &(HEADER.to_owned() + &steps(2, 0..2, 1)));
    assert_eq!(server.await_rows("m", 10)[9]["probability"], 0.75);
}

#[test]
fn a_stream_gains_a_column_under_its_readers() {
    let scratch = Scratch::with(&[]);
    let mut server = Server::start(&scratch, &["--rows", "2"]);
    let star = |name| format!("CREATE SUBSCRIPTION {name} AS SELECT * FROM s WHERE step = 2 AND k = 0;");
    server.create(&(STREAM.to_owned() + &pair("p", "WITHIN 10m") + &star("narrow")));
    server.publish("s", &(HEADER.to_owned() + &steps(0, 0..3, 1)));
    server.create(&(STREAM.replace("k INT", "shop TEXT, k INT") + &star("wide")));
    drop(server);
    server = Server::start(&scratch, &[]);
    server.complete("s", "ts,k,step,shop\n1,0,2,x\n1,1,2,x\n1,2,2,x");
    assert_eq!(sorted(&server.await_rows("p", 3), "k"), [0, 1, 2]);
    assert_eq!(server.await_rows("narrow", 1)[0]["data"], json!({"ts": "1970-01-01T00:00:01.000Z", "k": 0, "step": 2}));
    assert_eq!(column(&server.await_rows("wide", 1), "shop"), json!(["x"]));
    server.send("POST", "/v1/statements", STREAM).assert_refused(409, "it can gain columns");
}

#[test]
fn the_answer_and_the_dry_run_say_when_too_little_is_kept() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--retention", "200ms"]);
    server.create(&(STREAM.to_owned() + &pair("p", "WITHIN 1h")));
    server.publish("s", &(HEADER.to_owned() + &steps(0, 0..1, 1)));
    eventually("the event to expire", || {
        server.get("/v1/streams/s/events").json["events"].as_array()?.is_empty().then_some(())
    });
    let warning = "too little is kept for `p` to catch up: `s` has only what was published since";
    for path in ["/v1/statements?dry_run=true", "/v1/statements"] {
        let reply = server.send("POST", path, &pair("p", "WITHIN 2h"));
        assert!(reply.json["warnings"][0]["cause"].as_str().is_some_and(|it| it.starts_with(warning)), "{reply:?}");
    }
    act(&server, "POST", "p/pause", "");
    assert!(act(&server, "POST", "p/resume", "surmise-warning").unwrap().starts_with(warning));
    assert_eq!(server.create(&pair("p", "WITHIN 3h START FROM NOW"))["warnings"], json!([]));
}

#[test]
fn an_open_catch_up_outlasts_a_checkpoint_of_the_catalog_and_a_restart() {
    let scratch = Scratch::with(&[]);
    let mut server = Server::start(&scratch, &["--rows", "2"]);
    server.create(&(STREAM.replace(';', " WITH (idle = NEVER, lateness = 0s);") + &pair("p", "WITHIN 1m")));
    server.publish("s", &[HEADER, &steps(0, 0..4, 1), &steps(1, 0..2, 2)].concat());
    server.create(&pair("p", "WITHIN 5m"));
    for round in 0..12 {
        server.create(&format!("CREATE OR REPLACE SUBSCRIPTION f AS SELECT '{round:50000}' AS x FROM s WHERE k < 0"));
    }
    for _ in 0..2 {
        assert_eq!(server.stop(), Some(0));
        server = Server::start(&scratch, &[]);
    }
    assert_eq!(server.metric("surmise_catch_ups"), 1.0);
    server.complete("s", &(HEADER.to_owned() + &steps(200, 2..4, 2)));
    server.await_caught_up();
    assert_eq!(sorted(&server.await_rows("p", 4), "k"), [0, 1, 2, 3]);
}

#[test]
fn a_statement_remembers_back_to_its_creation_or_its_fresh_start_and_through_a_paused_input() {
    let sum = |name, from, rest| {
        format!("CREATE OR REPLACE SUBSCRIPTION {name} AS SELECT SUM(k) AS k FROM {from} WINDOW TUMBLE(1d) {rest};")
    };
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&format!(
        "{STREAM} CREATE SUBSCRIPTION f AS SELECT k FROM s; {} {}",
        sum("afresh", "s", ""),
        sum("of_f", "f", "")
    ));
    server.publish("s", "ts,k\n1,1");
    server.create(&(sum("later", "s", "") + &sum("afresh", "s", "START FROM NOW")));
    server.publish("s", "ts,k\n2,10");
    act(&server, "POST", "f/pause", "");
    server.create(
        &[("later", "s"), ("afresh", "s"), ("of_f", "f")]
            .map(|(name, from)| sum(name, from, "HAVING SUM(k) > 0"))
            .concat(),
    );
    act(&server, "POST", "f/resume", "");
    server.complete("s", "ts,k\n3,100");
    assert_eq!(["later", "afresh", "of_f"].map(|name| sorted(&server.await_rows(name, 1), "k")), [[110], [110], [111]]);
}

#[test]
fn a_resumed_statement_gives_the_rows_of_later_events_that_are_dated_before_the_newest() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(&(STREAM.replace(';', " WITH (lateness = 1h, idle = NEVER);") + &pair("p", "WITHIN 1m")));
    server.publish("s", "ts,k,step\n100,0,1\n101,0,2");
    act(&server, "POST", "p/pause", "");
    act(&server, "POST", "p/resume", "");
    server.complete("s", "ts,k,step\n50,1,1\n51,1,2\n100,2,1\n101,2,2");
    server.await_caught_up();
    assert_eq!(sorted(&server.await_rows("p", 3), "k"), [0, 1, 2]);
}
