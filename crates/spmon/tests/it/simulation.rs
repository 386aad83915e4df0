//! A simulation of edges and an edge controller in one thread, joined by links that may delay messages. The tests and
//! the benchmark feed it samples, and compare the monitors' rows with and without filtering. Times are microseconds.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use surmise_edge::{Command, Edge, Message, Object, Outgoing, Reading};
use surmise_engine::Catalog;
use surmise_event::{self as event, Event, Header, Key, Origin, StreamId, Timestamp, Value, Version};
use surmise_spmon::{EdgeController, ObjectCommand, ValueMonitor, Verdict};

pub(crate) const SECOND: i64 = 1_000_000;
const STREAM: StreamId = StreamId(0);

/// A sensor's reading, which is an event of the stream `s`. Each object has an edge of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) time: i64,
    pub(crate) object: usize,
    pub(crate) value: Option<f64>,
    pub(crate) spread: f64,
}

impl Sample {
    fn event(self) -> Event {
        let time = Timestamp::clamped(self.time);
        let origin = Origin { source: STREAM, partition: 0, offset: 0 };
        let order = event::Order { time, stream: STREAM, origin, tie: 0 };
        let object = Value::Int(self.object as i64);
        let value = self.value.map_or(Value::Null, Value::Float);
        let values = [Value::Timestamp(time), object, value, Value::Float(self.spread)];
        Event::new(Header { order, probability: 1.0, version: Version(0), late: false }, values.into_iter())
    }
}

/// The next position of a random walk, after a step of up to `max_step` that is reflected at the bounds.
pub(crate) fn random_walk_step(from: f64, max_step: f64, [low, high]: [f64; 2], rng: &mut Rng) -> f64 {
    let to = from + max_step * (2.0 * rng.f64() - 1.0);
    (2.0 * to.clamp(low, high) - to).clamp(low, high)
}

/// The messages of one direction, in order, each with the time at which it arrives.
type Link<T> = VecDeque<(i64, T)>;

/// One edge, with its links up to the node and down from it.
struct LinkedEdge {
    edge: Edge<Sample>,
    up: Link<Outgoing<Sample>>,
    down: Link<Message>,
}

/// A stream with its monitors, its controller and its edges. The caller calls `step` for each point in time, and then
/// `finish` and `message_rate`.
pub(crate) struct Simulation {
    catalog: Catalog,
    controller: EdgeController,
    /// The version of the controller's last message.
    version: u64,
    /// One edge for each object, by the object's number.
    edges: Vec<LinkedEdge>,
    now: i64,
    /// Each message is delayed by up to this long.
    pub(crate) max_delay: i64,
    rng: Rng,
    /// Every sample that a sensor took.
    taken: Vec<Sample>,
    /// The samples that reached the node.
    received: Vec<Sample>,
    /// How many filters were sent.
    filters: usize,
    /// How many probes were sent.
    pub(crate) probes: usize,
}

impl Simulation {
    /// `noise` and `options` go into the stream's `NOISE` and `WITH` clauses, and `noise` may read the column `spread`.
    /// Each of `monitors` is the `REQUIRE` clause of a monitor `FROM s VALUE value PER object`.
    pub(crate) fn new(noise: &str, options: &str, monitors: &[String], objects: usize) -> Self {
        let mut program = format!(
            "CREATE STREAM s (ts TIMESTAMP, object INT, value FLOAT NOISE {noise}, spread FLOAT) WITH ({options});"
        );
        for (number, constraints) in monitors.iter().enumerate() {
            program += &format!("CREATE MONITOR m{number} AS FROM s VALUE value PER object REQUIRE {constraints};");
        }
        let mut catalog = Catalog::default();
        catalog.apply(&catalog.propose(&program).expect("the program is valid").change);
        let controller = new_controller(&catalog, 0);
        let edge = |number: usize| Edge::new(number.to_string(), 0, controller.policy().lateness.micros());
        let edges =
            (0..objects).map(|number| LinkedEdge { edge: edge(number), up: Link::new(), down: Link::new() }).collect();
        Self {
            catalog,
            controller,
            version: 0,
            edges,
            now: 0,
            max_delay: 0,
            rng: Rng::with_seed(0),
            taken: Vec::new(),
            received: Vec::new(),
            filters: 0,
            probes: 0,
        }
    }

