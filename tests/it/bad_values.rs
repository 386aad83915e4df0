//! Tests that only the columns that are read get decoded, and that a bad value costs an event only to the statements
//! that read its column: in `run`, in a server, and when its dead letter is replayed.

use serde_json::{Value, json};

use crate::support::{Reply, Scratch, Server, column, eventually};

/// The stream whose column `x` is read from this field.
fn stream(field_of_x: &str) -> String {
    format!(
        "CREATE OR REPLACE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k TEXT, n INT, x INT FROM {field_of_x},
            twice INT AS 2 * x, unread INT) WITH (idle = NEVER, lateness = 1h);"
    )
}

const TABLE: &str =
    "CREATE STREAM t (ts TIMESTAMP FORMAT 'epoch_s', k TEXT, label TEXT, size INT) WITH (idle = NEVER, lateness = 1s);";
const ENTRIES: &str = r#"{"ts":0,"k":"a","label":"first","size":1}
{"ts":0.5,"k":"a","label":"second","size":"bad"}
{"ts":9000}
"#;

/// The event whose `n` is 2 has a bad `x`. The last moves time past the others.
const EVENTS: &str = r#"{"ts":1,"k":"a","n":1,"x":1,"unread":7}
{"ts":2,"k":"a","n":2,"x":"bad","mended":2,"unread":8}
{"ts":3,"k":"a","n":3,"x":3,"unread":"bad"}
{"ts":9000}
"#;

/// Each statement's name, its query, and the `n` of its rows.
const QUERIES: [(&str, &str, &[i64]); 12] = [
    ("other", "SELECT n FROM s WHERE n > 0", &[1, 2, 3]),
    ("selects", "SELECT n, x FROM s WHERE n > 0", &[1, 3]),
    ("tests", "SELECT n FROM s WHERE n > 0 AND (x IS NULL OR x > 0)", &[1, 3]),
    ("computed", "SELECT n, twice FROM s WHERE n > 0", &[1, 3]),
    ("next", "SELECT b.n FROM s a NEXT s b PARTITION BY k WITHIN 1m", &[2, 3]),
    ("next_x", "SELECT b.n, a.x FROM s a NEXT s b PARTITION BY k WITHIN 1m", &[3]),
    ("absent", "SELECT a.n FROM s a WHERE n = 1 THEN NOT s WHERE x IS NULL PARTITION BY k WITHIN 1m", &[1]),
    ("counted", "SELECT COUNT(*) AS n FROM s PARTITION BY k WINDOW TUMBLE(1m)", &[3]),
    ("summed", "SELECT COUNT(*) AS n, SUM(x) AS total FROM s PARTITION BY k WINDOW TUMBLE(1m)", &[2]),
    ("labelled", "SELECT n FROM s WHERE t.label = 'second' LOOKUP t ON k", &[1, 2, 3]),
    ("labelled_x", "SELECT n, x FROM s WHERE t.label = 'second' LOOKUP t ON k", &[1, 3]),
    ("sized", "SELECT n, size FROM s WHERE t.label = 'first' LOOKUP t ON k", &[1, 2, 3]),
];

fn subscription(name: &str, query: &str) -> String {
    format!("CREATE OR REPLACE SUBSCRIPTION {name} AS {query};")
}

fn program() -> String {
    stream("x") + TABLE + &QUERIES.map(|(name, query, _)| subscription(name, query)).concat()
}

fn files() -> Scratch {
    Scratch::with(&[("p.cepsl", &program()), ("s.jsonl", EVENTS), ("t.jsonl", ENTRIES)])
}

fn rows_of(name: &str, rows: &[Value]) -> Vec<Value> {
    rows.iter().filter(|row| row["stream"] == name).cloned().collect()
}

fn replay(server: &Server) -> Value {
    server.send("POST", "/v1/dead-letters/replay?stream=s", "").json
}

fn correct(server: &Server, address: &str, record: &str) -> Reply {
    server.try_send("POST", "/v1/streams/s/events", &[("Surmise-Replay", address)], record.as_bytes()).unwrap()
}

/// Publishes an event whose `n` is `last`, and returns the `n` of each statement's rows once they have it.
fn numbers_up_to<const N: usize>(server: &Server, last: i64, names: [&str; N]) -> [Value; N] {
    server.publish("s", &json!({"ts": last, "n": last, "x": last, "mended": last}).to_string());
    let has_last = |numbers: &Value| numbers.as_array().unwrap().contains(&json!(last));
    names.map(|name| eventually(name, || Some(column(&server.rows(name), "n")).filter(has_last)))
}

