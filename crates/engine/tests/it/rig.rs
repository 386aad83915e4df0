//! One engine over one stream, `s (key, x, ts)`, for tests that spell out their own events.

use surmise_engine::{Budget, Catalog, Engine, Marks, Output, Row};
use surmise_event::{Event, Header, Order, Origin, StreamId, Timestamp, Value};

pub(crate) struct Rig {
    pub(crate) catalog: Catalog,
    pub(crate) engine: Engine,
    pub(crate) output: Output,
    budget: Budget,
    stream: StreamId,
    offset: u64,
}

impl Rig {
    pub(crate) fn new(statements: &str) -> Self {
        Self::with_budget(statements, Budget::default())
    }

    pub(crate) fn with_budget(statements: &str, budget: Budget) -> Self {
        let mut catalog = Catalog::default();
        let text = format!("CREATE STREAM s (key INT, x INT, ts TIMESTAMP); {statements}");
        catalog.apply(&catalog.propose(&text).unwrap().change);
        let stream = catalog.find("s").unwrap().id;
        let mut rig =
            Self { catalog, engine: Engine::new(budget), output: Output::default(), budget, stream, offset: 0 };
        rig.engine = rig.fresh_engine();
        rig
    }

    /// One with the statements and nothing else.
    pub(crate) fn fresh_engine(&self) -> Engine {
        let mut engine = Engine::new(self.budget);
        engine.apply(&self.catalog.as_change(), &mut Output::default());
        engine
    }

    pub(crate) fn restart(&mut self) {
        let mut engine = self.fresh_engine();
        engine.restore(&self.engine.snapshot()).unwrap();
        self.engine = engine;
    }

    pub(crate) fn push(&mut self, millis: i64, key: i64, x: i64) {
        let event = self.event(millis, key, x);
        self.engine.push(event, &mut self.output);
    }

    pub(crate) fn event(&mut self, millis: i64, key: i64, x: i64) -> Event {
        let (time, stream) = (Timestamp::clamped(millis * 1_000), self.stream);
        self.offset += 1;
        let order =
            Order { time, stream, origin: Origin { source: stream, partition: 0, offset: self.offset }, tie: 0 };
        let header = Header { order, probability: 1.0, version: self.catalog.version(), late: false };
        let values = [Value::Int(key), Value::Int(x), Value::Timestamp(time)];
        Event::new(header, values.into_iter())
    }

    pub(crate) fn advance(&mut self, millis: i64) {
        let marks = Marks::of_sources(vec![(self.stream, Timestamp::clamped(millis * 1_000))]);
        self.engine.advance(&marks, &mut self.output);
    }

    /// The `data` of one statement's rows, as its readers get it.
    pub(crate) fn data(&self, name: &str) -> Vec<serde_json::Value> {
        let rows = self.output.rows.iter().filter(|row| row.statement.name() == name);
        rows.map(|row| serde_json::from_str::<serde_json::Value>(&json(row)).unwrap()["data"].take()).collect()
    }
}

pub(crate) fn json(row: &Row) -> String {
    let mut line = Vec::new();
    row.write_json(&mut line);
    String::from_utf8(line).unwrap()
}
