//! Edges and a thinner in one thread, joined by links that may delay. The benchmark counts its messages too.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use surmise_edge::{Edge, Message, Object, Order, Outgoing, Reading};
use surmise_engine::Catalog;
use surmise_event::{self as event, Event, Header, Key, Origin, StreamId, Timestamp, Value, Version};
use surmise_spmon::{Directive, Thinner, Watcher};

pub(crate) const SECOND: i64 = 1_000_000;
const STREAM: StreamId = StreamId(0);

/// An event of the stream `s`. Each object has an edge of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) time: i64,
    pub(crate) object: usize,
    pub(crate) value: Option<f64>,
    pub(crate) spread: f64,
}

impl Sample {
    fn event(self) -> Event {
        let (time, origin) = (Timestamp::clamped(self.time), Origin { source: STREAM, partition: 0, offset: 0 });
        let order = event::Order { time, stream: STREAM, origin, tie: 0 };
        let (object, value) = (Value::Int(self.object as i64), self.value.map_or(Value::Null, Value::Float));
        let values = [Value::Timestamp(time), object, value, Value::Float(self.spread)];
        Event::new(Header { order, probability: 1.0, version: Version(0), late: false }, values.into_iter())
    }
}

/// One step of a random walk that is reflected at these ends.
pub(crate) fn walked(from: f64, most: f64, [low, high]: [f64; 2], dice: &mut Rng) -> f64 {
    let to = from + most * (2.0 * dice.f64() - 1.0);
    (2.0 * to.clamp(low, high) - to).clamp(low, high)
}

/// The messages of one direction, in order, each with the time at which it arrives.
type Link<T> = VecDeque<(i64, T)>;

struct Post {
    edge: Edge<Sample>,
    up: Link<Outgoing<Sample>>,
    down: Link<Message>,
}

pub(crate) struct Field {
    catalog: Catalog,
    thinner: Thinner,
    version: u64,
    posts: Vec<Post>,
    now: i64,
    /// Each message is delayed by up to this long.
    pub(crate) most_delay: i64,
    dice: Rng,
    taken: Vec<Sample>,
    received: Vec<Sample>,
    filters: usize,
    pub(crate) probes: usize,
}

impl Field {
    /// `noise` may read the column `spread`. The monitors read `s VALUE value PER object`.
    pub(crate) fn new(noise: &str, options: &str, monitors: &[String], objects: usize) -> Self {
        let mut program = format!(
            "CREATE STREAM s (ts TIMESTAMP, object INT, value FLOAT NOISE {noise}, spread FLOAT) WITH ({options});"
        );
        for (number, constraints) in monitors.iter().enumerate() {
            program += &format!("CREATE MONITOR m{number} AS FROM s VALUE value PER object REQUIRE {constraints};");
        }
        let mut catalog = Catalog::default();
        catalog.apply(&catalog.propose(&program).expect("the program is valid").change);
        let thinner = thinner_of(&catalog, 0);
        let edge = |number: usize| Edge::new(number.to_string(), 0, thinner.charter().lateness.micros());
        let posts =
            (0..objects).map(|number| Post { edge: edge(number), up: Link::new(), down: Link::new() }).collect();
        let (version, now, most_delay, taken, received, filters, probes) = Default::default();
        Self {
            catalog,
            thinner,
            version,
            posts,
            now,
            most_delay,
            dice: Rng::with_seed(0),
            taken,
            received,
            filters,
            probes,
        }
    }

    /// Takes these samples, and delivers all that is due by `now`.
    pub(crate) fn step(&mut self, now: i64, samples: impl IntoIterator<Item = Sample>) {
        self.now = now;
        let has_spread = !self.thinner.charter().spread_columns().is_empty();
        for sample in samples {
            let columns = [("value", sample.value), ("spread", has_spread.then_some(sample.spread))];
            let values = BTreeMap::from_iter(columns.into_iter().filter_map(|(name, it)| Some((name.into(), it?))));
            let (object, mut out) = (Object::from([("object".into(), sample.object.into())]), Vec::new());
            let reading = Reading { time: sample.time, values, record: sample };
            self.posts[sample.object].edge.take(&object, reading, &mut out);
            self.send_up(sample.object, out);
            self.taken.push(sample);
        }
        while self.deliver_up() | self.deliver_down() {}
    }

