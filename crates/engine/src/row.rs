//! A statement's rows, and their ids.
//!
//! An id is a hash of the statement, the key, the time, the probability and the data, and of how many rows with
//! all those the same came before. Offsets play no part, so a file, a server and any grid agree on it.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Column, Event, Header, Order, Origin, StableHasher, StreamId, Timestamp, Value, Version};
use surmise_format::{write_text, write_value};
use surmise_prob::Likelihood;

use crate::catalog::Statement;
use crate::lineage::{Basis, Lineage};

#[derive(Clone, Debug)]
pub struct Row {
    pub statement: Arc<Statement>,
    pub id: u128,
    /// The row as later statements read it.
    pub event: Event,
    /// Only an engine that is watched gives one.
    pub lineage: Option<Box<Lineage>>,
}

impl Row {
    /// The selected items.
    pub fn data(&self) -> &[Value] {
        &self.event.values()[..self.statement.query().map_or(0, |query| query.template.width())]
    }

    /// If it is a tick of a `RECOVERY`.
    pub fn tick_status(&self) -> Option<&str> {
        let template = &self.statement.query().filter(|query| query.template.recovery().is_some())?.template;
        self.data()[template.schema.find("status")?].as_text()
    }

    /// Appends the row as one JSON object, with no line end.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        self.write_object(b"{\"stream\":", b"", out);
    }

    /// Appends the row as a CloudEvent in the structured form. No attribute of one can be a fraction.
    pub fn write_cloud_event(&self, out: &mut Vec<u8>) {
        let opening = br#"{"specversion":"1.0","source":"/surmise","datacontenttype":"application/json","type":"#;
        self.write_object(opening, b"\"", out);
    }

    #[inline(always)]
    fn write_object(&self, opening: &[u8], around_probability: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(opening);
        write_text(self.statement.name(), out);
        out.extend_from_slice(b",\"id\":\"");
        let digits = |byte: u8| [byte >> 4, byte & 15].map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 });
        out.extend_from_slice(self.id.to_be_bytes().map(digits).as_flattened());
        out.extend_from_slice(b"\",\"time\":\"");
        self.event.time().write(out);
        out.extend_from_slice(b"\",\"probability\":");
        out.extend_from_slice(around_probability);
        write_value(&Value::Float(self.event.probability()), out);
        out.extend_from_slice(around_probability);
        out.extend_from_slice(b",\"likelihood\":\"");
        out.extend_from_slice(Likelihood::of(self.event.probability()).label().as_bytes());
        out.extend_from_slice(b"\",\"data\":");
        write_data(&self.statement.definition.schema().columns, self.data(), out);
        out.push(b'}');
    }
}

#[inline(always)]
pub(crate) fn write_data(columns: &[Column], values: &[Value], out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (column, value)) in columns.iter().zip(values).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_text(&column.name, out);
        out.push(b':');
        write_value(value, out);
    }
    out.push(b'}');
}

/// A row before it has an id.
pub(crate) struct Draft<'a> {
    pub(crate) key: &'a [Value],
    pub(crate) time: Timestamp,
    pub(crate) origin: Origin,
    pub(crate) probability: f64,
    pub(crate) data: Vec<Value>,
    /// The member that bound its last event. It keeps apart equal rows from inputs whose times run apart.
    pub(crate) member: usize,
    pub(crate) late: bool,
    /// For the row of an event that its statement's time has passed: that event's place.
    pub(crate) salt: Option<Order>,
    pub(crate) basis: Basis<'a>,
}

impl<'a> Draft<'a> {
    /// The row of a statement that takes its events in order. It rests on all that its key has had.
    pub(crate) fn in_order(
        key: &'a [Value],
        time: Timestamp,
        origin: Origin,
        probability: f64,
        data: Vec<Value>,
    ) -> Self {
        let basis = Basis::Since(Timestamp::BEGINNING);
        Self { key, time, origin, probability, data, member: 0, late: false, salt: None, basis }
    }

    pub(crate) fn resting_on(self, basis: Basis<'a>) -> Self {
        Self { basis, ..self }
    }
}

#[inline]
pub(crate) fn weight(value: &Value) -> u64 {
    8 + match value {
        Value::Text(text) => text.len() as u64,
        Value::List(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => fields.iter().map(|(name, _)| name.len() as u64 + 8).sum(),
        _ => 0,
    }
}

/// Counts equal rows for as long as another of their time may come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RowMaker {
    seen: HashMap<u128, Seen>,
    #[serde(skip)]
    len_after_pruning: usize,
    pub(crate) version: Version,
    /// About how large the rows are that have yet to be published.
    #[serde(skip)]
    pub(crate) fresh_bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Seen {
    statement: StreamId,
    time: Timestamp,
    count: u64,
}

impl RowMaker {
    pub(crate) fn make(&mut self, statement: &Arc<Statement>, draft: Draft<'_>, lineage: Option<Box<Lineage>>) -> Row {
        let Draft { key, time, origin, probability, mut data, member, late, salt, basis: _ } = draft;
        self.fresh_bytes += data.iter().map(weight).sum::<u64>();
        let mut hasher = StableHasher::default();
        hasher.number(statement.definition.fingerprint).number(time.micros() as u64).number(probability.to_bits());
        let content = hasher.number(member as u64).values(key).values(&data).finish_wide();
        let id = match salt {
            // The count for its time may be forgotten, so its origin must tell it apart.
            Some(order) => {
                // Where time completed the row, its tie does that alone.
                let origin = if order.origin.is_deadline() { Origin::DEADLINE } else { order.origin };
                let place = [origin.source.0, origin.partition.into(), origin.offset, order.tie];
                place.into_iter().fold(&mut hasher, StableHasher::number).finish_wide()
            }
            None => {
                let seen = self.seen.entry(content).or_insert(Seen { statement: statement.id, time, count: 0 });
                seen.count += 1;
                if seen.count == 1 { content } else { hasher.number(seen.count).finish_wide() }
            }
        };
        if statement.definition.schema().time.is_some() {
            data.push(Value::Timestamp(time));
        }
        let order = Order::of_row(time, statement.id, origin, (id >> 64) as u64);
        let header = Header { order, probability, version: self.version, late };
        Row { statement: statement.clone(), id, event: Event::new(header, data.into_iter()), lineage }
    }

    pub(crate) fn is_due_for_pruning(&self) -> bool {
        self.seen.len() > 2 * self.len_after_pruning + 256
    }

    /// Forgets the rows that are before their statement's mark.
    pub(crate) fn prune(&mut self, mut mark_of: impl FnMut(StreamId) -> Timestamp) {
        self.seen.retain(|_, seen| seen.time >= mark_of(seen.statement));
        self.seen.shrink_to(4 * self.seen.len() + 1_024);
        self.len_after_pruning = self.seen.len();
    }
}
