//! The catalog's record of the catch-ups that are open, and the change that moves them on.

use std::sync::Arc;

use surmise_event::StreamId;
use surmise_lang::plan::TableId;

use super::staged::StagedCatalog;
use super::{Catalog, CatchUp, CatchUpSteps, Change, Part, Statement, Unrestricted};

impl Catalog {
    /// The catch-ups that are open, oldest first.
    pub fn catch_ups(&self) -> impl Iterator<Item = &Arc<CatchUp>> {
        self.catch_ups.values()
    }

    /// The catch-up in which the statement's present definition runs, if it has yet to join the shared engines.
    pub fn catch_up_of(&self, statement: StreamId) -> Option<&Arc<CatchUp>> {
        self.catch_ups.get(self.pending.get(&statement)?)
    }

    /// Whether an earlier catch-up runs a statement of this one in the part that `is_counted` accepts.
    pub fn waits_for_earlier(&self, catch_up: &CatchUp, is_counted: impl Fn(Part) -> bool) -> bool {
        let own = catch_up.members.iter().filter(|(_, part)| is_counted(*part));
        let own = foldhash::HashSet::from_iter(own.map(|(statement, _)| statement.id));
        let mut earlier = self.catch_ups.range(..catch_up.id).map(|(_, earlier)| earlier);
        earlier.any(|it| it.targets().map(|(target, _)| target).chain(&it.retiring).any(|it| own.contains(&it.id)))
    }

    pub fn propose_steps(&self, steps: CatchUpSteps) -> Change {
        self.plan_catch_ups(StagedCatalog::new(self, &Unrestricted).change, steps)
    }

    pub(super) fn apply_catch_ups(&mut self, change: &Change) {
        for old in change.catch_ups.iter().flat_map(|change| &change.old) {
            self.catch_ups.remove(&old.id);
            old.pending().for_each(|statement| _ = self.pending.remove(&statement.id));
        }
        for new in change.catch_ups.iter().flat_map(|change| &change.new) {
            self.catch_ups.insert(new.id, new.clone());
            self.pending.extend(new.pending().map(|statement| (statement.id, new.id)));
        }
    }

    /// Whether a statement reads the table in the shared engines, which none does before the table is loaded.
    pub(super) fn has_loaded(&self, table: TableId) -> bool {
        let pending = self.catch_ups().flat_map(|catch_up| catch_up.pending()).flat_map(|it| it.tables());
        self.table_readers.get(&table).is_some_and(|&all| all > pending.filter(|it| it.id() == table).count())
    }

    /// The statements that read the rows of the statement with this id.
    pub(super) fn row_readers_of(&self, id: StreamId) -> impl Iterator<Item = &Arc<Statement>> {
        let pairs = self.row_readers.range((id, StreamId(0))..=(id, StreamId(u64::MAX)));
        pairs.filter_map(|&(_, reader)| self.get(reader))
    }
}
