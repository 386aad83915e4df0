//! `GET /v1/capacity`: how close the cells and the nodes are to their capacity.

use actix_web::web::{self, Data, Json};
use surmise_node::{CellView, NodeView};

use crate::Api;
use crate::auth::Admin;
use crate::wire::{ApiError, CapacityReport, CellLoad, NodeMemory};

/// Show each cell's arrival and service rates, with its predicted and observed latency
#[utoipa::path(get, path = "/v1/capacity", responses((status = 200, description = "As this node sees them", body = CapacityReport)))]
pub(crate) async fn show(_: Admin, api: Data<Api>) -> Result<Json<CapacityReport>, ApiError> {
    let objectives = api.node.objectives();
    let view = web::block(move || api.node.cluster()).await?;
    let cell_load = |CellView { cell, node, rates, .. }| CellLoad {
        row: cell.shard,
        column: cell.statement_group,
        node,
        arrival_rate: rates.arrival,
        service_rate: rates.service(),
        load: rates.load,
        commit_seconds: rates.commit_seconds,
        predicted_latency_seconds: rates.predicted_latency(),
        observed_latency_seconds: rates.observed_latency,
        predicted_p99_latency_seconds: rates.predicted_p99_latency(),
    };
    Ok(Json(CapacityReport {
        latency_objective_seconds: objectives.latency.map(|latency| latency.seconds()),
        memory_objective_bytes: objectives.memory_bytes,
        cells: view.cells.into_iter().map(cell_load).collect(),
        nodes: view
            .nodes
            .into_iter()
            .map(|NodeView { name, memory_bytes, memory_limit, .. }| NodeMemory {
                name,
                memory_bytes,
                memory_limit_bytes: memory_limit,
            })
            .collect(),
    }))
}
