//! Follows a topic for a client, as server-sent events.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use actix_web::HttpResponse;
use actix_web::web::{self, Bytes};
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

pub(crate) async fn respond(shelf: Shelf, cursor: Cursor) -> Result<HttpResponse, ApiError> {
    let _place = shelf.gate.rations.open_stream(&shelf.caller)?;
    let watch =
        move || shelf.topics().map(|topics| Follower { growth: shelf.node.watch(&topics), shelf, cursor, _place });
    let mut follower = web::block(watch).await??;
    let start = follower.cursor.clone();
    let events = follower.fetch().await?;
    let first = cursor_frame("connected", if events.is_empty() { &follower.cursor } else { &start }) + &events;
    let later = stream::unfold(Some(follower), async |follower| follower?.next().await);
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header(("Cache-Control", "no-cache"))
        // Without this, nginx holds events back until its buffer is full.
        .insert_header(("X-Accel-Buffering", "no"))
        .streaming(stream::iter([first]).chain(later).map(|frames| Ok::<_, Infallible>(Bytes::from(frames)))))
}

/// With an id and no data, a frame gives an `EventSource` the place to reconnect at, and gives its page no message.
fn cursor_frame(comment: &str, cursor: &Cursor) -> String {
    format!(": {comment}\nid: {cursor}\n\n")
}

fn event_frame(json: &RawValue, after: &Cursor) -> String {
    // In sound JSON a line end can only be spacing.
    format!("id: {after}\ndata: {}\n\n", json.get().replace(['\r', '\n'], " "))
}

struct Follower {
    shelf: Shelf,
    cursor: Cursor,
    growth: Growth,
    _place: Option<OwnedSemaphorePermit>,
}

impl Follower {
    /// The frames of the events after the cursor, which is moved on.
    async fn fetch(&mut self) -> Result<String, ApiError> {
        let (shelf, mut cursor) = (self.shelf.clone(), self.cursor.clone());
        let read = move || {
            let mut frames = String::new();
            let outcome = shelf.read(&mut cursor, MOST_IN_A_PUSH, |json, after| frames += &event_frame(json, after));
            outcome.map(|()| (frames, cursor))
        };
        let (frames, cursor) = web::block(read).await??;
        self.cursor = cursor;
        Ok(frames)
    }

    /// The next frames, and the follower again unless they are the last.
    async fn next(mut self) -> Option<(String, Option<Self>)> {
        let node = self.shelf.node.clone();
        let mut is_caught_up = false;
        let last_sent = Instant::now();
        while !node.is_stopping() {
            let is_keep_alive_due = last_sent.elapsed() >= KEEP_ALIVE;
            let events = if let Err(refusal) = self.shelf.gate.confirm(&self.shelf.caller) {
                Err(refusal)
            } else if self.shelf.is_deleted() {
                Err(ApiError::new(Code::NotFound, "the stream has been deleted"))
            } else if is_caught_up && !is_keep_alive_due {
                Ok(String::new())
            } else {
                // Even with no rows of its own the cursor must move, or retention would pass it.
                self.fetch().await
            };
            match events {
                Ok(events) if !events.is_empty() => return Some((events, Some(self))),
                Err(error) if !error.may_pass() => {
                    return Some((format!("event: end\ndata: {}\n\n", serde_json::to_string(&error).ok()?), None));
                }
                _ if is_keep_alive_due => return Some((cursor_frame("keep-alive", &self.cursor), Some(self))),
                outcome => {
                    let has_grown = tokio::time::timeout(LOOK_AROUND, self.growth.wait()).await.is_ok();
                    is_caught_up = outcome.is_ok() && self.growth.is_told && !has_grown;
                }
            }
        }
        None
    }
}
