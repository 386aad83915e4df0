//! Reads a topic for a client, as a page or as server-sent events.
//! Each reader pulls from the log at its own pace, so a slow one holds up nobody.

use std::sync::Arc;
use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, Responder, web};
use actix_web_lab::sse::{Data, Event, Sse};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use surmise_event::StreamId;
use surmise_log::{Fetched, Topic};
use surmise_node::Node;
use tokio::sync::watch;
use utoipa::IntoParams;

use crate::cursor::Cursor;
use crate::error::{ApiError, Code};
use crate::wire::Page;

const USUAL_LIMIT: usize = 1_000;
const MOST_LIMIT: usize = 100_000;
const BYTES_IN_A_READ: usize = 256 << 10;
const BYTES_IN_A_PAGE: usize = 32 << 20;
/// How soon a waiting reader notices that its stream is deleted, or that the node is stopping.
const LOOK_AROUND: Duration = Duration::from_millis(500);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next` of an earlier page. Without it, the oldest that is kept comes first.
    pub(crate) after: Option<String>,
    /// 1,000 by default. A page has at most 100,000, and about 32 MiB.
    limit: Option<usize>,
}

impl Paging {
    pub(crate) fn limit(&self) -> Result<usize, ApiError> {
        match self.limit.unwrap_or(USUAL_LIMIT) {
            0 => Err(ApiError::new(Code::BadRequest, "limit must be at least 1")),
            limit => Ok(limit.min(MOST_LIMIT)),
        }
    }
}

pub(crate) async fn respond(
    node: Arc<Node>,
    topic: Topic,
    paging: Paging,
    request: &HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    if !header("accept").is_some_and(|accept| accept.to_ascii_lowercase().contains("text/event-stream")) {
        let (cursor, limit) = (Cursor::parse(paging.after.as_deref(), topic)?, paging.limit()?);
        return Ok(HttpResponse::Ok()
            .content_type("application/json")
            .body(web::block(move || page(&node, cursor, limit)).await??));
    }
    // A browser that reconnects repeats the address, so the header is the newer of the two.
    let cursor = Cursor::parse(header("last-event-id").filter(|id| !id.is_empty()).or(paging.after.as_deref()), topic)?;
    let mut follower = Follower { growth: node.watch(topic), node, cursor };
    let first = follower.fetch().await?;
    let later = stream::unfold(Some(follower), async |follower| follower?.next().await).flat_map(stream::iter);
    let events = stream::iter([Event::Comment("connected".into())]).chain(stream::iter(first)).chain(later);
    Ok(Sse::from_infallible_stream(events).with_keep_alive(KEEP_ALIVE).respond_to(request).map_into_boxed_body())
}

fn read(node: &Node, cursor: Cursor) -> Result<(u64, Fetched), ApiError> {
    let fetched = node.read(cursor.topic, cursor.offset.unwrap_or(0), BYTES_IN_A_READ)?;
    Ok((cursor.within(&fetched.kept)?, fetched))
}

fn page(node: &Node, mut cursor: Cursor, limit: usize) -> Result<Vec<u8>, ApiError> {
    let (mut parts, mut count, mut bytes) = (Vec::new(), 0, 0);
    loop {
        let (mut offset, fetched) = read(node, cursor)?;
        for record in fetched.records().take(limit - count) {
            (offset, count, bytes) = (record.offset + 1, count + 1, bytes + record.bytes.len());
        }
        let is_full = offset == fetched.kept.end || count == limit || bytes >= BYTES_IN_A_PAGE;
        cursor = cursor.at(offset);
        parts.push(fetched);
        if is_full {
            break;
        }
    }
    let records = parts.iter().flat_map(Fetched::records).take(count);
    let events = records.map(|record| serde_json::from_slice(record.bytes)).collect::<Result<_, _>>();
    let page = events.and_then(|events| serde_json::to_vec(&Page { events, next: cursor.to_string() }));
    page.map_err(|error| ApiError::new(Code::Unavailable, format!("a stored record is damaged: {error}")))
}

struct Follower {
    node: Arc<Node>,
    cursor: Cursor,
    growth: watch::Receiver<()>,
}

impl Follower {
    async fn fetch(&mut self) -> Result<Vec<Event>, ApiError> {
        let (node, cursor) = (self.node.clone(), self.cursor);
        let (offset, fetched) = web::block(move || read(&node, cursor)).await??;
        let events: Vec<Event> = fetched
            .records()
            .map(|record| {
                Data::new(String::from_utf8_lossy(record.bytes).into_owned())
                    .id(cursor.at(record.offset + 1).to_string())
                    .into()
            })
            .collect();
        self.cursor = cursor.at(offset + events.len() as u64);
        Ok(events)
    }

    /// The next events, and the follower again unless they are the last.
    async fn next(mut self) -> Option<(Vec<Event>, Option<Self>)> {
        let mut may_have_more = true;
        while !self.node.is_stopping() {
            let events = match self.cursor.topic {
                Topic::Source(id) | Topic::Output(id) if self.node.catalog().get(StreamId(id)).is_none() => {
                    Err(ApiError::new(Code::NotFound, "the stream has been deleted"))
                }
                _ if may_have_more => self.fetch().await,
                _ => Ok(Vec::new()),
            };
            match events {
                Ok(events) if events.is_empty() => {
                    may_have_more = tokio::time::timeout(LOOK_AROUND, self.growth.changed()).await.is_ok()
                }
                Ok(events) => return Some((events, Some(self))),
                Err(error) => return Some((vec![Data::new_json(error).ok()?.event("end").into()], None)),
            }
        }
        None
    }
}
