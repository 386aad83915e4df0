//! The route that shows a row's lineage. A cell stores the lineage of recent rows. For any other row, a trial runs the
//! statement again over its streams' latest events, which may or may not give that row.

use actix_web::web::{self, Data, Json, Path};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::Api;
use crate::auth::Subscriber;
use crate::wire::{ApiError, ErrorCode};

/// The events and probability factors behind a row.
#[derive(Serialize, ToSchema)]
#[schema(as = Explanation)]
pub(crate) struct LineageResponse {
    /// The lineage as `surmise run --explain` writes it: `events`, `partial` and `factors`.
    #[schema(value_type = Object)]
    lineage: Box<RawValue>,
    /// True if no cell still had the lineage, so it was recomputed from the streams' latest events.
    recomputed: bool,
}

/// Show the events behind a row, and the factors of its probability
#[utoipa::path(
    get,
    path = "/v1/streams/{name}/events/{id}/lineage",
    params(("name" = String, Path), ("id" = String, Path, description = "The row's id")),
    responses(
        (status = 200, description = "The lineage", body = LineageResponse),
        (status = 404, description = "No such statement, or no such row among the latest", body = ApiError),
        (status = 409, description = "The statement is a stream", body = ApiError),
    )
)]
pub(crate) async fn show(
    caller: Subscriber,
    api: Data<Api>,
    path: Path<(String, String)>,
) -> Result<Json<LineageResponse>, ApiError> {
    let (name, id) = path.into_inner();
    let statement = api.find_traceable(&name, &caller).await?;
    let id = u128::from_str_radix(&id, 16).ok().filter(|_| id.len() == 32);
    let id = id.ok_or_else(|| ApiError::new(ErrorCode::BadRequest, "a row's id has 32 hexadecimal digits"))?;
    let stored = api.node.lineage(&statement, id).await;
    let node = api.node.clone();
    let recomputed = stored.is_none();
    let found = match stored {
        None => api.guard.limits.run_trial(move || node.recompute_lineage(&statement, id)).await??,
        Some(stored) => web::block(move || node.complete_lineage(&statement, &stored)).await?,
    };
    let not_found = || {
        ApiError::new(
            ErrorCode::NotFound,
            "no cell has the lineage of such a row, and the latest events do not give it",
        )
        .with_help("only that of recent rows is kept; the setting lineage_bytes keeps more")
    };
    let lineage = found.and_then(|json| RawValue::from_string(json).ok()).ok_or_else(not_found)?;
    Ok(Json(LineageResponse { lineage, recomputed }))
}