    /// Gives the samples to their edges, and delivers every message that arrives by `now`.
    pub(crate) fn step(&mut self, now: i64, samples: impl IntoIterator<Item = Sample>) {
        self.now = now;
        let has_spread = !self.controller.policy().spread_columns().is_empty();
        for sample in samples {
            let columns = [("value", sample.value), ("spread", has_spread.then_some(sample.spread))];
            let values =
                BTreeMap::from_iter(columns.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
            let object = Object::from([("object".into(), sample.object.into())]);
            let mut out = Vec::new();
            let reading = Reading { time: sample.time, values, record: sample };
            self.edges[sample.object].edge.process_reading(&object, reading, &mut out);
            self.send_up(sample.object, out);
            self.taken.push(sample);
        }
        // Each delivery can cause replies, so both directions are served until neither has anything due.
        while self.deliver_up() | self.deliver_down() {}
    }

    /// A random arrival time for a message that is sent now.
    fn arrival(&mut self) -> i64 {
        self.now + self.rng.i64(0..=self.max_delay)
    }

    fn send_up(&mut self, index: usize, out: Vec<Outgoing<Sample>>) {
        let arrival = self.arrival();
        self.edges[index].up.extend(out.into_iter().map(|outgoing| (arrival, outgoing)));
    }

    fn send_down(&mut self, message: &Message) {
        let arrival = self.arrival();
        for linked in &mut self.edges {
            if message.edge.as_ref().is_none_or(|edge| edge == linked.edge.id()) {
                linked.down.push_back((arrival, message.clone()));
            }
        }
    }

    /// Passes the records that are due to the controller, and sends its commands. Returns whether any record arrived.
    fn deliver_up(&mut self) -> bool {
        let now = Timestamp::clamped(self.now);
        let before = self.received.len();
        let late_before = now.minus(self.controller.policy().lateness);
        self.controller.set_late_before(late_before);
        for linked in &mut self.edges {
            while let Some((_, Outgoing { record, time, status })) = linked.up.pop_front_if(|(due, _)| *due <= self.now)
            {
                let sample = Sample { time: time.unwrap_or(record.time), ..record };
                let event = sample.event();
                assert!(event.time() >= late_before, "{sample:?} is late at {now}");
                self.controller.observe(event.time(), event.values(), Some(&status), now);
                self.received.push(sample);
            }
        }
        for ObjectCommand { version, edge, object, command } in self.controller.decide(now, &mut self.version) {
            match command {
                Command::Filter(_) => self.filters += 1,
                Command::Probe { .. } => self.probes += 1,
                _ => panic!("no edge has failed, but there is {command:?} of {object:?}"),
            }
            self.send_down(&Message { version, stream: "s".into(), edge, object: Some(object), command });
        }
        self.received.len() > before
    }

    /// Passes the messages that are due to the edges, and sends their answers. Returns whether any message arrived.
    fn deliver_down(&mut self) -> bool {
        let mut has_delivered = false;
        for index in 0..self.edges.len() {
            while let Some((_, message)) = self.edges[index].down.pop_front_if(|(due, _)| *due <= self.now) {
                let mut out = Vec::new();
                self.edges[index].edge.apply_message(&message, &mut out);
                self.send_up(index, out);
                has_delivered = true;
            }
        }
        has_delivered
    }

    /// Withdraws all filters and replaces the controller, as when another node takes over.
    #[allow(dead_code, reason = "the benchmark has no restarts")]
    pub(crate) fn restart_controller(&mut self) {
        self.version += 1;
        let version = self.version;
        let command = Command::Withdraw { from: None };
        self.send_down(&Message { version, stream: "s".into(), edge: None, object: None, command });
        self.controller = new_controller(&self.catalog, version);
    }

    /// The number of records, filters and probes, divided by the number of readings that were taken.
    pub(crate) fn message_rate(&self) -> f64 {
        (self.received.len() + self.filters + self.probes) as f64 / self.taken.len() as f64
    }

    /// Delivers the remaining messages. Returns the monitors' rows over the samples that reached the node, and their
    /// rows over all samples.
    pub(crate) fn finish(&mut self) -> [Vec<String>; 2] {
        while self.edges.iter().any(|linked| !linked.up.is_empty() || !linked.down.is_empty()) {
            self.step(self.now + SECOND, []);
        }
        [&mut self.received, &mut self.taken].map(|samples| rows(&self.catalog, samples))
    }
}

fn new_controller(catalog: &Catalog, withdrawal_version: u64) -> EdgeController {
    EdgeController::new(
        catalog.filter_policy(STREAM).expect("the stream may be filtered"),
        withdrawal_version,
        Timestamp::BEGINNING,
    )
}

/// Runs the monitors over the samples, and returns their rows as sorted text.
fn rows(catalog: &Catalog, samples: &mut [Sample]) -> Vec<String> {
    samples.sort_by_key(|sample| sample.time);
    let mut rows = Vec::new();
    for (number, query) in catalog.monitors_of(STREAM).filter_map(|monitor| monitor.query()).enumerate() {
        let mut operator = ValueMonitor::default();
        let mut collect = |verdict: Verdict<'_>| {
            let name = &verdict.band.name;
            let outcome = (verdict.is_satisfied, verdict.satisfaction);
            rows.push(format!("{} m{number} {name} {:?} {outcome:?}", verdict.time, verdict.object));
        };
        for sample in &*samples {
            let event = sample.event();
            operator.advance(query, event.time(), &mut collect);
            operator.process(query, Key::default(), &event);
        }
        operator.advance(query, Timestamp::END, &mut collect);
    }
    rows.sort();
    rows
}
