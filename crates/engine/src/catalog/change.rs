//! A change of the catalog, and the results of proposing one.

use std::sync::Arc;

use surmise_event::{StreamId, Version};
use surmise_lang::Diagnostic;

use super::Statement;

/// The difference between one version of the catalog and the next. A replaced statement is in both lists.
#[derive(Debug, Default)]
pub struct Change {
    /// The version that the change produces.
    pub version: Version,
    pub removed: Vec<Arc<Statement>>,
    /// Each statement comes after the statements that it reads.
    pub added: Vec<Arc<Statement>>,
    /// The id that the catalog will give to its next new statement.
    pub(super) next_id: StreamId,
}

impl Change {
    /// A change that adds these statements to an empty catalog. Everything that they read must be among them.
    pub fn of(version: Version, mut added: Vec<Arc<Statement>>) -> Self {
        added.sort_by_key(|statement| statement.timeline.depth);
        Self { version, added, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    /// The source streams that the change adds, except for those that are read only through their replays.
    pub fn sources(&self) -> impl Iterator<Item = &Arc<Statement>> {
        let read_by = |are_replays: bool| -> foldhash::HashSet<_> {
            self.added
                .iter()
                .filter(|statement| statement.replay.is_some() == are_replays)
                .flat_map(|statement| statement.inputs())
                .collect()
        };
        let replayed = read_by(true);
        let read = read_by(false);
        self.added.iter().filter(move |statement| {
            statement.source().is_some() && (read.contains(&statement.id) || !replayed.contains(&statement.id))
        })
    }

    /// The statements that the change removes and does not replace.
    pub fn dropped(&self) -> impl Iterator<Item = &Arc<Statement>> {
        let replaced: foldhash::HashSet<_> =
            self.added.iter().filter(|_| !self.removed.is_empty()).map(|added| added.id).collect();
        self.removed.iter().filter(move |removed| !replaced.contains(&removed.id))
    }
}

/// What a proposal does with one statement of its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Replaced,
    /// The statement already had this definition.
    Unchanged,
}

/// A text that has passed its checks. Nothing takes effect until `change` is applied.
#[derive(Debug)]
pub struct Proposal {
    pub change: Change,
    /// One outcome for each statement of the text, in order.
    pub outcomes: Vec<(Arc<Statement>, Outcome)>,
    pub warnings: Vec<Diagnostic>,
}

/// Why a text was refused.
#[derive(Debug)]
pub struct Refusal {
    /// There is always at least one error.
    pub errors: Vec<Diagnostic>,
    /// The most serious kind among the errors.
    pub kind: RefusalKind,
}

/// The kinds of refusal, from the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RefusalKind {
    /// The statement is valid, but clashes with an existing statement.
    Conflict,
    /// The statement is valid, but its author may not create it.
    Forbidden,
    /// The statement has a mistake, or cannot run here.
    Invalid,
}
