//! Tests models on several threads and on a server, what the API shows of them, and `surmise model combine`.

use serde_json::{Value, json};

use crate::support::{Scratch, Server, column};

const PROGRAM: &str = "
    CREATE STREAM seasons (ts TIMESTAMP FORMAT 'epoch_ms', land TEXT, season TEXT) WITH (idle = NEVER, lateness = 1s);
    CREATE STREAM reports (ts TIMESTAMP FORMAT 'epoch_ms', town INT, land TEXT, sky TEXT) WITH (idle = NEVER, lateness = 1s);
    CREATE MODEL alone AS SELECT s.season FROM reports PARTITION BY town LOOKUP seasons s ON land
      VARIABLE season (dry, wet) FROM s.season
      VARIABLE weather (sun, rain) FROM sky LEARN GIVEN (PREV(weather), season) FORGET 0.99 PREDICT NEXT weather;
    CREATE MODEL together AS FROM reports PARTITION BY town
      VARIABLE weather (sun, rain) FROM sky LEARN GIVEN (PREV(weather)) SHARED PREDICT NEXT weather;";

/// Random events for `seasons` and for `reports`, as JSON Lines. The last event of each stream is no step of a model,
/// and only moves time.
fn feed(times: std::ops::Range<u64>) -> [String; 2] {
    let mut rng = fastrand::Rng::with_seed(times.start);
    let mut feed = [String::new(), String::new()];
    for ts in times.clone().map(|time| time * 10) {
        let stream = usize::from(rng.u8(..10) > 0);
        let land = rng.choice(["north", "south"]);
        let season = rng.choice(["dry", "wet"]);
        let sky = rng.choice(["sun", "sun", "rain", "fog"]);
        feed[stream] +=
            &format!("{}\n", json!({"ts": ts, "town": rng.u8(..20), "land": land, "season": season, "sky": sky}));
    }
    feed.map(|events| events + &format!("{{\"ts\":{}}}\n", times.end * 10 + 5_000))
}

fn sorted_by_id(rows: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|row| row["id"].to_string());
    rows
}

#[test]
fn threads_grids_and_restarts_change_no_row() {
    let halves = [feed(0..3_000), feed(4_000..7_000)];
    let [seasons, reports] = [0, 1].map(|stream| halves[0][stream].clone() + &halves[1][stream]);
    let scratch = Scratch::with(&[("p", PROGRAM), ("seasons", &seasons), ("reports", &reports)]);
    let run = |threads| scratch.run(&["run", "p", "seasons=seasons", "reports=reports", "--threads", threads]);
    let wanted = run("1").rows();
    assert!(wanted.len() > 10_000 && run("3").rows() == wanted);

    let flags = ["--rows", "3", "--columns", "2", "--snapshot-interval", "100ms"];
    let mut server = Server::start(&scratch, &flags);
    server.create(PROGRAM);
    let mut steps = 0;
    for (half, [seasons, reports]) in halves.iter().enumerate() {
        server.publish("seasons", seasons);
        server.publish("reports", reports);
        steps += reports.lines().count() - 1;
        for model in ["alone", "together"] {
            server.await_rows(model, steps);
        }
        let learned = server.get("/v1/models/alone?key=7").json;
        if half == 0 {
            assert_eq!(server.stop(), Some(0));
        } else {
            drop(server);
        }
        server = Server::start(&scratch, &flags);
        assert!(
            learned["tables"][0]["rows"][3]["count"].is_number()
                && server.get("/v1/models/alone?key=7").json == learned
        );
    }
    assert!(sorted_by_id([server.rows("alone"), server.rows("together")].concat()) == sorted_by_id(wanted));
    assert_eq!(server.get("/v1/statements/reports").json["counts"]["null_keys"], 2);
}

