//! Tracks which running statements read which columns of each stream. That says what must be decoded, and who loses an
//! event that has a bad value.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{Losers, Recipients, StreamId, Version};
use surmise_format::ColumnChoice;

use crate::catalog::{Change, Statement};

/// How many of the statements that lose an event are named, and how many ranges of their ids are listed. There may be a
/// million, and as many bad events.
const MAX_LISTED: usize = 20;

/// Indexes of a stream's columns, in ascending order.
type Columns = SmallVec<[usize; 8]>;

/// The statements that read the same columns of a stream, by id.
type Group = BTreeMap<StreamId, Arc<Statement>>;

#[derive(Default)]
struct StreamReaders {
    groups: HashMap<Columns, Group>,
    /// For each column that is read, how many groups read it.
    group_counts: BTreeMap<usize, usize>,
    /// How many statements need all the stream's columns decoded.
    needing_all: i32,
    /// How many statements read the stream through a table, and how many read its events.
    table_readers: i32,
    event_readers: i32,
    /// For each column, how many statements of catch-ups read it.
    catching_up: BTreeMap<usize, i32>,
}

impl StreamReaders {
    fn add(&mut self, columns: Columns, statement: &Arc<Statement>) {
        let group = self.groups.entry(columns).or_insert_with_key(|columns| {
            for &column in columns {
                *self.group_counts.entry(column).or_default() += 1;
            }
            BTreeMap::new()
        });
        group.insert(statement.id, statement.clone());
    }

    fn remove(&mut self, columns: &Columns, statement: StreamId) {
        let Some(group) = self.groups.get_mut(columns) else { return };
        group.remove(&statement);
        if group.is_empty() {
            self.groups.remove(columns);
            for column in columns {
                if let Some(count @ 2..) = self.group_counts.remove(column) {
                    self.group_counts.insert(*column, count - 1);
                }
            }
        }
    }
}

/// Who loses an event because some of its values are bad.
pub struct Loss {
    /// The first few of the statements that lose it, in order of id.
    pub listed: Vec<Arc<Statement>>,
    /// How many statements lose it.
    pub count: usize,
    /// Whether any statement sees this copy.
    pub is_seen: bool,
    /// False if the event is for only some statements, and none of those loses it.
    pub is_reportable: bool,
    /// Who may see the next copy.
    pub recipients: Vec<Losers>,
}

/// The readers of every stream. Call [`apply`](Self::apply) with every change of the catalog, in order.
#[derive(Default)]
pub struct ColumnReaders {
    streams: HashMap<StreamId, StreamReaders>,
    version: Version,
}

impl ColumnReaders {
    /// The readers in the catalog that this one change builds.
    pub fn of(change: &Change) -> Self {
        let mut readers = Self::default();
        readers.apply(change);
        readers
    }

    pub fn apply(&mut self, change: &Change) {
        self.version = change.version;
        let mut shrunk = Vec::new();
        for statement in &change.removed {
            for (stream, columns, needs_all) in reads_of(statement) {
                let Some(readers) = self.streams.get_mut(&stream) else { continue };
                readers.remove(&columns, statement.id);
                readers.needing_all -= i32::from(needs_all);
                shrunk.push(stream);
            }
        }
        for statement in &change.added {
            for (stream, columns, needs_all) in reads_of(statement) {
                let readers = self.streams.entry(stream).or_default();
                readers.add(columns, statement);
                readers.needing_all += i32::from(needs_all);
            }
        }
        for (statement, delta) in change.counted_for_catch_ups() {
            for (stream, columns, needs_all) in reads_of(statement) {
                let readers = self.streams.entry(stream).or_default();
                columns.iter().for_each(|&column| *readers.catching_up.entry(column).or_default() += delta);
                readers.catching_up.retain(|_, count| *count > 0);
                readers.needing_all += delta * i32::from(needs_all);
                shrunk.push(stream);
            }
        }
        for (statement, delta) in change.counted() {
            for table in statement.tables() {
                self.streams.entry(table.input.id).or_default().table_readers += delta;
            }
            for input in statement.event_inputs() {
                self.streams.entry(input).or_default().event_readers += delta;
            }
        }
        for stream in shrunk {
            let is_unread = |it: &StreamReaders| it.table_readers + it.event_readers == 0;
            if self.streams.get(&stream).is_some_and(is_unread) {
                self.streams.remove(&stream);
            }
        }
    }

    /// Whether a running statement reads the stream through a table.
    pub fn is_a_table(&self, stream: StreamId) -> bool {
        self.streams.get(&stream).is_some_and(|readers| readers.table_readers > 0)
    }

    /// Whether the stream is read, and only through tables. None of its entries is then late or too far ahead.
    pub fn is_only_a_table(&self, stream: StreamId) -> bool {
        self.streams.get(&stream).is_some_and(|readers| readers.event_readers == 0)
    }

