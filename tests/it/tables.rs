//! Tests the tables that `LOOKUP` reads, on a server without Kafka and in `run`.

use serde_json::json;

use crate::support::{Scratch, Server, column, eventually};

const STREAMS: &str = "CREATE STREAM blocked (card TEXT, why TEXT); CREATE STREAM charges (card TEXT, n INT);";
const HIT: &str = "CREATE OR REPLACE SUBSCRIPTION hit AS SELECT n, b.why FROM charges LOOKUP blocked b ON card";

/// Publishes a charge on each card, and returns what `hit` finds for them.
#[track_caller]
fn look_up(server: &Server, cards: &[&str]) -> serde_json::Value {
    let before = server.rows("hit").len();
    server.publish("charges", &String::from_iter(cards.iter().map(|card| format!("{}\n", json!({"card": card})))));
    column(&server.await_rows("hit", before + cards.len())[before..], "why")
}

#[test]
fn a_table_has_what_was_published_before_its_reader_and_keeps_it_through_changes() {
    let scratch = Scratch::with(&[]);
    let mut server = Server::start(&scratch, &["--rows", "2"]);
    server.create(STREAMS);
    server.publish("blocked", "card,why\na,lost\nb,lost\na,stolen");
    server.create(HIT);
    let wanted = json!(["stolen", "lost", null]);
    assert_eq!(look_up(&server, &["a", "b", "c"]), wanted);
    server.create(&format!("{HIT} WHERE card <> 'x'"));
    assert_eq!(look_up(&server, &["a", "b", "c"]), wanted);
    for action in ["pause", "resume"] {
        assert_eq!(server.send("POST", &format!("/v1/statements/hit/{action}"), "").status, 204);
    }
    assert_eq!(look_up(&server, &["a", "b", "c"]), wanted);
    drop(server);
    server = Server::start(&scratch, &[]);
    assert_eq!(look_up(&server, &["a", "b", "c"]), wanted);
}

#[test]
fn the_next_event_finds_a_new_entry_and_misses_a_deleted_one() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(&format!("{STREAMS} {HIT}"));
    for round in 0..10 {
        server.publish("blocked", &format!("card,why\na b&c,r{round}"));
        assert_eq!(look_up(&server, &["a b&c"]), json!([format!("r{round}")]));
        scratch.run(&["delete", "blocked", "card=a b&c", "--server", &server.url]).assert_exit(0, "");
        assert_eq!(look_up(&server, &["a b&c"]), json!([null]));
    }
    for (query, cause) in [
        ("", "name the entry"),
        ("crad=a", "no column `crad`"),
        ("why=lost", "looked up by (card)"),
        ("card=a&card=b", "given twice"),
    ] {
        server.send("DELETE", &format!("/v1/streams/blocked/entries?{query}"), "").assert_refused(400, cause);
    }
    assert_eq!(server.rows("blocked").len(), 10);
}

#[test]
fn an_entry_dated_in_the_past_is_not_late_and_an_event_reads_the_version_of_its_own_time() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(
        "CREATE STREAM rates (ts TIMESTAMP FORMAT 'epoch_s', coin TEXT, rate INT) WITH (lateness = 0s);
         CREATE STREAM trades (ts TIMESTAMP FORMAT 'epoch_s', coin TEXT);
         CREATE SUBSCRIPTION priced AS SELECT r.rate FROM trades LOOKUP rates r ON coin",
    );
    server.publish("rates", "ts,coin,rate\n100,a,1\n300,a,3");
    assert_eq!(server.publish("rates", "ts,coin,rate\n200,a,2\n10,b,9").get("late"), None);
    server.publish("trades", "ts,coin\n50,a\n150,a\n250,a\n350,a\n350,b");
    assert_eq!(column(&server.await_rows("priced", 5), "rate"), json!([null, 1, 2, 3, 9]));
    assert_eq!(server.dead_letters().len(), 0);
}

#[test]
fn keys_may_be_expressions_over_several_columns_in_run_and_on_a_server() {
    let program = "CREATE STREAM users (site INT, mail TEXT, team TEXT);
        CREATE STREAM logins (ts TIMESTAMP FORMAT 'epoch_s', site INT, who TEXT);
        CREATE SUBSCRIPTION twice AS SELECT u.team FROM logins a THEN logins b
        LOOKUP users u ON site, LOWER(who) = LOWER(mail) PARTITION BY LOWER(who) WITHIN 1m;";
    let users = "site,mail,team\n1,Ann@x,red\n2,ann@x,blue\n1,bo@x,green";
    let logins = "ts,site,who\n0,2,ANN@x\n1,1,bo@X\n2,2,ann@X\n3,1,Bo@x\n4,1,cy@x";
    let scratch = Scratch::with(&[("p.cepsl", program), ("users.csv", users), ("logins.csv", logins)]);
    let run = scratch.run(&["run", "p.cepsl", "logins=logins.csv", "users=users.csv"]);
    assert_eq!((column(&run.rows(), "team"), &*run.stderr), (json!(["blue", "green"]), ""));
    let server = Server::start(&scratch, &["--rows", "3"]);
    server.create(program);
    let publish = ["publish", "logins=logins.csv", "users=users.csv", "--complete", "--server", &server.url];
    scratch.run(&publish).assert_exit(0, "");
    let mut rows = server.await_rows("twice", 2);
    rows.sort_by_key(|row| row["time"].to_string());
    assert_eq!(rows, run.rows());
}

