//! The body of `GET /v1/usage`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The running statements that take the most, and what each owner takes in all. Both lists have the greatest first.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Usage)]
pub struct UsageRanking {
    pub statements: Vec<StatementUsage>,
    pub owners: Vec<OwnerUsage>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StatementUsage {
    pub name: String,
    pub owner: Option<String>,
    #[serde(flatten)]
    pub amounts: UsageAmounts,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OwnerUsage {
    /// Null for the statements that have no owner.
    pub owner: Option<String>,
    #[serde(flatten)]
    pub amounts: UsageAmounts,
}

/// Estimates, summed over the cells. The rates are means over the last 10 to 20 seconds.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct UsageAmounts {
    /// State, the counts behind row ids, and a share of tables and of waiting events.
    pub memory_bytes: u64,
    /// The seconds of a cell's time that it takes in each second.
    pub work: f64,
    pub rows_per_second: f64,
    pub bytes_per_second: f64,
}
