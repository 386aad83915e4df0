//! The grid decides which cell runs which statement for which keys. Stored state follows these rules, so they can never
//! change.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use surmise_event::{StableHasher, Value};
use surmise_lang::plan::Query;
use surmise_matcher::{Heirs, Shard};

use crate::gate::Gate;

/// How the work is divided: by key into shards, and by statement into statement groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    /// The number of shards. A shard is a hash range of keys.
    pub shards: u32,
    /// The number of statement groups. Statements whose first steps are worded alike are in the same group.
    pub statement_groups: u32,
}

/// One shard of one statement group. Each cell has an engine of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    pub shard: u32,
    pub statement_group: u32,
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {}", self.shards, self.statement_groups)
    }
}

/// The cells of one grid that have keys and statements in common with a cell of another. Shards and statement groups
/// are both ranges of a hash, so those cells form a block.
#[derive(Clone, Debug)]
pub struct Overlap {
    pub(crate) grid: Grid,
    pub(crate) shards: Range<u32>,
    statement_groups: Range<u32>,
}

impl Overlap {
    /// The cells, by statement group and then by shard.
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        let of_group = |statement_group| self.shards.clone().map(move |shard| Cell { shard, statement_group });
        self.statement_groups.clone().flat_map(of_group)
    }

    /// All the shards, in the first statement group.
    pub(crate) fn first_group(&self) -> Heirs {
        Heirs { shards: self.shards.clone(), shard_count: self.grid.shards, first_share: 0 }
    }

    /// The cells that run the statement, by their places in `cells`. `None` if none does.
    pub(crate) fn heirs_of(&self, query: &Query) -> Option<Heirs> {
        let group = self.statement_groups.clone().position(|group| group == self.grid.statement_group_of(query))?;
        let shards = self.grid.home_shard(query).map_or(self.shards.clone(), |home| home..home + 1);
        let first = self.shards.clone().position(|shard| shard == shards.start)?;
        Some(Heirs { shards, shard_count: self.grid.shards, first_share: group * self.shards.len() + first })
    }
}

impl Grid {
    /// The grid whose one cell runs everything.
    pub const SINGLE: Self = Self { shards: 1, statement_groups: 1 };

    pub fn cells(self) -> impl Iterator<Item = Cell> {
        (0..self.shards)
            .flat_map(move |shard| (0..self.statement_groups).map(move |group| Cell { shard, statement_group: group }))
    }

    pub fn cell_count(self) -> u32 {
        self.shards * self.statement_groups
    }

    /// The cell's position in the order of [`cells`](Self::cells).
    pub fn index(self, cell: Cell) -> u32 {
        cell.shard * self.statement_groups + cell.statement_group
    }

    /// The cells of this grid that overlap a cell of the `other`.
    pub fn overlap(self, other: Self, cell: Cell) -> Overlap {
        let range = |index: u32, of: u32, count: u32| index * count / of..((index + 1) * count).div_ceil(of);
        Overlap {
            grid: self,
            shards: range(cell.shard, other.shards, self.shards),
            statement_groups: range(cell.statement_group, other.statement_groups, self.statement_groups),
        }
    }

    /// The one shard that runs a statement with no key, or whose keys learn from each other. Returns `None` for any
    /// other statement, which runs on every shard.
    ///
    /// Statements whose first members test for the same constants share a shard, so an event with those values need go
    /// to no other.
    pub fn home_shard(self, query: &Query) -> Option<u32> {
        if !query.template.patterns[0].is_undivided && query.template.members().any(|member| !member.key.is_empty()) {
            return None;
        }
        if self.shards == 1 {
            return Some(0);
        }
        let pattern = &query.template.patterns[0];
        let hash = match Gate::of(pattern, &pattern.members[0], &query.constants) {
            Some(gate) if let [slot] = gate.slots[..] => slot.hash(),
            _ => query.first_step_hash,
        };
        Some(Shard::index_of_hash(hash, self.shards))
    }

    fn statement_group_of(self, query: &Query) -> u32 {
        Shard::index_of_hash(StableHasher::default().number(query.first_step_hash).finish(), self.statement_groups)
    }

    /// The cell that holds the statement's state for this key.
    pub fn cell_of(self, query: &Query, key: &[Value]) -> Cell {
        Cell {
            shard: self.home_shard(query).unwrap_or_else(|| Shard::index_of_key(key, self.shards)),
            statement_group: self.statement_group_of(query),
        }
    }

    /// Whether the cell runs the statement for any key.
    pub(crate) fn runs_on(self, query: &Query, cell: Cell) -> bool {
        self.statement_group_of(query) == cell.statement_group
            && self.home_shard(query).is_none_or(|shard| shard == cell.shard)
    }
}
