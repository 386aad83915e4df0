//! A statement's rows: their ids, and their JSON.
//!
//! An id is a hash of the statement, the key, the time, the probability and the data, and of how many equal rows came
//! before. Offsets play no part unless an event is behind its watermark, so a file, a server and any grid agree on the
//! id.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Column, Event, Header, Order, Origin, StableHasher, StreamId, Timestamp, Value, Version};
use surmise_format::{write_text, write_value};
use surmise_lang::limits::MAX_RANKS;
use surmise_prob::Likelihood;

use crate::catalog::Statement;
use crate::lineage::{Basis, Lineage};

/// One result of a statement.
#[derive(Clone, Debug)]
pub struct Row {
    pub statement: Arc<Statement>,
    pub id: u128,
    /// The row as an event, which is how other statements read it.
    pub event: Event,
    /// The events behind the row. It is present only after `Engine::enable_inspection`, and within that memory limit.
    pub lineage: Option<Box<Lineage>>,
}

impl Row {
    /// The values of the selected items.
    pub fn data(&self) -> &[Value] {
        &self.event.values()[..self.statement.query().map_or(0, |query| query.template.width())]
    }

    /// The `status` column of a `RECOVERY`'s row, or `None` for any other kind of statement.
    pub fn tick_status(&self) -> Option<&str> {
        let template = &self.statement.query().filter(|query| query.template.recovery().is_some())?.template;
        self.data()[template.schema.find("status")?].as_text()
    }

    /// Appends the row as one JSON object, with no line end.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        self.write_object(b"{\"stream\":", b"", out);
    }

    /// Appends the row as a CloudEvent in the structured form. CloudEvents has no fractional attributes, so the
    /// probability is a string.
    pub fn write_cloud_event(&self, out: &mut Vec<u8>) {
        let opening = br#"{"specversion":"1.0","source":"/surmise","datacontenttype":"application/json","type":"#;
        self.write_object(opening, b"\"", out);
    }

    /// Appends the row's JSON. `opening` is the text before the statement's name, and `probability_quote` is written on
    /// both sides of the probability.
    #[inline(always)]
    fn write_object(&self, opening: &[u8], probability_quote: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(opening);
        write_text(self.statement.name(), out);
        out.extend_from_slice(b",\"id\":\"");
        let hex_digits =
            |byte: u8| [byte >> 4, byte & 15].map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 });
        out.extend_from_slice(self.id.to_be_bytes().map(hex_digits).as_flattened());
        out.extend_from_slice(b"\",\"time\":\"");
        self.event.time().write(out);
        out.extend_from_slice(b"\",\"probability\":");
        out.extend_from_slice(probability_quote);
        write_value(&Value::Float(self.event.probability()), out);
        out.extend_from_slice(probability_quote);
        out.extend_from_slice(b",\"likelihood\":\"");
        out.extend_from_slice(Likelihood::of(self.event.probability()).label().as_bytes());
        out.extend_from_slice(b"\",\"data\":");
        write_data(self.statement.definition.schema().columns.iter().zip(self.data()), out);
        out.push(b'}');
    }
}

/// Appends the values as a JSON object whose fields are the columns' names.
#[inline(always)]
pub(crate) fn write_data<'a>(fields: impl Iterator<Item = (&'a Column, &'a Value)>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (column, value)) in fields.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_text(&column.name, out);
        out.push(b':');
        write_value(value, out);
    }
    out.push(b'}');
}

/// What orders a row among the others of its statement, time and origin.
#[derive(Clone, Copy)]
pub(crate) enum Tie {
    ById,
    /// A row of `TOP` goes by its rank, and then by its id.
    ByRank(u16),
    /// A filter's row has the `tie` of the source event that it stands for.
    OfSource(u64),
    /// The rows that one key gives for one event or deadline keep their order. `cause` is that event's `tie`.
    InSequence {
        cause: u64,
        index: u64,
    },
}

impl Tie {
    #[inline]
    fn of(self, id: u128, (statement, key, time): (&Statement, &[Value], Timestamp)) -> u64 {
        const RANK_BITS: u32 = MAX_RANKS.ilog2() + 1;
        match self {
            Self::ById => (id >> 64) as u64,
            Self::ByRank(rank) => u64::from(rank) << (64 - RANK_BITS) | (id >> (64 + RANK_BITS)) as u64,
            Self::OfSource(tie) => tie,
            Self::InSequence { cause, index } => {
                let numbers = [statement.definition.id_seed, time.micros() as u64, cause];
                (numbers.into_iter().fold(StableHasher::default().values(key), StableHasher::number).finish() >> 1)
                    + index
            }
        }
    }
}

/// A row before it has an id.
pub(crate) struct RowDraft<'a> {
    pub(crate) key: &'a [Value],
    pub(crate) time: Timestamp,
    /// The source event that completed the row, or `Origin::DEADLINE` if the passing of time did.
    pub(crate) origin: Origin,
    pub(crate) probability: f64,
    /// The selected items, and then a filter's hidden columns.
    pub(crate) data: Vec<Value>,
    /// The pattern's member that bound the row's last event. It goes into the id, to separate equal rows from inputs
    /// whose times advance independently.
    pub(crate) member: usize,
    /// Whether the row's last event was flagged late.
    pub(crate) late: bool,
    /// The order of the row's last event, if the statement's watermark has passed that event. It then goes into the id
    /// instead of the count of equal rows.
    pub(crate) id_salt: Option<Order>,
    pub(crate) tie: Tie,
    /// The events that make up the row's lineage.
    pub(crate) basis: Basis<'a>,
}

