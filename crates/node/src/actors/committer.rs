//! The committer, which writes what is published through the API. Requests that arrive during one commit share the
//! next. It also applies retention to a log that is on the node's own disk.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_dataflow::{Io, NodeError, Now, Pending, Refused, SOURCE_PLANS, Worker};
use surmise_event::StreamId;
use surmise_log::{LogError, Operation, Retention, Topic, Transaction};
use tokio::sync::oneshot;

use crate::shared::Shared;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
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
    expiry: Option<Pending<()>>,
    last_expiry: Option<Instant>,
    bytes_since_expiry: u64,
}

impl Committer {
    /// For each source topic, the min offset that one of its streams has yet to read. Retention keeps the records from
    /// there on.
    fn unread_offsets(&self) -> Result<BTreeMap<Topic, u64>, NodeError> {
        let log = &self.shared.log;
        let mut unread = BTreeMap::new();
        for (id, plan) in SOURCE_PLANS.all(log.metadata()) {
            // A replay reads its original's topic. The source may be missing from this node's catalog, if it is very
            // new or already deleted.
            let original = self.shared.view.catalog.read().get(id).map_or(id, |source| source.original());
            for progress in plan.all_progress(log.metadata(), id)? {
                let min_offset = unread.entry(Topic::Source(original.0)).or_insert(u64::MAX);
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

    /// Commits the operations of the requests in flight. Requests with none are done at once.
    fn commit(&mut self, transaction: Transaction, now: Now, io: &mut Io) {
        io.commit(transaction);
        if !io.is_committing() {
            self.committed(now, io);
        }
    }

    /// Removes the records that are past the retention limits, if that is due. Returns whether it is under way.
    fn expire(&mut self, now: Now, io: &mut Io) -> Result<bool, NodeError> {
        if let Some(expiry) = self.expiry.take_if(|expiry| expiry.is_answered()) {
            expiry.get().transpose()?;
            self.last_expiry = Some(now.steady);
        }
        let settings = &self.shared.settings;
        let is_due =
            now.is_past(self.last_expiry, EXPIRY_INTERVAL) || self.bytes_since_expiry > settings.retention_bytes / 16;
        if is_due && self.expiry.is_none() && self.shared.log.capabilities().is_on_local_disk {
            let unread = self.unread_offsets()?;
            let before = now.wall.minus(settings.retention).micros();
            let retention = Retention { before, max_bytes: settings.retention_bytes };
            let shared = self.shared.clone();
            self.bytes_since_expiry = 0;
            self.expiry = Some(io.ask(move |_| {
                let retained = shared.log.expire(retention, &|topic| unread.get(topic).copied().unwrap_or(u64::MAX))?;
                shared.metrics.retained_bytes.set(retained as i64);
                Ok(())
            }));
        }
        Ok(self.expiry.is_some())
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
            expiry: None,
            last_expiry: None,
            bytes_since_expiry: 0,
        }))
    }

    fn step(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError> {
        // Publishes wait for an expiry, which may be what makes room for them.
        if io.is_committing() || self.expire(now, io)? {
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
        self.bytes_since_expiry = self.bytes_since_expiry.saturating_add(bytes as u64);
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
