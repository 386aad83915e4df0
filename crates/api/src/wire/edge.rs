//! The response of `/v1/streams/{name}/edge`, which tells an edge how to filter a stream.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What an edge must know of its stream before it starts.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = EdgeTerms)]
pub struct EdgeConfig {
    /// The stream's `CREATE STREAM` statement.
    pub definition: String,
    /// The filter policy. Null if edges must send every reading.
    #[serde(rename = "thinning")]
    pub policy: Option<EdgeFilterPolicy>,
    /// Why the stream has no filter policy.
    pub reason: Option<String>,
    /// The version of the latest message to edges.
    pub version: u64,
    /// The cursor from which to read the stream's later messages.
    pub next: String,
}

/// How a stream's readings may be filtered at the edge.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Thinning)]
pub struct EdgeFilterPolicy {
    /// The columns that identify the measured object.
    pub object: Vec<String>,
    /// The columns of measured values, which a region may bound.
    pub values: Vec<String>,
    /// The columns of noise spreads, which a region may bound. A missing spread counts as 0.
    pub spreads: Vec<String>,
    /// Whether a constraint is on a difference, so that there may be probes.
    pub probes: bool,
    /// For how long, in microseconds of event time, the node may ask for a reading that was held back.
    pub keep: i64,
    /// The longest time for which a filter stays in force, in microseconds.
    pub heartbeat: i64,
}
