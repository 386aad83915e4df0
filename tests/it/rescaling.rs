//! Tests that a server's grid changes while it runs, and that no row, id, count or cursor does.

use serde_json::{Value, json};

use crate::support::{EveryKind, Finished, Scratch, Server, column, eventually};

fn rescale(server: &Server, flags: &[&str]) -> Finished {
    Scratch::with(&[]).run(&[&["rescale", "--server", &server.url], flags].concat())
}

#[track_caller]
fn rescale_to(server: &Server, rows: u32, columns: u32) {
    let done = rescale(server, &["--rows", &rows.to_string(), "--columns", &columns.to_string(), "--json"]);
    assert_eq!(done.rows(), [json!({ "rows": rows, "columns": columns, "pinned": true })], "{}", done.stderr);
}

#[test]
fn every_kind_of_state_moves_up_and_down_and_survives_a_kill() {
    let scratch = Scratch::with(&[]);
    let flags = ["--rows", "1"];
    let mut server = Server::start(&scratch, &flags);
    server.create(EveryKind::PROGRAM);
    let events = Vec::from_iter(EveryKind::EVENTS.lines());
    let grids = [(3, 1), (2, 3), (256, 1), (5, 2), (1, 1), (4, 1)];
    let (mut cursor, mut followed) = (String::new(), Vec::new());
    for (events, (rows, columns)) in events.chunks(events.len().div_ceil(grids.len())).zip(grids) {
        rescale_to(&server, rows, columns);
        server.publish("s", &events.join("\n"));
        followed.extend(server.read_pages("/v1/streams/hops/events", &mut cursor));
        if columns > 1 {
            drop(server);
            server = Server::start(&scratch, &flags);
            server.await_grid(rows, columns);
        }
    }
    let wanted = EveryKind::rows_of_run(&[]);
    assert_eq!(EveryKind::rows_of(&server, &wanted), wanted);
    followed.extend(server.read_pages("/v1/streams/hops/events", &mut cursor));
    assert_eq!(followed, server.rows("hops"));
    eventually("the count of rows", || {
        (server.get("/v1/statements/hops").json["counts"]["rows"] == followed.len()).then_some(())
    });
}

