//! One model over `s (key INT, x FLOAT, word TEXT)`, stepped by hand.

use surmise_event::{Key, StreamId, Timestamp, Value};
use surmise_lang::plan::{Body, Definition, Input, Query};
use surmise_lang::{Streams, check, parse};
use surmise_predict::{Context, Portrait, Predictor};

struct Known(Option<Definition>);

impl Streams for Known {
    fn find(&self, _: &str) -> Option<Input> {
        let input = |stream: &Definition| Input {
            id: StreamId(0),
            name: stream.name.clone(),
            schema: stream.schema().clone(),
            uncertain: true,
        };
        self.0.as_ref().map(input)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(std::iter::empty())
    }
}

pub(crate) struct Rig {
    query: Query,
    pub(crate) predictor: Predictor,
}

impl Rig {
    pub(crate) fn new(clauses: &str) -> Self {
        let text = format!(
            "CREATE STREAM s (key INT, x FLOAT, word TEXT); CREATE MODEL m AS FROM s PARTITION BY key {clauses}"
        );
        let last = parse(&text).fold(Known(None), |known, parsed| {
            Known(Some(check(&parsed.unwrap(), &known).unwrap_or_else(|error| panic!("{text}\n{error:?}")).definition))
        });
        let Body::Query(query) = last.0.unwrap().body else { panic!("not a query") };
        Self { query, predictor: Predictor::default() }
    }

    /// The row's probability and distribution.
    pub(crate) fn step(&mut self, key: i64, x: Option<f64>, word: &str, chance: f64) -> (f64, Vec<f64>) {
        let event = [Value::Int(key), x.map_or(Value::Null, Value::Float), Value::Text(word.into())];
        let context =
            Context { model: self.query.template.model().unwrap(), constants: &self.query.constants, confidence: 0.0 };
        let row = self.predictor.step(&context, &Key::from(&event[..1]), (Timestamp::EPOCH, &event), chance);
        let Some((probability, [.., Value::Object(distribution)])) =
            row.as_ref().map(|(chance, data)| (*chance, &data[..]))
        else {
            panic!("{row:?} has no distribution")
        };
        (probability, distribution.iter().map(|(_, chance)| *chance).collect())
    }

    pub(crate) fn restart(&mut self) {
        self.predictor = postcard::from_bytes(&postcard::to_stdvec(&self.predictor).unwrap()).unwrap();
    }

    pub(crate) fn portrait(&self, key: i64, skipped: usize) -> Portrait {
        self.predictor.portrait(self.query.template.model().unwrap(), Some(&[Value::Int(key)].into()), skipped)
    }
}
