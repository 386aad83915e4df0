//! Tests the main HTTP routes on a server without Kafka: changing statements, publishing events and reading rows.

use serde_json::{Value, json};

use crate::support::{Scratch, Server, column, eventually};

const PROGRAM: &str =
    "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms', k TEXT, v INT) WITH (idle = NEVER, lateness = 0s);
                       CREATE SUBSCRIPTION every AS SELECT k, v FROM s;";

fn start_server(flags: &[&str]) -> (Server, Scratch) {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, flags);
    server.create(PROGRAM);
    (server, scratch)
}

/// JSON Lines of events at these times. Each event's `v` equals its time.
fn events(times: impl IntoIterator<Item = i32>) -> String {
    times.into_iter().map(|ts| format!("{{\"ts\":{ts},\"k\":\"a\",\"v\":{ts}}}\n")).collect()
}

#[test]
fn statements_are_taken_all_or_not_at_all() {
    let (server, _scratch) = start_server(&[]);
    let reply = server.send(
        "POST",
        "/v1/statements",
        "CREATE SUBSCRIPTION fine AS SELECT v FROM s;\nCREATE SUBSCRIPTION q AS SELECT v FROM evry;",
    );
    reply.assert_refused(400, "no stream `evry`");
    assert_eq!(
        [&reply.json["line"], &reply.json["column"], &reply.json["help"]],
        [&json!(2), &json!(40), &json!("did you mean `every`?")]
    );
    assert_eq!(server.get("/v1/statements/fine").status, 404);
    server.send("POST", "/v1/statements", "-- nothing").assert_refused(400, "no statement");
}

#[test]
fn a_name_keeps_its_definition_unless_it_is_replaced() {
    let (server, _scratch) = start_server(&[]);
    let outcome = |text| server.create(text)["statements"][0]["outcome"].clone();
    assert_eq!(outcome("create subscription every as -- again\n select k , v from S"), "unchanged");
    server
        .send("POST", "/v1/statements", "CREATE SUBSCRIPTION EVERY AS SELECT v FROM s")
        .assert_refused(409, "another definition");
    server.create("CREATE SUBSCRIPTION reader AS SELECT v FROM every");
    server.publish("s", &events([1, 2]));
    server
        .send("POST", "/v1/statements", "CREATE OR REPLACE SUBSCRIPTION every AS SELECT k FROM s")
        .assert_refused(409, "is read by other");
    assert_eq!(outcome("CREATE OR REPLACE SUBSCRIPTION every AS SELECT k, v FROM s WHERE v > 3"), "replaced");
    server.publish("s", &events([3, 4]));
    assert_eq!(column(&server.await_rows("reader", 3), "v"), json!([1, 2, 4]));

    server.send("DELETE", "/v1/statements/every", "").assert_refused(409, "is read by `reader`");
    assert_eq!(
        ["reader", "reader", "every", "s"]
            .map(|name| server.send("DELETE", &format!("/v1/statements/{name}"), "").status),
        [204, 404, 204, 204]
    );
    server.create(PROGRAM);
    assert_eq!((server.rows("s"), server.rows("every")), (vec![], vec![]));
}

#[test]
fn a_new_statement_starts_at_a_barrier_and_disturbs_no_other() {
    let (server, _scratch) = start_server(&["--rows", "2", "--columns", "2"]);
    let pairs = |name| format!("CREATE SUBSCRIPTION {name} AS SELECT a.v FROM s a NEXT s b PARTITION BY k WITHIN 1h;");
    server.create(&pairs("early"));
    server.publish("s", &events(1..=3));
    let created = server.create(&(pairs("later") + "CREATE SUBSCRIPTION plain AS SELECT v FROM s"));
    assert_eq!(
        [&created["statements"][0]["since"], &created["statements"][1]["since"]],
        [&json!("1970-01-01T00:00:00.003Z"), &Value::Null]
    );
    server.publish("s", &events(4..=7));
    assert_eq!(column(&server.await_rows("early", 5), "v"), json!([1, 2, 3, 4, 5]));
    assert_eq!(column(&server.await_rows("later", 2), "v"), json!([4, 5]));
    assert_eq!(column(&server.await_rows("plain", 4), "v"), json!([4, 5, 6, 7]));
    let shown = server.get("/v1/statements/LATER").json;
    assert_eq!(
        (&shown["status"], &shown["since"], &shown["reads"]),
        (&json!("running"), &created["statements"][0]["since"], &json!(["s"]))
    );
    assert_eq!((&shown["counts"]["rows"], &shown["counts"]["partial_matches"]), (&json!(2), &json!(1)));
}