impl<'a> RowDraft<'a> {
    /// A row of a statement that processes its events in order. By default, its lineage is all the events of its key.
    pub(crate) fn in_order(
        key: &'a [Value],
        time: Timestamp,
        origin: Origin,
        probability: f64,
        data: Vec<Value>,
    ) -> Self {
        let basis = Basis::Since(Timestamp::BEGINNING);
        Self { key, time, origin, probability, data, member: 0, late: false, id_salt: None, tie: Tie::ById, basis }
    }

    pub(crate) fn with_basis(self, basis: Basis<'a>) -> Self {
        Self { basis, ..self }
    }
}

/// The approximate size of a value in bytes. It decides where slices end.
#[inline]
pub(crate) fn approximate_size(value: &Value) -> u64 {
    8 + match value {
        Value::Text(text) => text.len() as u64,
        Value::List(items) => items.iter().map(approximate_size).sum(),
        Value::Object(fields) => fields.iter().map(|(name, _)| name.len() as u64 + 8).sum(),
        _ => 0,
    }
}

/// Turns drafts into rows by giving them ids. It counts equal rows for as long as another row of their time may come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RowFactory {
    /// The counts, by the hash of the rows' content.
    equal_rows: HashMap<u128, EqualRows>,
    #[serde(skip)]
    len_after_pruning: usize,
    /// The engine's catalog version, which is stamped on each row.
    pub(crate) version: Version,
    /// The approximate size of the rows that have yet to be published.
    #[serde(skip)]
    pub(crate) pending_bytes: u64,
}

/// How many rows with the same content a statement has made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct EqualRows {
    statement: StreamId,
    time: Timestamp,
    count: u64,
}

impl RowFactory {
    pub(crate) fn make(
        &mut self,
        statement: &Arc<Statement>,
        draft: RowDraft<'_>,
        lineage: Option<Box<Lineage>>,
    ) -> Row {
        let RowDraft { key, time, origin, probability, mut data, member, late, id_salt, tie, basis: _ } = draft;
        let schema = statement.definition.schema();
        let width = schema.inheritance.map_or(data.len(), |it| schema.time.unwrap_or(it.first_hidden));
        self.pending_bytes += data.iter().map(approximate_size).sum::<u64>();
        let mut hasher = StableHasher::default();
        hasher.number(statement.definition.id_seed).number(time.micros() as u64).number(probability.to_bits());
        let content_hash = hasher.number(member as u64).values(key).values(&data[..width]).finish_128();
        let id = match id_salt {
            // The count for the row's time may have been pruned, so the event's origin must make the id unique.
            Some(order) => {
                // If the event is itself a row that a deadline completed, its `tie` alone makes the id unique.
                let origin = if order.origin.is_deadline() { Origin::DEADLINE } else { order.origin };
                let position = [origin.source.0, origin.partition.into(), origin.offset, order.tie];
                position.into_iter().fold(&mut hasher, StableHasher::number).finish_128()
            }
            None => {
                let equal_rows = self.equal_rows.entry(content_hash).or_insert(EqualRows {
                    statement: statement.id,
                    time,
                    count: 0,
                });
                equal_rows.count += 1;
                if equal_rows.count == 1 { content_hash } else { hasher.number(equal_rows.count).finish_128() }
            }
        };
        if schema.time.is_some() {
            data.push(Value::Timestamp(time));
            data[width..].rotate_right(1);
        }
        let order = Order::of_row(time, statement.id, origin, tie.of(id, (statement, key, time)));
        let header = Header { order, probability, version: self.version, late };
        Row { statement: statement.clone(), id, event: Event::new(header, data.into_iter()), lineage }
    }

    /// The approximate memory of each statement's counts, from a sample. A statement may come several times.
    pub(crate) fn bytes(&self) -> impl Iterator<Item = (StreamId, u64)> {
        let sample = self.equal_rows.len().min(1_024);
        let bytes = self.equal_rows.capacity() * size_of::<(u128, EqualRows)>() / sample.max(1);
        self.equal_rows.values().take(sample).map(move |rows| (rows.statement, bytes as u64))
    }

    /// Takes the counts of a snapshot. Of a count that several shares have, the highest is that of the row's own cell.
    pub(crate) fn load(&mut self, saved: Self) {
        #[expect(clippy::iter_over_hash_type, reason = "each count is added by itself")]
        for (hash, rows) in saved.equal_rows {
            self.equal_rows.entry(hash).and_modify(|known| known.count = known.count.max(rows.count)).or_insert(rows);
        }
    }

    /// Takes over the counts of some statements from another factory.
    pub(crate) fn add_counts(&mut self, other: &Self, is_wanted: impl Fn(StreamId) -> bool) {
        self.equal_rows.extend(other.equal_rows.iter().filter(|(_, rows)| is_wanted(rows.statement)));
    }

    /// Whether the counts have about doubled since the last pruning, which keeps the cost of pruning constant for each
    /// row.
    pub(crate) fn is_due_for_pruning(&self) -> bool {
        self.equal_rows.len() > 2 * self.len_after_pruning + 256
    }

    /// Forgets the counts of the rows that are before their statement's watermark.
    pub(crate) fn prune(&mut self, mut watermark_of: impl FnMut(StreamId) -> Timestamp) {
        self.equal_rows.retain(|_, equal_rows| equal_rows.time >= watermark_of(equal_rows.statement));
        self.equal_rows.shrink_to(4 * self.equal_rows.len() + 1_024);
        self.len_after_pruning = self.equal_rows.len();
    }
}
