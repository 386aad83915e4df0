//! Keeps the rows of one slice within the node's room. A slice can end only between events, and one event can give
//! millions of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{StreamId, Text};
use surmise_matcher::Meter;

use crate::catalog::Statement;

/// A slice whose rows cost less than this is not watched. An ordinary full slice costs a little less.
const WATCHED_FROM: u64 = 48 << 20;
/// What a row takes besides its values, up to its commit: its header, its count, and the start of its JSON.
const ROW_BYTES: u64 = 600;
/// A row's values are held in the row, as JSON, and in the log's buffers.
const COPIES: u64 = 4;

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
}

impl BurstGuard {
    #[inline]
    pub(crate) fn begin_slice(&mut self) {
        if std::mem::take(&mut self.cost) >= WATCHED_FROM {
            *self = Self::default();
        }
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
