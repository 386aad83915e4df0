//! Reads events, rows, dead letters or edge messages from the log for a client.
//!
//! A handler builds a [`PageSource`] and calls [`respond`], which answers with one page or with server-sent events.
//! Each reader pulls from the log at its own pace, so a slow reader delays nobody else.

use std::collections::VecDeque;
use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use serde::Deserialize;
use serde_json::value::RawValue;
use surmise_access::Caller;
use surmise_engine::Statement;
use surmise_event::{StableHasher, StreamId};
use surmise_log::Topic;
use surmise_node::{JsonViewer, Node};
use utoipa::IntoParams;

use crate::cursor::Cursor;
use crate::dead_letters::DeadLetterFilter;
use crate::wire::{ApiError, ErrorCode, RecordPage};
use crate::{Api, RequestGuard, sse};

const DEFAULT_LIMIT: usize = 1_000;
const MAX_LIMIT: usize = 100_000;
/// How much is fetched from the log at once.
const FETCH_BYTES: usize = 512 << 10;

/// The query parameters that say where a page begins and ends.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct PageQuery {
    /// The `next` of an earlier page. Without it, reading begins at the oldest retained record.
    pub(crate) after: Option<String>,
    /// In place of `after`: begin about this many records before the end. With 0, only new records are read.
    pub(crate) last: Option<usize>,
    /// A cursor to end at, such as the `next` of `last=0`. Not for server-sent events.
    pub(crate) until: Option<String>,
    /// The most records in the page: 1,000 by default. A page has at most 100,000, and about 32 MiB.
    pub(crate) limit: Option<usize>,
}

/// Turns the `limit` parameter into a number of records.
pub(crate) fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    match limit.unwrap_or(DEFAULT_LIMIT) {
        0 => Err(ApiError::new(ErrorCode::BadRequest, "limit must be at least 1")),
        limit => Ok(limit.min(MAX_LIMIT)),
    }
}

/// Where one read stops. It may pass `bytes` by one record.
#[derive(Clone, Copy)]
pub(crate) struct ReadLimit {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
}

impl ReadLimit {
    const NONE: Self = Self { records: usize::MAX, bytes: usize::MAX };
}

/// Which records a [`PageSource`] reads.
#[derive(Clone)]
pub(crate) enum PageContents {
    /// A statement's rows, or a stream's events.
    Records(Arc<Statement>),
    /// The dead letters that pass the filter.
    DeadLetters(DeadLetterFilter),
    /// The node's messages to a stream's edges. With an `edge` id, messages for other edges are skipped.
    Filters { stream: Arc<Statement>, edge: Option<String> },
}

/// One caller's view of a set of records. The methods that read the log block.
#[derive(Clone)]
pub(crate) struct PageSource {
    pub(crate) node: Arc<Node>,
    pub(crate) guard: Arc<RequestGuard>,
    pub(crate) caller: Caller,
    contents: PageContents,
    /// The cursor at which reading stops.
    until: Option<Cursor>,
}

/// The label of cursors into a stream's edge messages.
pub(crate) fn filters_cursor_label(stream: StreamId) -> String {
    format!("f{}", stream.0)
}

/// The part of an edge message that names its edge. A message without `edge` is for all edges.
#[derive(Deserialize)]
struct EdgeAddress {
    edge: Option<String>,
}

impl PageSource {
    pub(crate) fn new(api: &Api, caller: &Caller, contents: PageContents) -> Self {
        Self { node: api.node.clone(), guard: api.guard.clone(), caller: caller.clone(), contents, until: None }
    }

