//! The responses to publishing events, and to reading events, rows and dead letters.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Problem;

/// What became of the records of a publish request.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Published)]
pub struct PublishResponse {
    pub accepted: u64,
    /// The number of records that became dead letters.
    pub rejected: usize,
    /// How many events came after their stream's time had passed, as far as the node knows yet. Left out if none did.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub late: u64,
    /// How many events are dated over a second ahead of the node's clock. Left out if none is.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schema(required = false)]
    pub ahead: u64,
    /// The causes for the first 20 rejected records.
    pub errors: Vec<Problem>,
    /// Up to 20 likely mistakes in the accepted records, such as a column that none of them has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub warnings: Vec<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// A page of records, oldest first within each partition.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Page)]
pub struct RecordPage {
    /// A subscription's rows, a stream's events as they were published, or dead letters.
    #[schema(value_type = Vec<Object>)]
    pub events: Vec<Box<serde_json::value::RawValue>>,
    /// The cursor to pass as `after` for the records that follow, now or later.
    pub next: String,
}
