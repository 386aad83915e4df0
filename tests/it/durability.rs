//! Tests that a server gives the rows of `surmise run`, each once, whatever its grid and however often it is killed.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Scratch, Server, eventually};

/// `link` and `tally` read rows under a different key, so those rows pass through the shard logs.
const PROGRAM: &str = "
    CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms', k INT, g INT, v INT, p FLOAT) WITH (probability = p, idle = NEVER, lateness = 1s);
    CREATE SUBSCRIPTION high AS SELECT g, v FROM s WHERE v >= 95;
    CREATE SUBSCRIPTION climb AS SELECT k, c.g, LIST(b.v) AS middle
      FROM s a WHERE v < 8 THEN ANY s b{1,2} WHERE v BETWEEN 40 AND 50 THEN s c WHERE v > 85 PARTITION BY k WITHIN 2s CONFIDENCE 0.3;
    CREATE SUBSCRIPTION quiet AS SELECT k, a.g FROM s a WHERE v > 90 THEN NOT s WHERE v < 10 PARTITION BY k WITHIN 500ms;
    CREATE SUBSCRIPTION link AS SELECT g, q.k FROM quiet q THEN climb c PARTITION BY g WITHIN 1s EMIT DISJOINT CONFIDENCE 0.2;
    CREATE SUBSCRIPTION tally AS SELECT COUNT(*) AS n FROM link WINDOW HOP(4s, 1s);";
const SUBSCRIPTIONS: [&str; 5] = ["high", "climb", "quiet", "link", "tally"];
const EVENTS_IN_A_REQUEST: usize = 100;

/// Random events that are a little out of order, some with equal times. A final event moves time past every deadline.
fn random_events(rng: &mut fastrand::Rng, count: usize) -> Vec<String> {
    let mut event = |index: usize| {
        let ts = index * 5 + rng.usize(..20) * 5;
        let k = rng.u8(..12);
        let g = rng.u8(..5);
        let v = rng.u8(..100);
        format!("{{\"ts\":{ts},\"k\":{k},\"g\":{g},\"v\":{v},\"p\":{}}}\n", rng.choice([1.0, 1.0, 0.9, 0.7]).unwrap())
    };
    (0..count).map(&mut event).chain([format!("{{\"ts\":{}}}\n", count * 5 + 60_000)]).collect()
}

fn sorted_by_id(rows: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|row| row["id"].to_string());
    rows
}

/// A client that pages through the subscriptions' rows with cursors, across restarts of the server.
#[derive(Default)]
struct Reader {
    cursors: BTreeMap<&'static str, String>,
    rows: Vec<Value>,
}

impl Reader {
    /// Reads the new rows, and returns the number of rows so far.
    fn read(&mut self, server: &Server) -> usize {
        for name in SUBSCRIPTIONS {
            self.rows.extend(
                server.read_pages(&format!("/v1/streams/{name}/events"), self.cursors.entry(name).or_default()),
            );
        }
        self.rows.len()
    }
}

