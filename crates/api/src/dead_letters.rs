//! `/v1/dead-letters`: lists dead letters, and replays them to a stream, a topic or a webhook.

use actix_web::web::{self, Data, Json, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use surmise_access::{Caller, Role};
use surmise_event::{StreamId, same_name};
use surmise_node::{DeadLetterReason, DeadLetterReplay, Node, span_in};
use utoipa::{IntoParams, ToSchema};

use crate::Api;
use crate::auth::AnyRole;
use crate::cursor::Cursor;
use crate::paging::{self, PageContents, PageQuery, PageSource, ReadLimit};
use crate::wire::{ApiError, ErrorCode, RecordPage};

const MAX_CAUSES: usize = 20;

/// Selects dead letters by stream and by reason. `None` allows any.
#[derive(Clone)]
pub(crate) struct DeadLetterFilter {
    stream: Option<String>,
    reason: Option<DeadLetterReason>,
    /// A stream whose replays' letters count as its own. They are of the same records.
    with_replays_of: Option<StreamId>,
}

/// The fields of a dead letter that a filter reads.
#[derive(Deserialize)]
struct DeadLetterFields {
    stream: String,
    stream_id: Option<u64>,
    reason: String,
}

impl DeadLetterFilter {
    fn new(stream: Option<String>, reason: Option<&str>) -> Result<Self, ApiError> {
        let unknown = || {
            ApiError::new(
                ErrorCode::BadRequest,
                format!("a reason is one of {}", DeadLetterReason::ALL.map(DeadLetterReason::label).join(", ")),
            )
        };
        let parse_reason =
            |name| DeadLetterReason::ALL.into_iter().find(|reason| reason.label() == name).ok_or_else(unknown);
        Ok(Self { stream, reason: reason.map(parse_reason).transpose()?, with_replays_of: None })
    }

    /// Whether the letter passes the filter and the caller may see it.
    pub(crate) fn matches(&self, letter: &RawValue, caller: &Caller, node: &Node) -> bool {
        let Ok(DeadLetterFields { stream, stream_id, reason }) = serde_json::from_str(letter.get()) else {
            return false;
        };
        let original = stream_id.and_then(|id| node.catalog().get(StreamId(id)).map(|stream| stream.original()));
        let is_of_replay = original.is_some() && original == self.with_replays_of;
        let stream_id = if is_of_replay { original.map(|id| id.0) } else { stream_id };
        let may_read = |id| {
            let catalog = node.catalog();
            catalog.get(StreamId(id)).is_some_and(|statement| {
                caller.may_handle_dead_letters(statement) && caller.lost_input(statement, &catalog).is_none()
            })
        };
        (is_of_replay || self.stream.as_ref().is_none_or(|wanted| same_name(wanted, &stream)))
            && self.reason.is_none_or(|wanted| wanted.label() == reason)
            && (caller.role() == Role::Admin || stream_id.is_some_and(may_read))
    }
}

/// The letter without the names of the statements that lost its event, if it has any and the caller may not see them.
pub(crate) fn redacted(letter: &RawValue, caller: &Caller) -> Option<Box<RawValue>> {
    #[derive(Deserialize)]
    struct Names<'a> {
        #[serde(borrow)]
        lost_by: &'a RawValue,
    }
    if caller.role() != Role::Publisher {
        return None;
    }
    let Names { lost_by } = serde_json::from_str(letter.get()).ok()?;
    let mut text = letter.get().to_owned();
    text.replace_range(span_in(letter.get(), lost_by), "[]");
    RawValue::from_string(text).ok()
}

/// The query parameters of [`list`].
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ListDeadLettersQuery {
    /// Only the dead letters of this stream or statement.
    stream: Option<String>,
    /// Only the dead letters of this reason: malformed, too_large, late, future, lost or undeliverable.
    reason: Option<String>,
    /// The `next` of an earlier page. Without it, reading begins at the oldest retained letter.
    after: Option<String>,
    /// In place of `after`: begin this many letters before the end.
    last: Option<usize>,
    /// A cursor to end at, such as the `next` of `last=0`.
    until: Option<String>,
    /// The most letters in the page: 1,000 by default.
    limit: Option<usize>,
}

