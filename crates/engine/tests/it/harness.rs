//! A harness for tests that spell out their own events: one engine over one stream, `s (key, x, ts)`.

use surmise_engine::{Budget, Catalog, Engine, FeedOrder, Output, Row, Watermarks};
use surmise_event::{Batch, Event, Header, Order, Origin, StreamId, Timestamp, Value};

/// A test calls `push` and `advance`, with times in milliseconds, and then reads the rows with `data`.
pub(crate) struct Harness {
    pub(crate) catalog: Catalog,
    pub(crate) engine: Engine,
    /// Everything that the engine has output so far.
    pub(crate) output: Output,
    budget: Budget,
    stream: StreamId,
    /// The offset of the last event that was made.
    offset: u64,
}

impl Harness {
    pub(crate) fn new(statements: &str) -> Self {
        Self::with_budget(statements, Budget::default())
    }

    pub(crate) fn with_budget(statements: &str, budget: Budget) -> Self {
        Self::of_stream("key INT, x INT", statements, budget)
    }

    /// A harness whose stream has these columns before `ts`. Its events are given to `push_values`.
    pub(crate) fn of_stream(columns: &str, statements: &str, budget: Budget) -> Self {
        Self::of_program(&format!("CREATE STREAM s ({columns}, ts TIMESTAMP); {statements}"), budget)
    }

    /// A harness of a program that declares `s` itself, with `ts` as its last column.
    pub(crate) fn of_program(text: &str, budget: Budget) -> Self {
        let mut catalog = Catalog::default();
        catalog.apply(&catalog.propose(text).unwrap_or_else(|refusal| panic!("{text}\n{:?}", refusal.errors)).change);
        let stream = catalog.find("s").unwrap().id;
        let mut harness =
            Self { catalog, engine: Engine::new(budget), output: Output::default(), budget, stream, offset: 0 };
        harness.engine = harness.new_engine();
        harness
    }

    /// A new engine that has the statements, but no state.
    pub(crate) fn new_engine(&self) -> Engine {
        let mut engine = Engine::new(self.budget);
        engine.apply(&self.catalog.as_change(), &mut Output::default());
        engine
    }

    /// Replaces the engine with one that is restored from its snapshot.
    pub(crate) fn restart(&mut self) {
        let mut engine = self.new_engine();
        engine.restore(&self.engine.snapshot()).unwrap();
        self.engine = engine;
    }

    pub(crate) fn push(&mut self, millis: i64, key: i64, x: i64) {
        let event = self.event(millis, key, x);
        feed_one(&mut self.engine, &event, &mut self.output);
    }

    /// Makes the stream's next event, without pushing it.
    pub(crate) fn event(&mut self, millis: i64, key: i64, x: i64) -> Event {
        self.event_of(millis, vec![Value::Int(key), Value::Int(x)])
    }

    pub(crate) fn push_values(&mut self, millis: i64, values: Vec<Value>) {
        let event = self.event_of(millis, values);
        feed_one(&mut self.engine, &event, &mut self.output);
    }

    /// As `push_values`, for an event that may not have happened.
    pub(crate) fn push_uncertain(&mut self, millis: i64, values: Vec<Value>, probability: f64) {
        let event = self.event_of(millis, values);
        let event = Event::new(Header { probability, ..*event.header() }, event.values().iter().cloned());
        feed_one(&mut self.engine, &event, &mut self.output);
    }

    fn event_of(&mut self, millis: i64, mut values: Vec<Value>) -> Event {
        let time = Timestamp::clamped(millis * 1_000);
        let stream = self.stream;
        self.offset += 1;
        let order =
            Order { time, stream, origin: Origin { source: stream, partition: 0, offset: self.offset }, tie: 0 };
        let header = Header { order, probability: 1.0, version: self.catalog.version(), late: false };
        values.push(Value::Timestamp(time));
        Event::new(header, values.into_iter())
    }

    /// Moves the stream's watermark to this time.
    pub(crate) fn advance(&mut self, millis: i64) {
        let watermarks = Watermarks::of_sources(vec![(self.stream, Timestamp::clamped(millis * 1_000))]);
        advance_fully(&mut self.engine, &watermarks, &mut self.output);
    }

    /// The `data` field of the JSON of each row of the named statement.
    pub(crate) fn data(&self, name: &str) -> Vec<serde_json::Value> {
        let rows = self.output.rows.iter().filter(|row| row.statement.name() == name);
        rows.map(|row| serde_json::from_str::<serde_json::Value>(&json(row)).unwrap()["data"].take()).collect()
    }
}

/// Processes all that the watermarks release, however many slices that takes.
pub(crate) fn advance_fully(engine: &mut Engine, watermarks: &Watermarks, output: &mut Output) {
    let mut advance = engine.begin_advance(watermarks);
    while engine.continue_advance(&mut advance, output).is_some() {}
}

pub(crate) fn json(row: &Row) -> String {
    let mut line = Vec::new();
    row.write_json(&mut line);
    String::from_utf8(line).unwrap()
}

/// Feeds an event in a batch of its own.
pub(crate) fn feed_one(engine: &mut Engine, event: &Event, output: &mut Output) {
    let mut batch = Batch::default();
    batch.reset(event.values().len() - usize::from(event.header().is_restricted()));
    batch.push(*event.header(), event.values());
    assert_eq!(engine.feed(&batch, &[0], FeedOrder::Unordered, output), 1);
}
