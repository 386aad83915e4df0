//! The sections that drive the operators for uncertain time directly, beside the baselines of their thesis.

pub(crate) mod join;
pub(crate) mod violations;

use anyhow::{Result, anyhow, bail};
use surmise_event::{Event, Header, Order, Origin, StreamId, Timestamp, Value, Version};
use surmise_lang::plan::{Body, Input, Query};
use surmise_lang::{Streams, check, parse};

/// The streams that a program has declared so far, in which the checker looks names up.
struct DeclaredStreams(Vec<Input>);

impl Streams for DeclaredStreams {
    fn find(&self, name: &str) -> Option<Input> {
        self.0.iter().find(|input| input.name == name).cloned()
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.0.iter().map(|input| input.name.as_str()))
    }
}

/// Checks a program that declares streams and then one query, and returns the query. The streams are numbered from 0.
fn query(program: &str) -> Result<Query> {
    let mut streams = DeclaredStreams(Vec::new());
    for parsed in parse(program) {
        let checked = parsed.map_err(|unparsed| unparsed.diagnostic).and_then(|parsed| check(&parsed, &streams));
        let definition = checked.map_err(|error| anyhow!(error.message))?.definition;
        let id = StreamId(streams.0.len() as u64);
        match definition.body {
            Body::Source(_) => streams.0.push(Input::of(id, &definition)),
            Body::Query(query) => return Ok(query),
        }
    }
    bail!("the program has no query")
}

/// An event with two columns: its time, and `value`.
fn event(stream: usize, micros: i64, value: Value) -> Event {
    let stream = StreamId(stream as u64);
    let time = Timestamp::clamped(micros);
    let order = Order { time, stream, origin: Origin { source: stream, partition: 0, offset: 0 }, tie: 0 };
    let header = Header { order, probability: 1.0, version: Version(0), late: false };
    Event::new(header, [Value::Timestamp(time), value].into_iter())
}
