//! Keeps what one slice makes within the node's room. A slice can end only between events, and one event can give
//! millions of rows, or make the tables of a thousand statements double.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use surmise_event::{StreamId, Text};
use surmise_matcher::Meter;

use super::OperatorState;
use crate::catalog::Statement;

/// A slice whose rows cost less than this is not watched. An ordinary full slice costs a little less.
const WATCHED_FROM: u64 = 48 << 20;
/// What a row takes besides its values, up to its commit: its header, its count, and the start of its JSON.
const ROW_BYTES: u64 = 600;
/// A row's values are held in the row, as JSON, and in the log's buffers.
const COPIES: u64 = 4;
/// Once the slice is filling the node, an owner's statements may go on until they hold this many entries between them.
const MAX_ENTRIES_WHILE_FILLING: usize = 50_000;
/// A row that takes less than this is let through, whatever the room.
const MIN_CHECKED_ROW_BYTES: u64 = 16 << 20;

/// Counts the rows of a slice. The engine calls `begin_slice`, the collector calls `admits` and `count` for each row,
/// and the engine then suspends those that `take_offenders` returns.
#[derive(Default)]
pub(crate) struct BurstGuard {
    cost: u64,
    /// The cost of each statement's rows since the slice has been watched, with the statement's owner.
    by_statement: BTreeMap<StreamId, (Option<Arc<Text>>, u64)>,
    /// The statements whose rows are dropped, each with the cost at which it was stopped.
    offenders: BTreeMap<StreamId, u64>,
    /// The same for owners, where no one statement was to blame.
    owners: BTreeMap<Option<Arc<Text>>, u64>,
    /// For each owner, the entries of the statements that have changed while the slice has been filling the node.
    changed_while_filling: BTreeMap<Option<Arc<Text>>, (usize, BTreeSet<StreamId>)>,
}

impl BurstGuard {
    #[inline]
    pub(crate) fn begin_slice(&mut self) {
        if std::mem::take(&mut self.cost) >= WATCHED_FROM {
            *self = Self::default();
        }
    }

    /// Whether a statement may change its state. If not, it is to be suspended.
    #[inline]
    pub(crate) fn may_change(&mut self, statement: &Statement, state: &OperatorState, meter: &Meter) -> bool {
        !meter.is_filling() && state.row_bytes() < MIN_CHECKED_ROW_BYTES || self.check_state(statement, state, meter)
    }

    #[cold]
    fn check_state(&mut self, statement: &Statement, state: &OperatorState, meter: &Meter) -> bool {
        self.cost = self.cost.max(WATCHED_FROM);
        let mut is_offender = state.row_bytes() > meter.room().max(MIN_CHECKED_ROW_BYTES);
        if meter.is_filling() {
            let (entries, statements) = self.changed_while_filling.entry(statement.owner.clone()).or_default();
            // A large statement by itself is left to the node, which knows who holds the most.
            *entries +=
                if statements.insert(statement.id) { state.state_size().min(MAX_ENTRIES_WHILE_FILLING / 8) } else { 0 };
            is_offender |= *entries > MAX_ENTRIES_WHILE_FILLING;
        }
        if is_offender {
            self.offenders.insert(statement.id, meter.room());
        }
        !self.offenders.contains_key(&statement.id)
    }

    #[inline]
    pub(crate) fn admits(&mut self, statement: &Statement) -> bool {
        if self.cost < WATCHED_FROM {
            return true;
        }
        self.offenders.extend(self.owners.get(&statement.owner).map(|&room| (statement.id, room)));
        !self.offenders.contains_key(&statement.id)
    }

    /// Counts a row whose values have this many bytes.
    #[inline]
    pub(crate) fn count(&mut self, statement: &Statement, bytes: u64, meter: &Meter) {
        let cost = ROW_BYTES + COPIES * bytes;
        self.cost += cost;
        if self.cost >= WATCHED_FROM {
            self.watch(statement, cost, meter.room());
        }
    }

    #[cold]
    fn watch(&mut self, statement: &Statement, cost: u64, room: u64) {
        self.by_statement.entry(statement.id).or_insert_with(|| (statement.owner.clone(), 0)).1 += cost;
        if self.cost <= room.max(2 * WATCHED_FROM) {
            return;
        }
        let mut by_owner = BTreeMap::<_, u64>::new();
        for (owner, cost) in self.by_statement.values() {
            *by_owner.entry(owner).or_default() += cost;
        }
        let Some((owner, owner_cost)) = by_owner.into_iter().max_by_key(|(_, cost)| *cost) else { return };
        let own = self.by_statement.iter().filter(|(_, (other, _))| other == owner);
        let passed = self.cost;
        match own.max_by_key(|(_, (_, cost))| *cost).filter(|(_, (_, cost))| *cost > owner_cost / 16) {
            Some((&id, _)) => self.offenders.insert(id, passed),
            None => self.owners.insert(owner.clone(), passed),
        };
        self.by_statement.clear();
        self.cost = WATCHED_FROM;
    }

    #[inline]
    pub(crate) fn has_offenders(&self) -> bool {
        !self.offenders.is_empty()
    }

    pub(crate) fn take_offenders(&mut self) -> BTreeMap<StreamId, u64> {
        std::mem::take(&mut self.offenders)
    }
}
