//! Publishing events, and reading events and rows.

use std::sync::Arc;

use actix_web::web::{Data, Path, Payload, Query};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use surmise_access::Caller;
use surmise_engine::Statement;
use surmise_log::LogError;
use surmise_node::{BodyFormat, IdempotencyKey, NodeError, Publication, PublishError, PublishOutcome};

use crate::error::{ApiError, Code};
use crate::permit::{Publisher, Subscriber};
use crate::reading::{self, Contents, Paging, Shelf};
use crate::wire::{Page, Published, Remark};
use crate::{Api, idempotency, published};

/// Publish events
///
/// The answer comes once they are durable. A record that does not fit the stream becomes a dead letter.
#[utoipa::path(
    post,
    path = "/v1/streams/{name}/events",
    params(
        ("name" = String, Path),
        (
            "Idempotency-Key" = Option<String>,
            Header,
            nullable = false,
            min_length = 1,
            description = "Makes the request safe to send again: up to 255 bytes, such as a UUID, in double quotes or \
                not. For an hour, on any node, the same key and body from the same caller to the same stream store \
                nothing and get the first answer. Past 128 MiB of keys, the callers with the most lose their oldest"
        ),
    ),
    request_body(content((Object = "application/json"), (String = "application/x-ndjson"), (String = "text/csv"))),
    responses(
        (status = 202, description = "Stored", body = Published),
        (status = 400, description = "No record is good, or the Idempotency-Key is malformed", body = ApiError),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 409, description = "The name is a subscription's, the topic refuses the events, or a request with this Idempotency-Key has been under way for 30 seconds", body = ApiError),
        (status = 413, description = "The body is too large, as it came or as events", body = ApiError),
        (status = 422, description = "The Idempotency-Key was used with another body", body = ApiError),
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
    let (source, key) = match admit(&api, &name, &caller, &request).await {
        Ok(admitted) => admitted,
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
    let node = api.node.clone();
    let budget = rations.decoded_bodies.clone();
    let read = move || Publication::read(&node, &source, &format, body.bytes(), &budget, key);
    let publication = rations.decode(read).await??;
    let PublishOutcome { accepted, rejected, errors, warnings } = api.node.publish(publication).await?;
    let errors = Remark::of_bad_records(&errors);
    if accepted == 0 && rejected > 0 {
        return Err(ApiError::of_all(Code::InvalidEvents, errors));
    }
    Ok(HttpResponse::Accepted().json(Published { accepted, rejected, errors, warnings }))
}

/// Does all that needs no body, and waits until the stream has room.
async fn admit(
    api: &Api,
    name: &str,
    caller: &Caller,
    request: &HttpRequest,
) -> Result<(Arc<Statement>, Option<IdempotencyKey>), ApiError> {
    let key = idempotency::key_of(request)?;
    // A publisher is spared the question to Kafka, unless its stream is new to this node.
    let known = api.node.catalog().find(name).filter(|found| caller.may_see(found)).cloned();
    let source = match known {
        Some(source) => published(source)?,
        None => api.find_published(name, caller).await?,
    };
    api.node.await_room(&source).await?;
    let key = key.map(|key| IdempotencyKey::new(caller, &source, key));
    Ok((source, key))
}

impl From<PublishError> for ApiError {
    fn from(error: PublishError) -> Self {
        match error {
            PublishError::Unreadable(_) | PublishError::MostlyBad(_) => {
                Self::new(Code::InvalidEvents, error.to_string())
            }
            PublishError::UnpacksTooLarge(_) | PublishError::ExpandsTooMuch(_) => {
                Self::new(Code::TooLarge, error.to_string())
                    .help(Some("send it in parts, as `surmise publish` does".to_owned()))
            }
            PublishError::Overloaded | PublishError::NoMemory => Self::new(Code::Overloaded, error.to_string()),
            PublishError::KeyInProgress => Self::new(Code::IdempotencyKeyInProgress, error.to_string()),
            PublishError::KeyReused => Self::new(Code::IdempotencyKeyReused, error.to_string())
                .help(Some("give each new body a new key".to_owned())),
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
