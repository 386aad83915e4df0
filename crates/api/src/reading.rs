//! Reads a topic for a client, as a page or as server-sent events.
//! Each reader pulls from the log at its own pace, so a slow one holds up nobody.

use std::collections::VecDeque;
use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use serde::Deserialize;
use serde_json::value::RawValue;
use surmise_access::Caller;
use surmise_engine::Statement;
use surmise_event::{StableHasher, StreamId};
use surmise_log::Topic;
use surmise_node::{Node, Viewer};
use utoipa::IntoParams;

use crate::cursor::Cursor;
use crate::dead_letters::Choice;
use crate::error::{ApiError, Code};
use crate::wire::Page;
use crate::{Api, Gate, following};

const USUAL_LIMIT: usize = 1_000;
const MOST_LIMIT: usize = 100_000;
const BYTES_IN_A_READ: usize = 512 << 10;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Paging {
    /// The `next` of an earlier page. Without it, the oldest that is kept comes first.
    pub(crate) after: Option<String>,
    /// In place of `after`: begin about so many before the end. With 0, only what is new comes.
    pub(crate) last: Option<usize>,
    /// A cursor to end at, such as the `next` of `last=0`. Not for server-sent events.
    pub(crate) until: Option<String>,
    /// 1,000 by default. A page has at most 100,000, and about 32 MiB.
    pub(crate) limit: Option<usize>,
}

pub(crate) fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    match limit.unwrap_or(USUAL_LIMIT) {
        0 => Err(ApiError::new(Code::BadRequest, "limit must be at least 1")),
        limit => Ok(limit.min(MOST_LIMIT)),
    }
}

#[derive(Clone)]
pub(crate) enum Contents {
    /// A statement's rows, or a stream's events.
    Records(Arc<Statement>),
    DeadLetters(Choice),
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
    pub(crate) gate: Arc<Gate>,
    pub(crate) caller: Caller,
    contents: Contents,
    /// Nothing after it is read.
    until: Option<Cursor>,
}

pub(crate) fn label_of_filters(stream: StreamId) -> String {
    format!("f{}", stream.0)
}

#[derive(Deserialize)]
struct Addressed {
    edge: Option<String>,
}

impl Shelf {
    pub(crate) fn new(api: &Api, caller: &Caller, contents: Contents) -> Self {
        Self { node: api.node.clone(), gate: api.gate.clone(), caller: caller.clone(), contents, until: None }
    }

    pub(crate) fn is_deleted(&self) -> bool {
        match &self.contents {
            Contents::Records(stream) | Contents::Filters { stream, .. } => {
                self.node.catalog().get(stream.id).is_none()
            }
            Contents::DeadLetters(_) => false,
        }
    }

    fn passes_over(&self, record: &RawValue) -> bool {
        match &self.contents {
            Contents::Filters { edge: Some(wanted), .. } => serde_json::from_str(record.get())
                .is_ok_and(|Addressed { edge }| edge.is_some_and(|edge| edge != *wanted)),
            Contents::DeadLetters(choice) => !choice.has(record, &self.caller, &self.node),
            _ => false,
        }
    }

    /// What its cursors begin with. On Kafka a stream can be given another topic.
    pub(crate) fn label(&self) -> String {
        let statement = match &self.contents {
            Contents::Records(statement) => statement,
            Contents::DeadLetters(_) => return "d".to_owned(),
            Contents::Filters { stream, .. } => return label_of_filters(stream.id),
        };
        match statement.source().filter(|_| self.node.is_in_cluster()) {
            Some(source) => {
                format!("{}x{:x}", statement.id.0, StableHasher::default().text(&source.topic).finish() as u32)
            }
            None => statement.id.0.to_string(),
        }
    }

    pub(crate) fn topics(&self) -> Result<Vec<Topic>, ApiError> {
        Ok(match &self.contents {
            Contents::Records(statement) => self.node.topics_of(statement)?,
            Contents::DeadLetters(_) => vec![Topic::DeadLetters],
            Contents::Filters { stream, .. } => vec![Topic::Filters(stream.id.0)],
        })
    }

