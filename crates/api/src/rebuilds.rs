//! The route that reruns a statement over the kept events.

use actix_web::web::{Data, Json, Path, Query};
use serde::Deserialize;
use surmise_event::Timestamp;
use surmise_lang::plan::Start;
use surmise_log::Batch;
use surmise_node::{RebuildError, Rebuilt, now};
use utoipa::IntoParams;

use crate::Api;
use crate::auth::Subscriber;
use crate::wire::{ApiError, ErrorCode, RebuildResponse};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct RebuildQuery {
    /// The time of the first rows: a time as in `2026-01-31T09:00:00Z`, an age as in `2h`, or `earliest`.
    from: String,
    /// Say what would be emitted, and emit nothing.
    dry_run: Option<bool>,
}

/// Rebuild a statement's rows
///
/// The statement is run again over the kept events, late ones included, while it goes on. The rows that it had missed
/// are emitted once, and those that no longer hold are listed. A rebuild that is cut off can be made again.
#[utoipa::path(
    post,
    path = "/v1/statements/{name}/rebuild",
    params(("name" = String, Path), RebuildQuery),
    responses(
        (status = 200, description = "What the rebuild has found", body = RebuildResponse),
        (status = 404, description = "No such statement", body = ApiError),
        (status = 409, description = "The statement is a stream, is not running or is still catching up, or too little is kept", body = ApiError),
    )
)]
pub(crate) async fn rebuild(
    caller: Subscriber,
    api: Data<Api>,
    name: Path<String>,
    query: Query<RebuildQuery>,
) -> Result<Json<RebuildResponse>, ApiError> {
    let from = Start::parse(&query.from)
        .map_err(|help| ApiError::new(ErrorCode::BadRequest, "`from` is not a time").with_help(&help))?;
    let statement = api.find_traceable(&name, &caller).await?;
    if !caller.may_change(&statement) {
        return Err(ApiError::not_owner(&name, &caller));
    }
    let _permit = api.guard.limits.acquire_rebuild_permit().await?;
    let rebuilt = api.node.rebuild(&statement, from.time(now()), query.dry_run == Some(true), &caller).await;
    let Rebuilt { times, events, missed, outdated, warnings } = rebuilt.map_err(|error| match error {
        RebuildError::Refused(cause) => {
            ApiError::new(ErrorCode::Conflict, format!("`{name}` cannot be rebuilt: {cause}"))
        }
        RebuildError::Node(error) => error.into(),
    })?;
    let rows = |batch: &Batch| batch.iter().filter_map(|row| serde_json::from_slice(row).ok()).collect();
    Ok(Json(RebuildResponse {
        from: times.start.min(Timestamp::LATEST).to_string(),
        until: (times.end <= Timestamp::LATEST).then(|| times.end.max(Timestamp::EARLIEST).to_string()),
        events,
        missed_count: missed.0,
        outdated_count: outdated.0,
        missed: rows(&missed.1),
        outdated: rows(&outdated.1),
        warnings,
    }))
}