#[test]
fn the_list_is_paged() {
    let (server, _scratch) = start_server(&[]);
    server.create("CREATE SUBSCRIPTION \"a/b c\" AS SELECT v FROM s");
    let first = server.get("/v1/statements?limit=2").json;
    let second = server.get(&format!("/v1/statements?after={}", first["next"].as_str().unwrap())).json;
    assert_eq!((&first["total"], &first["statements"][1]["name"]), (&json!(3), &json!("every")));
    assert_eq!(
        second,
        json!({"statements": [{"name": "a/b c", "kind": "subscription", "status": "running"}], "next": null, "total": 3})
    );
    assert_eq!(server.get("/v1/statements/a%2Fb%20c").json["name"], "a/b c");
    server.get("/v1/statements?limt=2").assert_refused(400, "limt");
}

#[test]
fn events_may_be_json_an_array_json_lines_or_csv() {
    let (server, _scratch) = start_server(&[]);
    let bodies = [
        ("application/json", "{\n  \"ts\": 1,\n  \"v\": 1\n}"),
        ("application/json", "[{\"ts\":2,\"v\":2},\n{\"ts\":3,\"v\":3}]"),
        ("application/x-ndjson", "{\"ts\":4,\"v\":4}\r\n{\"ts\":5,\"v\":5}"),
        ("text/csv; charset=utf-8", "\u{feff}v,ts,k\n6,6,\"x,\ny\"\n"),
        ("application/x-www-form-urlencoded", "ts,v\n7,7"),
    ];
    for (kind, body) in bodies {
        let reply =
            server.try_send("POST", "/v1/streams/s/events", &[("Content-Type", kind)], body.as_bytes()).unwrap();
        assert_eq!((reply.status, &reply.json["rejected"]), (202, &json!(0)), "{body}");
    }
    let rows = server.await_rows("every", 7);
    assert_eq!((column(&rows, "v"), &rows[5]["data"]["k"]), (json!([1, 2, 3, 4, 5, 6, 7]), &json!("x,\ny")));
    assert_eq!(server.rows("s")[0], json!({"ts": 1, "v": 1}));
}

#[test]
fn bad_records_become_dead_letters_with_their_bytes() {
    let (server, _scratch) = start_server(&["--max-body-bytes", "2MiB"]);
    let huge = format!("{{\"ts\":2,\"k\":\"{}\"}}\n", "x".repeat(1_000_000));
    let body =
        [b"{\"ts\":1,\"v\":1}\n{\"ts\":1,\"v\":1.5}\n\xff\xfe\n", huge.as_bytes(), b"{\"ts\":3,\"v\":3}"].concat();
    let reply = server.try_send("POST", "/v1/streams/s/events", &[], &body).unwrap();
    assert_eq!(
        (reply.status, &reply.json["accepted"], &reply.json["rejected"], &reply.json["errors"][0]["line"]),
        (202, &json!(2), &json!(3), &json!(2))
    );
    assert_eq!(column(&server.await_rows("every", 2), "v"), json!([1, 3]));
    let letters = server.dead_letters();
    assert_eq!(
        (&letters[0]["record"], &letters[0]["origin"], &letters[0]["stream"]),
        (&json!("{\"ts\":1,\"v\":1.5}"), &json!({"line": 2}), &json!("s"))
    );
    assert_eq!((&letters[1]["record_base64"], &letters[2]["reason"]), (&json!("//4="), &json!("too_large")));
    assert_eq!(server.metric("surmise_dead_letters_total{reason=\"malformed\"}"), 2.0);

    server.send("POST", "/v1/streams/s/events", "{\"v\":1}").assert_refused(400, "has no time");
    server.send("POST", "/v1/streams/s/events", "[{\"ts\":1},").assert_refused(400, "not JSON");
    server.send("POST", "/v1/streams/s/events", &"{}\n".repeat(10_001)).assert_refused(400, "none was taken");
    server.send("POST", "/v1/streams/every/events", "{}").assert_refused(409, "made by its statement");
    server.send("POST", "/v1/streams/t/events", "{}").assert_refused(404, "no stream");
    assert_eq!(server.dead_letters().len(), 4);
}