    /// Hands over up to so many records or about so many bytes, each with the cursor after it, and leaves the cursor where to go on from.
    pub(crate) fn read(
        &self,
        cursor: &mut Cursor,
        (limit, most_bytes): (usize, usize),
        mut take: impl FnMut(&RawValue, &Cursor),
    ) -> Result<(), ApiError> {
        let (topics, mut count, mut bytes) = (self.topics()?, 0, 0);
        let first = cursor.first_of(topics.len());
        let mut viewer = match (&self.contents, topics.first()) {
            (Contents::Records(stream), Some(Topic::Named(..))) => Some(Viewer::new(&self.node, stream)),
            _ => None,
        };
        for (partition, topic) in topics.iter().enumerate().cycle().skip(first).take(topics.len()) {
            let end = self.until.as_ref().map_or(u64::MAX, |until| until.offset(partition).unwrap_or(0));
            while cursor.offset(partition).unwrap_or(0) < end {
                let fetched = self.node.read(topic, cursor.offset(partition).unwrap_or(0), BYTES_IN_A_READ)?;
                cursor.check(partition, &fetched.kept)?;
                if let Some(viewer) = &mut viewer {
                    viewer.prepare(&fetched)?;
                }
                for record in fetched.records().take_while(|record| record.offset < end) {
                    cursor.move_to(partition, record.offset + 1);
                    let text = viewer.as_mut().map_or(record.bytes, |viewer| viewer.json(record).unwrap_or_default());
                    let json = match serde_json::from_slice::<&RawValue>(text) {
                        Ok(json) if self.passes_over(json) => continue,
                        Ok(json) if json.get().starts_with('{') => json,
                        // Anyone may write to a Kafka topic. What is no event is among the dead letters.
                        _ if matches!(topic, Topic::Named(..)) => continue,
                        _ => return Err(ApiError::new(Code::Unavailable, "a stored record is damaged")),
                    };
                    take(json, cursor);
                    (count, bytes) = (count + 1, bytes + json.get().len());
                    if count == limit || bytes >= most_bytes {
                        return Ok(());
                    }
                }
                cursor.move_to(partition, fetched.next.min(end));
                if fetched.next >= fetched.kept.end {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Offsets may hold other statements' rows, or nothing, so it looks further and further back.
    fn before_last(&self, count: usize) -> Result<Cursor, ApiError> {
        let kept = |topic: &Topic| Ok(self.node.read(topic, self.node.end_of(topic)?, 1)?.kept);
        let kept: Vec<_> = self.topics()?.iter().map(kept).collect::<Result<_, ApiError>>()?;
        let mut back = count.div_ceil(kept.len().max(1)) as u64;
        loop {
            let mut cursor = Cursor::parse(None, self.label())?;
            for (partition, kept) in kept.iter().enumerate().filter(|(_, kept)| kept.end - kept.start >= back) {
                cursor.move_to(partition, kept.end - back);
            }
            let mut places = VecDeque::from([cursor.clone()]);
            if count > 0 {
                self.read(&mut cursor, (usize::MAX, usize::MAX), |_, after| {
                    places.push_back(after.clone());
                    places.drain(..places.len().saturating_sub(count + 1));
                })?;
            }
            if places.len() > count || kept.iter().all(|kept| kept.end - kept.start <= back) {
                return Ok(places.pop_front().unwrap_or(cursor));
            }
            back = back.saturating_mul(8);
        }
    }

    pub(crate) fn page(&self, mut cursor: Cursor, limit: (usize, usize)) -> Result<Page, ApiError> {
        let mut events = Vec::new();
        self.read(&mut cursor, limit, |json, _| events.push(json.to_owned()))?;
        Ok(Page { events, next: cursor.to_string() })
    }
}

pub(crate) async fn respond(shelf: Shelf, paging: Paging, request: &HttpRequest) -> Result<HttpResponse, ApiError> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let follows = header("accept").is_some_and(|accept| accept.to_ascii_lowercase().contains("text/event-stream"));
    // A browser that reconnects repeats the address, so the header is the newer of the two.
    let resumed = header("last-event-id").filter(|id| follows && !id.is_empty());
    let cursor = match (paging.after.as_deref(), paging.last) {
        (Some(_), Some(_)) => return Err(ApiError::new(Code::BadRequest, "give `after` or `last`, but not both")),
        (None, Some(count)) if resumed.is_none() => {
            let shelf = shelf.clone();
            web::block(move || shelf.before_last(count.min(MOST_LIMIT))).await??
        }
        (after, _) => Cursor::parse(resumed.or(after), shelf.label())?,
    };
    if follows && paging.until.is_some() {
        return Err(ApiError::new(Code::BadRequest, "`until` is for pages, and not for server-sent events"));
    } else if follows {
        return following::respond(shelf, cursor).await;
    }
    let until = paging.until.filter(|until| !until.is_empty());
    let shelf = Shelf { until: until.map(|until| Cursor::parse(Some(&until), shelf.label())).transpose()?, ..shelf };
    let share = shelf.gate.rations.page();
    let limit = (page_size(paging.limit)?, share.bytes());
    Ok(share.answer(&web::block(move || shelf.page(cursor, limit)).await??))
}
