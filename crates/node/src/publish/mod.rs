//! Publishes the body of a request: all of it or none, within a memory budget, and at most once for each idempotency
//! key. A handler calls [`Publication::read`] to decode the body, and then [`Node::publish`] to commit it.

mod backlog;
mod body;
mod budget;
mod classifier;
mod completion;
mod entries;
mod idempotency;
mod partitioner;
mod staging;
mod timeliness;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde::{Deserialize, Serialize};
use surmise_dataflow::{DeadLetterReason, NodeError, Refused, ReplayAddress};
use surmise_engine::Statement;
use surmise_event::default_if_absent;
use surmise_log::{ConnectionState, LogError, Transaction};
use tokio::time::{Instant, sleep};

use crate::node::Node;
use crate::published_watermarks::PublishedWatermarks;
pub use budget::BodyBudget;
pub(crate) use budget::Reservation;
use classifier::{Classified, Classifier};
pub use idempotency::IdempotencyKey;
use idempotency::{EarlierRequest, KeyedRequest};
pub(crate) use partitioner::Partitioner;
use staging::Staging;

/// A body with more bad records than this is refused whole: it is probably the wrong file, and would flood the dead
/// letters.
pub const MAX_BAD_RECORDS: usize = 10_000;
/// How long a request waits for an earlier one with its key. Kafka aborts a dead node's transaction within 25 seconds.
const KEY_TIMEOUT: Duration = Duration::from_secs(30);
/// The delays between tries of a request whose key is contended. The jitter keeps two nodes that have aborted each
/// other's transactions from colliding again.
const KEY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(3))
    .with_max_delay(Duration::from_millis(375))
    .with_jitter()
    .without_max_times();

/// The format of a body, as its request's headers declare it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BodyFormat {
    Csv,
    /// One object, an array of them, or JSON Lines.
    Json,
    /// The body is read as JSON if it starts with `{` or `[`, and otherwise as CSV.
    Unknown,
    /// The body is the data of one CloudEvent, whose attributes are these names and values.
    CloudEventData(Vec<(Vec<u8>, Vec<u8>)>),
}

/// A record of a body that became a dead letter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BadRecord {
    pub line: u64,
    pub cause: String,
}

/// The result of a publish request. Idempotency receipts store it, so it is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PublishOutcome {
    pub accepted: u64,
    /// How many records became dead letters.
    pub rejected: usize,
    /// The first few rejected records.
    pub errors: Vec<BadRecord>,
    /// Things in the body that decode, but are likely to be mistakes.
    pub warnings: Vec<String>,
    /// How many events are known to be late.
    #[serde(deserialize_with = "default_if_absent")]
    pub late: u64,
    /// How many events are dated ahead of the clock.
    #[serde(deserialize_with = "default_if_absent")]
    pub ahead: u64,
}

/// Why a publish request failed as a whole.
#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error("{0}")]
    Unreadable(String),
    /// Holds the first bad record.
    #[error("more than {MAX_BAD_RECORDS} records are bad, so none was taken; the first, at line {}: {}", .0.line, .0.cause)]
    TooManyBadRecords(BadRecord),
    #[error("the body unpacks to more than the limit of {0} bytes")]
    UnpacksTooLarge(usize),
    #[error("as events and dead letters in JSON, the body takes more than the limit of {0} bytes")]
    ExpandsTooMuch(usize),
    #[error("this node holds too many requests already")]
    NoMemory,
    #[error("events of this stream are arriving faster than they can be processed")]
    Overloaded,
    #[error("this Idempotency-Key was used with another body")]
    KeyReused,
    #[error("an earlier request with this Idempotency-Key is still under way")]
    KeyInProgress,
    #[error(transparent)]
    Node(#[from] NodeError),
}

/// A body that has been read and checked, and is ready to be published.
pub struct Publication {
    outcome: PublishOutcome,
    /// `None` if an earlier request with the same key has been stored, so that nothing is left to write.
    pending_write: Option<PendingWrite>,
}

/// The transaction that a publication has to commit.
struct PendingWrite {
    source: Arc<Statement>,
    /// `None` if the request has no idempotency key.
    keyed: Option<KeyedRequest>,
    transaction: Transaction,
    reservation: Arc<Reservation>,
    /// The reason of each dead letter, for the metrics.
    reasons: Vec<DeadLetterReason>,
    watermarks: PublishedWatermarks,
}

