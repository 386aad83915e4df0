//! What a seed asks of its cluster: the grid, the statements, and what publishers and subscribers do.

use fastrand::Rng;
use surmise_engine::{Grid, Status};
use surmise_event::Duration;

/// How long events are published and faults strike, in microseconds.
const DURATION: u64 = 2_000_000;
/// No statement waits this long for time to pass, in microseconds.
const REACH: u64 = 2_500_000;

/// Gives a row for each event that is in time, so it shows which events were seen.
pub(crate) const SEEN: &str =
    "CREATE SUBSCRIPTION seen AS SELECT n, COUNT(*) AS c FROM s PARTITION BY n WINDOW TUMBLE(100ms);";

/// Statements that read the stream `s` alone, and so share one timeline.
pub(crate) const OF_ONE_STREAM: [&str; 7] = [
    "CREATE SUBSCRIPTION every AS SELECT n, k FROM s WHERE k >= 0;",
    "CREATE SUBSCRIPTION alike AS SELECT v FROM s WHERE k = 1;",
    "CREATE SUBSCRIPTION rises AS SELECT a.n, b.n AS m FROM s a THEN s b WHERE v > a.v PARTITION BY k WITHIN 150ms;",
    "CREATE SUBSCRIPTION lull AS SELECT a.n FROM s a WHERE v > 5 THEN NOT s WHERE v < 2 PARTITION BY k WITHIN 200ms;",
    "CREATE SUBSCRIPTION sums AS SELECT k, SUM(v) AS total FROM s PARTITION BY k WINDOW HOP(400ms, 100ms);",
    "CREATE SUBSCRIPTION pairs AS SELECT a.v FROM s a WHERE k >= 0 NEXT s b WHERE k >= 0 WITHIN 100ms;",
    "CREATE TIMING quick AS FROM s a WHERE v < 3, s b WHERE v > 6 PARTITION BY k WITHIN 200ms
     REQUIRE soon: b <= a + 100ms CONFIDENCE 0.5;",
];

/// Statements that read other statements' rows, or two streams.
pub(crate) const OF_SEVERAL_INPUTS: [&str; 5] = [
    "CREATE SUBSCRIPTION high AS SELECT n, k, v FROM s WHERE k >= 0 AND v > 4;
     CREATE SUBSCRIPTION by_value AS SELECT v, COUNT(*) AS c FROM high PARTITION BY v WINDOW TUMBLE(300ms);",
    "CREATE SUBSCRIPTION counts AS SELECT k, COUNT(*) AS c FROM s PARTITION BY k WINDOW HOP(300ms, 100ms);
     CREATE SUBSCRIPTION ties AS SELECT a.k, b.k AS other FROM counts a NEXT counts b PARTITION BY c WITHIN 100ms;
     CREATE SUBSCRIPTION tied AS SELECT k FROM ties WHERE k > 0;",
    "CREATE SUBSCRIPTION both AS SELECT a.n, b.n AS m FROM s a THEN t b PARTITION BY k WITHIN 200ms;",
    "CREATE SUBSCRIPTION near AS SELECT a.n, b.n AS m FROM s a JOIN t b PARTITION BY k WITHIN 100ms;",
    "CREATE RECOVERY gap AS INPUT a = INTERPOLATE(s.v), b = LATEST(t.v) PARTITION BY k EVERY 100ms WITHIN 300ms
     ERROR b - a SIGNATURE normal: 0, apart(c): c WINDOW ROWS(2) THRESHOLD 0.8;",
];

/// Something that a user does.
pub(crate) enum Action {
    /// Publishes events together. Each has how far it is dated ahead of the clock in microseconds, or `None` if it is
    /// malformed.
    Publish {
        stream: &'static str,
        /// With `None`, each event goes to any partition.
        partition: Option<u32>,
        events: Vec<Option<i64>>,
    },
    Create(String),
    Delete(String),
    SetStatus(&'static str, Status),
    AddPartition,
    Rescale(Grid),
}

/// What closes the last deadlines and windows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// One more event in each partition.
    LastEvents,
    /// The publishers' word that their history is complete.
    Completion,
}

/// The statement that creates a stream with these options.
pub(crate) fn create_stream(name: &str, options: &str) -> String {
    format!("CREATE STREAM {name} (ts TIMESTAMP FORMAT 'epoch_ms', n INT, k INT, v INT, unread TEXT) {options};")
}

