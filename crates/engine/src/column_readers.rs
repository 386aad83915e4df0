//! Tracks which running statements read which columns of each stream. That says what must be decoded, and who loses an
//! event that has a bad value.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{Recipients, StreamId};
use surmise_format::ColumnChoice;
use surmise_lang::plan::Purpose;

use crate::catalog::{Change, Statement};

/// How many of the statements that lose an event are listed. There may be a million, and as many bad events.
const MAX_LISTED: usize = 20;

/// Indexes of a stream's columns, in ascending order.
type Columns = SmallVec<[usize; 8]>;

#[derive(Default)]
struct StreamReaders {
    /// The statements, by the columns that they read and then by id.
    groups: HashMap<Columns, BTreeMap<StreamId, Arc<Statement>>>,
    /// For each column that is read, how many groups read it.
    group_counts: BTreeMap<usize, usize>,
    /// How many statements have a `LOOKUP` of the stream.
    lookups: usize,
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
    /// Who may see a second copy. `None` if no statement sees the first, so that all may.
    pub recipients: Option<Recipients>,
}

/// The readers of every stream. Call [`apply`](Self::apply) with every change of the catalog, in order.
#[derive(Default)]
pub struct ColumnReaders(HashMap<StreamId, StreamReaders>);

impl ColumnReaders {
    /// The readers in the catalog that this one change builds.
    pub fn of(change: &Change) -> Self {
        let mut readers = Self::default();
        readers.apply(change);
        readers
    }

    pub fn apply(&mut self, change: &Change) {
        for statement in &change.removed {
            for (stream, columns, is_lookup) in reads_of(statement) {
                let Some(readers) = self.0.get_mut(&stream) else { continue };
                readers.remove(&columns, statement.id);
                readers.lookups -= usize::from(is_lookup);
                if readers.groups.is_empty() {
                    self.0.remove(&stream);
                }
            }
        }
        for statement in &change.added {
            for (stream, columns, is_lookup) in reads_of(statement) {
                let readers = self.0.entry(stream).or_default();
                readers.add(columns, statement);
                readers.lookups += usize::from(is_lookup);
            }
        }
    }

    /// The columns to decode of a source stream. A stream that no statement reads is checked whole, so that its
    /// definition can be tried alone.
    pub fn choice(&self, stream: &Statement) -> ColumnChoice {
        let schema = stream.definition.schema();
        let Some(readers) = self.0.get(&stream.id) else { return ColumnChoice::all(schema) };
        let all = 0..schema.columns.len();
        let mut choice = ColumnChoice::of(schema, readers.group_counts.range(all.clone()).map(|(column, _)| *column));
        // A lineage shows every looked-up column, and cannot tell which record to read again for the missing ones.
        if readers.lookups > 0 {
            choice.also_decode(schema, all);
        }
        choice
    }

    /// Who loses an event of the stream whose `bad_columns` are bad. Those must be in ascending order.
    pub fn loss(&self, stream: StreamId, bad_columns: &[usize]) -> Loss {
        let mut first = BTreeMap::new();
        let mut count = 0;
        let mut is_seen = false;
        let mut last_id = StreamId::default();
        for (columns, group) in self.groups(stream) {
            last_id = group.last_key_value().map_or(last_id, |(id, _)| last_id.max(*id));
            if !reads_any(columns, bad_columns) {
                is_seen = true;
                continue;
            }
            count += group.len();
            for (id, statement) in group {
                first.insert(*id, statement);
                if first.len() > MAX_LISTED && first.pop_last().is_some_and(|(last, _)| last == *id) {
                    break;
                }
            }
        }
        let listed_up_to = first.last_key_value().filter(|_| count > MAX_LISTED).map_or(last_id, |(id, _)| *id);
        let recipients = is_seen.then(|| Recipients {
            listed: first.keys().copied().collect(),
            unlisted_from: StreamId(listed_up_to.0 + 1),
            columns: bad_columns.to_vec(),
        });
        Loss { listed: first.into_values().cloned().collect(), count, recipients }
    }

    /// Whether any reader of the stream is among the recipients.
    pub fn has_any(&self, stream: StreamId, Recipients { listed, unlisted_from, columns: bad }: &Recipients) -> bool {
        self.groups(stream).any(|(columns, group)| {
            listed.iter().any(|id| group.contains_key(id))
                || (reads_any(columns, bad) && group.range(unlisted_from..).next().is_some())
        })
    }

    /// The stream's groups, in no particular order.
    fn groups(&self, stream: StreamId) -> impl Iterator<Item = (&Columns, &BTreeMap<StreamId, Arc<Statement>>)> {
        self.0.get(&stream).into_iter().flat_map(|readers| &readers.groups)
    }
}

fn reads_any(read: &Columns, columns: &[usize]) -> bool {
    columns.iter().any(|column| read.binary_search(column).is_ok())
}

/// If the statement is running: each stream that it reads, the columns that it reads, and whether it looks them up.
fn reads_of(statement: &Statement) -> impl Iterator<Item = (StreamId, Columns, bool)> {
    statement.running_query().into_iter().flat_map(|query| {
        let template = &query.template;
        statement.inputs().into_iter().map(|stream| {
            let mut lookups =
                template.patterns.iter().filter(|pattern| matches!(pattern.purpose, Purpose::Lookup { .. }));
            let is_lookup = lookups.any(|pattern| pattern.members[0].input.id == stream);
            (stream, template.read_columns.of(stream).collect(), is_lookup)
        })
    })
}
