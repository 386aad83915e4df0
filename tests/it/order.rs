//! Tests that a derived row has the same position in the order of events in every mode. `conformance` checks `surmise
//! run` against the cases' expected rows.

use serde_json::{Map, Value, json};

use crate::support::{EveryKind, LiveCase, Scratch, Server, column};

#[test]
fn any_number_of_threads_gives_the_same_rows() {
    for case in LiveCase::all() {
        let [one, many] = ["1", "4"].map(|threads| case.rows_of_run(&case.program, &["--threads", threads]));
        assert_eq!(many, one, "{}", case.name);
    }
}

#[test]
fn an_embedded_engine_gives_the_rows_of_run() {
    for case in LiveCase::all() {
        let mut engine = surmise_embed::Engine::new(&case.program).unwrap();
        for (stream, events) in case.inputs.iter().rev() {
            for event in events {
                engine.push(stream, event).unwrap();
            }
        }
        let rows = engine.finish().unwrap().iter().map(|row| row.to_string().parse().unwrap()).collect();
        assert_eq!(EveryKind::sorted(rows), case.rows_of_run(&case.program, &[]), "{}", case.name);
    }
}

#[test]
fn a_trial_gives_the_rows_of_run() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    for case in LiveCase::all() {
        let events = case.inputs.iter().filter(|(_, events)| events.len() > 1);
        let events = Map::from_iter(events.map(|(stream, events)| (stream.clone(), events.join("\n").into())));
        let reply =
            server.send("POST", "/v1/trials", &json!({"statements": case.program, "events": events}).to_string());
        let rows: Vec<Value> = reply.json["rows"].as_array().expect(&reply.text).clone();
        // A trial counts all its rows, and shows the last 100.
        let wanted = case.rows_of_run(&case.program, &["--explain"]);
        assert_eq!(reply.json["row_count"], wanted.len(), "{}", case.name);
        assert_eq!(rows.len(), wanted.len().min(100), "{}", case.name);
        assert!(rows.iter().all(|row| wanted.contains(row)), "{}", case.name);
    }
}

/// Runs every case on a server with the flags `grid`. Halfway, while rows wait for the rest of their instant, the
/// server is killed or else stopped, and then restarted.
fn check_server(grid: &[&str], is_killed: bool) {
    for case in LiveCase::all() {
        let scratch = Scratch::with(&[]);
        let program = case.live_program("");
        let server = Server::start(&scratch, grid);
        server.create(&program);
        case.publish_half(&server, false);
        if is_killed {
            drop(server);
        } else {
            assert_eq!(server.stop(), Some(0));
        }
        let server = Server::start(&scratch, grid);
        case.publish_half(&server, true);
        case.assert_rows_of_run(&server, &program);
    }
}

#[test]
fn a_lone_cell_gives_the_rows_of_run_across_a_kill() {
    check_server(&["--rows", "1", "--columns", "1"], true);
}

#[test]
fn a_grid_gives_the_rows_of_run_across_a_snapshot() {
    check_server(&["--rows", "3", "--columns", "2"], false);
}

#[test]
fn a_replayed_row_is_ordered_like_its_event_in_the_original_stream() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    server.create(
        "CREATE STREAM orders (ts TIMESTAMP FORMAT 'epoch_s', id INT) WITH (idle = NEVER, lateness = 0s);
         CREATE STREAM payments (ts TIMESTAMP FORMAT 'epoch_s', id INT) WITH (idle = NEVER, lateness = 0s)",
    );
    server.publish("orders", "ts,id\n10,1\n11,2\n9000,3\n");
    server.publish("payments", "ts,id\n10,1\n9000,3\n");
    server.create(
        "CREATE SUBSCRIPTION paid AS SELECT id FROM payments START FROM EARLIEST;
         CREATE SUBSCRIPTION placed AS SELECT id FROM orders START FROM EARLIEST;
         CREATE SUBSCRIPTION unpaid AS SELECT id FROM placed THEN NOT paid FOR 1h PARTITION BY id",
    );
    assert_eq!(column(&server.await_rows("unpaid", 1), "id"), json!([2]));
}
