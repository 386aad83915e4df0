//! Stores what the operator says of the grid, by the node's settings or by a request. The coordinator does the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_dataflow::{GRID_CHOICE, GridChoice, Layout, MAX_CELLS, NodeError, size_of_grid};
use surmise_engine::Grid;
use surmise_log::{Backend, GridSize, LogError, RequestedGrid, WriterId, WriterScope};

use crate::grid_memory::check_fit;
use crate::shared::Shared;
use crate::status::live_nodes;

const HEARING_TIMEOUT: Duration = Duration::from_secs(5);
/// The most statement groups that a grid may have. Every one of them reads all the events of its shard.
pub const MAX_STATEMENT_GROUPS: u32 = 16;

/// The grid that is asked for. A dimension that is left open keeps its size in the pinned grid, or else the present one.
fn complete(log: &dyn Backend, requested: RequestedGrid, choice: GridChoice) -> Result<Grid, NodeError> {
    let present = Layout::latest(log.metadata(), log.capabilities())?.grid;
    let GridSize { shards, statement_groups } = requested.or(size_of_grid(choice.pinned.unwrap_or(present)));
    check_grid_size(shards, statement_groups).map_err(LogError::Settings)?;
    Ok(Grid { shards, statement_groups })
}

pub fn check_grid_size(shards: u32, statement_groups: u32) -> Result<(), String> {
    let is_allowed = (1..=MAX_STATEMENT_GROUPS).contains(&statement_groups)
        && (1..=MAX_CELLS).contains(&shards.saturating_mul(statement_groups));
    is_allowed.then_some(()).ok_or_else(|| {
        format!(
            "a grid has 1 to {MAX_STATEMENT_GROUPS} columns and 1 to {MAX_CELLS} cells, which {shards} rows of \
             {statement_groups} columns do not"
        )
    })
}

/// Pins or frees the grid if the settings differ from those that were last obeyed. So a node that restarts with the
/// settings that it had undoes no request. Blocks on the log.
pub(crate) fn obey_settings(log: &dyn Backend, requested: RequestedGrid) -> Result<(), NodeError> {
    let stored = GRID_CHOICE.get(log.metadata(), ())?.unwrap_or_default();
    let choice = match [requested.shards, requested.statement_groups] {
        settings if settings == stored.settings => return Ok(()),
        [None, None] if !stored.is_by_settings => return Ok(()),
        [None, None] => GridChoice::default(),
        settings => GridChoice { pinned: Some(complete(log, requested, stored)?), settings, is_by_settings: true },
    };
    let mut writer = log.writer(WriterId { name: "settings", scope: WriterScope::Node }, &[])?;
    writer.commit(&Arc::new(vec![GRID_CHOICE.set((), &choice)]))?;
    // This node's coordinator must not grow a grid that has just been pinned.
    await_choice(log, choice)
}

/// Waits until this node has heard of a committed choice, or for as long as that can take.
pub(crate) fn await_choice(log: &dyn Backend, choice: GridChoice) -> Result<(), NodeError> {
    let deadline = Instant::now() + HEARING_TIMEOUT;
    while GRID_CHOICE.get(log.metadata(), ())? != Some(choice) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// The choice that a request makes, if there is room for its grid. With `None`, the grid is to grow by itself.
/// Blocks on the log.
pub(crate) fn requested_choice(shared: &Shared, requested: Option<RequestedGrid>) -> Result<GridChoice, NodeError> {
    let (log, layout) = (&*shared.log, shared.layout());
    let stored = GRID_CHOICE.get(log.metadata(), ())?.unwrap_or_default();
    let pinned = requested.map(|requested| complete(log, requested, stored)).transpose()?;
    if let Some(grid) = pinned.filter(|grid| *grid != layout.grid) {
        check_fit(&live_nodes(shared), layout, grid, log.capabilities().has_peers).map_err(LogError::Settings)?;
        // A cluster that has too many cells may be too busy for more than the request itself.
        if grid.cell_count() > layout.grid.cell_count() {
            log.make_room(size_of_grid(grid))?;
        }
    }
    Ok(GridChoice { pinned, is_by_settings: false, ..stored })
}
