//! Tests that no statement stops a node or hurts another team, by its memory, its work, its waiting or its output.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Receiver, Server, TwoTeams, column, eventually};

const LIMIT: usize = 400 << 20;
const LIMIT_FLAG: &str = "--memory-limit=400MiB";

fn restart(teams: &TwoTeams, flags: &[&str]) -> Server {
    let server = Server::start(&teams.scratch, &[&[teams.flag().as_str()], flags].concat());
    teams.sign_in(&server);
    server
}

fn start(flags: &[&str]) -> (TwoTeams, Server) {
    let teams = TwoTeams::new();
    let server = restart(&teams, flags);
    teams.set_up(&server, "");
    (teams, server)
}

fn status(server: &Server, name: &str) -> Value {
    server.get(&format!("/v1/statements/{name}")).json["status"].take()
}

fn await_work(server: &Server, name: &str) {
    eventually("the statement to work", || {
        let usage = server.get("/v1/usage?by=work").json;
        (usage["statements"][0]["name"] == name && usage["statements"][0]["work"].as_f64()? > 0.05).then_some(())
    });
}

#[test]
fn a_statement_that_outgrows_the_limit_is_suspended_and_its_memory_goes_back() {
    let (teams, server) = start(&[LIMIT_FLAG]);
    TwoTeams::create(&server, &teams.a, "greedy", TwoTeams::GREEDY);
    let modest = "SELECT x.k FROM logs x WHERE k < 2 THEN logs y WHERE k = x.k + 3000000 WITHIN 1h";
    TwoTeams::create(&server, &teams.a, "modest", modest);
    server.publish("logs", &TwoTeams::logs(0..1_500, 1_000));
    let reason = TwoTeams::await_suspension(&server, "greedy");
    assert!(reason.contains("400.0 MiB"), "{reason}");
    teams.assert_b_is_served(&server);
    assert!(server.peak_bytes() < LIMIT, "{}", server.peak_bytes());
    eventually("the memory to go back", || (server.metric("surmise_memory_bytes") < LIMIT as f64 / 2.0).then_some(()));
    drop(server);

    let server = restart(&teams, &[LIMIT_FLAG]);
    server.publish("logs", &TwoTeams::logs(3_000_000..3_000_002, 0));
    assert_eq!(column(&server.await_rows("modest", 2), "k"), json!([0, 1]));
    assert_eq!(status(&server, "greedy"), "suspended");
    assert!(server.peak_bytes() < LIMIT, "{}", server.peak_bytes());
}

#[test]
fn many_ordinary_statements_cost_only_their_owner() {
    let (teams, server) = start(&[LIMIT_FLAG, "--rows=2"]);
    let absence = |n| {
        format!(
            "SELECT x.k FROM logs x THEN NOT logs y WHERE k = x.k AND line > x.line || '{n}' PARTITION BY k WITHIN 1d"
        )
    };
    (0..8).for_each(|n| TwoTeams::create(&server, &teams.a, &format!("absent{n}"), &absence(n)));
    TwoTeams::create(&server, &teams.b, "also_absent", &absence(8));
    for part in 0.. {
        server.publish("logs", &TwoTeams::logs(2_000 * part..2_000 * (part + 1), 500));
        sleep(Duration::from_millis(100));
        if server.metric("surmise_statements_suspended") > 1.0 {
            break;
        }
    }
    assert_eq!(status(&server, "also_absent"), "running");
    teams.assert_b_is_served(&server);
    assert!(server.peak_bytes() < LIMIT, "{}", server.peak_bytes());
}

#[test]
fn rows_that_one_event_would_give_do_not_pass_the_limit() {
    let (teams, server) = start(&[LIMIT_FLAG]);
    let query =
        "SELECT x.line, y.line AS other FROM logs x THEN ANY logs y THEN logs z WHERE k = 999 WITHIN 1h EMIT ALL";
    TwoTeams::create(&server, &teams.a, "pairs", query);
    server.publish("logs", &TwoTeams::logs(0..1_000, 1_000));
    assert!(TwoTeams::await_suspension(&server, "pairs").contains("had room for"));
    teams.assert_b_is_served(&server);
    assert!(server.peak_bytes() < LIMIT, "{}", server.peak_bytes());
}

#[test]
fn a_table_that_is_too_large_to_load_is_dropped_with_its_reader() {
    let (teams, server) = start(&[LIMIT_FLAG]);
    (0..22).for_each(|part| _ = server.publish("logs", &TwoTeams::logs(2_000 * part..2_000 * (part + 1), 10_000)));
    TwoTeams::create(&server, &teams.a, "reader", "SELECT l.line FROM pings LOOKUP logs l ON n = k");
    assert!(TwoTeams::await_suspension(&server, "reader").contains("400.0 MiB"));
    teams.assert_b_is_served(&server);
    assert!(server.peak_bytes() < LIMIT, "{}", server.peak_bytes());
}