    /// The columns to decode of a source stream. A stream that no statement reads is checked whole, so that its
    /// definition can be tried alone.
    pub fn choice(&self, stream: &Statement) -> ColumnChoice {
        let schema = stream.definition.schema();
        let Some(readers) = self.streams.get(&stream.id) else { return ColumnChoice::all(schema) };
        let all = 0..schema.columns.len();
        let read = readers.group_counts.keys().chain(readers.catching_up.keys());
        let mut choice = ColumnChoice::of(schema, read.copied().filter(|column| all.contains(column)));
        if readers.needing_all > 0 {
            choice.also_decode(schema, all);
        }
        choice
    }

    /// Which of its recipients lose an event of the stream whose `bad_columns` are bad.
    pub fn loss(&self, stream: StreamId, bad_columns: &[usize], recipients: &Recipients) -> Loss {
        let (losing, seeing): (Vec<_>, Vec<_>) =
            self.groups(stream).partition(|(columns, _)| reads_any(columns, bad_columns));
        let mut first = BTreeMap::new();
        let mut count = 0;
        for &(columns, group) in &losing {
            count += if recipients.is_empty() { group.len() } else { owed(columns, group, recipients).count() };
            for statement in owed(columns, group, recipients) {
                first.insert(statement.id, statement);
                if first.len() > MAX_LISTED && first.pop_last().is_some_and(|(last, _)| last == statement.id) {
                    break;
                }
            }
        }
        let is_seen = seeing.iter().any(|(columns, group)| owed(columns, group, recipients).next().is_some());
        let losers = is_seen.then(|| self.losers(&losing, &seeing, bad_columns));
        let is_reportable = recipients.is_empty() || count > 0;
        let recipients = recipients.iter().cloned().chain(losers).collect();
        Loss { listed: first.into_values().cloned().collect(), count, is_seen, is_reportable, recipients }
    }

    /// Tells the statements of the `losing` groups from those of the `seeing` ones, in a bounded space.
    fn losers(&self, losing: &[(&Columns, &Group)], seeing: &[(&Columns, &Group)], bad_columns: &[usize]) -> Losers {
        let next_in = |groups: &[(&Columns, &Group)], from: StreamId| {
            groups.iter().filter_map(|(_, group)| group.range(from..).next()).map(|(id, _)| *id).min()
        };
        let last_id = losing.iter().chain(seeing).filter_map(|(_, group)| group.keys().next_back()).max();
        let absent_from = StreamId(last_id.map_or(0, |id| id.0 + 1));
        let mut listed = Vec::new();
        let mut next_loser = next_in(losing, StreamId(0));
        while let Some(start) = next_loser
            && listed.len() < MAX_LISTED
        {
            let end = next_in(seeing, start).unwrap_or(absent_from);
            listed.push((start, end));
            next_loser = next_in(losing, end);
        }
        let unlisted_from = next_loser.unwrap_or(absent_from);
        Losers { listed, unlisted_from, absent_from, version: self.version, columns: bad_columns.to_vec() }
    }

    /// Whether any reader of the stream is among the recipients.
    pub fn has_any(&self, stream: StreamId, recipients: &Recipients) -> bool {
        self.groups(stream).any(|(columns, group)| owed(columns, group, recipients).next().is_some())
    }

    /// The stream's groups, each with the columns that it reads, in no particular order.
    fn groups(&self, stream: StreamId) -> impl Iterator<Item = (&Columns, &Group)> {
        self.streams.get(&stream).into_iter().flat_map(|readers| &readers.groups)
    }
}

/// The recipients in a group that reads the columns `read`, in order of id.
fn owed<'a>(read: &Columns, group: &'a Group, recipients: &Recipients) -> impl Iterator<Item = &'a Arc<Statement>> {
    let reads = move |column| read.binary_search(&column).is_ok();
    group.values().filter(move |statement| {
        recipients.iter().all(|losers| losers.includes(statement.id, statement.version, reads))
    })
}

fn reads_any(read: &Columns, columns: &[usize]) -> bool {
    columns.iter().any(|column| read.binary_search(column).is_ok())
}

/// If the statement is running: each stream that it reads, the columns that it reads, and whether it needs all decoded.
/// A table serves later statements too, a lineage shows every looked-up column, and a model may be amended to select
/// other columns of the events that wait for it.
fn reads_of(statement: &Statement) -> impl Iterator<Item = (StreamId, Columns, bool)> {
    statement.running_query().into_iter().flat_map(|query| {
        let template = &query.template;
        statement.inputs().into_iter().map(|stream| {
            let mut looked_up = template.ordered_lookups().chain(template.tables.iter().map(|table| &table.input));
            let needs_all = template.model().is_some() || looked_up.any(|input| input.id == stream);
            (stream, template.read_columns.of(stream).collect(), needs_all)
        })
    })
}
