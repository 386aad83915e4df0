//! The nodes, the cells and the source partitions, with their lag.

use actix_web::web::{self, Data, Json};
use serde::Serialize;
use surmise_node::{CellView, NodeView, PartitionView};
use utoipa::ToSchema;

use crate::Api;
use crate::error::ApiError;
use crate::permit::Admin;

#[derive(Serialize, ToSchema)]
pub(crate) struct Cluster {
    /// Null on a server without Kafka.
    name: Option<String>,
    rows: u32,
    columns: u32,
    /// The number of changes that have reached the cells.
    catalog_version: u64,
    nodes: Vec<Node>,
    cells: Vec<Cell>,
    sources: Vec<Partition>,
}

#[derive(Serialize, ToSchema)]
struct Node {
    name: String,
    /// Of its binary.
    version: String,
    cells: usize,
    /// Whether it is the one that answers.
    is_this: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    Running,
    Recovering,
    Unowned,
}

#[derive(Serialize, ToSchema)]
struct Cell {
    row: u32,
    column: u32,
    node: Option<String>,
    state: State,
    /// The offsets of its row log that it has yet to read. Null if Kafka cannot say.
    lag: Option<u64>,
    partial_matches: usize,
    waiting_events: usize,
}

#[derive(Serialize, ToSchema)]
struct Partition {
    stream: String,
    topic: String,
    partition: u32,
    node: Option<String>,
    /// The next to be read.
    offset: u64,
    /// The offsets that are yet to be read. Null if Kafka cannot say.
    lag: Option<u64>,
    /// Whether it has stopped holding time back.
    idle: bool,
    /// Whether it is so far ahead of others that it is not being read.
    held_up: bool,
}

/// Show the nodes, the cells and the source partitions, with their lag
#[utoipa::path(get, path = "/v1/cluster", responses((status = 200, description = "As this node sees them", body = Cluster)))]
pub(crate) async fn show(_: Admin, api: Data<Api>) -> Result<Json<Cluster>, ApiError> {
    let view = web::block(move || api.node.cluster()).await?;
    let node = |NodeView { name, release, cells, is_this, .. }| Node { name, version: release, cells, is_this };
    let cell = |CellView { cell, node, is_recovered, lag, partial_matches, waiting_events, .. }| {
        let state =
            node.as_ref().map_or(State::Unowned, |_| if is_recovered { State::Running } else { State::Recovering });
        Cell { row: cell.row, column: cell.column, node, state, lag, partial_matches, waiting_events }
    };
    let partition = |PartitionView { source, partition, node, offset, lag, is_idle, is_held_up }| {
        let (stream, topic) = (source.name().to_owned(), source.source().map(|source| source.topic.to_string()));
        Partition {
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
    Ok(Json(Cluster {
        name: view.name,
        rows: view.grid.rows,
        columns: view.grid.columns,
        catalog_version: view.catalog_version.0,
        nodes: view.nodes.into_iter().map(node).collect(),
        cells: view.cells.into_iter().map(cell).collect(),
        sources: view.partitions.into_iter().map(partition).collect(),
    }))
}
