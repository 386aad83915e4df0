//! The grid decides which cell runs which statement for which keys. Stored state follows these rules, so they can never
//! change for a grid that exists.

use serde::{Deserialize, Serialize};
use surmise_event::{StableHasher, Value};
use surmise_lang::plan::Query;
use surmise_matcher::Shard;

use crate::gate::Gate;

/// How the work is divided: by key into shards, and by statement into statement groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    /// The number of shards. A shard is a hash range of keys.
    pub rows: u32, // RENAME: shards
    /// The number of statement groups. Statements whose first steps are worded alike are in the same group.
    pub columns: u32, // RENAME: statement_groups
}

/// One shard of one statement group. Each cell has an engine of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    pub row: u32,    // RENAME: shard
    pub column: u32, // RENAME: statement_group
}

impl Grid {
    /// The grid whose one cell runs everything.
    pub const SINGLE: Self = Self { rows: 1, columns: 1 };

    pub fn cells(self) -> impl Iterator<Item = Cell> {
        (0..self.rows).flat_map(move |shard| (0..self.columns).map(move |group| Cell { row: shard, column: group }))
    }

    /// The cell's position in the order of [`cells`](Self::cells).
    pub fn index(self, cell: Cell) -> u32 {
        cell.row * self.columns + cell.column
    }

    /// The one shard that runs a statement with no key. Returns `None` for a keyed statement, which runs on every
    /// shard.
    ///
    /// Statements whose first members test for the same constants share a shard, so an event with those values need go
    /// to no other.
    pub fn home_row(self, query: &Query) -> Option<u32> {
        // RENAME: home_shard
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

    fn statement_group_of(self, query: &Query) -> u32 {
        Shard::row_of_hash(StableHasher::default().number(query.affinity).finish(), self.columns)
    }

    /// The cell that holds the statement's state for this key.
    pub fn cell_of(self, query: &Query, key: &[Value]) -> Cell {
        Cell {
            row: self.home_row(query).unwrap_or_else(|| Shard::row_of_key(key, self.rows)),
            column: self.statement_group_of(query),
        }
    }

    /// Whether the cell runs the statement for any key.
    pub(crate) fn runs_on(self, query: &Query, cell: Cell) -> bool {
        self.statement_group_of(query) == cell.column && self.home_row(query).is_none_or(|shard| shard == cell.row)
    }
}