#[test]
fn one_large_key_among_many_is_found_before_its_row_is_made() {
    let (teams, server) = start(&[LIMIT_FLAG]);
    let query = "SELECT LIST(line) AS lines FROM logs PARTITION BY LEAST(k, 20000) AS bucket WINDOW TUMBLE(1h)";
    TwoTeams::create(&server, &teams.a, "lists", query);
    server.publish("logs", &TwoTeams::logs(0..20_000, 0));
    (10..17).for_each(|part| _ = server.publish("logs", &TwoTeams::logs(2_000 * part..2_000 * (part + 1), 8_000)));
    server.publish("logs", &TwoTeams::logs(9_000_000..9_000_001, 0));
    TwoTeams::await_suspension(&server, "lists");
    teams.assert_b_is_served(&server);
    assert!(server.peak_bytes() < LIMIT, "{}", server.peak_bytes());
}

#[test]
fn statements_whose_tables_all_double_at_once_do_not_pass_the_limit() {
    let (teams, server) = start(&[LIMIT_FLAG]);
    let window =
        |n| format!("CREATE SUBSCRIPTION w{n} AS SELECT COUNT(*) AS n FROM logs PARTITION BY k WINDOW TUMBLE(1d);");
    assert_eq!(
        server.send_as(&teams.a, "POST", "/v1/statements", &String::from_iter((0..600).map(window))).status,
        201
    );
    server.publish("logs", &TwoTeams::logs(0..4_000, 0));
    eventually("most to be suspended", || (server.metric("surmise_statements_suspended") > 300.0).then_some(()));
    teams.assert_b_is_served(&server);
    assert!(server.peak_bytes() < LIMIT, "{}", server.peak_bytes());
}

#[test]
fn a_cell_that_dies_twice_at_one_place_suspends_the_statement() {
    let (teams, mut server) = start(&[]);
    TwoTeams::create(&server, &teams.a, "greedy", TwoTeams::GREEDY);
    server.publish("logs", &TwoTeams::logs(0..1_500, 1_000));
    // The node is not told of this limit.
    for deaths in 0.. {
        assert!(deaths <= 3);
        let is_suspended = || server.log().contains("died twice");
        while server.peak_bytes() < LIMIT && !is_suspended() {
            sleep(Duration::from_millis(2));
        }
        if is_suspended() {
            assert!(deaths >= 2);
            break;
        }
        drop(server);
        let serve = teams.scratch.command(&["serve", "--listen=127.0.0.1:0", "--data-dir=data", &teams.flag()]);
        server = Server::listening(serve, teams.scratch.join("server.log"));
        teams.sign_in(&server);
    }
    server.await_ready();
    assert!(TwoTeams::await_suspension(&server, "greedy").contains("died twice"));
    teams.assert_b_is_served(&server);
}

#[test]
fn a_slow_statement_runs_alone_and_is_suspended_once_another_team_waits() {
    let (teams, server) = start(&[]);
    TwoTeams::create(&server, &teams.a, "slow", TwoTeams::SLOW);
    server.publish("logs", &TwoTeams::logs(0..100_000, 0));
    await_work(&server, "slow");
    sleep(Duration::from_secs(2));
    assert_eq!(status(&server, "slow"), "running");
    teams.assert_b_is_served(&server);
    let reason = TwoTeams::await_suspension(&server, "slow");
    assert!(reason.contains("comparing each event with many partial matches"), "{reason}");
    drop(server);

    let server = restart(&teams, &[]);
    teams.assert_b_is_served(&server);
    assert_eq!(status(&server, "slow"), "suspended");
}

#[test]
fn a_slow_statement_stops_when_it_is_paused() {
    let (teams, server) = start(&[]);
    TwoTeams::create(&server, &teams.a, "slow", TwoTeams::SLOW);
    server.publish("logs", &TwoTeams::logs(0..100_000, 0));
    await_work(&server, "slow");
    assert!((200..300).contains(&server.send_as(&teams.a, "POST", "/v1/statements/slow/pause", "").status));
    eventually("the cell to catch up", || (server.get("/v1/cluster").json["cells"][0]["lag"] == 0).then_some(()));
    assert_eq!(status(&server, "slow"), "paused");
    assert!(!server.log().contains("suspended"), "{}", server.log());
}

#[test]
fn a_join_with_a_lagging_stream_stops_no_other_reader_and_no_publisher() {
    let (teams, server) = start(&["--max-waiting-events=100"]);
    server.create("CREATE STREAM ledger (ts TIMESTAMP FORMAT 'epoch_s', n INT) WITH (idle = NEVER, lateness = 0s)");
    TwoTeams::create(&server, &teams.a, "both", "SELECT n FROM ledger l THEN pings p PARTITION BY n WITHIN 30000d");
    server.publish("ledger", "{\"ts\":1,\"n\":7}");
    for part in 1..=4 {
        server.publish("pings", &"{\"n\":7}\n".repeat(200));
        server.await_rows("pong", 200 * part);
        sleep(Duration::from_millis(400));
    }
    assert_eq!(server.get("/v1/statements/pings").json["held_up_by"], Value::Null);
    assert_eq!((server.rows("both").len(), status(&server, "both")), (0, json!("running")));
}

