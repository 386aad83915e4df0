//! The tests' harness: one model over the stream `s (key INT, x FLOAT, word TEXT)`, which is stepped without an engine.

use surmise_event::{Event, Header, Key, Order, Origin, StreamId, Timestamp, Value, Version};
use surmise_lang::plan::{Body, Definition, Input, Query};
use surmise_lang::{Streams, check, parse};
use surmise_predict::{ModelContext, ModelView, Predictor, Subject};

/// The last statement that was checked. The checker gets it for any stream's name.
struct LastStatement(Option<Definition>);

impl Streams for LastStatement {
    fn find(&self, _: &str) -> Option<Input> {
        self.0.as_ref().map(|stream| Input { uncertain: true, ..Input::of(StreamId(0), stream) })
    }

    /// The random models include symmetric ones, whose inference must be right too.
    fn is_stored(&self) -> bool {
        true
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(std::iter::empty())
    }
}

/// A checked model and its state.
pub(crate) struct TestModel {
    query: Query,
    pub(crate) predictor: Predictor,
}

impl TestModel {
    /// `clauses` is what follows `PARTITION BY key` in the model's text.
    pub(crate) fn new(clauses: &str) -> Self {
        let text = format!(
            "CREATE STREAM s (key INT, x FLOAT, word TEXT); CREATE MODEL m AS FROM s PARTITION BY key {clauses}"
        );
        let mut last = LastStatement(None);
        for parsed in parse(&text) {
            let checked = check(&parsed.unwrap(), &last).unwrap_or_else(|error| panic!("{text}\n{error:?}"));
            last = LastStatement(Some(checked.definition));
        }
        let Body::Query(query) = last.0.unwrap().body else { panic!("not a query") };
        Self { query, predictor: Predictor::default() }
    }

    /// Takes a step for an event with these values. Returns the row's probability and predicted distribution.
    pub(crate) fn step(&mut self, key: i64, x: Option<f64>, word: &str, event_probability: f64) -> (f64, Vec<f64>) {
        let event = [Value::Int(key), x.map_or(Value::Null, Value::Float), Value::Text(word.into())];
        let context = ModelContext {
            model: self.query.template.model().unwrap(),
            constants: &self.query.constants,
            confidence: 0.0,
        };
        let origin = Origin { source: StreamId(0), partition: 0, offset: 0 };
        let order = Order { time: Timestamp::EPOCH, stream: origin.source, origin, tie: 0 };
        let header = Header { order, probability: event_probability, version: Version(0), late: false };
        let (key, event, mut row) = (Key::from(&event[..1]), Event::new(header, event.into_iter()), None);
        self.predictor
            .process(&context, &key, &event, event_probability, &mut |it| row = Some((it.probability, it.data)));
        let Some((probability, [.., Value::Object(distribution)])) =
            row.as_ref().map(|(probability, data)| (*probability, &data[..]))
        else {
            panic!("{row:?} has no distribution")
        };
        (probability, distribution.iter().map(|(_, probability)| *probability).collect())
    }

    /// Restores the state from a snapshot of itself.
    pub(crate) fn snapshot_and_restore(&mut self) {
        self.predictor = postcard::from_bytes(&postcard::to_stdvec(&self.predictor).unwrap()).unwrap();
    }

    pub(crate) fn view(&self, key: i64, skip: usize) -> ModelView {
        self.predictor.view(
            self.query.template.model().unwrap(),
            &Subject { key: Some([Value::Int(key)].into()), member: None },
            skip,
        )
    }
}
