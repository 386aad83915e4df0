//! Sends a client the records after its cursor, and then new records as they come, as server-sent events.
//!
//! Each event's id is the cursor after it, so a client that reconnects misses and repeats nothing.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use actix_web::HttpResponse;
use actix_web::web::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::value::RawValue;
use surmise_node::TopicWatcher;
use tokio::sync::OwnedSemaphorePermit;

use crate::cursor::Cursor;
use crate::paging::{PageSource, ReadLimit};
use crate::wire::{ApiError, ErrorCode};

/// The most that is sent at once. It bounds the memory that a stalled client holds.
const PUSH_LIMIT: ReadLimit = ReadLimit { records: 2_000, bytes: 256 << 10 };
/// How soon a waiting reader notices that its stream or its token is gone, that the node is stopping, or that a topic
/// has grown for which the log sends no notifications.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// Opens the event stream. The first read comes before the headers, so that a bad cursor gets an error status.
pub(crate) async fn respond(page_source: PageSource, cursor: Cursor) -> Result<HttpResponse, ApiError> {
    let permit = page_source.guard.limits.acquire_stream(&page_source.caller)?;
    let growth = page_source.run(|page_source| Ok(page_source.node.watch(&page_source.topics()?))).await?;
    let mut sse = SseStream { page_source, cursor, growth, _permit: permit };
    let start = sse.cursor.clone();
    let events = sse.fetch().await?;
    let first = cursor_frame("connected", if events.is_empty() { &sse.cursor } else { &start }) + &events;
    let later = stream::unfold(Some(sse), async |sse| sse?.next().await);
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header(("Cache-Control", "no-cache"))
        // Without this, nginx holds events back until its buffer is full.
        .insert_header(("X-Accel-Buffering", "no"))
        .streaming(stream::iter([first]).chain(later).map(|frames| Ok::<_, Infallible>(Bytes::from(frames)))))
}

/// A frame with an id and no data. It tells an `EventSource` where to reconnect, and raises no message event.
fn cursor_frame(comment: &str, cursor: &Cursor) -> String {
    format!(": {comment}\nid: {cursor}\n\n")
}

fn event_frame(json: &RawValue, after: &Cursor) -> String {
    // A line break would end the field. In valid JSON it can only be whitespace, so a space can replace it.
    format!("id: {after}\ndata: {}\n\n", json.get().replace(['\r', '\n'], " "))
}

/// The state of one client's event stream.
struct SseStream {
    page_source: PageSource,
    cursor: Cursor,
    /// Signals that the topics have new records.
    growth: TopicWatcher,
    /// Counts the stream against the caller's limit of open streams.
    _permit: Option<OwnedSemaphorePermit>,
}

impl SseStream {
    /// Returns the frames of the records after the cursor, and advances the cursor.
    async fn fetch(&mut self) -> Result<String, ApiError> {
        let mut cursor = self.cursor.clone();
        let read = move |page_source: PageSource| {
            let mut frames = String::new();
            let outcome = page_source.read(&mut cursor, PUSH_LIMIT, |json, after| frames += &event_frame(json, after));
            outcome.map(|()| (frames, cursor))
        };
        let (frames, cursor) = self.page_source.run(read).await?;
        self.cursor = cursor;
        Ok(frames)
    }

    /// Waits for the next frames, and returns them with `self`, or without it if they end the stream. Returns `None`
    /// when the node is stopping.
    async fn next(mut self) -> Option<(String, Option<Self>)> {
        let node = self.page_source.node.clone();
        let mut is_caught_up = false;
        let last_sent = Instant::now();
        while !node.is_stopping() {
            let is_keep_alive_due = last_sent.elapsed() >= KEEP_ALIVE_INTERVAL;
            let events = if let Err(refusal) = self.page_source.guard.check_token(&self.page_source.caller) {
                Err(refusal)
            } else if self.page_source.is_deleted() {
                Err(ApiError::new(ErrorCode::NotFound, "the stream has been deleted"))
            } else if is_caught_up && !is_keep_alive_due {
                Ok(String::new())
            } else {
                // The cursor must advance even while the statement gives no rows, or retention would overtake it.
                self.fetch().await
            };
            match events {
                Ok(events) if !events.is_empty() => return Some((events, Some(self))),
                Err(error) if !error.is_retryable() => {
                    return Some((format!("event: end\ndata: {}\n\n", serde_json::to_string(&error).ok()?), None));
                }
                _ if is_keep_alive_due => return Some((cursor_frame("keep-alive", &self.cursor), Some(self))),
                outcome => {
                    let has_grown = tokio::time::timeout(POLL_INTERVAL, self.growth.wait()).await.is_ok();
                    is_caught_up = outcome.is_ok() && self.growth.is_notified && !has_grown;
                }
            }
        }
        None
    }
}
