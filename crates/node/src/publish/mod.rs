//! Publishes the body of a request: all of it or none, within a budget of memory, and at most once for a key.

mod body;
mod budget;
mod idempotency;
mod sorter;
mod staging;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use surmise_engine::Statement;
use surmise_log::{Link, LogError, Transaction};
use tokio::time::{Instant, sleep};

use crate::actors::committer::Refused;
use crate::dead_letter::Reason;
use crate::error::NodeError;
use crate::node::Node;
pub use budget::BodyBudget;
pub(crate) use budget::Reservation;
pub use idempotency::IdempotencyKey;
use idempotency::{Earlier, KeyedRequest};
use sorter::{Sorted, Sorter};
use staging::Staging;

/// A body with more is refused whole: it is the wrong file, and would flood the dead letters.
const MOST_BAD_RECORDS: usize = 10_000;
/// How long a request waits for an earlier one with its key. Kafka aborts a dead node's transaction within 25 seconds.
const KEY_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_BACKOFF: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BodyFormat {
    Csv,
    /// One object, an array of them, or JSON Lines.
    Json,
    /// JSON if it starts with `{` or `[`, and else CSV.
    Unknown,
    /// The data of one CloudEvent that has these attributes.
    CloudEventData(Vec<(Vec<u8>, Vec<u8>)>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BadRecord {
    pub line: u64,
    pub cause: String,
}

/// What became of a body. It is stored in receipts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PublishOutcome {
    pub accepted: u64,
    /// The records that became dead letters.
    pub rejected: usize,
    /// The first few of those.
    pub errors: Vec<BadRecord>,
    /// What decodes, but is likely to be a mistake.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error("{0}")]
    Unreadable(String),
    #[error("more than {MOST_BAD_RECORDS} records are bad, so none was taken; the first, at line {}: {}", .0.line, .0.cause)]
    MostlyBad(BadRecord),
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
    /// `None` if an earlier request with its key has been stored.
    unstored: Option<Unstored>,
}

struct Unstored {
    source: Arc<Statement>,
    keyed: Option<KeyedRequest>,
    transaction: Transaction,
    reservation: Arc<Reservation>,
    /// One for each dead letter.
    reasons: Vec<Reason>,
}

impl Publication {
    pub fn read(
        node: &Node,
        source: &Arc<Statement>,
        format: &BodyFormat,
        body: &[u8],
        budget: &BodyBudget,
        key: Option<IdempotencyKey>,
    ) -> Result<Self, PublishError> {
        let log = &*node.shared.log;
        let mut reservation = Reservation::new(budget);
        let text = body::unpack(body, budget.max_body_bytes, &mut reservation)?;
        let keyed = key.map(|key| KeyedRequest::new(key, format, &text));
        // This comes before decoding, since the stream may have been replaced by one that the body does not fit.
        if let Some(keyed) = &keyed
            && let Earlier::Stored(outcome) = keyed.earlier(log)?
        {
            return Ok(Self { outcome, unstored: None });
        }
        if let Some(file) = crate::payloads::schema_file(source) {
            let cause = format!("this stream's records have the schema {}, so they are published to Kafka", file.path);
            return Err(PublishError::Unreadable(cause));
        }
        let mut sorter = Sorter::new(log, source, Staging::new(log, budget, reservation));
        let remarks = body::sort(&text, format, &mut sorter)?;
        drop(text);
        let Sorted { staging: Staging { mut transaction, reservation, .. }, reasons, outcome } =
            sorter.finish(remarks)?;
        // The receipt is sent first, so that its node reads it back while the events are on their way.
        transaction.splice(..0, keyed.as_ref().map(|keyed| keyed.receipt(&outcome)));
        let unstored =
            Unstored { source: source.clone(), keyed, transaction, reservation: reservation.into(), reasons };
        Ok(Self { outcome, unstored: Some(unstored) })
    }
}

impl Node {
    /// Returns once the events and the dead letters are durable. A request that repeats a key stores nothing, and
    /// gets the outcome of the first.
    pub async fn publish(&self, publication: Publication) -> Result<PublishOutcome, PublishError> {
        let Publication { outcome, unstored } = publication;
        let Some(Unstored { source, keyed, mut transaction, reservation, reasons }) = unstored else {
            return Ok(outcome);
        };
        let shared = &*self.shared;
        self.await_cut(source.version).await?;
        let deadline = Instant::now() + KEY_TIMEOUT;
        let mut backoff = MIN_BACKOFF;
        loop {
            let obstacle = match keyed.as_ref().map_or(Ok(Earlier::None), |keyed| keyed.earlier(&*shared.log))? {
                Earlier::Stored(first) => return Ok(first),
                Earlier::Unknown(obstacle) => obstacle,
                Earlier::None => match self.try_commit(transaction, Some(reservation.clone())).await? {
                    Ok(()) => break,
                    Err(Refused { refusal, transaction: returned }) if refusal.is_of_receipts() => {
                        transaction = returned;
                        NodeError::Unavailable(refusal.to_string()).into()
                    }
                    Err(Refused { refusal, .. }) => return Err(NodeError::Log(LogError::Refused(refusal)).into()),
                },
            };
            if let Link::Down(cause) = shared.log.link() {
                return Err(NodeError::Unavailable(cause).into());
            } else if Instant::now() > deadline || self.is_stopping() {
                return Err(obstacle);
            }
            // Random, so that nodes which have aborted each other's transactions do not meet again.
            sleep(backoff.mul_f32(0.5 + fastrand::f32())).await;
            backoff = MAX_BACKOFF.min(2 * backoff);
        }
        shared.metrics.events_published.inc_by(outcome.accepted);
        shared.count_dead_letters(&reasons);
        if !reasons.is_empty() {
            shared.streams.entry(source.id).or_default().rejected += reasons.len() as u64;
        }
        Ok(outcome)
    }
}
