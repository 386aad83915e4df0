//! What the API says of catch-ups, rebuilds and deleted entries.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use surmise_node::CatchUpProgress;
use utoipa::ToSchema;

use super::OpenEnum;

/// The header of the answer to a pause or a delete that has the number of events left, or `unknown`.
pub const EVENTS_LEFT_HEADER: &str = "Surmise-Events-Left";

/// What a catch-up is doing. One that is `joining` has read the kept events, and gives its live rows without delay.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CatchUpPhase {
    LoadingTables,
    Reading,
    Joining,
}

/// How far a statement has caught up from the kept events.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = CatchUp)]
pub struct CatchUpStatus {
    #[schema(value_type = CatchUpPhase)]
    pub phase: OpenEnum<CatchUpPhase>,
    /// How many records have been read, of the `total` of the present reading. A busy stream takes several readings.
    pub read: u64,
    pub total: u64,
    /// Why the last attempt to read has failed. It is tried again every second.
    pub failure: Option<String>,
}

impl From<CatchUpProgress> for CatchUpStatus {
    fn from(CatchUpProgress { phase, read, total, failure }: CatchUpProgress) -> Self {
        let phase = match phase {
            surmise_node::CatchUpPhase::LoadingTables => CatchUpPhase::LoadingTables,
            surmise_node::CatchUpPhase::Reading => CatchUpPhase::Reading,
            surmise_node::CatchUpPhase::Joining => CatchUpPhase::Joining,
        };
        Self { phase: phase.into(), read, total, failure }
    }
}

/// What a rebuild has found.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Rebuilt)]
pub struct RebuildResponse {
    /// The time from which rows were compared. It is later than was asked for if too little is kept.
    pub from: String,
    /// Rows from this time on are left to the live statement. Null if it has no rows still to give.
    pub until: Option<String>,
    /// How many events were read.
    pub events: u64,
    /// How many rows had been missed. They have now been emitted, except in a dry run.
    pub missed_count: u64,
    /// How many emitted rows no longer hold. They stay in the statement's rows.
    pub outdated_count: u64,
    /// The first 10,000 missed rows, within 8 MiB.
    #[schema(value_type = Vec<Object>)]
    pub missed: Vec<Box<RawValue>>,
    /// The first 10,000 rows that no longer hold, within 8 MiB.
    #[schema(value_type = Vec<Object>)]
    pub outdated: Vec<Box<RawValue>>,
    pub warnings: Vec<String>,
}

/// The answer to the deletion of an entry.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Deleted)]
pub struct DeletionResponse {
    pub warnings: Vec<String>,
}
