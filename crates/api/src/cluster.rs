//! The routes that show the nodes, the cells and the source partitions, and that change the grid.

use actix_web::HttpResponse;
use actix_web::web::{self, Data, Json, Query};
use serde::Deserialize;
use surmise_engine::Grid;
use surmise_node::{CellView, LogError, NodeError, NodeView, PartitionView, RequestedGrid, check_grid_size};
use utoipa::IntoParams;

use crate::Api;
use crate::auth::Admin;
use crate::wire::{ApiError, CellState, CellStatus, ClusterStatus, ErrorCode, GridSize, NodeStatus, PartitionStatus};

/// Show the nodes, the cells and the source partitions, with their lag
#[utoipa::path(get, path = "/v1/cluster", responses((status = 200, description = "As this node sees them", body = ClusterStatus)))]
pub(crate) async fn show(_: Admin, api: Data<Api>) -> Result<Json<ClusterStatus>, ApiError> {
    let view = web::block(move || api.node.cluster()).await?;
    let node = |NodeView { name, release, cells, is_this, .. }| NodeStatus { name, version: release, cells, is_this };
    let cell = |CellView { cell, node, is_recovered, lag, partial_matches, waiting_events, .. }| {
        let state = match node {
            None => CellState::Unowned,
            Some(_) if is_recovered => CellState::Running,
            Some(_) => CellState::Recovering,
        };
        CellStatus {
            row: cell.shard,
            column: cell.statement_group,
            node,
            state: state.into(),
            lag,
            partial_matches,
            waiting_events,
        }
    };
    let partition = |PartitionView { source, partition, node, offset, lag, is_idle, is_held_up }| {
        let stream = source.name().to_owned();
        let topic = source.source().map(|source| source.topic.to_string());
        PartitionStatus {
            stream,
            topic: topic.unwrap_or_default(),
            partition,
            node,
            offset,
            lag,
            idle: is_idle,
            held_up: is_held_up,
        }
    };
    Ok(Json(ClusterStatus {
        name: view.name,
        rows: view.grid.shards,
        columns: view.grid.statement_groups,
        pinned: view.is_pinned,
        rescaling_to: view.next_grid.map(size_of_grid),
        catalog_version: view.catalog_version.0,
        nodes: view.nodes.into_iter().map(node).collect(),
        cells: view.cells.into_iter().map(cell).collect(),
        sources: view.partitions.into_iter().map(partition).collect(),
    }))
}

fn size_of_grid(grid: Grid) -> GridSize {
    GridSize { rows: grid.shards, columns: grid.statement_groups }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct GridQuery {
    /// The number of shards. Without it, that stays as it is.
    #[param(minimum = 1, maximum = 512)]
    rows: Option<u32>,
    /// The number of statement groups. Without it, that stays as it is.
    #[param(minimum = 1, maximum = 16)]
    columns: Option<u32>,
}

/// Rescale the cluster, and pin its grid
///
/// The answer comes once the request is stored. `GET /v1/cluster` has `rescaling_to` until the grid has changed.
#[utoipa::path(
    put,
    path = "/v1/cluster/grid",
    params(GridQuery),
    responses(
        (status = 202, description = "The grid that the cluster will have", body = GridSize),
        (status = 409, description = "The nodes lack the memory, or Kafka refuses the partitions", body = ApiError),
    )
)]
pub(crate) async fn rescale(caller: Admin, api: Data<Api>, query: Query<GridQuery>) -> Result<HttpResponse, ApiError> {
    let requested = RequestedGrid { shards: query.rows, statement_groups: query.columns };
    let bad_request = |cause| ApiError::new(ErrorCode::BadRequest, cause);
    query.rows.or(query.columns).ok_or_else(|| bad_request("give rows or columns in the query".to_owned()))?;
    check_grid_size(query.rows.unwrap_or(1), query.columns.unwrap_or(1)).map_err(bad_request)?;
    let pinned = api.node.choose_grid(Some(requested)).await.map_err(|error| match error {
        NodeError::Log(LogError::Settings(cause)) => ApiError::new(ErrorCode::Conflict, cause),
        other => other.into(),
    })?;
    tracing::info!(target: "audit", by = caller.name(), grid = pinned.map(tracing::field::display), "pinned the grid");
    Ok(HttpResponse::Accepted().json(pinned.map(size_of_grid)))
}

/// Let the grid grow by itself again
#[utoipa::path(delete, path = "/v1/cluster/grid", responses((status = 204, description = "The grid is not pinned")))]
pub(crate) async fn unpin(caller: Admin, api: Data<Api>) -> Result<HttpResponse, ApiError> {
    api.node.choose_grid(None).await?;
    tracing::info!(target: "audit", by = caller.name(), "unpinned the grid");
    Ok(HttpResponse::NoContent().finish())
}
