//! The response of `/v1/statements/{name}/steps`, which shows how far events have come through a statement.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::OpenEnum;

/// What a step does with the events that satisfy it.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepRole {
    /// A step that binds an event.
    Takes,
    /// `THEN NOT`
    Forbids,
    /// `UNLESS PRECEDED BY`
    Precedes,
    /// `LOOKUP`
    LooksUp,
}

/// A step of a statement, with its counts.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Step)]
pub struct StepStatus {
    /// The step's alias.
    pub name: String,
    pub stream: String,
    #[schema(value_type = StepRole)]
    pub role: OpenEnum<StepRole>,
    /// The number of the requirement that the step can meet. A match must meet every requirement, and the members of a
    /// `ONE OF` share one. Null if a match needs no event of this step.
    pub need: Option<usize>,
    pub condition: Option<String>,
    /// The events since the statement began that satisfied the step in its turn, with at least the required confidence.
    pub events: u64,
    /// The partial matches that now wait for the step, or for the end of its absence period.
    pub waiting: u64,
}

/// The counts of all of a statement's steps.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Progress)]
pub struct StepProgress {
    pub steps: Vec<StepStatus>,
    /// The events that wait for their streams' watermark to pass them.
    pub waiting_events: u64,
}

/// The counts of a stream that a statement reads.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Intake)]
pub struct InputCounts {
    pub name: String,
    /// The total of the input's events or rows. This count and `null_keys` are null while a cell does not reply.
    pub events: Option<u64>,
    /// The events or rows that a reader skipped because of a null in the reader's key.
    pub null_keys: Option<u64>,
    pub dead_letters: u64,
    /// The dead letters that were late events.
    pub late: u64,
    /// The input's watermark.
    pub time_mark: Option<String>,
}

/// The counts of a statement's steps and inputs.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Steps)]
pub struct StepsResponse {
    #[serde(flatten)]
    pub progress: StepProgress,
    pub inputs: Vec<InputCounts>,
}
