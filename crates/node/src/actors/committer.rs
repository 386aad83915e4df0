//! Commits what is published through the API. Requests that come during one commit share the next.
//! It also applies retention, on a log that does not do that itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_event::StreamId;
use surmise_log::{Operation, Position, Refusal, Retention, Topic, Transaction};
use tokio::sync::oneshot;

use super::{Post, Worker};
use crate::error::NodeError;
use crate::notes::Plan;
use crate::publish::Reservation;
use crate::shared::{Shared, now};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// A step takes no further request past this, so that large ones do not add up to a transaction that times out.
const MAX_STEP_BYTES: usize = 64 << 20;

pub(crate) struct Commit {
    pub(crate) transaction: Transaction,
    /// For the transaction's memory.
    pub(crate) reservation: Option<Arc<Reservation>>,
    /// It is dropped if the outcome is not known.
    pub(crate) reply: oneshot::Sender<Result<(), Refused>>,
}

/// None of the transaction was written.
pub(crate) struct Refused {
    pub(crate) refusal: Refusal,
    pub(crate) transaction: Transaction,
}

/// A request whose operations are in the transaction of this step.
struct UnderWay {
    operations: usize,
    _reservation: Option<Arc<Reservation>>,
    reply: oneshot::Sender<Result<(), Refused>>,
}

pub(crate) struct Committer {
    shared: Arc<Shared>,
    pub(crate) waiting: VecDeque<Commit>,
    under_way: Vec<UnderWay>,
    expired: Instant,
    bytes_since_expiry: u64,
}

impl Committer {
    /// For each source topic, the least offset that one of its streams has yet to read.
    fn unread(&self) -> Result<BTreeMap<Topic, u64>, NodeError> {
        let (log, mut unread) = (&self.shared.log, BTreeMap::new());
        for (position, plan) in self.shared.notes::<Plan>(Position::Plan) {
            let Position::Plan(id) = position else { continue };
            // This node may have yet to hear of it, or already have heard that it is gone.
            let original = self.shared.view.catalog.read().get(StreamId(id)).map_or(id, |source| source.original().0);
            for progress in plan.all_progress(log.board(), StreamId(id))? {
                let least = unread.entry(Topic::Source(original)).or_insert(u64::MAX);
                *least = progress.offset.min(*least);
            }
        }
        Ok(unread)
    }

    /// Applies `change` to each source's backlogs and the bytes that the transaction appends to that source.
    fn change_backlogs(&self, transaction: &Transaction, change: fn(u64, u64) -> u64) {
        for (topic, bytes) in transaction.iter().filter_map(Operation::appended) {
            if let Topic::Source(id) = topic {
                let mut stats = self.shared.streams.entry(StreamId(*id)).or_default();
                stats.backlogs.values_mut().for_each(|backlog| *backlog = change(*backlog, bytes as u64));
            }
        }
    }

    fn expire(&mut self) -> Result<(), NodeError> {
        let (Shared { log, settings, metrics, .. }, unread) = (&*self.shared, self.unread()?);
        let retention = Retention { before: now().minus(settings.retention).micros(), bytes: settings.retention_bytes };
        let retained = log.expire(retention, &|topic| unread.get(topic).copied().unwrap_or(u64::MAX))?;
        metrics.retained_bytes.set(retained as i64);
        (self.expired, self.bytes_since_expiry) = (Instant::now(), 0);
        Ok(())
    }
}

impl Worker for Committer {
    type Seat = ();

    fn recover(Post { shared, .. }: Post, (): ()) -> Result<Self, NodeError> {
        Ok(Self {
            shared,
            waiting: VecDeque::new(),
            under_way: Vec::new(),
            expired: Instant::now(),
            bytes_since_expiry: u64::MAX,
        })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let is_due = self.expired.elapsed() > EXPIRY_INTERVAL
            || self.bytes_since_expiry > self.shared.settings.retention_bytes / 16;
        if is_due && self.shared.log.cluster().is_none() {
            self.expire()?;
        }
        let mut all = Transaction::new();
        let mut keys = BTreeSet::new();
        let mut bytes = 0;
        // A transaction may have a key only once, so a repeat waits for the next step, which refuses it.
        let mut has_new_keys =
            |commit: &Commit| commit.transaction.iter().filter_map(Operation::receipt_key).all(|key| keys.insert(key));
        while let Some(Commit { transaction, reservation, reply }) =
            self.waiting.pop_front_if(|commit| bytes < MAX_STEP_BYTES && has_new_keys(commit))
        {
            bytes += transaction.iter().filter_map(Operation::appended).map(|(_, bytes)| bytes).sum::<usize>();
            self.under_way.push(UnderWay { operations: transaction.len(), _reservation: reservation, reply });
            all.extend(transaction);
        }
        self.bytes_since_expiry = self.bytes_since_expiry.saturating_add(bytes as u64);
        self.change_backlogs(&all, u64::saturating_add);
        Ok(all)
    }

    fn amend(&mut self, transaction: &mut Transaction, refusal: &Refusal) -> bool {
        let (count, mut all) = (self.under_way.len(), std::mem::take(transaction).into_iter());
        for request in std::mem::take(&mut self.under_way) {
            let own: Vec<_> = all.by_ref().take(request.operations).collect();
            if own.iter().any(|operation| refusal.applies_to(operation)) {
                self.change_backlogs(&own, u64::saturating_sub);
                _ = request.reply.send(Err(Refused { refusal: refusal.clone(), transaction: own }));
            } else {
                self.under_way.push(request);
                transaction.extend(own);
            }
        }
        self.under_way.len() < count
    }

    fn committed(&mut self) -> bool {
        self.under_way.drain(..).for_each(|request| _ = request.reply.send(Ok(())));
        !self.waiting.is_empty()
    }
}