    /// Runs `work`, which reads the log, on a blocking thread. Rows come from this node's disk, so their readers do not
    /// queue behind those who wait for Kafka.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let is_on_disk = match &self.contents {
            _ if !self.node.has_user_topics() => true,
            PageContents::Records(statement) => statement.source().is_none(),
            PageContents::DeadLetters(_) => false,
            PageContents::Filters { .. } => true,
        };
        let this = self.clone();
        let work = move || work(this);
        if is_on_disk { web::block(work).await? } else { self.guard.limits.run_topic_read(work).await? }
    }

    /// Whether the statement that is being read has been deleted.
    pub(crate) fn is_deleted(&self) -> bool {
        match &self.contents {
            PageContents::Records(stream) | PageContents::Filters { stream, .. } => {
                self.node.catalog().get(stream.id).is_none()
            }
            PageContents::DeadLetters(_) => false,
        }
    }

    fn is_filtered_out(&self, record: &RawValue) -> bool {
        match &self.contents {
            PageContents::Filters { edge: Some(wanted), .. } => serde_json::from_str(record.get())
                .is_ok_and(|EdgeAddress { edge }| edge.is_some_and(|edge| edge != *wanted)),
            PageContents::DeadLetters(filter) => !filter.matches(record, &self.caller, &self.node),
            _ => false,
        }
    }

    /// The label of this source's cursors. On Kafka a stream can be given another topic, where the old offsets mean
    /// nothing, so the label includes a hash of the topic.
    pub(crate) fn label(&self) -> String {
        let statement = match &self.contents {
            PageContents::Records(statement) => statement,
            PageContents::DeadLetters(_) => return "d".to_owned(),
            PageContents::Filters { stream, .. } => return filters_cursor_label(stream.id),
        };
        match statement.source().filter(|_| self.node.has_user_topics()) {
            Some(source) => {
                format!("{}x{:x}", statement.id.0, StableHasher::default().text(&source.topic).finish() as u32)
            }
            None => statement.id.0.to_string(),
        }
    }

    /// The partitions to read, in the order of the offsets in a cursor.
    pub(crate) fn topics(&self) -> Result<Vec<Topic>, ApiError> {
        Ok(match &self.contents {
            PageContents::Records(statement) => self.node.topics_of(statement)?,
            PageContents::DeadLetters(_) => vec![Topic::DeadLetters],
            PageContents::Filters { stream, .. } => vec![Topic::Filters(stream.id.0)],
        })
    }

    /// Calls `on_record` with each record after `cursor`, and with the cursor after that record. It stops at `limit` or
    /// at the end of the log, and leaves `cursor` where the next read should begin.
    pub(crate) fn read(
        &self,
        cursor: &mut Cursor,
        limit: ReadLimit,
        mut on_record: impl FnMut(&RawValue, &Cursor),
    ) -> Result<(), ApiError> {
        let topics = self.topics()?;
        let mut count = 0;
        let mut bytes = 0;
        let first = cursor.first_partition(topics.len());
        // A stream's own topic may hold other formats, such as Avro, which the viewer converts to JSON.
        let mut viewer = match (&self.contents, topics.first()) {
            (PageContents::Records(stream), Some(Topic::User(..))) => Some(JsonViewer::new(&self.node, stream)),
            _ => None,
        };
        for (partition, topic) in topics.iter().enumerate().cycle().skip(first).take(topics.len()) {
            let end = self.until.as_ref().map_or(u64::MAX, |until| until.offset(partition).unwrap_or(0));
            while cursor.offset(partition).unwrap_or(0) < end {
                let fetched = self.node.read(topic, cursor.offset(partition).unwrap_or(0), FETCH_BYTES)?;
                cursor.check_retained(partition, &fetched.retained)?;
                if let Some(viewer) = &mut viewer {
                    viewer.prepare(&fetched)?;
                }
                for record in fetched.records().take_while(|record| record.offset < end) {
                    cursor.move_to(partition, record.offset + 1);
                    if record.is_tombstone || surmise_node::was_rejected(record) {
                        continue;
                    }
                    let text = viewer.as_mut().map_or(record.bytes, |viewer| viewer.json(record).unwrap_or_default());
                    let json = match serde_json::from_slice::<&RawValue>(text) {
                        Ok(json) if self.is_filtered_out(json) => continue,
                        Ok(json) if json.get().starts_with('{') => json,
                        // Anyone may write to a Kafka topic. A record that is not an event is listed as a dead letter.
                        _ if matches!(topic, Topic::User(..)) => continue,
                        _ => return Err(ApiError::new(ErrorCode::Unavailable, "a stored record is damaged")),
                    };
                    let is_letter = matches!(self.contents, PageContents::DeadLetters(_));
                    let redacted = is_letter.then(|| crate::dead_letters::redacted(json, &self.caller)).flatten();
                    on_record(redacted.as_deref().unwrap_or(json), cursor);
                    count += 1;
                    bytes += json.get().len();
                    if count == limit.records || bytes >= limit.bytes {
                        return Ok(());
                    }
                }
                cursor.move_to(partition, fetched.next_offset.min(end));
                if fetched.next_offset >= fetched.retained.end {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Finds the cursor that has about `count` records after it. An offset may hold another statement's row or nothing,
    /// so the search starts ever further back until it finds enough records.
    fn cursor_before_last(&self, count: usize) -> Result<Cursor, ApiError> {
        let retained_offsets = |topic: &Topic| Ok(self.node.read(topic, self.node.end_offset(topic)?, 1)?.retained);
        let retained: Vec<_> = self.topics()?.iter().map(retained_offsets).collect::<Result<_, ApiError>>()?;
        let mut lookback = count.div_ceil(retained.len().max(1)) as u64;
        loop {
            let mut cursor = Cursor::oldest(self.label());
            for (partition, offsets) in
                retained.iter().enumerate().filter(|(_, offsets)| offsets.end - offsets.start >= lookback)
            {
                cursor.move_to(partition, offsets.end - lookback);
            }
            // The cursors before each of the last `count` records, and the cursor after the last record.
            let mut cursors = VecDeque::from([cursor.clone()]);
            if count > 0 {
                self.read(&mut cursor, ReadLimit::NONE, |_, after| {
                    cursors.push_back(after.clone());
                    cursors.drain(..cursors.len().saturating_sub(count + 1));
                })?;
            }
            if cursors.len() > count || retained.iter().all(|offsets| offsets.end - offsets.start <= lookback) {
                return Ok(cursors.pop_front().unwrap_or(cursor));
            }
            lookback = lookback.saturating_mul(8);
        }
    }

    pub(crate) fn page(&self, mut cursor: Cursor, limit: ReadLimit) -> Result<RecordPage, ApiError> {
        let mut events = Vec::new();
        self.read(&mut cursor, limit, |json, _| events.push(json.to_owned()))?;
        Ok(RecordPage { events, next: cursor.to_string() })
    }
}

/// Answers with server-sent events if the request accepts them, and otherwise with one page.
pub(crate) async fn respond(
    page_source: PageSource,
    query: PageQuery,
    request: &HttpRequest,
) -> Result<HttpResponse, ApiError> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let wants_sse = header("accept").is_some_and(|accept| accept.to_ascii_lowercase().contains("text/event-stream"));
    // A browser that reconnects repeats the URL, so `Last-Event-ID` is newer than the query and overrides it.
    let last_event_id = header("last-event-id").filter(|id| wants_sse && !id.is_empty());
    let cursor = match (query.after.as_deref(), query.last) {
        (Some(_), Some(_)) => return Err(ApiError::new(ErrorCode::BadRequest, "give `after` or `last`, but not both")),
        (None, Some(count)) if last_event_id.is_none() => {
            page_source.run(move |page_source| page_source.cursor_before_last(count.min(MAX_LIMIT))).await?
        }
        (after, _) => Cursor::parse(last_event_id.or(after), page_source.label())?,
    };
    if wants_sse && query.until.is_some() {
        return Err(ApiError::new(ErrorCode::BadRequest, "`until` is for pages, and not for server-sent events"));
    } else if wants_sse {
        return sse::respond(page_source, cursor).await;
    }
    let until = query.until.filter(|until| !until.is_empty());
    let page_source = PageSource {
        until: until.map(|until| Cursor::parse(Some(&until), page_source.label())).transpose()?,
        ..page_source
    };
    let reservation = page_source.guard.limits.reserve_page();
    let limit = ReadLimit { records: page_size(query.limit)?, bytes: reservation.bytes() };
    Ok(reservation.respond(&page_source.run(move |page_source| page_source.page(cursor, limit)).await?))
}