#[test]
fn a_cursor_reads_each_row_once() {
    let (server, _scratch) = start_server(&[]);
    server.publish("s", &events(1..=5));
    server.await_rows("every", 5);
    let page = server.get("/v1/streams/every/events?limit=2").json;
    let mut cursor = page["next"].as_str().unwrap().to_owned();
    assert_eq!(column(page["events"].as_array().unwrap(), "v"), json!([1, 2]));
    assert_eq!(column(&server.read_pages("/v1/streams/every/events", &mut cursor), "v"), json!([3, 4, 5]));
    server.get(&format!("/v1/streams/every/events?after={cursor}0")).assert_refused(400, "past the end");
    server.get("/v1/streams/every/events?after=start").assert_refused(400, "not a cursor");
    server.send("DELETE", "/v1/statements/every", "");
    server.create(PROGRAM);
    server.get(&format!("/v1/streams/every/events?after={cursor}")).assert_refused(410, "deleted");
}

#[test]
fn server_sent_events_follow_resume_and_end() {
    let (server, _scratch) = start_server(&[]);
    server.publish("s", &events([1]));
    let mut following = server.follow("every", "");
    let (first_id, first) = following.next().unwrap();
    server.publish("s", &events([2]));
    let second = following.next().unwrap();
    assert_eq!(vec![first, second.1.clone()], server.rows("every"));
    assert_eq!(server.follow("every", &first_id).next(), Some(second));
    server.send("DELETE", "/v1/statements/every", "");
    assert_eq!(
        following.map(|(event, data)| (event, data["error"].clone())).collect::<Vec<_>>(),
        [("end".to_owned(), json!("not_found"))]
    );
}

#[test]
fn a_suspended_statement_says_why_until_it_is_replaced() {
    let (server, scratch) = start_server(&["--max-runs", "10"]);
    server.create("CREATE SUBSCRIPTION greedy AS SELECT a.v FROM s a THEN s b WHERE v < 0 WITHIN 1h");
    server.publish("s", &events(0..50));
    eventually("the suspension", || (server.metric("surmise_statements_suspended") == 1.0).then_some(()));
    assert_eq!((server.await_rows("every", 50).len(), server.stop()), (50, Some(0)));
    let server = Server::start(&scratch, &["--max-runs", "10"]);
    let shown = server.get("/v1/statements/greedy").json;
    assert!(shown["status"] == "suspended" && shown["reason"].as_str().unwrap().contains("more than 10"), "{shown}");
    server.create("CREATE OR REPLACE SUBSCRIPTION greedy AS SELECT a.v FROM s a NEXT s b WITHIN 1h");
    assert_eq!(server.get("/v1/statements/greedy").json["status"], "running");
}

#[test]
fn every_described_route_exists_and_every_metric_is_documented() {
    let (server, _scratch) = start_server(&[]);
    let description = server.get("/openapi.json").json;
    let manual = include_str!("../../docs/api.md");
    assert_eq!(description["paths"].as_object().unwrap().len(), 23);
    server.create("CREATE MODEL m AS FROM s PARTITION BY k VARIABLE lamp (lit, dark) FROM k LEARN SHARED PREDICT lamp");
    server.publish("s", r#"{"ts":1,"k":"a"}"#);
    server.publish("s", r#"{"ts":100000,"k":"a"}"#);
    let row = server.await_rows("m", 1).remove(0);
    for path in description["paths"].as_object().unwrap().keys() {
        let name = if ["models", "steps", "lineage"].iter().any(|part| path.contains(part)) { "m" } else { "s" };
        let wanted = if description["paths"][path]["get"].is_null() { 405 } else { 200 };
        assert!(
            server.get(&path.replace("{name}", name).replace("{id}", row["id"].as_str().unwrap())).status == wanted
                && manual.contains(path),
            "{path}"
        );
    }
    for name in server.get("/metrics").text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(include_str!("../../docs/operations.md").contains(name), "{name}");
    }
    assert!(server.get("/").text.contains("<title>Surmise"));
    server.send("PUT", "/v1/statements", "").assert_refused(405, "takes GET or POST");
    server.get("/v2").assert_refused(404, "no route");
}

#[test]
fn unknown_names_and_changes_at_the_same_time_block_nothing() {
    let (server, _scratch) = start_server(&[]);
    std::thread::scope(|scope| {
        let changer = scope.spawn(|| {
            for _ in 0..300 {
                server.create("CREATE SUBSCRIPTION brief AS SELECT v FROM s");
                assert_eq!(server.send("DELETE", "/v1/statements/brief", "").status, 204);
            }
        });
        while !changer.is_finished() {
            assert_eq!(server.get("/v1/streams/nope/events").status, 404);
        }
    });
}
