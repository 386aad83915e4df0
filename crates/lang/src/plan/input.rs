//! What a statement knows of a stream that it reads, and how the stream's events depend on their source events.
//!
//! A **source event** is a published event, or the row of any statement but a filter. A filter's row stands for the
//! source event that it was made of, and exists in just those worlds where that happened and passed the filter.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use surmise_event::{Column, Event, Schema, StreamId, Text, Value};
use surmise_prob::Formula;

use super::{Body, Definition};
use crate::expr::formula_from_value;

/// A stream, as one statement reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub id: StreamId,
    pub name: Text,
    pub schema: Arc<Schema>,
    /// Whether the stream's events can have a probability under 1.
    pub uncertain: bool,
    /// Whether only inherited noise or delay puts its events in doubt. If it is not `uncertain` too, the reader takes
    /// them as certain.
    pub is_doubt_inherited: bool,
    /// Whether its source events are the rows of a model.
    pub is_prediction: bool,
}

impl Hash for Input {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Input {
    pub fn of(id: StreamId, definition: &Definition) -> Self {
        let template = if let Body::Query(query) = &definition.body { Some(&query.template) } else { None };
        Self {
            id,
            name: definition.name.clone(),
            schema: definition.schema().clone(),
            uncertain: definition.uncertain(),
            is_doubt_inherited: template.is_some_and(|it| it.is_doubt_inherited),
            is_prediction: template
                .is_some_and(|it| it.model().is_some() || it.filtered_input().is_some_and(|input| input.is_prediction)),
        }
    }

    /// Whether the events carry anything over from other statements' inputs.
    pub(crate) fn inherits(&self) -> bool {
        self.schema.inheritance.is_some() || self.is_doubt_inherited
    }

    /// The stream with its inherited values and times as they were reported.
    pub(crate) fn into_reported(mut self) -> Self {
        if self.schema.inheritance.is_some() {
            let columns = self.schema.columns.iter().map(|column| Column { noise: None, ..column.clone() }).collect();
            self.schema = Arc::new(Schema { columns, delay: None, ..Schema::clone(&self.schema) });
        }
        self
    }

    /// The stream as if its events were source events, and certain where only inheritance has put them in doubt.
    pub(crate) fn without_inheritance(mut self) -> Self {
        self = self.into_reported();
        if self.schema.inheritance.is_some() {
            let columns = self.schema.visible_columns().to_vec();
            self.schema = Arc::new(Schema { columns, time: self.schema.time, ..Schema::default() });
        }
        self.uncertain &= !self.is_doubt_inherited;
        self
    }

    /// Whether the reader takes every event as certain, whatever probability it comes with.
    #[inline]
    pub fn is_taken_as_certain(&self) -> bool {
        self.is_doubt_inherited && !self.uncertain
    }

    /// The stream of the source events, where those are uncertain, noisy or delayed.
    pub fn source(&self) -> StreamId {
        self.schema.inheritance.map_or(self.id, |inheritance| inheritance.source)
    }

    /// A hidden column of an event, counted from the first. A row that format 1 stored has none.
    fn hidden<'a>(&self, values: &'a [Value], index: usize) -> Option<&'a Value> {
        values.get(self.schema.inheritance?.first_hidden + index)
    }

    /// The probability that the source event happened, for an event with these values and this `own` probability.
    pub fn source_probability(&self, values: &[Value], own: f64) -> f64 {
        self.hidden(values, 0).and_then(Value::as_f64).unwrap_or(own)
    }

    /// What the source event's true values must satisfy for the event to exist.
    pub fn existence(&self, values: &[Value]) -> Formula {
        self.hidden(values, 1).map_or(Formula::Known(true), formula_from_value)
    }

    /// The probability of a condition on an event's true values, given that the event exists.
    pub fn probability_of(&self, values: &[Value], condition: Formula) -> f64 {
        if let Formula::Known(_) = condition {
            return condition.probability();
        }
        match self.existence(values) {
            Formula::Known(_) => condition.probability(),
            existence => match existence.probability() {
                0.0 => 0.0,
                exists => (Formula::all([existence, condition]).probability() / exists).min(1.0),
            },
        }
    }

    /// The value that an event shares with its alternatives, or `None` if it can have none.
    #[inline]
    pub fn alternatives<'a>(&self, values: &'a [Value]) -> Option<&'a Value> {
        values.get(self.schema.alternatives?).filter(|value| !value.is_null())
    }

    /// Whether `event` of this stream, and one of the `other`, are the same source event or alternatives.
    pub fn is_related(&self, event: &Event, other: &Self, other_event: &Event) -> bool {
        let are_alternatives = || {
            let shared = self.alternatives(event.values());
            shared.is_some() && self.source() == other.source() && shared == other.alternatives(other_event.values())
        };
        event.time() == other_event.time()
            && (event.order().source_event() == other_event.order().source_event() || are_alternatives())
    }
}