#[test]
fn tables_and_a_paused_model_move() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "1"]);
    server.create(
        "CREATE STREAM tiers (k INT, tier INT); CREATE STREAM s (k INT, x INT);
         CREATE SUBSCRIPTION whole AS SELECT k, t.tier FROM s LOOKUP tiers t ON k;
         CREATE SUBSCRIPTION divided AS SELECT k, t.tier, LAG(x) AS before FROM s LOOKUP tiers t ON k PARTITION BY k;
         CREATE MODEL mood AS FROM s PARTITION BY k
         VARIABLE level (low, high) FROM CASE WHEN x > 0 THEN 'high' ELSE 'low' END LEARN GIVEN (PREV(level))
         PREDICT NEXT level;",
    );
    let lines = |field: &str, add: usize| {
        String::from_iter((0..20).map(|k| format!(r#"{{"k":{k},"{field}":{}}}"#, k + add) + "\n"))
    };
    let beliefs = || Vec::from_iter((0..20).map(|k| server.get(&format!("/v1/models/mood?key={k}")).json));
    server.publish("tiers", &lines("tier", 100));
    for (round, (rows, columns)) in (1..).zip([(4, 1), (3, 2), (1, 1)]) {
        server.publish("s", &lines("x", 0));
        server.await_rows("mood", 20 * round);
        let learned = beliefs();
        assert_eq!(server.send("POST", "/v1/statements/mood/pause", "").status, 204);
        rescale_to(&server, rows, columns);
        assert_eq!(server.send("POST", "/v1/statements/mood/resume", "").status, 204);
        server.await_caught_up();
        assert!(learned[0].get("error").is_none() && beliefs() == learned, "{}", learned[0]);
    }
    server.publish("s", &lines("x", 0));
    for statement in ["whole", "divided"] {
        let rows = server.await_rows(statement, 80);
        let is_found = |row: &Value| row["data"]["tier"].as_u64() == row["data"]["k"].as_u64().map(|k| k + 100);
        assert!(rows.len() == 80 && rows.iter().all(is_found), "{}", column(&rows, "tier"));
    }
}

#[test]
fn a_new_setting_rescales_and_an_old_one_undoes_no_request() {
    let scratch = Scratch::with(&[]);
    let restart = |flags: &[&str], rows, is_pinned: bool| {
        let server = Server::start(&scratch, flags);
        server.await_grid(rows, 1);
        let view = server.get("/v1/cluster").json;
        assert_eq!((&view["pinned"], &view["rescaling_to"]), (&is_pinned.into(), &Value::Null), "{flags:?}");
        server
    };
    // The limit allows one cell, so an unpinned grid does not grow.
    let unset = ["--memory-limit", "1GiB"];
    drop(restart(&["--rows", "2"], 2, true));
    drop(restart(&unset, 2, false));
    rescale_to(&restart(&["--rows", "3"], 3, true), 4, 1);
    drop(restart(&["--rows", "3"], 4, true));
    let server = restart(&unset, 4, true);
    rescale(&server, &["--rows", "300", "--columns", "2"]).assert_exit(2, "1 to 512 cells");
    rescale(&server, &["--rows", "0"]).assert_exit(2, "1 to 512 cells");
    for query in ["", "?rows=0", "?columns=17"] {
        assert_eq!(server.send("PUT", &format!("/v1/cluster/grid{query}"), "").status, 400, "{query}");
    }
    assert_eq!(rescale(&server, &["--auto"]).status, Some(0));
    assert_eq!(server.get("/v1/cluster").json["pinned"], false);
}

#[test]
fn a_server_takes_a_cell_for_each_core_that_its_memory_allows() {
    let scratch = Scratch::with(&[]);
    Server::start(&scratch, &["--memory-limit", "1GiB"]).await_grid(1, 1);
    let cores = std::thread::available_parallelism().unwrap().get();
    Server::start(&scratch, &["--memory-limit", "8GiB"]).await_grid(cores.min(4) as u32, 1);
    let pinned = Server::start(&scratch, &["--memory-limit", "8GiB", "--rows", "1"]);
    pinned.await_grid(1, 1);
    assert_eq!(rescale(&pinned, &["--auto"]).status, Some(0));
    pinned.await_grid(cores.min(4) as u32, 1);
}

#[test]
fn a_grid_whose_copies_of_a_table_would_not_fit_is_refused() {
    let scratch = Scratch::with(&[]);
    let start = |rows| Server::start(&scratch, &["--memory-limit", "400MiB", "--rows", rows]);
    let server = start("1");
    server.create(
        "CREATE STREAM notes (id INT, note TEXT); CREATE STREAM s (k INT, id INT);
         CREATE SUBSCRIPTION noted AS SELECT k, n.note, LAG(id) AS before FROM s LOOKUP notes n ON id PARTITION BY k",
    );
    let note = "x".repeat(1_000);
    for first in (0..20_000).step_by(1_000) {
        let entries = (first..first + 1_000).map(|id| format!("{{\"id\":{id},\"note\":\"{note}{id}\"}}\n"));
        server.publish("notes", &String::from_iter(entries));
    }
    eventually("the entries", || (server.metric("surmise_table_keys") == 20_000.0).then_some(()));
    rescale(&server, &["--rows", "16"]).assert_exit(2, "over 75% of its 400.0 MiB");
    drop(server);
    let server = start("16");
    eventually("the warning", || server.log().contains("the grid stays as it is").then_some(()));
    rescale_to(&server, 2, 1);
    assert_eq!(server.metric("surmise_statements_suspended"), 0.0);
}
