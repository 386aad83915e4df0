//! Reads a topic for a client, as a page or as server-sent events.
//! Each reader pulls from the log at its own pace, so a slow one holds up nobody.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::{HttpRequest, HttpResponse, Responder, web};
use actix_web_lab::sse::{Data, Event, Sse};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;
use surmise_engine::Statement;
use surmise_event::{StableHasher, StreamId};
use surmise_log::Topic;
use surmise_node::{Growth, Node};
use utoipa::IntoParams;

use crate::cursor::Cursor;
use crate::error::{ApiError, Code};
use crate::wire::Page;

const USUAL_LIMIT: usize = 1_000;
const MOST_LIMIT: usize = 100_000;
const BYTES_IN_A_READ: usize = 512 << 10;
const EVENTS_IN_A_PUSH: usize = 2_000;
const BYTES_IN_A_PAGE: usize = 32 << 20;
/// How soon a waiting reader notices that its stream is deleted, that the node is stopping, or that a topic has
/// grown whose growth is not told.
const LOOK_AROUND: Duration = Duration::from_millis(500);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next` of an earlier page. Without it, the oldest that is kept comes first.
    pub(crate) after: Option<String>,
    /// 1,000 by default. A page has at most 100,000, and about 32 MiB.
    pub(crate) limit: Option<usize>,
}

impl Paging {
    pub(crate) fn limit(&self) -> Result<usize, ApiError> {
        match self.limit.unwrap_or(USUAL_LIMIT) {
            0 => Err(ApiError::new(Code::BadRequest, "limit must be at least 1")),
            limit => Ok(limit.min(MOST_LIMIT)),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Contents {
    /// A statement's rows, or a stream's events.
    Records(Arc<Statement>),
    DeadLetters,
    /// With an edge's id, those that are for other edges are passed over.
    Filters {
        stream: Arc<Statement>,
        edge: Option<String>,
    },
}

/// Where records are read from.
#[derive(Clone)]
pub(crate) struct Shelf {
    pub(crate) node: Arc<Node>,
    pub(crate) contents: Contents,
}

pub(crate) fn label_of_filters(stream: StreamId) -> String {
    format!("f{}", stream.0)
}

#[derive(Deserialize)]
struct Addressed {
    edge: Option<String>,
}

impl Shelf {
    fn is_deleted(&self) -> bool {
        match &self.contents {
            Contents::Records(stream) | Contents::Filters { stream, .. } => {
                self.node.catalog().get(stream.id).is_none()
            }
            Contents::DeadLetters => false,
        }
    }

    fn passes_over(&self, record: &RawValue) -> bool {
        let Contents::Filters { edge: Some(wanted), .. } = &self.contents else { return false };
        serde_json::from_str(record.get()).is_ok_and(|Addressed { edge }| edge.is_some_and(|edge| edge != *wanted))
    }

    /// What its cursors begin with. On Kafka a stream can be given another topic.
    fn label(&self) -> String {
        let statement = match &self.contents {
            Contents::Records(statement) => statement,
            Contents::DeadLetters => return "d".to_owned(),
            Contents::Filters { stream, .. } => return label_of_filters(stream.id),
        };
        match statement.source().filter(|_| self.node.is_in_cluster()) {
            Some(source) => {
                format!("{}x{:x}", statement.id.0, StableHasher::default().text(&source.topic).finish() as u32)
            }
            None => statement.id.0.to_string(),
        }
    }

    fn topics(&self) -> Result<Vec<Topic>, ApiError> {
        Ok(match &self.contents {
            Contents::Records(statement) => self.node.topics_of(statement)?,
            Contents::DeadLetters => vec![Topic::DeadLetters],
            Contents::Filters { stream, .. } => vec![Topic::Filters(stream.id.0)],
        })
    }

    /// Hands over up to `limit` records, each with the cursor after it, and leaves the cursor where to go on from.
    fn read(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        mut take: impl FnMut(&RawValue, &Cursor),
    ) -> Result<(), ApiError> {
        let (topics, mut count, mut bytes) = (self.topics()?, 0, 0);
        let first = cursor.first_of(topics.len());
        for (partition, topic) in topics.iter().enumerate().cycle().skip(first).take(topics.len()) {
            loop {
                let fetched = self.node.read(topic, cursor.offset(partition).unwrap_or(0), BYTES_IN_A_READ)?;
                cursor.check(partition, &fetched.kept)?;
                for record in fetched.records() {
                    cursor.move_to(partition, record.offset + 1);
                    match serde_json::from_slice::<&RawValue>(record.bytes) {
                        Ok(json) if self.passes_over(json) => continue,
                        Ok(json) if json.get().starts_with('{') => take(json, cursor),
                        // Anyone may write to a Kafka topic. What is no event is among the dead letters.
                        _ if matches!(topic, Topic::Named(..)) => continue,
                        _ => return Err(ApiError::new(Code::Unavailable, "a stored record is damaged")),
                    }
                    (count, bytes) = (count + 1, bytes + record.bytes.len());
                    if count == limit || bytes >= BYTES_IN_A_PAGE {
                        return Ok(());
                    }
                }
                cursor.move_to(partition, fetched.next);
                if fetched.next >= fetched.kept.end {
                    break;
                }
            }
        }
        Ok(())
    }

    fn page(&self, mut cursor: Cursor, limit: usize) -> Result<Page, ApiError> {
        let mut events = Vec::new();
        self.read(&mut cursor, limit, |json, _| events.push(json.to_owned()))?;
        Ok(Page { events, next: cursor.to_string() })
    }
}

pub(crate) async fn respond(shelf: Shelf, paging: Paging, request: &HttpRequest) -> Result<HttpResponse, ApiError> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let stream = shelf.label();
    if !header("accept").is_some_and(|accept| accept.to_ascii_lowercase().contains("text/event-stream")) {
        let (cursor, limit) = (Cursor::parse(paging.after.as_deref(), stream)?, paging.limit()?);
        return Ok(HttpResponse::Ok().json(web::block(move || shelf.page(cursor, limit)).await??));
    }
    // A browser that reconnects repeats the address, so the header is the newer of the two.
    let cursor =
        Cursor::parse(header("last-event-id").filter(|id| !id.is_empty()).or(paging.after.as_deref()), stream)?;
    let watch = move || shelf.topics().map(|topics| Follower { growth: shelf.node.watch(&topics), shelf, cursor });
    let mut follower = web::block(watch).await??;
    let first = follower.fetch().await?;
    let later = stream::unfold(Some(follower), async |follower| follower?.next().await).flat_map(stream::iter);
    let events = stream::iter([Event::Comment("connected".into())]).chain(stream::iter(first)).chain(later);
    Ok(Sse::from_infallible_stream(events).with_keep_alive(KEEP_ALIVE).respond_to(request).map_into_boxed_body())
}

struct Follower {
    shelf: Shelf,
    cursor: Cursor,
    growth: Growth,
}

impl Follower {
    async fn fetch(&mut self) -> Result<Vec<Event>, ApiError> {
        let (shelf, mut cursor, mut events) = (self.shelf.clone(), self.cursor.clone(), Vec::new());
        let read = move || {
            // In sound JSON a line end can only be spacing.
            let event = |json: &RawValue, after: &Cursor| {
                Data::new(json.get().replace(['\r', '\n'], " ")).id(after.to_string())
            };
            let outcome =
                shelf.read(&mut cursor, EVENTS_IN_A_PUSH, |json, after| events.push(event(json, after).into()));
            outcome.map(|()| (events, cursor))
        };
        let events;
        (events, self.cursor) = web::block(read).await??;
        Ok(events)
    }

    /// The next events, and the follower again unless they are the last.
    async fn next(mut self) -> Option<(Vec<Event>, Option<Self>)> {
        let (node, mut fetched) = (self.shelf.node.clone(), None::<Instant>);
        while !node.is_stopping() {
            let events = match fetched {
                _ if self.shelf.is_deleted() => Err(ApiError::new(Code::NotFound, "the stream has been deleted")),
                // Even with no rows of its own the cursor must move, or retention would pass it.
                Some(when) if when.elapsed() < KEEP_ALIVE => Ok(Vec::new()),
                _ => {
                    fetched = Some(Instant::now());
                    self.fetch().await
                }
            };
            match events {
                Ok(events) if !events.is_empty() => return Some((events, Some(self))),
                Err(error) if !error.may_pass() => {
                    return Some((vec![Data::new_json(error).ok()?.event("end").into()], None));
                }
                outcome => {
                    let has_grown = tokio::time::timeout(LOOK_AROUND, self.growth.wait()).await.is_ok();
                    fetched = fetched.filter(|_| outcome.is_ok() && self.growth.is_told && !has_grown);
                }
            }
        }
        None
    }
}