#[test]
fn the_api_shows_a_belief_and_the_tables() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--rows", "2"]);
    assert_eq!(server.create(PROGRAM)["statements"][3]["kind"], "model");
    server.publish("reports", "ts,town,sky\n1000,1,sun\n2000,1,rain\n9000,,\n");
    server.await_rows("together", 2);
    let row = |given, sun, rain, count| json!({"given": {"PREV(weather)": given}, "distribution": {"sun": sun, "rain": rain}, "count": count});
    let rows = [row("sun", 0.428_571_428_571, 0.571_428_571_429, 3.5), row("rain", 0.6, 0.4, 2.5)];
    let tables = json!([{"variable": "weather", "shared": true, "rows": rows}]);
    let belief = json!({
        "steps": 2,
        "time": "1970-01-01T00:00:02.000Z",
        "distribution": {"sun": 0.6, "rain": 0.4},
        "variables": {"weather": {"sun": 0.0, "rain": 1.0}},
        "joint": [{"states": {"weather": "sun"}, "probability": 0.0}, {"states": {"weather": "rain"}, "probability": 1.0}],
    });
    assert_eq!(
        server.get("/v1/models/Together?key=1").json,
        json!({"belief": belief, "tables": tables, "left_out": [], "next": null})
    );
    assert_eq!(
        server.get("/v1/models/together").json,
        json!({"belief": null, "tables": tables, "left_out": [], "next": null})
    );
    for (path, status, cause) in [
        ("alone", 400, "?key=<town>"),
        ("alone?key=1&key=2", 400, "?key=<town>"),
        ("alone?key=one", 400, "`town` is INT"),
        ("alone?key=1&after=-1", 400, "`after`"),
        ("together?key=2", 404, "no step for this key"),
        ("reports", 404, "not a model"),
    ] {
        let reply = server.get(&format!("/v1/models/{path}"));
        assert!(reply.status == status && reply.text.contains(cause), "{path}: {reply:?}");
    }
}

#[test]
fn combined_chains_are_a_program_that_runs() {
    let chains = include_str!("../../examples/room/chains.cepsl");
    let restless = chains.replace("cooking = 0.05, other = 0.95", "cooking = 0.25, other = 0.75");
    let scratch = Scratch::with(&[
        ("p", chains),
        ("restless", &restless),
        ("busy", &chains.replace("cooking = 0.8, other = 0.2", "cooking = 0.99, other = 0.01")),
        ("learned", &chains.replace("PREDICT activity;\n\n", "VARIABLE x (a) LEARN PREDICT activity;\n\n")),
        ("home.csv", "ts,hob,mat\n2026-01-01,,\n2026-01-02,hot,clear\n"),
    ]);
    let combine =
        |program, more: &[&str]| scratch.run(&[&["model", "combine", program, "cooking", "sleeping"], more].concat());
    let combined = combine("p", &["--name", "from"]).stdout;
    assert!(combined.contains("IS neither THEN (cooking = 0.1, sleeping = 0.075, neither = 0.825)"), "{combined}");
    std::fs::write(scratch.join("combined"), combined).unwrap();
    let rows = scratch.run(&["run", "combined", "home=home.csv"]).rows();
    assert_eq!(rows[0]["data"]["distribution"], json!({"cooking": 0.2, "sleeping": 0.4, "neither": 0.4}));
    assert_eq!(column(&rows, "state"), json!(["sleeping", "cooking"]));

    combine("restless", &[]).assert_exit(2, "left with probability 3.175");
    combine("busy", &[]).assert_exit(2, "spend 83.3% and 40.0% of the time");
    combine("learned", &[]).assert_exit(2, "`x` is learned");
    combine("p", &["--first-negative", "idle"]).assert_exit(2, "no state `idle`");
    combine("p", &["--name", "home"]).assert_exit(2, "would be refused");
}

#[test]
fn a_server_shows_a_members_tables_what_was_left_out_and_the_work_of_its_actors() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &[]);
    let model = |name| {
        format!("CREATE MODEL {name} AS FROM s EACH k (VARIABLE v (sun, rain) FROM sky LEARN) PREDICT NEXT v IS sun;")
    };
    server.create(&format!(
        "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k TEXT, sky TEXT); {}",
        model("m") + &model("twin")
    ));
    let events = [(1, "a", "sun"), (1, "b", "rain"), (2, "a", "fog"), (3, "a", "hail")];
    server.complete(
        "s",
        &String::from_iter(events.map(|(ts, k, sky)| format!("{}\n", json!({"ts": ts, "k": k, "sky": sky})))),
    );
    for name in ["m", "twin"] {
        server.await_rows(name, 4);
    }
    let shown = server.get("/v1/models/m?member=b").json;
    assert_eq!(
        shown["tables"][0]["rows"][0]["distribution"],
        json!({"sun": 0.333_333_333_333, "rain": 0.666_666_666_667})
    );
    let time = "1970-01-01T00:00:03.000Z";
    let left_out =
        json!({"variable": "v", "cause": "unknown", "count": 2, "value": "hail", "member": "a", "time": time});
    assert_eq!(shown["left_out"], json!([left_out]));
    let omitted = || server.metric("surmise_model_evidence_left_out_total{cause=\"unknown\"}");
    crate::support::eventually("the metric", || (omitted() == 4.0).then_some(()));
    assert!(server.metric("surmise_jobs_total{actor=\"predictor\"") >= 2.0);
    assert!(server.metric("surmise_job_actors{actor=\"predictor\"}") >= 1.0);
    assert_eq!(server.metric("surmise_jobs_total{actor=\"spmon\""), 0.0);
}
