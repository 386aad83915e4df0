//! The webhook sink, which delivers rows to webhooks.
//!
//! Each statement has a [`DeliveryTask`] that posts its rows in order, so no statement waits for another. The actor
//! commits each task's progress together with the dead letters of the rows that it gave up. After a restart, the tasks
//! continue from the committed progress.

mod delivery_task;
mod request;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::Arbiter;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use surmise_dataflow::{DeadLetterReason, DeadLetters, Io, NodeError, Now, Table, Worker};
use surmise_engine::Statement;
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Operation, Topic, Transaction};
use tokio::sync::watch;

use crate::shared::Shared;
use delivery_task::DeliveryTask;

pub(crate) const WEBHOOK_PROGRESS: Table<StreamId, WebhookProgress> = Table::new(12);
/// The least time between two commits, so that a busy webhook does not load the brokers.
const COMMIT_INTERVAL: Duration = Duration::from_millis(50);
/// A deleted statement's task goes on for this long, to deliver the rows of the events that the statement finishes.
const DELETION_GRACE: Duration = Duration::from_secs(2);

/// How far one statement's webhook has come. The metadata store keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WebhookProgress {
    /// A catalog version in which the statement existed.
    version: Version,
    /// The rows before this offset of the statement's outbox are delivered or given up. `None` before the first read.
    offset: Option<u64>,
    pub delivered: u64,
    pub given_up: u64,
    /// If the current row is being retried: when it first failed, and the cause of the latest failure.
    pub failing: Option<(Timestamp, String)>,
}

/// What the tasks have done since the last commit.
struct Uncommitted {
    progress: BTreeMap<StreamId, WebhookProgress>,
    dead_letters: DeadLetters,
}

impl Uncommitted {
    fn empty(shared: &Shared) -> Self {
        Self { progress: BTreeMap::new(), dead_letters: DeadLetters::new(shared.log.capabilities()) }
    }
}

/// The actor that starts and ends the delivery tasks, and commits what they have done.
pub(crate) struct WebhookSink {
    shared: Arc<Shared>,
    /// The tasks' own thread, which no commit blocks. It is started with the first task.
    thread: Option<Arbiter>,
    /// The catalog version that `tasks` was last updated to.
    catalog_version: Option<Version>,
    /// For each task, the channel that gives it its statement's definitions. Dropping the sender ends the task.
    tasks: BTreeMap<StreamId, watch::Sender<Arc<Statement>>>,
    /// When the statement of each task that is to end was found deleted.
    deleted: BTreeMap<StreamId, Instant>,
    uncommitted: Arc<Mutex<Uncommitted>>,
    /// The reasons of the dead letters in the current transaction, for the metrics.
    reasons: Vec<DeadLetterReason>,
    last_commit: Option<Instant>,
}

impl WebhookSink {
    /// Starts, notifies and ends tasks to match the catalog. Returns the operations that remove the progress and
    /// outboxes of deleted statements.
    fn follow_catalog(&mut self, now: Now) -> Result<Transaction, NodeError> {
        let shared = &self.shared;
        let mut removals = Transaction::new();
        let catalog = shared.view.catalog.read();
        let ended = self.deleted.extract_if(.., |_, since| now.since(*since) >= DELETION_GRACE);
        let ended_count = ended.filter_map(|(id, _)| self.tasks.remove(&id)).count();
        if self.catalog_version.replace(catalog.version()) == Some(catalog.version()) && ended_count == 0 {
            return Ok(removals);
        }
        // A statement that has only lost its webhook keeps its task and its offset, in case it gets another.
        for (&id, definitions) in &self.tasks {
            match catalog.get(id) {
                Some(new) => {
                    _ = definitions.send_if_modified(|old| !Arc::ptr_eq(&std::mem::replace(old, new.clone()), new))
                }
                None => _ = self.deleted.entry(id).or_insert(now.steady),
            }
        }
        for statement in catalog.webhooks() {
            if self.tasks.contains_key(&statement.id) {
                continue;
            }
            let progress = WEBHOOK_PROGRESS.get(shared.metadata(), statement.id)?.unwrap_or_default();
            let (definitions, changes) = watch::channel(statement.clone());
            let task = DeliveryTask::new(shared, statement, progress, self.uncommitted.clone(), changes);
            self.thread.get_or_insert_with(Arbiter::new).spawn_fn(move || {
                actix::spawn(task.run());
            });
            self.tasks.insert(statement.id, definitions);
        }
        for (id, progress) in WEBHOOK_PROGRESS.all(shared.metadata()) {
            // The version check matters because this node's catalog may be behind that of the sink's previous node.
            if progress.version <= catalog.version() && catalog.get(id).is_none() && !self.tasks.contains_key(&id) {
                removals.extend([WEBHOOK_PROGRESS.clear(id), Operation::Delete(Topic::Outbox(id.0))]);
            }
        }
        Ok(removals)
    }
}

impl Drop for WebhookSink {
    fn drop(&mut self) {
        if let Some(thread) = &self.thread {
            thread.stop();
        }
    }
}

impl Worker for WebhookSink {
    type Args = Arc<Shared>;
    type Recovery = ();

    fn recover(shared: &Arc<Shared>, (): &mut (), _: Now, _: &mut Io) -> Result<Option<Self>, NodeError> {
        Ok(Some(Self {
            shared: shared.clone(),
            thread: None,
            catalog_version: None,
            tasks: BTreeMap::new(),
            deleted: BTreeMap::new(),
            uncommitted: Arc::new(Mutex::new(Uncommitted::empty(shared))),
            reasons: Vec::new(),
            last_commit: None,
        }))
    }

    fn step(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError> {
        if io.is_committing() || !(io.is_stopping() || now.is_past(self.last_commit, COMMIT_INTERVAL)) {
            return Ok(());
        }
        let mut transaction = self.follow_catalog(now)?;
        let Uncommitted { progress, dead_letters } =
            std::mem::replace(&mut *self.uncommitted.lock(), Uncommitted::empty(&self.shared));
        if let Some(append) = dead_letters.finish(&mut self.reasons) {
            transaction.push(append);
        }
        let live = progress.iter().filter(|(id, _)| self.tasks.contains_key(id));
        for (id, progress) in live {
            transaction.push(WEBHOOK_PROGRESS.set(*id, progress));
            // An outbox that has a topic to itself then holds only the rows that wait, which retention spares.
            let delivered = progress.offset.filter(|_| self.shared.log.capabilities().output_partitions.is_none());
            transaction.extend(delivered.map(|offset| Operation::Trim(Topic::Outbox(id.0), offset)));
        }
        if !transaction.is_empty() {
            self.last_commit = Some(now.steady);
        }
        io.commit(transaction);
        Ok(())
    }

    fn committed(&mut self, _: Now, _: &mut Io) {
        self.shared.count_dead_letters(&std::mem::take(&mut self.reasons));
    }
}