/// Publishes events and creates statements while the server is killed again and again. All that was acknowledged must
/// survive, and each row must come once.
fn assert_survives_kills(seed: u64, flags: &[&str]) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let events = random_events(&mut rng, 30_000);
    let scratch = Scratch::with(&[("p", PROGRAM), ("s.jsonl", &events.concat())]);
    let wanted = sorted_by_id(scratch.run(&["run", "p", "s=s.jsonl"]).rows());
    assert!(SUBSCRIPTIONS.iter().all(|name| wanted.iter().filter(|row| row["stream"] == *name).count() > 100));

    let mut server = Server::start(&scratch, flags);
    server.create(PROGRAM);
    let mut reader = Reader::default();
    let mut sent = 0;
    let mut statements = Vec::new();
    let mut kills = 0;
    while sent < events.len() {
        // After a seeded number of requests, another thread kills the server at any point of the requests that follow.
        let requests_before_kill = rng.usize(..40);
        let delay = Duration::from_micros(rng.u64(..30_000));
        std::thread::scope(|scope| {
            for request in 0.. {
                if request == requests_before_kill {
                    reader.read(&server);
                    scope.spawn(|| {
                        std::thread::sleep(delay);
                        server.signal(Signal::SIGKILL);
                    });
                }
                let batch = &events[sent..events.len().min(sent + EVENTS_IN_A_REQUEST)];
                let Some(reply) = server.try_send("POST", "/v1/streams/s/events", &[], batch.concat().as_bytes())
                else {
                    break;
                };
                assert_eq!(reply.status, 202, "seed {seed}: {}", reply.text);
                sent += batch.len();
                let name = format!("extra_{kills}_{request}");
                let create = format!(
                    "CREATE SUBSCRIPTION {name} AS SELECT k FROM s a WHERE v = 100 NEXT s b PARTITION BY k WITHIN 1s"
                );
                if request % 4 == 0
                    && server
                        .try_send("POST", "/v1/statements", &[], create.as_bytes())
                        .is_some_and(|reply| reply.status == 201)
                {
                    statements.push(name);
                }
            }
        });
        drop(server);
        server = Server::start(&scratch, flags);
        kills += 1;
        // A request that got no answer must be stored whole, or not at all.
        let stored = server.get("/v1/statements/s").json["counts"]["rows"].as_u64().unwrap() as usize;
        assert!(
            stored == sent || stored == events.len().min(sent + EVENTS_IN_A_REQUEST),
            "seed {seed}: {stored} stored, {sent} acknowledged"
        );
        sent = stored;
    }
    eventually("all rows", || (reader.read(&server) >= wanted.len()).then_some(()));
    assert!(sorted_by_id(reader.rows) == wanted, "seed {seed}: the reader's rows differ from those of `run`");
    assert!(
        kills >= 5 && statements.iter().all(|name| server.get(&format!("/v1/statements/{name}")).status == 200),
        "seed {seed}"
    );
    assert_eq!(server.stop(), Some(0));

    let server = Server::start(&scratch, &[]);
    assert!(
        sorted_by_id(SUBSCRIPTIONS.iter().flat_map(|name| server.rows(name))) == wanted,
        "seed {seed}: a row was stored twice"
    );
    assert_eq!((server.dead_letters(), server.metric("surmise_actor_restarts_total")), (vec![], 0.0));
}

#[test]
fn a_lone_cell_survives_kills_by_replaying_its_shard_log() {
    assert_survives_kills(1, &[]);
}

#[test]
fn a_grid_survives_kills_among_snapshots() {
    assert_survives_kills(2, &["--rows", "3", "--columns", "2", "--snapshot-interval", "20ms"]);
}

#[test]
fn kills_amid_the_rows_of_one_watermark_repeat_none() {
    let program = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s', k INT) WITH (idle = NEVER, lateness = 1s);
                   CREATE SUBSCRIPTION hops AS SELECT COUNT(*) AS n FROM s PARTITION BY k WINDOW HOP(100s, 1ms);
                   CREATE SUBSCRIPTION total AS SELECT COUNT(*) AS n FROM hops WINDOW TUMBLE(1h);";
    let events: String = (0..8).map(|k| format!("{{\"ts\":1000,\"k\":{k}}}\n")).collect();
    let scratch = Scratch::with(&[]);
    let mut server = Server::start(&scratch, &["--rows", "2"]);
    server.create(program);
    server.publish("s", &(events + "{\"ts\":9000}"));
    let committed = |server: &Server| server.get("/v1/statements/hops").json["counts"]["rows"].as_u64().unwrap();
    for min_rows in [1, 200_000, 400_000] {
        eventually("more rows", || (committed(&server) >= min_rows).then_some(()));
        drop(server);
        server = Server::start(&scratch, &[]);
    }
    assert_eq!((&server.await_rows("total", 1)[0]["data"]["n"], committed(&server)), (&Value::from(800_000), 800_000));
}

#[test]
fn a_larger_budget_does_not_rewrite_the_past() {
    let scratch = Scratch::with(&[]);
    let server = Server::start(&scratch, &["--max-runs", "10"]);
    server.create(
        "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_s') WITH (idle = NEVER, lateness = 0s);
         CREATE SUBSCRIPTION greedy AS SELECT a.ts FROM s a THEN s b{20} WITHIN 1h;
         CREATE SUBSCRIPTION modest AS SELECT a.ts FROM s a NEXT s b WITHIN 1h;",
    );
    let events = |times: std::ops::Range<i32>| times.map(|ts| format!("{{\"ts\":{ts}}}\n")).collect::<String>();
    server.publish("s", &events(0..50));
    server.await_rows("modest", 48);
    drop(server);
    let server = Server::start(&scratch, &[]);
    server.create("CREATE SUBSCRIPTION roomy AS SELECT a.ts FROM s a THEN s b{20} WITHIN 1h");
    server.publish("s", &events(50..100));
    assert_eq!((server.await_rows("roomy", 29).len(), server.rows("greedy").len()), (29, 0));
    assert_eq!(server.get("/v1/statements/greedy").json["status"], "suspended");
}