#[test]
fn in_run_a_statement_has_the_same_rows_alone_as_among_others() {
    let scratch = files();
    let run = |flags: &[&str]| scratch.run(&[&["run", "p.cepsl", "s=s.jsonl", "t=t.jsonl"], flags].concat());
    let together = run(&["--threads", "3"]);
    together.assert_exit(1, "s.jsonl:2: column x: \"bad\" is not an INT");
    together.assert_exit(1, "2 bad records");
    for (name, _, numbers) in QUERIES {
        let alone = run(&["--only", name]);
        assert_eq!(column(&alone.rows(), "n"), json!(numbers), "{name}");
        assert_eq!(rows_of(name, &together.rows()), alone.rows(), "{name}");
    }
    scratch.run(&["run", "p.cepsl", "s=s.jsonl", "--only", "other"]).assert_exit(0, "");
}

#[test]
fn a_wildcard_reads_every_column_and_a_bad_time_costs_everyone() {
    let program = stream("x") + &subscription("every", "SELECT * FROM s") + &subscription("other", QUERIES[0].1);
    let events = "ts,n,x,unread\n1,1,1,1\n2,2,2,bad\nsoon,3,3,3\n";
    let scratch = Scratch::with(&[("p.cepsl", &program), ("s.csv", events)]);
    let from_file = scratch.run(&["run", "p.cepsl", "s=s.csv"]);
    from_file.assert_exit(1, "2 bad records");
    assert_eq!(
        ["every", "other"].map(|name| column(&rows_of(name, &from_file.rows()), "n")),
        [json!([1]), json!([1, 2])]
    );
    let file = std::fs::File::open(scratch.join("s.csv")).unwrap();
    let live = scratch.command(&["run", "p.cepsl", "s=-"]).stdin(file).output().unwrap();
    assert_eq!(String::from_utf8(live.stdout).unwrap(), from_file.stdout);
}

#[test]
fn a_server_has_the_rows_of_run_across_a_restart() {
    let scratch = files();
    let wanted = scratch.run(&["run", "p.cepsl", "s=s.jsonl", "t=t.jsonl"]).rows();
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(&program());
    scratch.run(&["publish", "t", "t.jsonl", "--server", &server.url]).assert_exit(1, "t.jsonl:2: column size");
    let (first, last) = EVENTS.trim().rsplit_once('\n').unwrap();
    let answer = server.publish("s", first);
    assert_eq!(
        (&answer["accepted"], &answer["rejected"], &answer["errors"][0]["line"]),
        (&json!(1), &json!(2), &json!(2))
    );
    assert!(answer["warnings"].to_string().contains("2 of the rejected records were stored"), "{answer}");
    server.await_rows("other", 3);
    // The events wait for the watermark, so they are in the snapshot that a stop takes.
    assert_eq!(server.stop(), Some(0));
    let server = Server::start(&scratch, &[]);
    std::fs::write(scratch.join("last.jsonl"), last).unwrap();
    scratch.run(&["publish", "s", "last.jsonl", "--server", &server.url]).assert_exit(0, "");
    for (name, _, numbers) in QUERIES {
        assert_eq!(server.await_rows(name, numbers.len()), rows_of(name, &wanted), "{name}");
    }
    let [of_table, letter, of_unread] = &server.dead_letters()[..] else { panic!("{:?}", server.dead_letters()) };
    assert_eq!((&letter["columns"], &letter["origin"]), (&json!(["x", "twice"]), &json!({"line": 2})));
    assert_eq!(letter["lost_by"], json!(["selects", "tests", "computed", "next_x", "absent", "summed", "labelled_x"]));
    assert_eq!(of_unread["lost_by_count"], 0);
    assert_eq!((&of_table["lost_by"], &of_table["lost_by_count"]), (&json!(["sized"]), &json!(1)));
}