pub(crate) struct Scenario {
    pub(crate) grid: Grid,
    pub(crate) node_count: usize,
    /// A calm scenario's publishers keep to their streams' lateness, so no event may be late.
    pub(crate) is_calm: bool,
    pub(crate) has_faults: bool,
    /// How long events are published and faults strike, and how long all is then quiet, in microseconds.
    pub(crate) duration: u64,
    pub(crate) quiet: u64,
    pub(crate) ending: Ending,
    /// The lowest `max_waiting_events` that a worker may get.
    pub(crate) min_waiting_limit: usize,
    pub(crate) max_future: Duration,
    pub(crate) program: String,
    /// The streams, each with the first number of partitions of its topic.
    pub(crate) streams: Vec<(&'static str, u32)>,
    /// What is done before the program is created.
    pub(crate) prelude: Vec<Action>,
    /// Each with its time in microseconds after the program has been acknowledged.
    pub(crate) actions: Vec<(u64, Action)>,
}

impl Scenario {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let is_calm = rng.bool();
        // Idle time passes each timeline on its own, so an event could be both seen and late if there were several.
        let has_idle_time = !is_calm && rng.bool();
        let lateness = [0, 20, 150][rng.usize(..3)];
        let idle = if has_idle_time { "150ms" } else { "NEVER" };
        let names = if has_idle_time { &["s"][..] } else { &["s", "t"] };
        let streams = Vec::from_iter(names.iter().map(|&name| (name, rng.u32(1..=3))));
        let options = format!("WITH (lateness = {lateness}ms, idle = {idle})");
        let mut program = String::from_iter(names.iter().map(|name| create_stream(name, &options)));
        program.push_str(SEEN);
        program.extend(OF_ONE_STREAM.into_iter().filter(|_| rng.u8(..3) == 0));
        program.extend(OF_SEVERAL_INPUTS.into_iter().filter(|_| !has_idle_time && rng.u8(..4) == 0));

        let disorder = 1_000 * if is_calm { lateness } else { lateness + 60 };
        let mut actions = Vec::new();
        for _ in 0..rng.usize(10..40) {
            let event = |rng: &mut Rng| match rng.u8(..40) {
                0 => None,
                // Whether such an event is too far ahead depends on when it is dispatched.
                1 | 2 if !is_calm => Some(rng.i64(200_000..900_000)),
                _ => Some(-rng.i64(0..=disorder)),
            };
            let events = (0..rng.usize(1..8)).map(|_| event(rng)).collect();
            actions.push((
                rng.u64(..DURATION),
                Action::Publish { stream: names[rng.usize(..2 * names.len() - 1) / 2], partition: None, events },
            ));
        }
        for number in 0..rng.usize(..4) {
            let (name, query) = match rng.u8(..if has_idle_time { 2 } else { 3 }) {
                0 => (format!("added_{number}"), "SELECT n FROM s WHERE k >= 0"),
                1 => (format!("other_{number}"), "SELECT k, MAX(n) AS n FROM s PARTITION BY k WINDOW TUMBLE(200ms)"),
                _ => (format!("other_{number}"), "SELECT a.n FROM seen a NEXT seen b WITHIN 100ms"),
            };
            let created_at = rng.u64(..DURATION);
            actions.push((created_at, Action::Create(format!("CREATE SUBSCRIPTION {name} AS {query};"))));
            actions.extend(rng.bool().then(|| (rng.u64(created_at..DURATION), Action::Delete(name))));
        }
        actions.extend((0..rng.usize(..3)).filter(|_| !is_calm).map(|_| (rng.u64(..DURATION), Action::AddPartition)));
        let (shards, statement_groups) = [(1, 1), (2, 1), (3, 1), (2, 2)][rng.usize(..4)];
        Self {
            grid: Grid { shards, statement_groups },
            node_count: rng.usize(1..=3),
            is_calm,
            has_faults: true,
            duration: DURATION,
            quiet: REACH,
            ending: Ending::LastEvents,
            min_waiting_limit: 30,
            max_future: Duration::from_micros(if is_calm { 3_600_000_000 } else { 400_000 }),
            program,
            streams,
            prelude: Vec::new(),
            actions,
        }
    }

    /// Adds up to three changes of the grid, at any moments while faults strike.
    pub(crate) fn with_rescales(mut self, rng: &mut Rng) -> Self {
        for _ in 0..[0, 0, 1, 1, 2, 3][rng.usize(..6)] {
            let (shards, statement_groups) = [(1, 1), (1, 1), (2, 1), (3, 1), (4, 1), (1, 2), (2, 2)][rng.usize(..7)];
            self.actions.push((rng.u64(..self.duration), Action::Rescale(Grid { shards, statement_groups })));
        }
        self
    }
}