#[test]
fn a_table_with_no_times_serves_a_history_from_before_it_was_loaded() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(STREAMS);
    server.publish("charges", "card,n\na,1\nb,2");
    server.publish("blocked", "card,why\nb,lost");
    let trial = server.send("POST", "/v1/trials", &json!({"statements": HIT}).to_string());
    assert_eq!(column(trial.json["rows"].as_array().unwrap(), "why"), json!([null, "lost"]));
    server.create(&format!("{HIT} START FROM EARLIEST"));
    assert_eq!(column(&server.await_rows("hit", 2), "why"), json!([null, "lost"]));
}

#[test]
fn a_table_is_held_once_in_a_cell_and_divided_where_its_key_is_the_statements() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "4"]);
    server.create(STREAMS);
    server.publish("blocked", &String::from_iter((0..1_000).map(|card| format!("{{\"card\":\"{card}\"}}\n"))));
    let create = |prefix: &str, rest: &str| {
        let statement =
            |n| format!("CREATE SUBSCRIPTION {prefix}{n} AS SELECT b.why FROM charges a WHERE n = {n} {rest};");
        server.create(&String::from_iter((0..500).map(statement)));
        server.await_caught_up();
    };
    let await_keys = |count| eventually("the keys", || (server.metric("surmise_table_keys") == count).then_some(()));
    create("keyed", "THEN charges c LOOKUP blocked b ON card PARTITION BY card WITHIN 1m");
    await_keys(1_000.0);
    create("plain", "LOOKUP blocked b ON card");
    await_keys(5_000.0);
}

#[test]
fn entries_outlive_retention_and_deleted_ones_stay_deleted() {
    let scratch = Scratch::with(&[]);
    let flags = ["--retention", "500ms"];
    let mut server = Server::start(&scratch, &flags);
    server.create(&format!(
        "{STREAMS} {HIT}; CREATE SUBSCRIPTION by_why AS SELECT n FROM charges LOOKUP blocked b ON card = why"
    ));
    server.publish("blocked", "card,why\na,old\nb,lost\nc,other\na,old\na,new\nd,gone");
    let warned = server.send("DELETE", "/v1/streams/blocked/entries?card=c", "");
    assert!(warned.status == 202 && warned.text.contains("lookups by (why) still find"), "{warned:?}");
    assert_eq!(server.send("DELETE", "/v1/streams/blocked/entries?card=d&why=gone", "").json, json!({"warnings": []}));
    eventually("the compaction", || (server.rows("blocked").len() == 4).then_some(()));
    drop(server);
    server = Server::start(&scratch, &[]);
    // Without a reader the table is dropped, so the next one loads it from the log.
    assert_eq!(server.send("DELETE", "/v1/statements/hit", "").status, 204);
    server.create(HIT);
    assert_eq!(look_up(&server, &["a", "b", "c", "d"]), json!(["new", "lost", null, null]));
}

#[test]
fn an_event_that_waits_reads_the_entry_that_had_arrived_before_it() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(
        "CREATE STREAM tiers (k INT, tier INT); CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT);
         CREATE SUBSCRIPTION w AS SELECT MAX(t.tier) AS tier FROM s LOOKUP tiers t ON k WINDOW TUMBLE(1m)",
    );
    server.await_caught_up();
    server.publish("tiers", "k,tier\n1,1");
    server.publish("s", "ts,k\n0,1");
    eventually("the event to wait", || (server.metric("surmise_waiting_events") == 1.0).then_some(()));
    server.publish("tiers", "k,tier\n1,2");
    server.complete("s", "ts,k\n60,1");
    assert_eq!(column(&server.await_rows("w", 2), "tier"), json!([1, 2]));
}

#[test]
fn a_reader_of_another_stream_has_the_old_versions_and_a_deletion_ends_the_future_ones() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let stream = |name| format!("CREATE STREAM {name} (ts TIMESTAMP FORMAT 'epoch_s', k INT, v INT);");
    let reader = |name| {
        format!("CREATE SUBSCRIPTION of_{name} AS SELECT MAX(t.v) AS v FROM {name} LOOKUP t ON k WINDOW ROWS(1);")
    };
    server.create(&(["t", "a", "b"].map(stream).concat() + &reader("a")));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    server.publish("t", &format!("ts,k,v\n0,1,1\n10,1,2\n20,1,3\n{},1,4", now + 600));
    server.complete("a", "ts,k\n30,1");
    server.await_rows("of_a", 1);
    server.create(&reader("b"));
    server.complete("b", "ts,k\n5,1\n15,1\n25,1");
    assert_eq!(column(&server.await_rows("of_b", 3), "v"), json!([1, 2, 3]));
    assert_eq!(server.send("DELETE", "/v1/streams/t/entries?k=1", "").status, 202);
    let later = format!("ts,k\n{},1\n{},1", now + 300, now + 900);
    assert_eq!(server.send("POST", "/v1/streams/a/events?final=true", &later).status, 202);
    assert_eq!(column(&server.await_rows("of_a", 3), "v"), json!([3, null, null]));
}

#[test]
fn a_new_column_cannot_become_the_time_of_a_stream_that_is_read() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&format!("{STREAMS} {HIT}"));
    server.publish("blocked", "card,why\na,lost");
    let with = |rest| {
        format!("CREATE OR REPLACE STREAM blocked (card TEXT, why TEXT, since TIMESTAMP{rest}; {HIT} WHERE card <> ''")
    };
    server.send("POST", "/v1/statements", &with(")")).assert_refused(409, "would become the time column");
    server.create(&with(", published TIMESTAMP FROM RECORD TIME) WITH (time = published)"));
    assert_eq!(look_up(&server, &["a"]), json!(["lost"]));
}
