//! `GET /v1/usage`: ranks the running statements, and their owners, by memory, work or output.

use actix_web::web::{Data, Json, Query};
use serde::Deserialize;
use surmise_access::Role;
use surmise_node::Usage;
use utoipa::{IntoParams, ToSchema};

use crate::Api;
use crate::auth::Subscriber;
use crate::wire::{ApiError, ErrorCode, OwnerUsage, StatementUsage, UsageAmounts, UsageRanking};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 200;

/// In the order of [`Usage::MEASURES`].
#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Measure {
    #[default]
    Memory,
    Work,
    Output,
}

/// The query parameters of [`show`].
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct UsageQuery {
    /// What to rank by: memory by default.
    #[param(inline)]
    by: Option<Measure>,
    /// The most statements to list: 20 by default.
    #[param(minimum = 1, maximum = 200)]
    limit: Option<usize>,
}

fn amounts(Usage { memory_bytes, work, rows_per_second, bytes_per_second }: Usage) -> UsageAmounts {
    UsageAmounts { memory_bytes, work, rows_per_second, bytes_per_second }
}

/// List the statements that take the most memory, work or output. A subscriber sees only its own
#[utoipa::path(get, path = "/v1/usage", params(UsageQuery), responses((status = 200, description = "The greatest come first", body = UsageRanking)))]
pub(crate) async fn show(
    caller: Subscriber,
    api: Data<Api>,
    query: Query<UsageQuery>,
) -> Result<Json<UsageRanking>, ApiError> {
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(ApiError::new(ErrorCode::BadRequest, format!("the limit is from 1 to {MAX_LIMIT}")));
    }
    let owner = (caller.role() != Role::Admin).then(|| caller.name().into());
    let ranking = api.node.rank(owner, Usage::MEASURES[query.by.unwrap_or_default() as usize], limit).await?;
    let statements = ranking.statements.into_iter().map(|(statement, usage)| StatementUsage {
        name: statement.name().to_owned(),
        owner: statement.owner.as_ref().map(|owner| owner.to_string()),
        amounts: amounts(usage),
    });
    let owners = ranking
        .owners
        .into_iter()
        .map(|(owner, usage)| OwnerUsage { owner: owner.map(String::from), amounts: amounts(usage) });
    Ok(Json(UsageRanking { statements: statements.collect(), owners: owners.collect() }))
}
