//! Two real `surmise edge` processes, each with a gauge whose pressure drifts and jumps, kept in step with a server.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Scratch, Server, eventually};

const NAMES: [&str; 2] = ["inlet", "outlet"];
/// Readings are a second apart. The lateness is that of 30 rounds, so no stall makes the answer to a probe late.
const READINGS_IN_A_ROUND: usize = 20;
const LATENESS_IN_ROUNDS: usize = 30;
/// With quicker rounds, an edge would take this for a replay, and send everything.
const LEAST_ROUND: Duration = Duration::from_millis(25);
const MONITOR: &str = "CREATE MONITOR pipe AS FROM gauges VALUE pressure PER sensor
    REQUIRE safe: EACH BETWEEN 60 AND 140 CONFIDENCE 0.8, drop: 'inlet' - 'outlet' BETWEEN -20 AND 20 CONFIDENCE 0.6;";

pub(crate) struct Gauges {
    scratch: Scratch,
    url: String,
    edges: Vec<Child>,
    dice: fastrand::Rng,
    pressures: [f64; 2],
    rounds: usize,
    /// Every reading that was taken.
    recording: String,
    cursor: String,
    pub(crate) arrived: usize,
}

impl Gauges {
    /// `arrivals` shows what travels, and so the stream must let it miss readings.
    pub(crate) fn program(topic: &str) -> String {
        format!(
            "CREATE STREAM gauges (ts TIMESTAMP FORMAT 'epoch_s', sensor TEXT, pressure FLOAT NOISE GAUSSIAN(sd), sd FLOAT)
               WITH (topic = '{topic}', lateness = 10m, heartbeat = 10m, idle = NEVER, thinning = ALWAYS);
             CREATE SUBSCRIPTION arrivals AS SELECT sensor FROM gauges; {MONITOR}"
        )
    }

    pub(crate) fn start(server: &Server) -> Self {
        let (edges, rounds, recording, cursor, arrived) = Default::default();
        let (scratch, url, dice) = (Scratch::with(&[]), server.url.clone(), fastrand::Rng::with_seed(5));
        let mut gauges = Self { scratch, url, edges, dice, pressures: [100.0; 2], rounds, recording, cursor, arrived };
        gauges.edges = NAMES.map(|name| gauges.spawn(name)).into();
        gauges
    }

    fn spawn(&self, name: &str) -> Child {
        let mut command = self.scratch.command(&["edge", "gauges", "--server", &self.url, "--state", name]);
        let log = File::create(self.scratch.join(name).with_extension("log")).unwrap();
        command.env("NO_PROXY", "*").stdin(Stdio::piped()).stderr(log).spawn().unwrap()
    }

    /// By `kill -9`.
    pub(crate) fn restart_edge(&mut self, side: usize) {
        self.edges[side].kill().unwrap();
        self.edges[side].wait().unwrap();
        self.edges[side] = self.spawn(NAMES[side]);
    }

    pub(crate) fn taken(&self) -> usize {
        self.rounds * READINGS_IN_A_ROUND * NAMES.len()
    }

    /// Gives each edge a round of readings, and then a mark: a record of no sensor, which it always sends.
    pub(crate) fn feed(&mut self) {
        let start = 1_700_000_000 + self.rounds * READINGS_IN_A_ROUND;
        for ((edge, name), pressure) in self.edges.iter_mut().zip(NAMES).zip(&mut self.pressures) {
            let reading = |ts| {
                let is_jump = self.dice.u16(..250) == 0;
                *pressure =
                    if is_jump { 50.0 + 80.0 * self.dice.f64() } else { *pressure + 0.4 * (self.dice.f64() - 0.5) };
                let sd = 2.0 + self.dice.f64() / 20.0;
                format!("{}\n", json!({"ts": ts, "sensor": name, "pressure": pressure, "sd": sd}))
            };
            let lines: String = (start..start + READINGS_IN_A_ROUND).map(reading).collect();
            let mark = format!("{}\n", json!({"ts": start + READINGS_IN_A_ROUND - 1}));
            edge.stdin.as_mut().unwrap().write_all([lines.as_str(), &mark].concat().as_bytes()).unwrap();
            self.recording += &lines;
        }
        self.rounds += 1;
    }

    /// Each round ends when both its marks have come through the server.
    pub(crate) fn play(&mut self, server: &Server, rounds: usize) {
        for _ in 0..rounds {
            self.feed();
            sleep(LEAST_ROUND);
            let mut marked = 0;
            eventually("the end of a round", || {
                for row in server.read_on("/v1/streams/arrivals/events", &mut self.cursor) {
                    let is_mark = row["data"]["sensor"].is_null();
                    // A record may be published twice, so a mark counts by its time.
                    marked += usize::from(is_mark && self.is_of_this_round(&row));
                    self.arrived += usize::from(!is_mark);
                }
                (marked >= NAMES.len()).then_some(())
            });
        }
    }

    fn is_of_this_round(&self, row: &Value) -> bool {
        let seconds = surmise_event::Timestamp::parse(row["time"].as_str().unwrap()).unwrap().micros() / 1_000_000;
        seconds as usize == 1_700_000_000 + self.rounds * READINGS_IN_A_ROUND - 1
    }

    /// The monitor's rows for all readings so far must be those of `surmise run`, ids and all. They are compared before
    /// the edges end, since an edge that ends sends what it has held back.
    #[track_caller]
    pub(crate) fn assert_no_row_differs(&mut self, server: &Server) {
        fs::write(self.scratch.join("program"), Self::program("gauges")).unwrap();
        fs::write(self.scratch.join("all.jsonl"), &self.recording).unwrap();
        let wanted = self.scratch.run(&["run", "program", "gauges=all.jsonl", "--only", "pipe"]).rows();
        self.play(server, LATENESS_IN_ROUNDS + 1);
        let sorted = |rows: &[Value]| std::collections::BTreeSet::from_iter(rows.iter().map(Value::to_string));
        let found = server.await_rows("pipe", wanted.len());
        assert_eq!(sorted(&found[..wanted.len()]), sorted(&wanted));
        assert!(wanted.len() > 12, "{} rows show little", wanted.len());
        assert_eq!(server.dead_letters(), Vec::<Value>::new());
    }

    /// Ends their input. Returns what they have said since they last started.
    pub(crate) fn finish(&mut self) -> String {
        self.edges.iter_mut().for_each(|edge| drop(edge.stdin.take()));
        self.edges.iter_mut().for_each(|edge| assert!(edge.wait().unwrap().success()));
        NAMES.iter().map(|name| fs::read_to_string(self.scratch.join(name).with_extension("log")).unwrap()).collect()
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        for edge in &mut self.edges {
            _ = edge.kill();
            _ = edge.wait();
        }
    }
}
