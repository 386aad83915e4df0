//! Ranks order the rows that one event completed: by the creation of their statements, but each row after the rows that
//! it reads. The two rules conflict only where a statement has been replaced by one that reads a later statement. A
//! filter's row is the exception, since it comes directly after its source event.
//!
//! Invariant: ranks are a function of the catalog alone, so they are the same in every cell and after a restore.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::StreamId;

use crate::catalog::{Change, Statement};

/// A stream's sort key: a statement id in the high bytes, and a depth in the lowest byte. Usually these are the
/// stream's own id and 0. A statement that reads later statements has a **raised** rank: the latest one's id, and its
/// own depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u64);

impl Rank {
    fn new(latest: StreamId, depth: u8) -> Self {
        Self(latest.0 << u8::BITS | u64::from(depth))
    }

    fn latest(self) -> StreamId {
        StreamId(self.0 >> u8::BITS)
    }
}

/// Every stream's rank. A clone is cheap.
#[derive(Clone, Default)]
pub(crate) struct Ranks {
    raised: Arc<HashMap<StreamId, Rank>>,
    /// For each filter of rows that a stage reads, the stream whose rows its own stand for.
    sources: Arc<HashMap<StreamId, StreamId>>,
}

impl Ranks {
    pub(crate) fn of(&self, stream: StreamId) -> Rank {
        self.raised.get(&stream).copied().unwrap_or(Rank::new(stream, 0))
    }

    /// The rank of the stream of a row's source event, if that is a row too.
    pub(crate) fn of_source(&self, stream: StreamId) -> Rank {
        self.of(self.sources.get(&stream).copied().unwrap_or(stream))
    }

    /// The statement's raised rank, or `None` unless it reads a later statement, directly or not. The ranks of its
    /// inputs must be up to date.
    fn raised_rank(&self, statement: &Statement) -> Option<Rank> {
        if !reads_rows(statement) {
            return None;
        }
        let derived = statement.event_inputs().into_iter().filter(|input| !statement.timeline.sources.contains(input));
        let latest = derived.map(|input| self.of(input).latest()).max()?;
        (latest > statement.id).then(|| Rank::new(latest, statement.timeline.depth))
    }
}

fn reads_rows(statement: &Statement) -> bool {
    statement.timeline.depth > 1
}

fn filtered_stream(statement: &Statement) -> Option<StreamId> {
    Some(statement.query()?.template.filtered_input()?.id)
}

type Readers = BTreeMap<(u8, StreamId), Arc<Statement>>;

/// Notes the sources of the filters whose rows these statements take in order. Returns whether any is new.
fn add_sources<'a>(readers: &Readers, statements: impl Iterator<Item = &'a Arc<Statement>>, ranks: &mut Ranks) -> bool {
    let mut has_grown = false;
    for statement in statements.filter(|it| it.timeline.depth > 2 && it.needs_order()) {
        let filtered =
            |&id: &StreamId| filtered_stream((2..statement.timeline.depth).find_map(|it| readers.get(&(it, id)))?);
        for input in statement.event_inputs() {
            let source = std::iter::successors(filtered(&input), filtered).last();
            if let Some(source) = source.filter(|_| !ranks.sources.contains_key(&input)) {
                Arc::make_mut(&mut ranks.sources).insert(input, source);
                has_grown = true;
            }
        }
    }
    has_grown
}

/// Keeps the ranks up to date with the whole catalog.
#[derive(Default)]
pub(crate) struct Ranking {
    pub(crate) ranks: Ranks,
    /// The statements that read rows, by depth, so that each comes after its inputs.
    readers: Readers,
}

impl Ranking {
    /// Returns whether any rank has changed. Only in that case does it visit statements outside the change.
    pub(crate) fn apply(&mut self, change: &Change) -> bool {
        let key = |statement: &Statement| (statement.timeline.depth, statement.id);
        for statement in &change.removed {
            self.readers.remove(&key(statement));
        }
        let added_readers = change.added.iter().filter(|statement| reads_rows(statement));
        self.readers.extend(added_readers.map(|statement| (key(statement), statement.clone())));
        let filtered = HashMap::from_iter(change.removed.iter().map(|old| (old.id, filtered_stream(old))));
        let is_as_before = |added: &Arc<Statement>| {
            self.ranks.raised_rank(added) == self.ranks.raised.get(&added.id).copied()
                && filtered.get(&added.id).is_none_or(|&old| old == filtered_stream(added))
        };
        if change.added.iter().all(is_as_before) {
            return add_sources(&self.readers, change.added.iter(), &mut self.ranks);
        }
        self.ranks = Ranks::default();
        add_sources(&self.readers, self.readers.values(), &mut self.ranks);
        for statement in self.readers.values() {
            if let Some(rank) = self.ranks.raised_rank(statement) {
                Arc::make_mut(&mut self.ranks.raised).insert(statement.id, rank);
            }
        }
        true
    }
}
