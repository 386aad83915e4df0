//! Judges whether the nodes have the memory for another grid. A grid that did not fit would suspend statements.

use bytesize::ByteSize;
use surmise_dataflow::{CellLoad, Layout, TIGHT_PERCENT};
use surmise_engine::Grid;

use crate::peer_messages::NodeStatus;

/// What a cell takes with no state, alone and with its Kafka clients. Most of that is a huge page for each thread.
const EMPTY_CELL_BYTES: [u64; 2] = [9 << 20, 40 << 20];

/// What the cells of a grid take between them.
struct Footprint {
    empty_cell: u64,
    /// These two are of one shard, and each shard has a copy. Statement groups divide only the index.
    whole_tables: u64,
    keyed_index: u64,
    /// The state that any grid divides among its cells.
    divided: u64,
}

impl Footprint {
    fn of<'a>(loads: impl Iterator<Item = &'a CellLoad>, grid: Grid, empty_cell: u64) -> Self {
        let mut all = Self { empty_cell, whole_tables: 0, keyed_index: 0, divided: 0 };
        for load in loads {
            all.whole_tables = all.whole_tables.max(load.copied.whole_tables);
            all.keyed_index = all.keyed_index.max(load.copied.keyed_index * u64::from(grid.statement_groups));
            all.divided += load.state_bytes().saturating_sub(load.copied.whole_tables);
        }
        all
    }

    fn per_cell(&self, grid: Grid) -> u64 {
        let index = self.keyed_index / u64::from(grid.statement_groups);
        self.empty_cell + self.whole_tables + index + self.divided / u64::from(grid.cell_count())
    }
}

/// Refuses a grid for which some node would grow past its room. A cell that has yet to recover counts as empty.
pub(crate) fn check_fit(nodes: &[NodeStatus], layout: Layout, to: Grid, has_peers: bool) -> Result<(), String> {
    let present = || nodes.iter().filter(|node| node.layout == layout.epoch);
    let loads = present().flat_map(|node| node.cells.values().map(|cell| &cell.load));
    let footprint = Footprint::of(loads, layout.grid, EMPTY_CELL_BYTES[usize::from(has_peers)]);
    let cells = u64::from(to.cell_count()).div_ceil(nodes.len() as u64);
    for node in present() {
        let before = node.cells.len() as u64 * footprint.per_cell(layout.grid);
        let growth = (cells * footprint.per_cell(to)).saturating_sub(before);
        // Rounding alone must not keep a full node from a grid that spreads its load.
        if growth > node.memory_limit / 100 && node.memory_bytes + growth > node.memory_limit / 100 * TIGHT_PERCENT {
            return Err(format!(
                "with a grid of {to}, the node {} would need about {}, which is over {TIGHT_PERCENT}% of its {}; each \
                 cell would hold {} of tables",
                node.name,
                ByteSize(node.memory_bytes + growth),
                ByteSize(node.memory_limit),
                ByteSize(footprint.whole_tables),
            ));
        }
    }
    Ok(())
}

/// Whether every cell of the layout has loaded its state, so that its memory is known.
pub(crate) fn is_measured(nodes: &[NodeStatus], layout: Layout) -> bool {
    let cells = nodes.iter().filter(|node| node.layout == layout.epoch).flat_map(|node| node.cells.values());
    cells.filter(|cell| cell.load.is_recovered).count() >= layout.grid.cell_count() as usize
}
