//! A change of the catalog, and the results of proposing one.

use std::sync::Arc;

use surmise_event::{StreamId, Version};
use surmise_lang::Diagnostic;

use super::{CatchUp, CatchUpChange, CatchUpSteps, Statement};

/// The difference between one version of the catalog and the next. A replaced statement is in both lists.
#[derive(Debug, Default)]
pub struct Change {
    /// The version that the change produces.
    pub version: Version,
    pub removed: Vec<Arc<Statement>>,
    /// Each statement comes after the statements that it reads.
    pub added: Vec<Arc<Statement>>,
    pub catch_ups: Vec<CatchUpChange>,
    /// Set if `catch_ups` follows from the rest of the change and these steps. If not, it only opens catch-ups.
    pub(super) steps: Option<CatchUpSteps>,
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
        self.removed.is_empty() && self.added.is_empty() && self.catch_ups.is_empty()
    }

    /// Each catch-up as it was before the change (-1), after each as it is from now on (1).
    pub fn counted_catch_ups(&self) -> impl Iterator<Item = (&Arc<CatchUp>, i32)> {
        let new = self.catch_ups.iter().flat_map(|change| &change.new).map(|new| (new, 1));
        new.chain(self.catch_ups.iter().flat_map(|change| &change.old).map(|old| (old, -1)))
    }

    /// The statements that run for catch-ups, each counted in (1) or out (-1).
    pub fn counted_for_catch_ups(&self) -> impl Iterator<Item = (&Arc<Statement>, i32)> {
        self.counted_catch_ups().flat_map(|(catch_up, delta)| catch_up.running().map(move |it| (it, delta)))
    }

    /// Every running query that the change counts in (1) or out (-1), in the catalog or in a catch-up. No count that
    /// stays above zero passes through zero on the way.
    pub fn counted(&self) -> impl Iterator<Item = (&Arc<Statement>, i32)> {
        let added = self.added.iter().map(|statement| (statement, 1));
        let all = added.chain(self.counted_for_catch_ups()).chain(self.removed.iter().map(|statement| (statement, -1)));
        all.filter(|(statement, _)| statement.running_query().is_some())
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

    /// The running definitions that stop at the change's barrier with none to take over from them, in the catalog or in
    /// a catch-up. Those of statements that it suspends are left out.
    pub fn stopped(&self) -> Vec<&Arc<Statement>> {
        let key = |statement: &Arc<Statement>| (statement.id, statement.version);
        let own = |catch_up| CatchUp::targets(catch_up).map(|(target, _)| target).chain(&catch_up.retiring);
        let open = self.catch_ups.iter().flat_map(|it| it.new.as_deref()).flat_map(own);
        let added = self.added.iter().filter(|_| !self.removed.is_empty());
        let going_on = foldhash::HashSet::from_iter(added.clone().chain(open).map(key));
        let suspended =
            foldhash::HashSet::from_iter(added.filter(|it| it.status.suspension().is_some()).map(|it| it.id));
        let earlier = self.catch_ups.iter().filter(|_| !self.removed.is_empty()).flat_map(|it| it.old.as_deref());
        let mut stopped = Vec::from_iter(self.removed.iter().chain(earlier.flat_map(own)));
        stopped
            .retain(|it| it.running_query().is_some() && !going_on.contains(&key(it)) && !suspended.contains(&it.id));
        stopped.sort_by_key(|it| key(it));
        stopped.dedup_by_key(|it| key(it));
        stopped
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
