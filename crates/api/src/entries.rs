//! The route that deletes an entry of a looked-up stream.

use actix_web::HttpResponse;
use actix_web::web::{Data, Path, Query};
use surmise_node::PublishError;

use crate::Api;
use crate::auth::Publisher;
use crate::wire::{ApiError, DeletionResponse, ErrorCode};

/// Delete an entry of a looked-up stream
///
/// The parameters are the columns of the entry's key, as in `?card=c1`. An event that is published after the response
/// no longer finds the entry.
#[utoipa::path(
    delete,
    path = "/v1/streams/{name}/entries",
    params(
        ("name" = String, Path),
        ("key" = std::collections::BTreeMap<String, String>, Query, style = Form, explode, description = "A value for each column of the key"),
    ),
    responses(
        (status = 202, description = "The deletion is stored, whether or not there was such an entry", body = DeletionResponse),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 409, description = "The name is a subscription's, or the topic refuses the tombstone", body = ApiError),
    )
)]
pub(crate) async fn delete(
    caller: Publisher,
    api: Data<Api>,
    name: Path<String>,
    key: Query<Vec<(String, String)>>,
) -> Result<HttpResponse, ApiError> {
    let stream = api.find_source_stream(&name, &caller).await?;
    match api.node.delete_entry(&stream, &key).await {
        Ok(warnings) => Ok(HttpResponse::Accepted().json(DeletionResponse { warnings })),
        Err(PublishError::Unreadable(cause)) => Err(ApiError::new(ErrorCode::BadRequest, cause)),
        Err(error) => Err(error.into()),
    }
}
