//! The committer, which writes what is published through the API. Requests that arrive during one commit share the
//! next. It also applies retention to a log that is on the node's own disk.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use surmise_dataflow::{Io, NodeError, Now, Refused, Worker};
use surmise_event::StreamId;
use surmise_log::{LogError, Operation, Topic, Transaction};
use tokio::sync::oneshot;

use super::retention::Retainer;
use crate::shared::Shared;

/// A step takes no further request once it has this many bytes, so that large requests do not add up to a transaction
/// that times out.
const MAX_STEP_BYTES: usize = 64 << 20;

/// A request to commit one transaction.
pub(crate) struct CommitRequest {
    pub(crate) transaction: Transaction,
    /// Keeps the transaction's memory counted until the commit ends.
    pub(crate) reservation: Option<Arc<dyn Send + Sync>>,
    /// Dropped without a reply if the outcome is unknown.
    pub(crate) reply: oneshot::Sender<Result<(), Refused>>,
}

/// A request whose operations are in the transaction of this step.
struct InFlight {
    /// How many operations of the step's transaction belong to this request.
    operation_count: usize,
    _reservation: Option<Arc<dyn Send + Sync>>,
    reply: oneshot::Sender<Result<(), Refused>>,
}

/// The actor that batches the API's transactions. Callers push to `waiting`, and get a reply after the commit.
pub(crate) struct Committer {
    shared: Arc<Shared>,
    pub(crate) waiting: VecDeque<CommitRequest>,
    /// The requests in the current transaction, in the order of their operations.
    in_flight: Vec<InFlight>,
    retainer: Retainer,
}

impl Committer {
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

    /// Commits the operations of the requests in flight. Requests with none are done at once.
    fn commit(&mut self, transaction: Transaction, now: Now, io: &mut Io) {
        io.commit(transaction);
        if !io.is_committing() {
            self.committed(now, io);
        }
    }
}

impl Worker for Committer {
    type Args = Arc<Shared>;
    type Recovery = ();

    fn recover(shared: &Arc<Shared>, (): &mut (), _: Now, _: &mut Io) -> Result<Option<Self>, NodeError> {
        Ok(Some(Self {
            shared: shared.clone(),
            waiting: VecDeque::new(),
            in_flight: Vec::new(),
            retainer: Retainer::default(),
        }))
    }

    fn step(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError> {
        // Publishes wait for an expiry, which may be what makes room for them.
        if io.is_committing() || self.retainer.expire(&self.shared, now, io)? {
            return Ok(());
        }
        if let Some(compaction) = self.retainer.compact(&self.shared, now, io)? {
            io.commit(vec![compaction]);
            return Ok(());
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
        self.retainer.bytes_since_expiry = self.retainer.bytes_since_expiry.saturating_add(bytes as u64);
        self.change_backlogs(&combined, u64::saturating_add);
        self.commit(combined, now, io);
        Ok(())
    }

    fn refused(&mut self, Refused { refusal, transaction }: Refused, now: Now, io: &mut Io) -> Result<(), NodeError> {
        let count = self.in_flight.len();
        let mut combined = transaction.into_iter();
        let mut rest = Transaction::new();
        for request in std::mem::take(&mut self.in_flight) {
            let operations: Vec<_> = combined.by_ref().take(request.operation_count).collect();
            if operations.iter().any(|operation| refusal.applies_to(operation)) {
                self.change_backlogs(&operations, u64::saturating_sub);
                _ = request.reply.send(Err(Refused { refusal: refusal.clone(), transaction: operations }));
            } else {
                self.in_flight.push(request);
                rest.extend(operations);
            }
        }
        if self.in_flight.len() == count {
            return Err(LogError::Refused(refusal).into());
        }
        self.commit(rest, now, io);
        Ok(())
    }

    fn committed(&mut self, _: Now, _: &mut Io) {
        for request in self.in_flight.drain(..) {
            _ = request.reply.send(Ok(()));
        }
    }
}