/// Read the dead letters
///
/// They are paged or streamed as rows are. A publisher gets its streams' letters, and a subscriber its statements'.
#[utoipa::path(
    get,
    path = "/v1/dead-letters",
    params(ListDeadLettersQuery),
    responses(
        (status = 200, description = "A page, or an open stream", content((RecordPage = "application/json"), (String = "text/event-stream"))),
        (status = 410, description = "The cursor has expired", body = ApiError),
    )
)]
pub(crate) async fn list(
    caller: AnyRole,
    api: Data<Api>,
    query: Query<ListDeadLettersQuery>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let ListDeadLettersQuery { stream, reason, after, last, until, limit } = query.into_inner();
    let contents = PageContents::DeadLetters(DeadLetterFilter::new(stream, reason.as_deref())?);
    paging::respond(PageSource::new(&api, &caller, contents), PageQuery { after, last, until, limit }, &request).await
}

/// The query parameters of [`replay`].
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ReplayQuery {
    /// The stream or statement whose letters are to be replayed.
    stream: String,
    /// Only the dead letters of this reason.
    reason: Option<String>,
    /// The stream that events go to, if not their own.
    into: Option<String>,
    /// The `next` of an earlier replay or page. Without it, letters that were replayed before are replayed again.
    after: Option<String>,
    /// How many letters are looked at: 1,000 by default.
    limit: Option<usize>,
}

/// What became of a page of replayed dead letters.
#[derive(Serialize, ToSchema)]
#[schema(as = Replay)]
pub(crate) struct ReplayResponse {
    replayed: u64,
    skipped: usize,
    /// Why letters were skipped, for the first 20.
    causes: Vec<String>,
    /// The `after` of the next replay. If both counts are 0, no letters are left.
    next: String,
}

/// Replay a page of dead letters
///
/// Events are published again, and rows go to their statement's topic or webhook again. The letters stay.
#[utoipa::path(
    post,
    path = "/v1/dead-letters/replay",
    params(ReplayQuery),
    responses(
        (status = 200, description = "The letters that could be replayed are durable", body = ReplayResponse),
        (status = 404, description = "No such stream or statement", body = ApiError),
        (status = 409, description = "There is nowhere to send them", body = ApiError),
        (status = 410, description = "The cursor has expired", body = ApiError),
    )
)]
pub(crate) async fn replay(
    caller: AnyRole,
    api: Data<Api>,
    query: Query<ReplayQuery>,
) -> Result<Json<ReplayResponse>, ApiError> {
    let ReplayQuery { stream, reason, into, after, limit } = query.into_inner();
    let target = match &into {
        Some(into) => api.find_source_stream(into, &caller).await?,
        None => api.find_readable(&stream, &caller).await?,
    };
    let name = target.name().to_owned();
    if !caller.may_handle_dead_letters(&target) || caller.role() == Role::Subscriber && target.source().is_some() {
        return Err(ApiError::new(
            ErrorCode::Forbidden,
            format!("`{}` may not replay dead letters to `{name}`", caller.name()),
        ));
    }
    let has_topic = target.output_topic().is_some() && api.node.has_user_topics();
    if target.replay.is_some() || target.source().is_none() && target.webhook().is_none() && !has_topic {
        return Err(ApiError::new(
            ErrorCode::Conflict,
            format!("`{name}` takes no events, and sends its rows nowhere"),
        ));
    }
    if let Some(cause) = api.node.redelivery_denial(&target, &caller) {
        return Err(ApiError::new(ErrorCode::Conflict, format!("the rows of `{name}` may not be sent: {cause}")));
    }
    let filter = DeadLetterFilter {
        with_replays_of: same_name(&stream, &name).then_some(target.id),
        ..DeadLetterFilter::new(Some(stream.clone()), reason.as_deref())?
    };
    let page_source = PageSource::new(&api, &caller, PageContents::DeadLetters(filter));
    let cursor = Cursor::parse(after.as_deref(), page_source.label())?;
    let reservation = api.guard.limits.reserve_page();
    let limit = ReadLimit { records: paging::page_size(limit)?, bytes: reservation.bytes() };
    let prepare = move || {
        let RecordPage { events, next } = page_source.page(cursor, limit)?;
        Ok::<_, ApiError>((
            DeadLetterReplay::prepare(&page_source.node, target, events.iter().map(|letter| letter.get())),
            next,
        ))
    };
    let (mut batch, next) = web::block(prepare).await??;
    let replayed = batch.count();
    let skipped = batch.skipped.len();
    let causes = batch.skipped.drain(..).take(MAX_CAUSES).collect();
    api.node.replay(batch).await?;
    tracing::info!(target: "audit", by = caller.name(), action = "replay", stream, into = name, replayed, "replayed dead letters");
    Ok(Json(ReplayResponse { replayed, skipped, causes, next }))
}
