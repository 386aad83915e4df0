//! The routes that an edge calls: one for its stream's filter policy, and one for the node's filters and probes.

use actix_web::web::{self, Data, Json, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use surmise_access::Role;
use surmise_log::Topic;
use surmise_spmon::UnfilteredReason;
use utoipa::IntoParams;

use crate::Api;
use crate::auth::Publisher;
use crate::cursor::Cursor;
use crate::paging::{self, PageContents, PageQuery, PageSource};
use crate::wire::{ApiError, EdgeConfig, EdgeFilterPolicy, RecordPage};

/// Show whether edges may filter a stream, and the stream's filter policy
#[utoipa::path(
    get,
    path = "/v1/streams/{name}/edge",
    params(("name" = String, Path)),
    responses(
        (status = 200, description = "What an edge must know", body = EdgeConfig),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 409, description = "The statement takes no published events", body = ApiError),
    )
)]
pub(crate) async fn terms(caller: Publisher, api: Data<Api>, name: Path<String>) -> Result<Json<EdgeConfig>, ApiError> {
    let id = api.find_source_stream(&name, &caller).await?.id;
    let node = api.node.clone();
    // The cursor is taken first and the stream is looked up again, so any change that this response misses is
    // announced by a message after the cursor.
    let end = web::block(move || node.end_offset(&Topic::Filters(id.0))).await??;
    let version = api.node.last_edge_message()?;
    let stream = api.find_source_stream(&name, &caller).await?;
    let mut next = Cursor::oldest(paging::filters_cursor_label(id));
    next.move_to(0, end);
    let policy = api.node.catalog().filter_policy(stream.id);
    let reason = policy.as_ref().err().map(|reason| match reason {
        // These reasons name a monitor, which the caller may have no right to see.
        UnfilteredReason::MonitorSkipsEvents(_) | UnfilteredReason::DifferentObjectColumns(_)
            if caller.role() != Role::Admin =>
        {
            "one of its monitors does not allow it; an admin can see which".to_owned()
        }
        _ => reason.to_string(),
    });
    let policy = policy.ok().map(|policy| EdgeFilterPolicy {
        object: policy.object_columns(),
        values: policy.value_columns().into_iter().collect(),
        spreads: policy.spread_columns().into_iter().collect(),
        probes: policy.has_differences(),
        keep: policy.lateness.micros(),
        heartbeat: policy.heartbeat.micros(),
    });
    let definition = stream.definition.text.to_string();
    Ok(Json(EdgeConfig { definition, policy, reason, version, next: next.to_string() }))
}

/// The query parameters of [`filters`].
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct FiltersQuery {
    /// Only the messages for the edge of this id, and the messages for all edges.
    edge: Option<String>,
    /// The `next` of an earlier page. Without it, reading begins at the oldest retained message.
    after: Option<String>,
    /// The most messages in the page: 1,000 by default.
    limit: Option<usize>,
}

/// Read a stream's filters and probes, and the reports on its edges
///
/// They are paged or streamed as rows are.
#[utoipa::path(
    get,
    path = "/v1/streams/{name}/filters",
    params(("name" = String, Path), FiltersQuery, ("Last-Event-ID" = Option<String>, Header)),
    responses(
        (status = 200, description = "A page, or an open stream", content((RecordPage = "application/json"), (String = "text/event-stream"))),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 409, description = "The statement takes no published events", body = ApiError),
        (status = 410, description = "The cursor has expired", body = ApiError),
    )
)]
pub(crate) async fn filters(
    caller: Publisher,
    api: Data<Api>,
    name: Path<String>,
    query: Query<FiltersQuery>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let FiltersQuery { edge, after, limit } = query.into_inner();
    let contents = PageContents::Filters { stream: api.find_source_stream(&name, &caller).await?, edge };
    paging::respond(
        PageSource::new(&api, &caller, contents),
        PageQuery { after, last: None, until: None, limit },
        &request,
    )
    .await
}
