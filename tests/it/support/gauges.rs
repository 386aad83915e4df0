//! Two real `surmise edge` processes, each with a simulated gauge whose pressure drifts and jumps. They are fed in
//! rounds, in step with a server.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Scratch, Server, eventually};

const NAMES: [&str; 2] = ["inlet", "outlet"];
/// Readings are a second apart in event time.
const READINGS_IN_A_ROUND: usize = 20;
/// The stream's lateness, which is long enough that no stall makes the answer to a probe late.
const LATENESS_IN_ROUNDS: usize = 30;
/// The minimum duration of a round. With quicker rounds, an edge would take its input for a replay, and send
/// everything.
const MIN_ROUND_DURATION: Duration = Duration::from_millis(25);
const MONITOR: &str = "CREATE MONITOR pipe AS FROM gauges VALUE pressure PER sensor
    REQUIRE safe: EACH BETWEEN 60 AND 140 CONFIDENCE 0.8, drop: 'inlet' - 'outlet' BETWEEN -20 AND 20 CONFIDENCE 0.6;";

/// The two edges and their gauges. A test creates `program`, calls `start` and `run_rounds`, and ends with
/// `assert_no_row_differs` and `finish`.
pub(crate) struct Gauges {
    scratch: Scratch,
    url: String,
    edges: Vec<Child>,
    rng: fastrand::Rng,
    pressures: [f64; 2],
    /// The number of rounds that have been fed to the edges.
    rounds: usize,
    /// Every reading that was taken, as JSON Lines.
    recording: String,
    /// How far the rows of `arrivals` have been read.
    cursor: String,
    /// The number of readings that have reached the server.
    pub(crate) arrived: usize,
}

impl Gauges {
    /// The program that the server must have. `arrivals` shows which readings reach the server, so the stream needs
    /// `thinning = ALWAYS` to be filtered in spite of that reader.
    pub(crate) fn program(topic: &str) -> String {
        format!(
            "CREATE STREAM gauges (ts TIMESTAMP FORMAT 'epoch_s', sensor TEXT, pressure FLOAT NOISE GAUSSIAN(sd), sd FLOAT)
               WITH (topic = '{topic}', lateness = 10m, heartbeat = 10m, idle = NEVER, thinning = ALWAYS);
             CREATE SUBSCRIPTION arrivals AS SELECT sensor FROM gauges; {MONITOR}"
        )
    }

    pub(crate) fn start(server: &Server) -> Self {
        let mut gauges = Self {
            scratch: Scratch::with(&[]),
            url: server.url.clone(),
            edges: Vec::new(),
            rng: fastrand::Rng::with_seed(5),
            pressures: [100.0; 2],
            rounds: 0,
            recording: String::new(),
            cursor: String::new(),
            arrived: 0,
        };
        gauges.edges = NAMES.map(|name| gauges.spawn(name)).into();
        gauges
    }

    fn spawn(&self, name: &str) -> Child {
        let mut command = self.scratch.command(&["edge", "gauges", "--server", &self.url, "--state", name]);
        let log = File::create(self.scratch.join(name).with_extension("log")).unwrap();
        command.env("NO_PROXY", "*").stdin(Stdio::piped()).stderr(log).spawn().unwrap()
    }

    /// Kills one of the two edges with SIGKILL, and starts it again from its state file.
    pub(crate) fn restart_edge(&mut self, side: usize) {
        self.edges[side].kill().unwrap();
        self.edges[side].wait().unwrap();
        self.edges[side] = self.spawn(NAMES[side]);
    }

    /// The number of readings that both gauges have taken.
    pub(crate) fn taken(&self) -> usize {
        self.rounds * READINGS_IN_A_ROUND * NAMES.len()
    }

    /// Gives each edge a round of readings, and then an end marker. The marker is a record with no sensor, which an
    /// edge always sends.
    pub(crate) fn feed(&mut self) {
        let start = 1_700_000_000 + self.rounds * READINGS_IN_A_ROUND;
        for ((edge, name), pressure) in self.edges.iter_mut().zip(NAMES).zip(&mut self.pressures) {
            let reading = |ts| {
                let is_jump = self.rng.u16(..250) == 0;
                *pressure =
                    if is_jump { 50.0 + 80.0 * self.rng.f64() } else { *pressure + 0.4 * (self.rng.f64() - 0.5) };
                let sd = 2.0 + self.rng.f64() / 20.0;
                format!("{}\n", json!({"ts": ts, "sensor": name, "pressure": pressure, "sd": sd}))
            };
            let lines: String = (start..start + READINGS_IN_A_ROUND).map(reading).collect();
            let end_marker = format!("{}\n", json!({"ts": start + READINGS_IN_A_ROUND - 1}));
            edge.stdin.as_mut().unwrap().write_all([lines.as_str(), &end_marker].concat().as_bytes()).unwrap();
            self.recording += &lines;
        }
        self.rounds += 1;
    }

    /// Feeds this many rounds. Each round ends when both its end markers have come through the server.
    pub(crate) fn run_rounds(&mut self, server: &Server, rounds: usize) {
        for _ in 0..rounds {
            self.feed();
            sleep(MIN_ROUND_DURATION);
            let mut end_markers = 0;
            eventually("the end of a round", || {
                for row in server.read_pages("/v1/streams/arrivals/events", &mut self.cursor) {
                    let is_end_marker = row["data"]["sensor"].is_null();
                    // A record may be published twice, so an end marker counts only if it has this round's time.
                    end_markers += usize::from(is_end_marker && self.is_of_this_round(&row));
                    self.arrived += usize::from(!is_end_marker);
                }
                (end_markers >= NAMES.len()).then_some(())
            });
        }
    }

    fn is_of_this_round(&self, row: &Value) -> bool {
        let seconds = surmise_event::Timestamp::parse(row["time"].as_str().unwrap()).unwrap().micros() / 1_000_000;
        seconds as usize == 1_700_000_000 + self.rounds * READINGS_IN_A_ROUND - 1
    }

    /// Asserts that the monitor's rows are those that `surmise run` gives for all readings so far, ids included. The
    /// edges must still be running, since an edge that ends sends what it has held back.
    #[track_caller]
    pub(crate) fn assert_no_row_differs(&mut self, server: &Server) {
        fs::write(self.scratch.join("program"), Self::program("gauges")).unwrap();
        fs::write(self.scratch.join("all.jsonl"), &self.recording).unwrap();
        let wanted = self.scratch.run(&["run", "program", "gauges=all.jsonl", "--only", "pipe"]).rows();
        self.run_rounds(server, LATENESS_IN_ROUNDS + 1);
        let sorted = |rows: &[Value]| std::collections::BTreeSet::from_iter(rows.iter().map(Value::to_string));
        let found = server.await_rows("pipe", wanted.len());
        assert_eq!(sorted(&found[..wanted.len()]), sorted(&wanted));
        assert!(wanted.len() > 12, "{} rows show little", wanted.len());
        assert_eq!(server.dead_letters(), Vec::<Value>::new());
    }

    /// Closes the edges' input, and waits for them to end. Returns what they have logged since they last started.
    pub(crate) fn finish(&mut self) -> String {
        for edge in &mut self.edges {
            edge.stdin = None;
        }
        for edge in &mut self.edges {
            assert!(edge.wait().unwrap().success());
        }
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
