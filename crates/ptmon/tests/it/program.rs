//! Checks a program, and makes events for it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use surmise_event::{Event, Header, Order, Origin, StreamId, Timestamp, Value, Version};
use surmise_lang::plan::{Body, Input, Query};
use surmise_lang::{Streams, check, parse};

struct Declared(Vec<Input>);

impl Streams for Declared {
    fn find(&self, name: &str) -> Option<Input> {
        self.0.iter().find(|input| input.name == name).cloned()
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.0.iter().map(|input| input.name.as_str()))
    }
}

/// The first query, or the first mistake. Streams are numbered from 0.
pub(crate) fn query(program: &str) -> Result<Query, String> {
    let mut streams = Declared(Vec::new());
    for parsed in parse(program) {
        let checked = parsed.map_err(|unparsed| unparsed.diagnostic).and_then(|parsed| check(&parsed, &streams));
        let definition = checked.map_err(|error| error.message)?.definition;
        let (id, schema, uncertain) =
            (StreamId(streams.0.len() as u64), definition.schema().clone(), definition.uncertain());
        match definition.body {
            Body::Source(_) => streams.0.push(Input { id, name: definition.name, schema, uncertain }),
            Body::Query(query) => return Ok(query),
        }
    }
    Err("there is no query".to_owned())
}

/// Its first column is its time.
pub(crate) fn event(stream: usize, offset: usize, micros: i64, rest: impl IntoIterator<Item = Value>) -> Event {
    let (stream, time) = (StreamId(stream as u64), Timestamp::clamped(micros));
    let order = Order { time, stream, origin: Origin { source: stream, partition: 0, offset: offset as u64 }, tie: 0 };
    let values: Vec<_> = [Value::Timestamp(time)].into_iter().chain(rest).collect();
    Event::new(Header { order, probability: 1.0, version: Version(0), late: false }, values.into_iter())
}

pub(crate) fn through_a_snapshot<T: Serialize + DeserializeOwned>(state: &T) -> T {
    postcard::from_bytes(&postcard::to_stdvec(state).unwrap()).unwrap()
}
