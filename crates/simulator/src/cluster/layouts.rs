//! Stands in for an operator who changes the grid, and for the nodes that then start their workers again.

use surmise_dataflow::{GRID_CHOICE, GridChoice, Layout, Role};
use surmise_engine::Grid;
use surmise_log::Log;

use super::Cluster;
use crate::faults::{OPEN_RESCALE, RESCALE};

pub(super) fn roles_of(layout: Layout) -> impl Iterator<Item = Role> {
    let task_slots = 0..layout.grid.cell_count();
    task_slots.flat_map(|slot| [Role::Dispatcher(slot), Role::Cell(slot)]).chain([Role::Coordinator])
}

impl Cluster {
    pub(super) fn pin_grid(&mut self, grid: Grid) {
        self.wanted_grid = grid;
        let choice = GRID_CHOICE.encode(&GridChoice { pinned: Some(grid), ..GridChoice::default() });
        self.nodes.iter().for_each(|node| node.metadata().set(GRID_CHOICE.key(()), Some(&choice)));
    }

    /// If the coordinator has stored a new layout, starts its workers. Those of the layout before may run on for a long
    /// time, and even start again.
    pub(super) fn follow_layout(&mut self) {
        self.observer.follow_metadata(Role::Coordinator.writer().scope, usize::MAX);
        let layout = self.observer.layout();
        if std::mem::replace(&mut self.started_layout, layout.epoch) == layout.epoch {
            return;
        }
        self.faults.tally.note(RESCALE, 1);
        self.faults.tally.note(OPEN_RESCALE, self.catalog.catch_ups().next().is_some().into());
        for role in roles_of(layout) {
            self.soon(move |cluster| cluster.start_instance(role, layout));
        }
        let delay = self.faults.long_delay();
        self.after(delay, move |cluster| {
            cluster.hosts.iter_mut().for_each(|host| _ = host.take_if(|host| host.layout.epoch < layout.epoch));
            cluster.stopped_layouts = cluster.stopped_layouts.max(layout.epoch);
        });
    }
}
