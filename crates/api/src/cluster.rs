//! `GET /v1/cluster`: the nodes, the cells and the source partitions, with their lag.

use actix_web::web::{self, Data, Json};
use surmise_node::{CellView, NodeView, PartitionView};

use crate::Api;
use crate::auth::Admin;
use crate::wire::{ApiError, CellState, CellStatus, ClusterStatus, NodeStatus, PartitionStatus};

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
        catalog_version: view.catalog_version.0,
        nodes: view.nodes.into_iter().map(node).collect(),
        cells: view.cells.into_iter().map(cell).collect(),
        sources: view.partitions.into_iter().map(partition).collect(),
    }))
}
