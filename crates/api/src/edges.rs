//! What an edge needs to know of its stream, and the filters and probes that it is given.

use actix_web::web::{self, Data, Json, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use surmise_access::Role;
use surmise_log::Topic;
use surmise_spmon::Unthinned;
use utoipa::{IntoParams, ToSchema};

use crate::Api;
use crate::cursor::Cursor;
use crate::error::ApiError;
use crate::permit::Publisher;
use crate::reading::{self, Contents, Paging, Shelf};
use crate::wire::Page;

#[derive(Serialize, ToSchema)]
pub(crate) struct EdgeTerms {
    /// The stream's `CREATE STREAM`.
    definition: String,
    /// Null if the stream is not thinned.
    thinning: Option<Thinning>,
    /// Why it is not.
    reason: Option<String>,
    /// That of the latest message, and the cursor from which to read on.
    version: u64,
    next: String,
}

#[derive(Serialize, ToSchema)]
struct Thinning {
    /// The columns that say what is measured.
    object: Vec<String>,
    /// The columns that a region may bound. A missing spread counts as 0.
    values: Vec<String>,
    spreads: Vec<String>,
    /// Whether a constraint is on a difference, so that there may be probes.
    probes: bool,
    /// For how long, in microseconds of event time, a reading that was held back may be asked for.
    keep: i64,
    /// The longest that a filter holds, in microseconds.
    heartbeat: i64,
}

/// Show whether a stream is thinned, and what an edge must know to take part
#[utoipa::path(
    get,
    path = "/v1/streams/{name}/edge",
    params(("name" = String, Path)),
    responses(
        (status = 200, description = "The terms", body = EdgeTerms),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 409, description = "The name is a statement's that takes no events", body = ApiError),
    )
)]
pub(crate) async fn terms(caller: Publisher, api: Data<Api>, name: Path<String>) -> Result<Json<EdgeTerms>, ApiError> {
    let (id, node) = (api.find_published(&name, &caller).await?.id, api.node.clone());
    // The cursor is taken first, so that a message after it tells of any change to the rest.
    let end = web::block(move || node.end_of(&Topic::Filters(id.0))).await??;
    let (version, stream) = (api.node.last_edge_message()?, api.find_published(&name, &caller).await?);
    let mut next = Cursor::parse(None, reading::label_of_filters(id))?;
    next.move_to(0, end);
    let charter = api.node.catalog().charter(stream.id);
    let reason = charter.as_ref().err().map(|reason| match reason {
        Unthinned::Selective(_) | Unthinned::OtherObjects(_) if caller.role() != Role::Admin => {
            "one of its monitors does not allow it; an admin can see which".to_owned()
        }
        _ => reason.to_string(),
    });
    let thinning = charter.ok().map(|charter| Thinning {
        object: charter.object_columns(),
        values: charter.value_columns().into_iter().collect(),
        spreads: charter.spread_columns().into_iter().collect(),
        probes: charter.has_differences(),
        keep: charter.lateness.micros(),
        heartbeat: charter.heartbeat.micros(),
    });
    let definition = stream.definition.text.to_string();
    Ok(Json(EdgeTerms { definition, thinning, reason, version, next: next.to_string() }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Selection {
    /// Only the messages for the edge of this id, and those for all.
    edge: Option<String>,
    /// The `next` of an earlier page. Without it, the oldest that is kept comes first.
    after: Option<String>,
    /// 1,000 by default.
    limit: Option<usize>,
}

/// Read a stream's filters and probes, and the reports on its edges
///
/// They are paged or streamed as rows are.
#[utoipa::path(
    get,
    path = "/v1/streams/{name}/filters",
    params(("name" = String, Path), Selection, ("Last-Event-ID" = Option<String>, Header)),
    responses(
        (status = 200, description = "A page, or an open stream", content((Page = "application/json"), (String = "text/event-stream"))),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 409, description = "The name is a statement's that takes no events", body = ApiError),
        (status = 410, description = "The cursor has expired", body = ApiError),
    )
)]
pub(crate) async fn filters(
    caller: Publisher,
    api: Data<Api>,
    name: Path<String>,
    selection: Query<Selection>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let Selection { edge, after, limit } = selection.into_inner();
    let contents = Contents::Filters { stream: api.find_published(&name, &caller).await?, edge };
    reading::respond(Shelf::new(&api, &caller, contents), Paging { after, last: None, until: None, limit }, &request)
        .await
}
