//! Follows a topic for a client, as server-sent events.

use std::time::{Duration, Instant};

use actix_web::{HttpRequest, HttpResponse, Responder, web};
use actix_web_lab::sse::{Data, Event, Sse};
use futures_util::{StreamExt, stream};
use serde_json::value::RawValue;
use surmise_node::Growth;
use tokio::sync::OwnedSemaphorePermit;

use crate::cursor::Cursor;
use crate::error::{ApiError, Code};
use crate::reading::Shelf;

/// In events and in bytes. It is all that a reader who has stopped reading holds.
const MOST_IN_A_PUSH: (usize, usize) = (2_000, 256 << 10);
/// How soon a waiting reader notices that its stream or its token is gone, that the node is stopping, or that a topic
/// has grown whose growth is not told.
const LOOK_AROUND: Duration = Duration::from_millis(500);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(crate) async fn respond(shelf: Shelf, cursor: Cursor, request: &HttpRequest) -> Result<HttpResponse, ApiError> {
    let _place = shelf.gate.rations.open_stream(&shelf.caller)?;
    let watch =
        move || shelf.topics().map(|topics| Follower { growth: shelf.node.watch(&topics), shelf, cursor, _place });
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
    _place: Option<OwnedSemaphorePermit>,
}

impl Follower {
    async fn fetch(&mut self) -> Result<Vec<Event>, ApiError> {
        let (shelf, mut cursor, mut events) = (self.shelf.clone(), self.cursor.clone(), Vec::new());
        let read = move || {
            // In sound JSON a line end can only be spacing.
            let event = |json: &RawValue, after: &Cursor| {
                Data::new(json.get().replace(['\r', '\n'], " ")).id(after.to_string())
            };
            let outcome = shelf.read(&mut cursor, MOST_IN_A_PUSH, |json, after| events.push(event(json, after).into()));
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
                _ if let Err(refusal) = self.shelf.gate.confirm(&self.shelf.caller) => Err(refusal),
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
