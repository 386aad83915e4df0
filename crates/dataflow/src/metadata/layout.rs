//! The records by which the grid changes. The coordinator writes all but the operator's choice.
//!
//! Every worker is started for one [`Layout`], and marks its frames and its records with that layout's epoch. So a
//! worker of an earlier layout that still runs can do no harm.

use serde::{Deserialize, Serialize};
use surmise_engine::{Grid, Watermarks};
use surmise_log::{Capabilities, GridSize, MetadataStore};

use crate::error::NodeError;
use crate::table::Table;

/// The most cells that a grid may have.
pub const MAX_CELLS: u32 = 512;

/// There is no record until the first rescale.
pub const LAYOUT: Table<(), Layout> = Table::new(25);
/// The latest rescale. The record stays when that has ended.
pub const RESCALE: Table<(), Rescale> = Table::new(26);
pub const GRID_CHOICE: Table<(), GridChoice> = Table::new(28);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// How many rescales have led to this grid.
    pub epoch: u32,
    pub grid: Grid,
}

impl Layout {
    /// The latest layout that this node has heard of.
    pub fn latest(store: &MetadataStore, log: &Capabilities) -> Result<Self, NodeError> {
        Ok(LAYOUT.get(store, ())?.unwrap_or(Self::first(log)))
    }

    pub fn first(log: &Capabilities) -> Self {
        let GridSize { shards, statement_groups } = log.first_grid;
        Self { epoch: 0, grid: Grid { shards, statement_groups } }
    }

    /// The rescale that is ending this layout, or that has ended it.
    pub fn rescale(self, store: &MetadataStore) -> Result<Option<Rescale>, NodeError> {
        let is_ending = |it: &Rescale| it.from > self.epoch || it.from == self.epoch && it.phase != Phase::Abandoned;
        Ok(RESCALE.get(store, ())?.filter(is_ending))
    }
}

/// The grid as a log knows it.
pub fn size_of_grid(Grid { shards, statement_groups }: Grid) -> GridSize {
    GridSize { shards, statement_groups }
}

/// Tells one try at a rescale from all others: the coordinator's epoch, and its count of tries.
pub(crate) type Attempt = (u64, u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rescale {
    /// The epoch of the layout that ends.
    pub(crate) from: u32,
    pub to: Grid,
    pub(crate) attempt: Attempt,
    pub(crate) phase: Phase,
}

impl Rescale {
    pub(crate) fn is_sealed(&self) -> bool {
        matches!(self.phase, Phase::Sealed(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// The dispatchers are to stop.
    Stopping,
    /// Some dispatcher did not stop in time, so all go on.
    Abandoned,
    /// The cells get these last watermarks, and then hand their state over. There is no way back.
    Sealed(Watermarks),
}

/// What the operator has said of the grid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GridChoice {
    /// The grid to have. Without one, the grid grows by itself.
    pub pinned: Option<Grid>,
    /// The settings `rows` and `columns` that were last obeyed.
    pub settings: [Option<u32>; 2],
    /// Whether `pinned` comes from those settings, and not from a request.
    pub is_by_settings: bool,
}
