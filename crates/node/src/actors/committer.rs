//! Commits what is published through the API. Requests that come during one commit share the next.
//! It also applies retention, on a log that does not do that itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_event::StreamId;
use surmise_log::{LogError, Operation, Position, Refusal, Retention, Topic, Transaction};
use tokio::sync::oneshot;

use super::{Post, Worker};
use crate::error::NodeError;
use crate::notes::Plan;
use crate::shared::{Shared, now};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Commit {
    pub(crate) transaction: Transaction,
    /// It is dropped if the outcome is not known.
    pub(crate) reply: oneshot::Sender<Result<(), NodeError>>,
}

pub(crate) struct Committer {
    shared: Arc<Shared>,
    pub(crate) waiting: Vec<Commit>,
    /// The requests of this step, each with how many of its operations are theirs.
    under_way: Vec<(usize, oneshot::Sender<Result<(), NodeError>>)>,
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
            waiting: Vec::new(),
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
        for Commit { transaction, reply } in self.waiting.drain(..) {
            self.under_way.push((transaction.len(), reply));
            all.extend(transaction);
        }
        for operation in &all {
            if let Operation::Append(topic, batch) = operation {
                self.bytes_since_expiry = self.bytes_since_expiry.saturating_add(batch.byte_len() as u64);
                if let Topic::Source(id) = topic {
                    let mut stats = self.shared.streams.entry(StreamId(*id)).or_default();
                    stats.backlogs.values_mut().for_each(|bytes| *bytes += batch.byte_len() as u64);
                }
            }
        }
        Ok(all)
    }

    fn amend(&mut self, transaction: &mut Transaction, refusal: &Refusal) -> bool {
        let (count, mut all) = (self.under_way.len(), std::mem::take(transaction).into_iter());
        for (length, reply) in std::mem::take(&mut self.under_way) {
            let own: Vec<_> = all.by_ref().take(length).collect();
            if own
                .iter()
                .any(|operation| matches!(operation, Operation::Append(Topic::Named(name, _), batch) | Operation::Export(name, batch) if *name == refusal.topic && batch.iter().any(|event| refusal.covers(event))))
            {
                _ = reply.send(Err(LogError::Refused(refusal.clone()).into()));
            } else {
                self.under_way.push((length, reply));
                transaction.extend(own);
            }
        }
        self.under_way.len() < count
    }

    fn committed(&mut self) -> bool {
        self.under_way.drain(..).for_each(|(_, reply)| _ = reply.send(Ok(())));
        false
    }
}
