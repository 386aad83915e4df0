//! Ranks order the rows that one event completed: by the creation of their statements, but each row after the rows that
//! it reads. The two rules conflict only where a statement has been replaced by one that reads a later statement.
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

/// Every stream's rank. Only raised ranks are stored, and a clone is cheap.
#[derive(Clone, Default)]
pub(crate) struct Ranks(Arc<HashMap<StreamId, Rank>>);

impl Ranks {
    pub(crate) fn of(&self, stream: StreamId) -> Rank {
        self.0.get(&stream).copied().unwrap_or(Rank::new(stream, 0))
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

/// Keeps the ranks up to date with the whole catalog.
#[derive(Default)]
pub(crate) struct Ranking {
    pub(crate) ranks: Ranks,
    /// The statements that read rows, by depth, so that each comes after its inputs.
    readers: BTreeMap<(u8, StreamId), Arc<Statement>>,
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
        if change.added.iter().all(|added| self.ranks.raised_rank(added) == self.ranks.0.get(&added.id).copied()) {
            return false;
        }
        self.ranks = Ranks::default();
        for statement in self.readers.values() {
            if let Some(rank) = self.ranks.raised_rank(statement) {
                Arc::make_mut(&mut self.ranks.0).insert(statement.id, rank);
            }
        }
        true
    }
}
