//! `/v1/streams/{name}/events`: publishing events, and reading a stream's events or a statement's rows.

use std::sync::Arc;

use actix_web::web::{Data, Path, Payload, Query};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use serde::Deserialize;
use surmise_access::Caller;
use surmise_engine::{Completeness, Statement};
use surmise_log::LogError;
use surmise_node::{BodyFormat, IdempotencyKey, NodeError, Publication, PublishError, PublishOutcome, ReplayAddress};
use utoipa::IntoParams;

use crate::auth::{Publisher, Subscriber};
use crate::paging::{self, PageContents, PageQuery, PageSource};
use crate::wire::{ApiError, ErrorCode, Problem, PublishResponse, RecordPage};
use crate::{Api, idempotency, require_source_stream};

#[derive(Deserialize, IntoParams)]
pub(crate) struct PublishQuery {
    /// Says that the stream's history is complete with this body, which may be empty. Its last deadlines and windows
    /// then close, unless they are still in the future, and time waits for the stream no more until its next event
    #[serde(default)]
    #[param(required = false)]
    complete: bool,
    /// As `complete`, but no event at all will follow, so deadlines and windows in the future close too
    #[serde(default)]
    #[param(required = false)]
    r#final: bool,
}

/// Publish events
///
/// The response comes once the events are durable. A record that does not fit the stream becomes a dead letter.
#[utoipa::path(
    post,
    path = "/v1/streams/{name}/events",
    params(
        ("name" = String, Path),
        PublishQuery,
        (
            "Idempotency-Key" = Option<String>,
            Header,
            nullable = false,
            min_length = 1,
            description = "Makes the request safe to send again: up to 255 bytes, such as a UUID, in double quotes or \
                not. For an hour, on any node, the same key and body from the same caller to the same stream store \
                nothing and get the first answer. Past 128 MiB of keys, the callers with the most lose their oldest"
        ),
        (
            "Surmise-Replay" = Option<String>,
            Header,
            nullable = false,
            description = "The `replay_address` of a dead letter, as JSON, if the body is its corrected record. Only \
                the statements that lost that record then see it"
        ),
    ),
    request_body(content((Object = "application/json"), (String = "application/x-ndjson"), (String = "text/csv"))),
    responses(
        (status = 202, description = "Stored", body = PublishResponse),
        (status = 400, description = "No record is good, or a header is malformed", body = ApiError),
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
    query: Query<PublishQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, ApiError> {
    let limits = &api.guard.limits;
    limits.check_headers(&request, &["gzip"])?;
    // The body is not read until the stream has room, which gives the client back-pressure.
    let (source, key) = match admit(&api, &name, &caller, &request).await {
        Ok(admitted) => admitted,
        Err(refusal) => return Err(limits.discard_body(payload, refusal).await),
    };
    let body = limits.read_body(payload).await?;
    let format = match request.content_type().to_ascii_lowercase() {
        _ if source.definition.schema().dialect().cloud_events && request.headers().contains_key("ce-specversion") => {
            BodyFormat::CloudEventData(cloud_event_attributes(&request))
        }
        kind if kind.ends_with("csv") || kind.ends_with("tab-separated-values") => BodyFormat::Csv,
        kind if kind.contains("json") => BodyFormat::Json,
        _ => BodyFormat::Unknown,
    };
    let address = request.headers().get("surmise-replay").map(|value| ReplayAddress::parse(value.as_bytes()));
    let address = address.transpose().map_err(|cause| ApiError::new(ErrorCode::BadRequest, cause))?;
    let node = api.node.clone();
    let budget = limits.decoded_bodies.clone();
    let completeness =
        query.r#final.then_some(Completeness::Final).or(query.complete.then_some(Completeness::Complete));
    let completed = completeness.map(|completeness| (source.clone(), completeness));
    let decode = move || Publication::read(&node, &source, &format, body.bytes(), &budget, key, address);
    let publication = limits.run_decode(decode).await??;
    let PublishOutcome { accepted, rejected, errors, warnings, late, ahead } = api.node.publish(publication).await?;
    let errors = Problem::from_bad_records(&errors);
    if accepted == 0 && rejected > 0 {
        return Err(ApiError {
            warnings: warnings.into(),
            ..ApiError::from_problems(ErrorCode::InvalidEvents, errors)
        });
    }
    if let Some((source, completeness)) = completed {
        api.node.complete(&source, completeness).await?;
    }
    Ok(HttpResponse::Accepted().json(PublishResponse { accepted, rejected, late, ahead, errors, warnings }))
}

/// Makes the checks that need no body, and waits until the stream's backlog has room. Returns the stream and the
/// request's idempotency key.
async fn admit(
    api: &Api,
    name: &str,
    caller: &Caller,
    request: &HttpRequest,
) -> Result<(Arc<Statement>, Option<IdempotencyKey>), ApiError> {
    let key = idempotency::key_of(request)?;
    // Bringing the catalog up to date costs a round trip to Kafka, so it is done only for an unknown stream.
    let known = api.node.catalog().find(name).filter(|found| caller.may_see(found)).cloned();
    let source = match known {
        Some(source) => require_source_stream(source)?,
        None => api.find_source_stream(name, caller).await?,
    };
    api.node.await_capacity(&source).await?;
    let key = key.map(|key| IdempotencyKey::new(caller, &source, key));
    Ok((source, key))
}

impl From<PublishError> for ApiError {
    fn from(error: PublishError) -> Self {
        match error {
            PublishError::Unreadable(_) | PublishError::TooManyBadRecords(_) => {
                Self::new(ErrorCode::InvalidEvents, error.to_string())
            }
            PublishError::UnpacksTooLarge(_) | PublishError::ExpandsTooMuch(_) => {
                Self::new(ErrorCode::TooLarge, error.to_string())
                    .with_help("send it in parts, as `surmise publish` does")
            }
            PublishError::Overloaded | PublishError::NoMemory => Self::new(ErrorCode::Overloaded, error.to_string()),
            PublishError::KeyInProgress => Self::new(ErrorCode::IdempotencyKeyInProgress, error.to_string()),
            PublishError::KeyReused => {
                Self::new(ErrorCode::IdempotencyKeyReused, error.to_string()).with_help("give each new body a new key")
            }
            PublishError::Node(NodeError::Log(LogError::Refused(refusal))) => {
                Self::new(ErrorCode::Conflict, refusal.to_string())
            }
            PublishError::Node(error) => error.into(),
        }
    }
}

/// Read a subscription's rows, or a stream's events
///
/// With `Accept: text/event-stream` the records come as server-sent events, resumed by `Last-Event-ID`.
#[utoipa::path(
    get,
    path = "/v1/streams/{name}/events",
    params(("name" = String, Path), PageQuery, ("Last-Event-ID" = Option<String>, Header)),
    responses(
        (status = 200, description = "A page, or an open stream", content((RecordPage = "application/json"), (String = "text/event-stream"))),
        (status = 404, description = "No such stream", body = ApiError),
        (status = 410, description = "The cursor has expired", body = ApiError),
    )
)]
pub(crate) async fn read(
    caller: Subscriber,
    api: Data<Api>,
    name: Path<String>,
    paging: Query<PageQuery>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let contents = PageContents::Records(api.find_readable(&name, &caller).await?);
    paging::respond(PageSource::new(&api, &caller, contents), paging.into_inner(), &request).await
}

/// The names and values of the attributes of a CloudEvent in binary mode, which come as percent-encoded headers.
fn cloud_event_attributes(request: &HttpRequest) -> Vec<(Vec<u8>, Vec<u8>)> {
    let attributes = request.headers().iter().filter_map(|(name, value)| match name.as_str() {
        "content-type" => Some((b"datacontenttype".to_vec(), value.as_bytes().to_vec())),
        name => Some((name.strip_prefix("ce-")?.into(), percent_encoding::percent_decode(value.as_bytes()).collect())),
    });
    attributes.collect()
}