#[test]
fn a_replay_reaches_only_the_statements_that_lost_the_event() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let [of_n, of_x] = ["SELECT n FROM s", "SELECT n, x FROM s"];
    let from_start = |name: &str, query: &str| subscription(name, &format!("{query} START FROM EARLIEST"));
    server.create(&stream("x"));
    server.create(
        &[subscription("other", of_n), subscription("widened", of_n), from_start("early_other", of_n)].concat(),
    );
    server.create(
        &[subscription("loser", of_x), subscription("narrowed", of_x), from_start("early_loser", of_x)].concat(),
    );
    server
        .send("POST", "/v1/streams/s/events", r#"{"ts":2,"n":2,"x":"bad","mended":2}"#)
        .assert_refused(400, "column x");
    eventually("the letters", || (server.dead_letters().len() == 1).then_some(()));
    server.await_rows("early_other", 1);
    assert_eq!(replay(&server)["skipped"], 1);

    server.create(&[stream("mended"), subscription("widened", of_x), subscription("narrowed", of_n)].concat());
    drop(server);
    let server = Server::start(&scratch, &[]);
    assert_eq!(replay(&server)["replayed"], 1);
    server.create(&[from_start("late_other", of_n), from_start("late_reader", of_x)].concat());
    let names = ["other", "widened", "early_other", "loser", "narrowed", "early_loser", "late_other", "late_reader"];
    assert_eq!(numbers_up_to(&server, 3, names), names.map(|_| json!([2, 3])));
}

