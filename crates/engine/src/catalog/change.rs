//! A change of a catalog, and what proposing one can come to.

use std::sync::Arc;

use surmise_event::{StreamId, Version};
use surmise_lang::Diagnostic;

use super::Statement;

/// What makes one version of the catalog from the one before. A replaced statement is in both lists.
#[derive(Debug, Default)]
pub struct Change {
    pub version: Version,
    pub removed: Vec<Arc<Statement>>,
    /// Each comes after those that it reads.
    pub added: Vec<Arc<Statement>>,
    pub(super) next_id: StreamId,
}

impl Change {
    /// One that makes just these statements from nothing. They must have all that they read among them.
    pub fn of(version: Version, mut added: Vec<Arc<Statement>>) -> Self {
        added.sort_by_key(|statement| statement.timeline.depth);
        Self { version, added, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    /// The sources that it adds, but for those that are there only for their replays.
    pub fn sources(&self) -> impl Iterator<Item = &Arc<Statement>> {
        let read_by = |are_replays: bool| -> foldhash::HashSet<_> {
            self.added.iter().filter(|it| it.replay.is_some() == are_replays).flat_map(|it| it.inputs()).collect()
        };
        let (replayed, read) = (read_by(true), read_by(false));
        self.added
            .iter()
            .filter(move |it| it.source().is_some() && (read.contains(&it.id) || !replayed.contains(&it.id)))
    }

    /// The statements that it removes and does not replace.
    pub fn dropped(&self) -> impl Iterator<Item = &Arc<Statement>> {
        let replaced: foldhash::HashSet<_> =
            self.added.iter().filter(|_| !self.removed.is_empty()).map(|added| added.id).collect();
        self.removed.iter().filter(move |removed| !replaced.contains(&removed.id))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Replaced,
    /// It already had this definition.
    Unchanged,
}

#[derive(Debug)]
pub struct Proposal {
    pub change: Change,
    /// One for each statement of the text.
    pub outcomes: Vec<(Arc<Statement>, Outcome)>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct Refusal {
    /// Never empty.
    pub errors: Vec<Diagnostic>,
    /// The gravest of theirs.
    pub ground: Ground,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ground {
    /// It is sound, and only clashes with one that exists.
    Conflict,
    /// It is sound, but not for this author to make.
    Forbidden,
    Invalid,
}
