//! Helpers that let the tests drive an operator without an engine: they check a program, make events and take
//! snapshots.

use serde::Serialize;
use serde::de::DeserializeOwned;
use surmise_event::{Event, Header, Order, Origin, StreamId, Timestamp, Value, Version};
use surmise_lang::plan::{Body, Input, Query};
use surmise_lang::{Streams, check, parse};

/// The streams that the program has declared so far.
struct DeclaredStreams(Vec<Input>);

impl Streams for DeclaredStreams {
    fn find(&self, name: &str) -> Option<Input> {
        self.0.iter().find(|input| input.name == name).cloned()
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.0.iter().map(|input| input.name.as_str()))
    }
}

/// The program's first query, or the message of its first error. Streams get ids from 0, in order.
pub(crate) fn query(program: &str) -> Result<Query, String> {
    let mut streams = DeclaredStreams(Vec::new());
    for parsed in parse(program) {
        let checked = parsed.map_err(|unparsed| unparsed.diagnostic).and_then(|parsed| check(&parsed, &streams));
        let definition = checked.map_err(|error| error.message)?.definition;
        let id = StreamId(streams.0.len() as u64);
        match definition.body {
            Body::Source(_) => streams.0.push(Input::of(id, &definition)),
            Body::Query(query) => return Ok(query),
        }
    }
    Err("there is no query".to_owned())
}

/// An event whose first column is its time, `micros`. `rest` has the values of the other columns.
pub(crate) fn event(stream: usize, offset: usize, micros: i64, rest: impl IntoIterator<Item = Value>) -> Event {
    let stream = StreamId(stream as u64);
    let time = Timestamp::clamped(micros);
    let order = Order { time, stream, origin: Origin { source: stream, partition: 0, offset: offset as u64 }, tie: 0 };
    let values: Vec<_> = [Value::Timestamp(time)].into_iter().chain(rest).collect();
    Event::new(Header { order, probability: 1.0, version: Version(0), late: false }, values.into_iter())
}

pub(crate) fn snapshot_and_restore<T: Serialize + DeserializeOwned>(state: &T) -> T {
    postcard::from_bytes(&postcard::to_stdvec(state).unwrap()).unwrap()
}
