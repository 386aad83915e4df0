//! The committer, which writes what is published through the API. Requests that arrive during one commit share the
//! next. It also applies retention to an embedded log; Kafka does that itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_event::StreamId;
use surmise_log::{MetadataKey, Operation, Refusal, Retention, Topic, Transaction};
use tokio::sync::oneshot;

use super::{ActorContext, Worker};
use crate::error::NodeError;
use crate::metadata::SourcePlan;
use crate::publish::Reservation;
use crate::shared::{Shared, now};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// A step takes no further request once it has this many bytes, so that large requests do not add up to a transaction
/// that times out.
const MAX_STEP_BYTES: usize = 64 << 20;

/// A request to commit one transaction.
pub(crate) struct CommitRequest {
    pub(crate) transaction: Transaction,
    /// Keeps the transaction's memory counted until the commit ends.
    pub(crate) reservation: Option<Arc<Reservation>>,
    /// Dropped without a reply if the outcome is unknown.
    pub(crate) reply: oneshot::Sender<Result<(), Refused>>,
}

/// A transaction that the log refused, so that none of it was written.
pub(crate) struct Refused {
    pub(crate) refusal: Refusal,
    pub(crate) transaction: Transaction,
}

/// A request whose operations are in the transaction of this step.
struct InFlight {
    /// How many operations of the step's transaction belong to this request.
    operation_count: usize,
    _reservation: Option<Arc<Reservation>>,
    reply: oneshot::Sender<Result<(), Refused>>,
}

/// The actor that batches the API's transactions. Callers push to `waiting`, and get a reply after the commit.
pub(crate) struct Committer {
    shared: Arc<Shared>,
    pub(crate) waiting: VecDeque<CommitRequest>,
    /// The requests in the current transaction, in the order of their operations.
    in_flight: Vec<InFlight>,
    last_expiry: Instant,
    bytes_since_expiry: u64,
}

impl Committer {
    /// For each source topic, the min offset that one of its streams has yet to read. Retention keeps the records from
    /// there on.
    fn unread_offsets(&self) -> Result<BTreeMap<Topic, u64>, NodeError> {
        let log = &self.shared.log;
        let mut unread = BTreeMap::new();
        for (position, plan) in self.shared.all_metadata::<SourcePlan>(MetadataKey::SourcePlan) {
            let MetadataKey::SourcePlan(id) = position else { continue };
            // A replay reads its original's topic. The source may be missing from this node's catalog, if it is very
            // new or already deleted.
            let original = self.shared.view.catalog.read().get(StreamId(id)).map_or(id, |source| source.original().0);
            for progress in plan.all_progress(log.metadata(), StreamId(id))? {
                let min_offset = unread.entry(Topic::Source(original)).or_insert(u64::MAX);
                *min_offset = progress.offset.min(*min_offset);
            }
        }
        Ok(unread)
    }

    /// Replaces each backlog of a source with `change(backlog, bytes)`, for the bytes that the transaction appends to
    /// that source.
    fn change_backlogs(&self, transaction: &Transaction, change: fn(u64, u64) -> u64) {
        for (topic, bytes) in transaction.iter().filter_map(Operation::appended) {
            if let Topic::Source(id) = topic {
                let mut stats = self.shared.streams.entry(StreamId(*id)).or_default();
                for backlog in stats.backlogs.values_mut() {
                    *backlog = change(*backlog, bytes as u64);
                }
            }
        }
    }

    /// Removes the records that are past the retention limits.
    fn expire(&mut self) -> Result<(), NodeError> {
        let Shared { log, settings, metrics, .. } = &*self.shared;
        let unread = self.unread_offsets()?;
        let retention =
            Retention { before: now().minus(settings.retention).micros(), max_bytes: settings.retention_bytes };
        let retained = log.expire(retention, &|topic| unread.get(topic).copied().unwrap_or(u64::MAX))?;
        metrics.retained_bytes.set(retained as i64);
        self.last_expiry = Instant::now();
        self.bytes_since_expiry = 0;
        Ok(())
    }
}

impl Worker for Committer {
    type Args = ();

    fn recover(ActorContext { shared, .. }: ActorContext, (): ()) -> Result<Self, NodeError> {
        Ok(Self {
            shared,
            waiting: VecDeque::new(),
            in_flight: Vec::new(),
            last_expiry: Instant::now(),
            bytes_since_expiry: u64::MAX,
        })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let is_due = self.last_expiry.elapsed() > EXPIRY_INTERVAL
            || self.bytes_since_expiry > self.shared.settings.retention_bytes / 16;
        if is_due && self.shared.log.cluster().is_none() {
            self.expire()?;
        }
        let mut combined = Transaction::new();
        let mut keys = BTreeSet::new();
        let mut bytes = 0;
        // A transaction may hold an idempotency key only once, so a repeat waits for the next step, where the log
        // refuses it.
        let mut has_new_keys = |commit: &CommitRequest| {
            commit.transaction.iter().filter_map(Operation::receipt_key).all(|key| keys.insert(key))
        };
        while let Some(CommitRequest { transaction, reservation, reply }) =
            self.waiting.pop_front_if(|commit| bytes < MAX_STEP_BYTES && has_new_keys(commit))
        {
            bytes += transaction.iter().filter_map(Operation::appended).map(|(_, bytes)| bytes).sum::<usize>();
            self.in_flight.push(InFlight { operation_count: transaction.len(), _reservation: reservation, reply });
            combined.extend(transaction);
        }
        self.bytes_since_expiry = self.bytes_since_expiry.saturating_add(bytes as u64);
        self.change_backlogs(&combined, u64::saturating_add);
        Ok(combined)
    }

    fn remove_refused(&mut self, transaction: &mut Transaction, refusal: &Refusal) -> bool {
        let count = self.in_flight.len();
        let mut combined = std::mem::take(transaction).into_iter();
        for request in std::mem::take(&mut self.in_flight) {
            let operations: Vec<_> = combined.by_ref().take(request.operation_count).collect();
            if operations.iter().any(|operation| refusal.applies_to(operation)) {
                self.change_backlogs(&operations, u64::saturating_sub);
                _ = request.reply.send(Err(Refused { refusal: refusal.clone(), transaction: operations }));
            } else {
                self.in_flight.push(request);
                transaction.extend(operations);
            }
        }
        self.in_flight.len() < count
    }

    fn committed(&mut self) -> bool {
        for request in self.in_flight.drain(..) {
            _ = request.reply.send(Ok(()));
        }
        !self.waiting.is_empty()
    }
}