    fn arrival(&mut self) -> i64 {
        self.now + self.dice.i64(0..=self.most_delay)
    }

    fn send_up(&mut self, place: usize, out: Vec<Outgoing<Sample>>) {
        let arrival = self.arrival();
        self.posts[place].up.extend(out.into_iter().map(|outgoing| (arrival, outgoing)));
    }

    fn send_down(&mut self, message: &Message) {
        let arrival = self.arrival();
        let is_for = |post: &&mut Post| message.edge.as_ref().is_none_or(|edge| edge == post.edge.id());
        self.posts.iter_mut().filter(is_for).for_each(|post| post.down.push_back((arrival, message.clone())));
    }

    /// Whether anything arrived.
    fn deliver_up(&mut self) -> bool {
        let (now, before) = (Timestamp::clamped(self.now), self.received.len());
        let late_before = now.minus(self.thinner.charter().lateness);
        self.thinner.set_late_before(late_before);
        for post in &mut self.posts {
            while let Some((_, Outgoing { record, time, status })) = post.up.pop_front_if(|(due, _)| *due <= self.now) {
                let sample = Sample { time: time.unwrap_or(record.time), ..record };
                let event = sample.event();
                assert!(event.time() >= late_before, "{sample:?} is late at {now}");
                self.thinner.hear(event.time(), event.values(), Some(&status), now);
                self.received.push(sample);
            }
        }
        for Directive { version, edge, object, order } in self.thinner.decide(now, &mut self.version) {
            match order {
                Order::Filter(_) => self.filters += 1,
                Order::Probe { .. } => self.probes += 1,
                _ => panic!("no edge has failed, but there is {order:?} of {object:?}"),
            }
            self.send_down(&Message { version, stream: "s".into(), edge, object: Some(object), order });
        }
        self.received.len() > before
    }

    fn deliver_down(&mut self) -> bool {
        let mut has_delivered = false;
        for place in 0..self.posts.len() {
            while let Some((_, message)) = self.posts[place].down.pop_front_if(|(due, _)| *due <= self.now) {
                let mut out = Vec::new();
                self.posts[place].edge.obey(&message, &mut out);
                self.send_up(place, out);
                has_delivered = true;
            }
        }
        has_delivered
    }

    /// As when another node takes the thinner over.
    #[allow(dead_code, reason = "the benchmark has no restarts")]
    pub(crate) fn restart_thinner(&mut self) {
        self.version += 1;
        let (version, order) = (self.version, Order::Withdraw { from: None });
        self.send_down(&Message { version, stream: "s".into(), edge: None, object: None, order });
        self.thinner = thinner_of(&self.catalog, version);
    }

    /// Records, filters and probes, as a share of the readings that were taken.
    pub(crate) fn message_rate(&self) -> f64 {
        (self.received.len() + self.filters + self.probes) as f64 / self.taken.len() as f64
    }

    /// Lets the links empty. Returns the rows of what arrived, and those of all that was taken.
    pub(crate) fn finish(&mut self) -> [Vec<String>; 2] {
        while self.posts.iter().any(|post| !post.up.is_empty() || !post.down.is_empty()) {
            self.step(self.now + SECOND, []);
        }
        [&mut self.received, &mut self.taken].map(|samples| rows(&self.catalog, samples))
    }
}

fn thinner_of(catalog: &Catalog, withdrawal: u64) -> Thinner {
    Thinner::new(catalog.charter(STREAM).expect("the stream is thinned"), withdrawal, Timestamp::BEGINNING)
}

fn rows(catalog: &Catalog, samples: &mut [Sample]) -> Vec<String> {
    samples.sort_by_key(|sample| sample.time);
    let mut rows = Vec::new();
    for (number, query) in catalog.monitors_of(STREAM).filter_map(|monitor| monitor.query()).enumerate() {
        let mut watcher = Watcher::default();
        for event in samples.iter().map(|sample| Some(sample.event())).chain([None]) {
            watcher.advance(query, event.as_ref().map_or(Timestamp::END, Event::time), &mut |it| {
                let (name, verdict) = (&it.band.name, (it.is_satisfied, it.satisfaction));
                rows.push(format!("{} m{number} {name} {:?} {verdict:?}", it.time, it.object));
            });
            event.iter().for_each(|event| watcher.take(query, Key::default(), event));
        }
    }
    rows.sort();
    rows
}
