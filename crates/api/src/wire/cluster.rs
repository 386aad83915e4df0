//! The responses of `/v1/cluster` and `/v1/capacity`.
//!
//! The JSON calls a shard a `row` of the grid, and a statement group a `column`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::OpenEnum;

/// The grid, the nodes and the source partitions, as the answering node sees them.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Cluster)]
pub struct ClusterStatus {
    /// The cluster's name. Null on a server without Kafka.
    pub name: Option<String>,
    /// The number of shards.
    pub rows: u32,
    /// The number of statement groups.
    pub columns: u32,
    /// Whether an operator has chosen the grid. If not, it grows by itself.
    #[serde(default)]
    pub pinned: bool,
    /// The grid that a rescale is to lead to. Null if none is due or under way.
    pub rescaling_to: Option<GridSize>,
    /// The number of catalog changes that have reached the cells.
    pub catalog_version: u64,
    pub nodes: Vec<NodeStatus>,
    pub cells: Vec<CellStatus>,
    pub sources: Vec<PartitionStatus>,
}

/// The size of a grid.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Grid)]
pub struct GridSize {
    pub rows: u32,
    pub columns: u32,
}

/// A node of the cluster.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Node)]
pub struct NodeStatus {
    pub name: String,
    /// The release of the node's binary.
    pub version: String,
    pub cells: usize,
    /// Whether this node answered the request.
    pub is_this: bool,
}

/// Whether a cell runs, is restoring its state, or has no node.
#[derive(PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = State)]
pub enum CellState {
    Running,
    Recovering,
    Unowned,
}

/// A cell, which is one shard of one statement group.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Cell)]
pub struct CellStatus {
    /// The cell's shard.
    pub row: u32,
    /// The cell's statement group.
    pub column: u32,
    pub node: Option<String>,
    #[schema(value_type = CellState)]
    pub state: OpenEnum<CellState>,
    /// The number of offsets in the shard log that the cell has yet to read. Null if Kafka does not answer.
    pub lag: Option<u64>,
    pub partial_matches: usize,
    /// The events that wait for a watermark.
    pub waiting_events: usize,
}

/// A partition of a source stream's topic.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Partition)]
pub struct PartitionStatus {
    pub stream: String,
    pub topic: String,
    pub partition: u32,
    pub node: Option<String>,
    /// The next offset to read.
    pub offset: u64,
    /// The number of offsets that are yet to be read. Null if Kafka does not answer.
    pub lag: Option<u64>,
    /// Whether the partition is idle, and so no longer holds the watermark back.
    pub idle: bool,
    /// Whether reading is paused because the partition is too far ahead of others.
    pub held_up: bool,
}

/// The load of the cells and the memory of the nodes, with the objectives for both.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Capacity)]
pub struct CapacityReport {
    /// Both objectives are settings of the node that answers. Null means that there is no objective.
    pub latency_objective_seconds: Option<f64>,
    pub memory_objective_bytes: Option<u64>,
    pub cells: Vec<CellLoad>,
    pub nodes: Vec<NodeMemory>,
}

/// A cell's load over the last ten seconds. With no events in that time, the service rate and the latencies are null.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct CellLoad {
    /// The cell's shard.
    pub row: u32,
    /// The cell's statement group.
    pub column: u32,
    pub node: Option<String>,
    /// The events that arrive each second.
    pub arrival_rate: f64,
    /// The events that the cell could process each second.
    pub service_rate: Option<f64>,
    /// The fraction of the time that the cell is busy.
    pub load: f64,
    /// The mean duration of a transaction on the cell's node.
    pub commit_seconds: f64,
    /// Latency runs from when an event is written to the shard log until its rows are committed. This figure and the
    /// observed one are means.
    pub predicted_latency_seconds: Option<f64>,
    pub observed_latency_seconds: Option<f64>,
    pub predicted_p99_latency_seconds: Option<f64>,
}

/// The memory that a node uses.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct NodeMemory {
    pub name: String,
    pub memory_bytes: u64,
    /// The node stays under this.
    #[serde(default)]
    pub memory_limit_bytes: u64,
}