#[test]
fn a_flood_of_rows_expires_no_other_cursor_and_no_row_that_waits_for_a_webhook() {
    let answer = Arc::new(AtomicU16::new(503));
    let receiver = Receiver::start({
        let answer = answer.clone();
        move |_, _| answer.load(Ordering::Relaxed)
    });
    let teams = TwoTeams::new();
    let server = receiver.start_server(&teams.scratch, &[&teams.flag(), "--retention-bytes=4MiB"]);
    teams.set_up(&server, "");
    let hook = format!("SELECT n FROM pings INTO WEBHOOK 'http://{}/'", receiver.address);
    TwoTeams::create(&server, &teams.b, "hook", &hook);
    TwoTeams::create(&server, &teams.a, "flood", TwoTeams::FLOOD);
    let first_page = |name: &str| {
        format!(
            "/v1/streams/{name}/events?after={}",
            server.get(&format!("/v1/streams/{name}/events?last=0")).json["next"].as_str().unwrap()
        )
    };
    let [of_a, of_b] = ["flood", "hook"].map(first_page);
    server.publish("pings", &String::from_iter((0..200).map(|n| format!("{{\"n\":{n}}}\n"))));
    server.await_rows("hook", 200);
    server.publish("logs", &TwoTeams::logs(0..300, 600));
    eventually("the flood to expire", || (server.get(&of_a).status == 410).then_some(()));
    assert_eq!(server.get(&of_b).json["events"].as_array().unwrap().len(), 200);
    answer.store(200, Ordering::Relaxed);
    assert_eq!(receiver.await_rows(200).len(), 200);
    assert!(server.dead_letters().is_empty());
}

#[test]
fn a_snapshot_writes_only_what_has_changed_and_loses_nothing() {
    let flags = ["--snapshot-interval=100ms"];
    let (teams, server) = start(&flags);
    TwoTeams::create(&server, &teams.a, "pairs", "SELECT k, x.line FROM logs x THEN logs y PARTITION BY k WITHIN 1d");
    TwoTeams::create(&server, &teams.a, "lagged", "SELECT LAG(line) AS line FROM logs PARTITION BY k");
    server.publish("logs", &TwoTeams::logs(0..40_000, 100));
    eventually("the partial matches", || (server.metric("surmise_partial_matches") == 40_000.0).then_some(()));
    let await_snapshots = |count: f64| {
        let goal = server.metric("surmise_snapshot_duration_seconds_count") + count;
        while server.metric("surmise_snapshot_duration_seconds_count") < goal {
            teams.assert_b_is_served(&server);
        }
        server.metric("surmise_snapshot_written_bytes_total")
    };
    let before = await_snapshots(4.0);
    let (written, size) = (await_snapshots(4.0) - before, server.metric("surmise_snapshot_bytes"));
    assert!(size > 8e6 && written < 2.0 * size, "four snapshots of {size} bytes wrote {written}");
    drop(server);

    let server = restart(&teams, &flags);
    server.publish("logs", "{\"ts\":1767603600000,\"k\":39999}");
    assert_eq!(column(&server.await_rows("pairs", 1), "line"), json!([format!("39999{}", "x".repeat(100))]));
    assert!(!server.log().contains("WARN"), "{}", server.log());
}

#[test]
fn top_ranks_statements_and_shows_a_subscriber_only_its_own() {
    let (teams, server) = start(&[]);
    TwoTeams::create(
        &server,
        &teams.a,
        "holder",
        "SELECT k FROM logs x THEN logs y WHERE line > x.line PARTITION BY k WITHIN 1d",
    );
    TwoTeams::create(&server, &teams.b, "writer", "SELECT line FROM logs");
    server.publish("logs", &TwoTeams::logs(0..2_000, 1_000));
    eventually("the partial matches", || (server.metric("surmise_partial_matches") == 2_000.0).then_some(()));
    let top = |token: &str, arguments: &[&str]| {
        let mut command = teams.scratch.command(&[&["top", "--server", &server.url], arguments].concat());
        String::from_utf8(command.env("SURMISE_TOKEN", token).output().unwrap().stdout).unwrap()
    };
    let admin = server.token.get().unwrap();
    let by_memory: Value = top(admin, &["--json"]).parse().unwrap();
    let first = &by_memory["statements"][0];
    assert_eq!([&first["name"], &first["owner"], &by_memory["owners"][0]["owner"]], ["holder", "a", "a"]);
    assert!((2e6..8e6).contains(&first["memory_bytes"].as_f64().unwrap()), "{first}");
    assert!(top(admin, &["--by=output"]).lines().nth(1).unwrap().starts_with("writer"));
    assert!(!top(&teams.b, &[]).contains("holder") && top(&teams.b, &[]).contains("writer"));
}
