//! Tests `surmise plan`, a node's measurements of its own load, and the refusal of statements that would break an
//! objective.

use serde_json::{Value, json};

use crate::support::{Finished, Scratch, Server, eventually, surmise};

fn plan(arguments: &str) -> Finished {
    surmise().arg("plan").args(arguments.split(' ')).output().unwrap().into()
}

#[test]
fn plans_are_the_reference_ones() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../conformance/plan.json")).unwrap();
    for case in &cases {
        let arguments: Vec<_> = case["args"].as_array().unwrap()[1..].iter().filter_map(Value::as_str).collect();
        let found = plan(&arguments.join(" ")).rows().remove(0);
        for (name, wanted) in case["expected"].as_object().unwrap() {
            let found = found[name].as_f64().unwrap();
            let wanted = wanted.as_f64().unwrap();
            assert!((found - wanted).abs() <= 1e-9 * wanted, "{name} is {found} for {arguments:?}");
        }
    }
    assert!(cases.len() > 5);
}

#[test]
fn a_latency_gives_the_greatest_rate_and_the_nodes() {
    // With so long a buffer, the mean latency is 1 / (service − arrival), and 1% take ln 100 times as long.
    for (flags, max_arrival) in [("", 900.0), (" --percentile 99", 1_000.0 - 100.0 * 100_f64.ln())] {
        let found = plan(&format!("--arrival 2750 --service 1000 --buffer 1000000 --max-latency 10ms --json{flags}"))
            .rows()
            .remove(0);
        assert!((found["max_arrival"].as_f64().unwrap() - max_arrival).abs() < 1e-4, "{found}");
        assert_eq!(found["nodes_needed"].as_f64(), Some((2_750.0 / max_arrival).ceil()));
    }
    let example = "--arrival 2750 --service 1000 --max-loss 0.001 --max-latency 10ms --nodes 4 --event-bytes 512";
    let manual = include_str!("../../docs/capacity.md");
    let table = plan(example).stdout;
    assert!(manual.contains(example) && manual.contains(&table), "{table}");

    plan("--arrival 30 --service 10 --max-loss 0.1").assert_exit(2, "the loss stays above 0.6667; try --nodes 4");
    plan("--arrival 1 --service 10 --buffer 5 --max-latency 1ms").assert_exit(2, "never waits takes 100.0 ms");
    for wrong in [
        "--arrival 0 --buffer 1",
        "--arrival NaN --buffer 1",
        "--arrival -1 --buffer 1",
        "--arrival 1 --buffer 0",
        "--arrival 1",
    ] {
        plan(&format!("--service 1 {wrong}")).assert_exit(2, "error:");
    }
}

/// Starts a server, and has it process 100,000 events that are a millisecond apart.
fn start_and_publish(flags: &[&str]) -> (Server, Scratch) {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, flags);
    server.create(
        "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms', n INT) WITH (idle = NEVER, lateness = 1s); CREATE STREAM quiet (n INT);
         CREATE SUBSCRIPTION odd AS SELECT n FROM s WHERE n % 1000 = 1",
    );
    for _ in 0..2 {
        let sent = server.metric("surmise_events_published_total") as usize;
        server
            .publish("s", &String::from_iter((sent..sent + 50_000).map(|n| format!("{}\n", json!({"ts": n, "n": n})))));
    }
    server.await_rows("odd", 100);
    (server, scratch)
}

#[test]
fn a_node_shows_its_rates_and_latencies() {
    let (server, _scratch) = start_and_publish(&["--latency-objective", "2s"]);
    let shown = eventually("a measurement", || {
        Some(server.get("/v1/capacity").json).filter(|capacity| capacity["cells"][0]["load"] != 0.0)
    });
    let figure = |name: &str| shown["cells"][0][name].as_f64().unwrap();
    assert!((figure("arrival_rate") / figure("service_rate") - figure("load")).abs() < 1e-9 && figure("load") <= 1.0);
    assert!(
        figure("predicted_latency_seconds") > 2.0 * figure("commit_seconds")
            && figure("observed_latency_seconds") > 0.0
    );
    assert!(
        shown["latency_objective_seconds"] == 2.0 && shown["nodes"][0]["memory_bytes"].as_u64() > Some(1 << 20),
        "{shown}"
    );
    assert!(server.metric("surmise_service_events_per_second") > server.metric("surmise_arrival_events_per_second"));
}

#[test]
fn a_statement_that_would_break_an_objective_is_refused_with_the_numbers() {
    let pattern = |stream: &str, condition: &str, rest: &str| {
        format!(
            "CREATE OR REPLACE SUBSCRIPTION q AS SELECT a.n FROM {stream} a THEN {stream} b WHERE {condition} WITHIN {rest}"
        )
    };
    let (server, _scratch) = start_and_publish(&["--memory-objective", "1GiB"]);
    let refusal = server.send("POST", "/v1/statements", &pattern("s", "n = -a.n - 1", "1h"));
    refusal.assert_refused(409, "would hold about 360");
    assert!(
        refusal.json["error"] == "over_capacity" && refusal.text.contains("the objective is 1.0 GiB"),
        "{refusal:?}"
    );
    assert_eq!((server.get("/v1/statements/q").status, server.metric("surmise_changes_refused_total")), (404, 1.0));
    for growing in
        ["a.n FROM s a JOIN s b WHERE n < 0 PARTITION BY n WITHIN 30d", "n FROM s PARTITION BY n EMIT CHANGES"]
    {
        let text = format!("CREATE SUBSCRIPTION q AS SELECT {growing}");
        server.send("POST", "/v1/statements", &text).assert_refused(409, "would hold about");
    }
    let bomb = |n| {
        format!(
            "CREATE SUBSCRIPTION b{n} AS SELECT a.n FROM s a THEN ANY s b+ THEN ANY s c
             WHERE n < -SUM(b.n * b.n * b.n) WITHIN 1d;"
        )
    };
    server
        .send("POST", "/v1/statements", &String::from_iter((0..200).map(bomb)))
        .assert_refused(409, "would hold about");
    assert!(server.get("/v1/capacity").json["nodes"][0]["memory_bytes"].as_u64() < Some(800 << 20));
    server.create(&pattern("s", "n = -a.n - 1", "1m"));
    server.create(&pattern("s", "n = -a.n - 1", "1h BUDGET (runs = 100000)"));

    // No machine commits in a microsecond, so this objective is always broken.
    let (server, _scratch) = start_and_publish(&["--latency-objective", "1us"]);
    let refusal = server.send("POST", "/v1/statements", &pattern("s", "ABS(n - a.n) < 0", "1s"));
    refusal.assert_refused(409, "would take a cell's load from");
    server.create(&pattern("quiet", "ABS(n - a.n) < 0", "1s"));
}
