//! How near the cells and the nodes are to what they can take.

use actix_web::web::{self, Data, Json};
use serde::Serialize;
use surmise_node::{CellView, NodeView};
use utoipa::ToSchema;

use crate::Api;
use crate::error::ApiError;
use crate::permit::Admin;

#[derive(Serialize, ToSchema)]
pub(crate) struct Capacity {
    /// This and the next are the settings of the node that answers. Null is no objective.
    latency_objective_seconds: Option<f64>,
    memory_objective_bytes: Option<u64>,
    cells: Vec<CellLoad>,
    nodes: Vec<NodeMemory>,
}

/// Over the last ten seconds. With no events in them, the service rate and the latencies are null.
#[derive(Serialize, ToSchema)]
struct CellLoad {
    row: u32,
    column: u32,
    node: Option<String>,
    /// Events a second.
    arrival_rate: f64,
    service_rate: Option<f64>,
    /// The share of the time that it works.
    load: f64,
    /// The mean time of a transaction on its node.
    commit_seconds: f64,
    /// Means, from when an event is written to the row log until what it gave is committed.
    predicted_latency_seconds: Option<f64>,
    observed_latency_seconds: Option<f64>,
    predicted_p99_latency_seconds: Option<f64>,
}

#[derive(Serialize, ToSchema)]
struct NodeMemory {
    name: String,
    memory_bytes: u64,
}

/// Show each cell's arrival and service rates, with its predicted and observed latency
#[utoipa::path(get, path = "/v1/capacity", responses((status = 200, description = "As this node sees them", body = Capacity)))]
pub(crate) async fn show(_: Admin, api: Data<Api>) -> Result<Json<Capacity>, ApiError> {
    let (objectives, view) = (api.node.objectives(), web::block(move || api.node.cluster()).await?);
    let cell = |CellView { cell, node, rates, .. }| CellLoad {
        row: cell.row,
        column: cell.column,
        node,
        arrival_rate: rates.arrival,
        service_rate: rates.service(),
        load: rates.load,
        commit_seconds: rates.commit_seconds,
        predicted_latency_seconds: rates.predicted_latency(),
        observed_latency_seconds: rates.observed_latency,
        predicted_p99_latency_seconds: rates.predicted_p99_latency(),
    };
    Ok(Json(Capacity {
        latency_objective_seconds: objectives.latency.map(|latency| latency.seconds()),
        memory_objective_bytes: objectives.memory_bytes,
        cells: view.cells.into_iter().map(cell).collect(),
        nodes: view
            .nodes
            .into_iter()
            .map(|NodeView { name, memory_bytes, .. }| NodeMemory { name, memory_bytes })
            .collect(),
    }))
}
