//! Gives the workers of the data path their view of the node.

use std::sync::Arc;

use surmise_dataflow::{Batching, Context, Layout, NodeError, NodeState};
use surmise_engine::{Change, Grid, Statement};
use surmise_event::{StreamId, Version};
use surmise_log::ConnectionState;

use crate::grid_memory::{check_fit, is_measured};
use crate::job_pool::JobActors;
use crate::shared::Shared;
use crate::status::{cell_offsets, live_nodes};

struct NodeView(Arc<Shared>);

impl NodeState for NodeView {
    fn change_after(&self, version: Version) -> Result<Option<Arc<Change>>, NodeError> {
        self.0.view.history.lock().after(version)
    }

    fn changes_up_to(&self, version: Version) -> Result<Option<Vec<Arc<Change>>>, NodeError> {
        self.0.view.history.lock().up_to(version)
    }

    fn statement(&self, id: StreamId) -> Option<Arc<Statement>> {
        self.0.view.catalog.read().get(id).cloned()
    }

    fn statement_named(&self, name: &str) -> Option<Arc<Statement>> {
        self.0.view.catalog.read().find(name).cloned()
    }

    fn has_statement(&self, test: &dyn Fn(&Statement) -> bool) -> bool {
        self.0.view.catalog.read().after(None).any(|statement| test(statement))
    }

    fn is_revoked(&self, statement: &Arc<Statement>) -> bool {
        self.0.is_revoked(statement)
    }

    fn is_connected(&self) -> bool {
        self.0.log.connection_state() == ConnectionState::Up
    }

    fn cell_offsets(&self, layout: Layout) -> Vec<u64> {
        cell_offsets(&self.0, layout, &live_nodes(&self.0))
    }

    fn usable_cells(&self) -> u32 {
        let Shared { log, settings, .. } = &*self.0;
        let steady_nodes = || live_nodes(&self.0).iter().filter(|node| node.is_steady).count() as u32;
        if log.capabilities().has_peers { steady_nodes() } else { settings.cells_alone }
    }

    fn check_fit(&self, layout: Layout, to: Grid) -> Option<Result<(), String>> {
        let nodes = live_nodes(&self.0);
        // A grid that has too many cells may never have them all running at once.
        let may_judge = to.cell_count() < layout.grid.cell_count() || is_measured(&nodes, layout);
        may_judge.then(|| check_fit(&nodes, layout, to, self.0.log.capabilities().has_peers))
    }
}

/// Makes the context that all of a node's task slots share in one layout. Its job pool serves all their cells.
pub(crate) fn dataflow_context(shared: &Arc<Shared>, layout: Layout) -> Context {
    let log = shared.log.capabilities().clone();
    let settings = &shared.settings;
    let settings = surmise_dataflow::Settings {
        budget: settings.budget,
        max_future: settings.max_future,
        max_waiting_events: settings.max_waiting_events,
        snapshot_interval: settings.snapshot_interval,
        bytes_between_snapshots: settings.bytes_between_snapshots(&log, layout.grid),
        retention_bytes: settings.retention_bytes,
        lineage_bytes: settings.lineage_bytes,
        schemas: settings.schemas.clone(),
        job_pool: Some(Arc::new(JobActors::new(&shared.metrics))),
        batching: Batching::for_log(&log),
    };
    let metadata = shared.log.metadata().clone();
    Context {
        layout,
        log,
        metadata,
        settings: Arc::new(settings),
        node: Arc::new(NodeView(shared.clone())),
        resources: shared.resources.clone(),
    }
}
