//! Why a row came.

use actix_web::web::{Data, Json, Path};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::Api;
use crate::error::{ApiError, Code};
use crate::permit::Subscriber;

#[derive(Serialize, ToSchema)]
pub(crate) struct Explanation {
    /// As `surmise run --explain` writes it: `events`, `partial` and `factors`.
    #[schema(value_type = Object)]
    lineage: Box<RawValue>,
    /// Its cell no longer had it, so it is that of a row with this id from the streams' latest events.
    recomputed: bool,
}

/// Show the events behind a row, and the factors of its probability
#[utoipa::path(
    get,
    path = "/v1/streams/{name}/events/{id}/lineage",
    params(("name" = String, Path), ("id" = String, Path, description = "The row's id")),
    responses(
        (status = 200, description = "Its lineage", body = Explanation),
        (status = 404, description = "No such statement, or no such row among the latest", body = ApiError),
        (status = 409, description = "It is a stream", body = ApiError),
    )
)]
pub(crate) async fn show(
    caller: Subscriber,
    api: Data<Api>,
    path: Path<(String, String)>,
) -> Result<Json<Explanation>, ApiError> {
    let statement = api.find_traceable(&path.0, &caller).await?;
    let id = u128::from_str_radix(&path.1, 16).ok().filter(|_| path.1.len() == 32);
    let id = id.ok_or_else(|| ApiError::new(Code::BadRequest, "a row's id has 32 hexadecimal digits"))?;
    let (kept, node) = (api.node.lineage(&statement, id).await, api.node.clone());
    let recomputed = kept.is_none();
    let found = match kept {
        None => api.gate.rations.rehearse(move || node.recompute_lineage(&statement, id)).await??,
        kept => kept,
    };
    let gone = || {
        ApiError::new(Code::NotFound, "no cell has the lineage of such a row, and the latest events do not give it")
            .help(Some("only that of recent rows is kept; the setting lineage_bytes keeps more".to_owned()))
    };
    let lineage = found.and_then(|json| RawValue::from_string(json).ok()).ok_or_else(gone)?;
    Ok(Json(Explanation { lineage, recomputed }))
}