#[test]
fn a_corrected_record_reaches_all_of_many_losers_and_no_other() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let pair = |n| {
        subscription(&format!("loser{n}"), "SELECT n, x FROM s")
            + &subscription(&format!("other{n}"), "SELECT n FROM s")
    };
    server.create(&(stream("x") + &(0..30).map(pair).collect::<String>()));
    server.publish("s", "{\"ts\":1,\"n\":1}\n{\"ts\":2,\"n\":2,\"x\":\"bad\"}");
    let letter = server.dead_letters().remove(0);
    assert_eq!((letter["lost_by"].as_array().unwrap().len(), &letter["lost_by_count"]), (20, &json!(30)));
    let correct = |address: &str, record: &str| correct(&server, address, record);
    let address = letter["replay_address"].to_string();
    correct("7", "{}").assert_refused(400, "replay_address");
    correct(r#"{"stream":99}"#, "{}").assert_refused(400, "not of a dead letter of `s`");
    correct(&address, r#"{"ts":2,"n":2,"x":"worse"}"#).assert_refused(400, "column x");
    assert_eq!(server.dead_letters()[1]["replay_address"], letter["replay_address"]);
    assert_eq!(correct(&address, r#"{"ts":2,"n":2,"x":2}"#).status, 202);
    let names = ["loser0", "other0", "loser29", "other29"];
    assert_eq!(numbers_up_to(&server, 3, names), names.map(|_| json!([1, 2, 3])));
}

#[test]
fn a_replay_reaches_those_who_can_now_see_it_and_the_others_stay_owed() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let names = ["of_x", "of_unread", "of_both", "other"];
    let queries = ["n, x", "n, unread", "n, x, unread", "n"].map(|items| format!("SELECT {items} FROM s"));
    server.create(&stream("x"));
    server.create(&names.iter().zip(&queries).map(|(name, query)| subscription(name, query)).collect::<String>());
    server.publish("s", "{\"ts\":1,\"n\":1}\n{\"ts\":2,\"n\":2,\"x\":\"bad\",\"mended\":2,\"unread\":\"bad\"}");
    server.await_rows("other", 2);
    server.create(&stream("mended"));
    let first = replay(&server);
    assert_eq!(first["replayed"], 1, "{first}");
    let letter = eventually("the second letter", || server.dead_letters().get(1).cloned());
    assert_eq!((&letter["columns"], &letter["lost_by"]), (&json!(["unread"]), &json!(["of_unread", "of_both"])));

    let rest = format!("/v1/dead-letters/replay?stream=s&after={}", first["next"].as_str().unwrap());
    assert_eq!(server.send("POST", &rest, "").json["skipped"], 1);
    server.create(&stream("mended").replace("unread INT", "unread INT FROM mended"));
    assert_eq!(server.send("POST", &rest, "").json["replayed"], 1);
    assert_eq!(numbers_up_to(&server, 3, names), names.map(|_| json!([1, 2, 3])));
    assert_eq!(server.dead_letters().len(), 2);
}

#[test]
fn among_many_losers_a_replaced_statement_gets_no_event_twice() {
    let [of_n, of_x] = ["SELECT n FROM s", "SELECT n, x FROM s"];
    // With a statement that sees the event after each loser, the losers are too many to list.
    for is_interleaved in [false, true] {
        let scratch = Scratch::with(&[]);
        let server = Server::start(&scratch, &[]);
        let between = |n| subscription(&format!("between{n}"), if is_interleaved { of_n } else { of_x });
        let losers: String = (0..30).map(|n| subscription(&format!("loser{n}"), of_x) + &between(n)).collect();
        server.create(&[stream("x"), losers, subscription("widened", of_n)].concat());
        server.publish("s", "{\"ts\":1,\"n\":1}\n{\"ts\":2,\"n\":2,\"x\":\"bad\",\"mended\":2}");
        server.await_rows("widened", 2);
        let narrowed = if is_interleaved { "loser19" } else { "loser28" };
        server.await_rows(narrowed, 1);
        server.create(&[stream("mended"), subscription("widened", of_x), subscription(narrowed, of_n)].concat());
        server.create(&subscription("new", of_x));
        assert_eq!(replay(&server)["replayed"], 1);
        let names = ["widened", narrowed, "loser0", "loser29", "between29"];
        assert_eq!(numbers_up_to(&server, 3, names), names.map(|_| json!([1, 2, 3])));
        assert_eq!(column(&server.await_rows("new", 2), "n"), json!([2, 3]));
    }
}

#[test]
fn a_corrected_record_is_rejected_only_for_a_value_that_a_loser_reads() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&(stream("x") + &subscription("loser", "SELECT n, x FROM s")));
    server.create(&subscription("other", "SELECT n FROM s"));
    server.create(&subscription("of_k", "SELECT n, k FROM s"));
    let refused = server.send("POST", "/v1/streams/s/events", r#"{"ts":2,"n":2,"x":"bad","unread":"bad"}"#);
    assert_eq!(refused.status, 400);
    assert!(refused.json["warnings"].to_string().contains("1 of the rejected records were stored"), "{}", refused.json);
    let address = server.dead_letters()[0]["replay_address"].to_string();
    assert_eq!(correct(&server, &address, r#"{"ts":2,"n":2,"x":2,"k":{},"unread":"bad"}"#).status, 202);
    let names = ["loser", "other", "of_k"];
    assert_eq!(numbers_up_to(&server, 3, names), names.map(|_| json!([2, 3])));
    assert_eq!(server.dead_letters().len(), 1);
}

#[test]
fn the_client_does_not_call_a_stored_record_skipped() {
    let scratch = Scratch::with(&[("s.jsonl", &format!("{EVENTS}not json\n"))]);
    let server = Server::start(&scratch, &[]);
    server.create(&stream("x"));
    let done = scratch.run(&["publish", "s", "s.jsonl", "--server", &server.url]);
    done.assert_exit(1, "skipped 1 bad record; stored 2 records with bad values");
}

#[test]
fn a_letter_whose_losers_are_gone_is_skipped() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server
        .create(&(stream("x") + &subscription("loser", "SELECT x FROM s") + &subscription("other", "SELECT n FROM s")));
    server.publish("s", "{\"ts\":1}\n{\"ts\":2,\"x\":\"bad\"}");
    server.send("DELETE", "/v1/statements/loser", "");
    assert_eq!(replay(&server)["causes"], json!(["no statement that lost it is running"]));
}

#[test]
fn a_new_statement_gets_its_columns_and_a_lineage_shows_the_unread_ones() {
    let scratch = files();
    let server = Server::start(&scratch, &[]);
    server.create(&(stream("x") + &subscription("other", QUERIES[0].1)));
    server.publish("s", EVENTS);
    let explained = scratch.run(&["run", "p.cepsl", "s=s.jsonl", "--only", "other", "--explain"]).rows();
    let data = |lineage: &Value| lineage["events"][0]["data"].clone();
    let wanted = [
        json!({"ts": "1970-01-01T00:00:01.000Z", "k": "a", "n": 1, "x": 1, "twice": 2, "unread": 7}),
        json!({"ts": "1970-01-01T00:00:02.000Z", "k": "a", "n": 2, "unread": 8}),
        json!({"ts": "1970-01-01T00:00:03.000Z", "k": "a", "n": 3, "x": 3, "twice": 6}),
    ];
    assert_eq!(Vec::from_iter(explained.iter().map(|row| data(&row["lineage"]))), wanted);
    for (row, explained) in server.await_rows("other", 3).iter().zip(&explained) {
        let answer = server.get(&format!("/v1/streams/other/events/{}/lineage", row["id"].as_str().unwrap())).json;
        assert_eq!(answer, json!({"lineage": explained["lineage"], "recomputed": false}));
    }
    server.create(&subscription("new", "SELECT twice FROM s"));
    server.publish("s", r#"{"ts":9001,"x":4}"#);
    assert_eq!(column(&server.await_rows("new", 1), "twice"), json!([8]));
}
