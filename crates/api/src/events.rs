//! Publishing events, and reading events and rows.

use std::sync::Arc;

use actix_web::web::{Data, Path, Payload, Query};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use surmise_access::Caller;
use surmise_engine::Statement;
use surmise_log::LogError;
use surmise_node::{BodyFormat, NodeError, Publication, PublishError};

use crate::error::{ApiError, Code};
use crate::permit::{Publisher, Subscriber};
use crate::reading::{self, Contents, Paging, Shelf};
use crate::wire::{Page, Published, Remark};
use crate::{Api, published};

/// Publish events
///
/// The answer comes once they are durable. A record that does not fit the stream becomes a dead letter.
#[utoipa::path(
    post,
    path = "/v1/streams/{name}/events",
    params(("name" = String, Path)),
    request_body(content((Object = "application/json"), (String = "application/x-ndjson"), (String = "text/csv"))),
    responses(
        (status = 202, description = "Stored", body = Published),
        (status = 400, description = "No record is good", body = ApiError),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 409, description = "The name is a subscription's, or the topic refuses the events", body = ApiError),
        (status = 413, description = "The body is too large", body = ApiError),
        (status = 429, description = "Nothing was stored; try again", body = ApiError),
    )
)]
pub(crate) async fn publish(
    caller: Publisher,
    api: Data<Api>,
    name: Path<String>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let rations = &api.gate.rations;
    rations.check_headers(&request, &["gzip"])?;
    // The body stays with the client until there is room for it.
    let source = match await_stream(&api, &name, &caller).await {
        Ok(source) => source,
        Err(refusal) => return Err(rations.decline(payload, refusal).await),
    };
    let body = rations.read(payload).await?;
    let format = match request.content_type().to_ascii_lowercase() {
        _ if source.definition.schema().dialect().cloud_events && request.headers().contains_key("ce-specversion") => {
            BodyFormat::CloudEventData(cloud_event_attributes(&request))
        }
        kind if kind.ends_with("csv") || kind.ends_with("tab-separated-values") => BodyFormat::Csv,
        kind if kind.contains("json") => BodyFormat::Json,
        _ => BodyFormat::Unknown,
    };
    let (node, most) = (api.node.clone(), rations.most_body_bytes);
    let read =
        move || Publication::read(&node, &source, &format, &body.bytes, most).map(|publication| (publication, body));
    let (publication, _held) = rations.decode(read).await??;
    let bad_records = publication.bad_records();
    let outcome = Published {
        accepted: publication.accepted(),
        rejected: bad_records.len(),
        errors: Remark::of_bad_records(bad_records),
        warnings: publication.warnings().to_vec(),
    };
    api.node.publish(publication).await?;
    if outcome.accepted == 0 && outcome.rejected > 0 {
        return Err(ApiError::of_all(Code::InvalidEvents, outcome.errors));
    }
    Ok(HttpResponse::Accepted().json(outcome))
}

async fn await_stream(api: &Api, name: &str, caller: &Caller) -> Result<Arc<Statement>, ApiError> {
    // A publisher is spared the question to Kafka, unless its stream is new to this node.
    let known = api.node.catalog().find(name).filter(|found| caller.may_see(found)).cloned();
    let source = match known {
        Some(source) => published(source)?,
        None => api.find_published(name, caller).await?,
    };
    api.node.await_room(&source).await?;
    Ok(source)
}

impl From<PublishError> for ApiError {
    fn from(error: PublishError) -> Self {
        match error {
            PublishError::Unreadable(_) | PublishError::MostlyBad(_) => {
                Self::new(Code::InvalidEvents, error.to_string())
            }
            PublishError::UnpacksTooLarge(_) => Self::new(Code::TooLarge, error.to_string()),
            PublishError::Overloaded => Self::new(Code::Overloaded, error.to_string()),
            PublishError::Node(NodeError::Log(LogError::Refused(refusal))) => {
                Self::new(Code::Conflict, refusal.to_string())
            }
            PublishError::Node(error) => error.into(),
        }
    }
}

/// Read a subscription's rows, or a stream's events
///
/// With `Accept: text/event-stream` they come as server-sent events, resumed by `Last-Event-ID`.
#[utoipa::path(
    get,
    path = "/v1/streams/{name}/events",
    params(("name" = String, Path), Paging, ("Last-Event-ID" = Option<String>, Header)),
    responses(
        (status = 200, description = "A page, or an open stream", content((Page = "application/json"), (String = "text/event-stream"))),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 410, description = "The cursor has expired", body = ApiError),
    )
)]
pub(crate) async fn read(
    caller: Subscriber,
    api: Data<Api>,
    name: Path<String>,
    paging: Query<Paging>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let contents = Contents::Records(api.find_readable(&name, &caller).await?);
    reading::respond(Shelf::new(&api, &caller, contents), paging.into_inner(), &request).await
}

/// Those of the binary mode of CloudEvents over HTTP, whose values are percent-encoded.
fn cloud_event_attributes(request: &HttpRequest) -> Vec<(Vec<u8>, Vec<u8>)> {
    let attributes = request.headers().iter().filter_map(|(name, value)| match name.as_str() {
        "content-type" => Some((b"datacontenttype".to_vec(), value.as_bytes().to_vec())),
        name => Some((name.strip_prefix("ce-")?.into(), percent_encoding::percent_decode(value.as_bytes()).collect())),
    });
    attributes.collect()
}
