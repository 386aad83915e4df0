//! Tests `surmise rebuild` and its route, on a server without Kafka.

use serde_json::{Value, json};

use crate::support::{Receiver, Scratch, Server, column, eventually};

const STREAMS: &str = "CREATE STREAM orders (ts TIMESTAMP FORMAT 'epoch_s', id INT);
    CREATE STREAM payments (ts TIMESTAMP FORMAT 'epoch_s', id INT);";
const UNPAID: &str =
    "CREATE OR REPLACE SUBSCRIPTION unpaid AS SELECT o.id FROM orders o THEN NOT payments FOR 1m PARTITION BY id";

fn rebuild(server: &Server, name: &str, query: &str) -> Value {
    let reply = server.send("POST", &format!("/v1/statements/{name}/rebuild?{query}"), "");
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.json
}

/// The `id` columns of the missed rows, and of those that no longer hold.
fn findings(answer: &Value) -> Value {
    json!(["missed", "outdated"].map(|list| column(answer[list].as_array().unwrap(), "id")))
}

/// Orders 1 and 2 are reported as unpaid. Then order 3 and the payment of 2 come late.
fn publish_with_late_events(server: &Server) {
    server.complete("orders", "ts,id\n0,1\n10,2\n900,9");
    server.complete("payments", "ts,id\n901,9");
    server.await_rows("unpaid", 2);
    server.publish("orders", "ts,id\n20,3");
    server.publish("payments", "ts,id\n11,2");
    eventually("the dead letters", || (server.dead_letters().len() == 2).then_some(()));
}

#[test]
fn a_rebuild_emits_the_rows_of_late_events_once_and_lists_those_that_no_longer_hold() {
    let receiver = Receiver::start(|_, _| 200);
    let scratch = Scratch::with(&[("p.cepsl", &format!("{STREAMS} {UNPAID}")), ("o.csv", "ts,id\n20,3")]);
    let server = receiver.start_server(&scratch, &["--rows", "2"]);
    server.create(&format!("{STREAMS} {UNPAID} INTO WEBHOOK 'http://{}/'", receiver.address));
    publish_with_late_events(&server);
    assert_eq!(findings(&rebuild(&server, "unpaid", "from=earliest&dry_run=true")), json!([[3], [2]]));
    assert_eq!(findings(&rebuild(&server, "unpaid", "from=1970-01-01T00:01:15Z&dry_run=true")), json!([[3], []]));
    assert_eq!(server.rows("unpaid").len(), 2);

    let done = scratch.run(&["rebuild", "unpaid", "--from", "1970-01-01", "--server", &server.url]);
    done.assert_exit(0, "");
    assert!(
        done.stdout.contains("missed, and now emitted: 1 row\n") && done.stdout.contains("no longer true: 1 row\n")
    );
    let wanted = scratch.run(&["run", "p.cepsl", "orders=o.csv"]).rows();
    assert_eq!((&server.rows("unpaid")[2..], &receiver.await_rows(3)[2..]), (&wanted[..], &wanted[..]));
    drop(server);
    let server = Server::start(&scratch, &[]);
    assert_eq!(findings(&rebuild(&server, "unpaid", "from=earliest")), json!([[], [2]]));
    assert_eq!(server.get("/v1/statements/unpaid").json["counts"]["rows"], 3);
}

#[test]
fn a_row_that_an_earlier_definition_gave_is_not_missed_although_its_id_has_changed() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(&format!("{STREAMS} {UNPAID}"));
    publish_with_late_events(&server);
    server.create(&UNPAID.replace("orders o", "orders o WHERE id > 0"));
    server.await_caught_up();
    assert_eq!(findings(&rebuild(&server, "unpaid", "from=earliest")), json!([[3], [2]]));
}

#[test]
fn a_filter_is_rebuilt_under_load_without_a_repeat() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    server.create(STREAMS);
    let events =
        |ids: std::ops::Range<u32>| String::from_iter(ids.map(|id| format!("{{\"ts\":{},\"id\":{id}}}\n", id % 7)));
    server.publish("orders", &events(0..50));
    server.create("CREATE SUBSCRIPTION every AS SELECT id FROM orders");
    let found = std::thread::scope(|scope| {
        scope.spawn(|| (1..60).for_each(|round| _ = server.publish("orders", &events(50 * round..50 * round + 50))));
        let rebuilds = [(); 4].map(|()| scope.spawn(|| rebuild(&server, "every", "from=earliest")));
        rebuilds.map(|thread| thread.join().unwrap())
    });
    let sum = |count: &str| found.iter().map(|answer| answer[count].as_u64().unwrap()).sum::<u64>();
    assert_eq!((sum("missed_count"), sum("outdated_count")), (50, 0));
    let mut ids =
        Vec::from_iter(server.await_rows("every", 3_000).iter().map(|row| row["data"]["id"].as_u64().unwrap()));
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..3_000));
}

#[test]
fn a_rebuild_that_could_be_wrong_is_refused_or_narrowed() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--retention", "200ms"]);
    server.create(&format!(
        "{STREAMS} {UNPAID}; CREATE SUBSCRIPTION last AS SELECT SUM(id) AS id FROM orders WINDOW ROWS(2)"
    ));
    server.complete("payments", "ts,id\n1,1");
    server.complete("orders", "ts,id\n0,1\n900,2");
    eventually("the events to expire", || {
        (server.metric("surmise_retained_bytes") == 0.0 && server.metric("surmise_rows_total") > 0.0).then_some(())
    });
    eventually("the orders to expire", || {
        server.get("/v1/streams/orders/events").json["events"].as_array()?.is_empty().then_some(())
    });
    let narrowed = rebuild(&server, "unpaid", "from=earliest");
    assert!(narrowed["warnings"][0].as_str().unwrap().starts_with("too little of"), "{narrowed}");
    assert_eq!(server.send("POST", "/v1/statements/unpaid/pause", "").status, 204);
    for (path, status, cause) in [
        ("last/rebuild?from=earliest", 409, "`orders` no longer keeps them all"),
        ("unpaid/rebuild?from=1h", 409, "is not running"),
        ("orders/rebuild?from=1h", 409, "is a stream"),
        ("unpaid/rebuild?from=noon", 400, "not a time"),
        ("unpaid/rebuild", 400, "from"),
    ] {
        server.send("POST", &format!("/v1/statements/{path}"), "").assert_refused(status, cause);
    }
}
