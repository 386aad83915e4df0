//! Rows and columns: which cell runs which statement for which keys.
//! Stored state follows these rules, so they can never change for a grid that exists.

use serde::{Deserialize, Serialize};
use surmise_event::{StableHasher, Value};
use surmise_lang::plan::Query;
use surmise_matcher::Shard;

use crate::gate::Gate;

/// A row is a hash range of keys, and a column a set of subscription clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    pub rows: u32,
    pub columns: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    pub row: u32,
    pub column: u32,
}

impl Grid {
    pub const SINGLE: Self = Self { rows: 1, columns: 1 };

    pub fn cells(self) -> impl Iterator<Item = Cell> {
        (0..self.rows).flat_map(move |row| (0..self.columns).map(move |column| Cell { row, column }))
    }

    /// The cell's place among `cells`.
    pub fn index(self, cell: Cell) -> u32 {
        cell.row * self.columns + cell.column
    }

    /// The one row of a statement with no key. A keyed one is on every row.
    ///
    /// Those whose first members ask for the same values share a row, so that an event with these goes to no other.
    pub fn home_row(self, query: &Query) -> Option<u32> {
        if query.template.members().any(|member| !member.key.is_empty()) {
            return None;
        }
        if self.rows == 1 {
            return Some(0);
        }
        let pattern = &query.template.patterns[0];
        let hash = match Gate::of(pattern, &pattern.members[0], &query.constants) {
            Some(gate) if let [slot] = gate.slots[..] => slot.hash(),
            _ => query.affinity,
        };
        Some(Shard::row_of_hash(hash, self.rows))
    }

    fn column(self, query: &Query) -> u32 {
        Shard::row_of_hash(StableHasher::default().number(query.affinity).finish(), self.columns)
    }

    /// The cell that has this key of the statement.
    pub fn cell_of(self, query: &Query, key: &[Value]) -> Cell {
        Cell {
            row: self.home_row(query).unwrap_or_else(|| Shard::row_of_key(key, self.rows)),
            column: self.column(query),
        }
    }

    pub(crate) fn runs_on(self, query: &Query, cell: Cell) -> bool {
        self.column(query) == cell.column && self.home_row(query).is_none_or(|row| row == cell.row)
    }
}
