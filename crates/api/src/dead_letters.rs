//! Listing dead letters, and sending them again.

use actix_web::web::{self, Data, Json, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use surmise_access::{Caller, Role};
use surmise_event::{StreamId, same_name};
use surmise_node::{Node, Reason, Replayed};
use utoipa::{IntoParams, ToSchema};

use crate::Api;
use crate::cursor::Cursor;
use crate::error::{ApiError, Code};
use crate::permit::Member;
use crate::reading::{self, Contents, Paging, Shelf};
use crate::wire::Page;

/// The letters that are asked for.
#[derive(Clone)]
pub(crate) struct Choice {
    stream: Option<String>,
    reason: Option<Reason>,
}

#[derive(Deserialize)]
struct Heading {
    stream: String,
    stream_id: Option<u64>,
    reason: String,
}

impl Choice {
    fn new(stream: Option<String>, reason: Option<&str>) -> Result<Self, ApiError> {
        let unknown = || {
            ApiError::new(Code::BadRequest, format!("a reason is one of {}", Reason::ALL.map(Reason::label).join(", ")))
        };
        let named = |name| Reason::ALL.into_iter().find(|reason| reason.label() == name).ok_or_else(unknown);
        Ok(Self { stream, reason: reason.map(named).transpose()? })
    }

    pub(crate) fn has(&self, letter: &RawValue, caller: &Caller, node: &Node) -> bool {
        let Ok(Heading { stream, stream_id, reason }) = serde_json::from_str(letter.get()) else { return false };
        let is_theirs = |id| {
            let catalog = node.catalog();
            catalog
                .get(StreamId(id))
                .is_some_and(|it| caller.answers_for(it) && caller.lost_input(it, &catalog).is_none())
        };
        self.stream.as_ref().is_none_or(|wanted| same_name(wanted, &stream))
            && self.reason.is_none_or(|wanted| wanted.label() == reason)
            && (caller.role() == Role::Admin || stream_id.is_some_and(is_theirs))
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Listed {
    /// Only those of this stream or statement.
    stream: Option<String>,
    /// Only those of this reason: malformed, too_large, late, future, lost or undeliverable.
    reason: Option<String>,
    /// The `next` of an earlier page. Without it, the oldest that is kept comes first.
    after: Option<String>,
    /// In place of `after`: begin so many before the end.
    last: Option<usize>,
    /// A cursor to end at, such as the `next` of `last=0`.
    until: Option<String>,
    /// 1,000 by default.
    limit: Option<usize>,
}

/// Read the dead letters
///
/// They are paged or streamed as rows are. A publisher gets those of its streams, and a subscriber of its statements.
#[utoipa::path(
    get,
    path = "/v1/dead-letters",
    params(Listed),
    responses(
        (status = 200, description = "A page, or an open stream", content((Page = "application/json"), (String = "text/event-stream"))),
        (status = 410, description = "The cursor has expired", body = ApiError),
    )
)]
pub(crate) async fn list(
    caller: Member,
    api: Data<Api>,
    query: Query<Listed>,
    request: HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let Listed { stream, reason, after, last, until, limit } = query.into_inner();
    let contents = Contents::DeadLetters(Choice::new(stream, reason.as_deref())?);
    reading::respond(Shelf::new(&api, &caller, contents), Paging { after, last, until, limit }, &request).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Chosen {
    /// The stream or statement whose letters are to be replayed.
    stream: String,
    /// Only those of this reason.
    reason: Option<String>,
    /// The stream that events go to, if not their own.
    into: Option<String>,
    /// The `next` of an earlier replay or page. Without it, letters that were replayed before are replayed again.
    after: Option<String>,
    /// How many letters are looked at: 1,000 by default.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Replay {
    replayed: u64,
    skipped: usize,
    /// Why, for the first 20.
    causes: Vec<String>,
    /// The `after` from which to go on. With both counts at 0, there is no more.
    next: String,
}

/// Replay a page of dead letters
///
/// Events are published again, and rows go to their statement's topic or webhook again. The letters stay.
#[utoipa::path(
    post,
    path = "/v1/dead-letters/replay",
    params(Chosen),
    responses(
        (status = 200, description = "Those that could be replayed are durable", body = Replay),
        (status = 404, description = "No such stream or statement", body = ApiError),
        (status = 409, description = "There is nowhere to send them", body = ApiError),
        (status = 410, description = "The cursor has expired", body = ApiError),
    )
)]
pub(crate) async fn replay(caller: Member, api: Data<Api>, query: Query<Chosen>) -> Result<Json<Replay>, ApiError> {
    let Chosen { stream, reason, into, after, limit } = query.into_inner();
    let target = match &into {
        Some(into) => api.find_published(into, &caller).await?,
        None => api.find_readable(&stream, &caller).await?,
    };
    let name = target.name().to_owned();
    if !caller.answers_for(&target) || caller.role() == Role::Subscriber && target.source().is_some() {
        return Err(ApiError::new(
            Code::Forbidden,
            format!("`{}` may not replay dead letters to `{name}`", caller.name()),
        ));
    }
    let has_topic = target.export().is_some() && api.node.is_in_cluster();
    if target.replay.is_some() || target.source().is_none() && target.webhook().is_none() && !has_topic {
        return Err(ApiError::new(Code::Conflict, format!("`{name}` takes no events, and sends its rows nowhere")));
    }
    let shelf = Shelf::new(&api, &caller, Contents::DeadLetters(Choice::new(Some(stream.clone()), reason.as_deref())?));
    let (cursor, share) = (Cursor::parse(after.as_deref(), shelf.label())?, api.gate.rations.page());
    let (limit, bytes) = (reading::page_size(limit)?, share.bytes());
    let sort = move || {
        let Page { events, next } = shelf.page(cursor, (limit, bytes))?;
        Ok::<_, ApiError>((Replayed::sort(&shelf.node, target, events.iter().map(|letter| letter.get())), next))
    };
    let (mut sorted, next) = web::block(sort).await??;
    let (replayed, skipped) = (sorted.count(), sorted.skipped.len());
    let causes = sorted.skipped.drain(..).take(20).collect();
    api.node.replay(sorted).await?;
    tracing::info!(target: "audit", by = caller.name(), action = "replay", stream, into = name, replayed, "replayed dead letters");
    Ok(Json(Replay { replayed, skipped, causes, next }))
}