impl Publication {
    /// Unpacks and decodes a body into events and dead letters. The call takes CPU time, and writes nothing.
    /// `address` is given if the events are corrected copies of dead letters.
    pub fn read(
        node: &Node,
        source: &Arc<Statement>,
        format: &BodyFormat,
        body: &[u8],
        budget: &BodyBudget,
        key: Option<IdempotencyKey>,
        address: Option<ReplayAddress>,
    ) -> Result<Self, PublishError> {
        let log = &*node.shared.log;
        let mut reservation = Reservation::new(budget, &node.shared.resources);
        let text = body::unpack(body, budget.max_body_bytes, &mut reservation)?;
        let keyed = key.map(|key| KeyedRequest::new(key, format, &text));
        // This comes before decoding, since the stream may have been replaced by one that the body does not fit.
        if let Some(keyed) = &keyed
            && let EarlierRequest::Stored(outcome) = keyed.earlier_request(log)?
        {
            return Ok(Self { outcome, pending_write: None });
        }
        if let Some(file) = surmise_dataflow::schema_file(source) {
            let cause = format!("this stream's records have the schema {}, so they are published to Kafka", file.path);
            return Err(PublishError::Unreadable(cause));
        }
        let addressed = address.as_ref().map_or(Some(source.clone()), |address| node.addressed_stream(address, source));
        let Some(addressed) = addressed else {
            let cause = format!("the header Surmise-Replay is not of a dead letter of `{}`", source.name());
            return Err(PublishError::Unreadable(cause));
        };
        let staging = Staging::new(log, budget, reservation);
        let mut classifier = Classifier::new(&node.shared, source, &addressed, address, staging);
        let remarks = body::classify_all(&text, format, &mut classifier)?;
        drop(text);
        let Classified { staging: Staging { mut transaction, reservation, .. }, reasons, watermarks, outcome } =
            classifier.finish(remarks)?;
        // The receipt is sent first, so that its node reads it back while the events are on their way.
        if let Some(keyed) = &keyed {
            transaction.insert(0, keyed.receipt(&outcome));
        }
        let pending_write = PendingWrite {
            source: source.clone(),
            keyed,
            transaction,
            reservation: reservation.into(),
            reasons,
            watermarks,
        };
        Ok(Self { outcome, pending_write: Some(pending_write) })
    }
}

impl Node {
    /// Returns once the events and the dead letters are durable. A request that repeats a key stores nothing, and
    /// gets the outcome of the first.
    pub async fn publish(&self, publication: Publication) -> Result<PublishOutcome, PublishError> {
        let Publication { outcome, pending_write } = publication;
        let Some(PendingWrite { source, keyed, mut transaction, reservation, reasons, watermarks }) = pending_write
        else {
            return Ok(outcome);
        };
        let shared = &*self.shared;
        self.await_barrier(source.version).await?;
        let deadline = Instant::now() + KEY_TIMEOUT;
        let mut backoff = KEY_BACKOFF.build();
        loop {
            let timeout_error =
                match keyed.as_ref().map_or(Ok(EarlierRequest::None), |keyed| keyed.earlier_request(&*shared.log))? {
                    EarlierRequest::Stored(first) => return Ok(first),
                    EarlierRequest::Unknown(timeout_error) => timeout_error,
                    EarlierRequest::None => match self.try_commit(transaction, Some(reservation.clone())).await? {
                        Ok(()) => break,
                        Err(Refused { refusal, transaction: returned }) if refusal.concerns_receipts() => {
                            transaction = returned;
                            NodeError::Unavailable(refusal.to_string()).into()
                        }
                        Err(Refused { refusal, .. }) => return Err(NodeError::Log(LogError::Refused(refusal)).into()),
                    },
                };
            if let ConnectionState::Down(cause) = shared.log.connection_state() {
                return Err(NodeError::Unavailable(cause).into());
            }
            match backoff.next() {
                Some(delay) if Instant::now() <= deadline && !self.is_stopping() => sleep(delay).await,
                _ => return Err(timeout_error),
            }
        }
        shared.metrics.events_published.inc_by(outcome.accepted);
        shared.count_dead_letters(&reasons);
        let mut stats = shared.streams.entry(source.id).or_default();
        stats.rejected += reasons.len() as u64;
        stats.published.raise_to(watermarks);
        drop((stats, reservation));
        self.await_tables(&source).await;
        Ok(outcome)
    }
}
