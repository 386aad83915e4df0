//! The webhook sink, which delivers rows to webhooks.
//!
//! Each statement has a [`DeliveryTask`] that posts its rows in order, so no statement waits for another. The actor
//! commits each task's progress together with the dead letters of the rows that it gave up. After a restart, the tasks
//! continue from the committed progress.

mod delivery_task;
mod request;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::Arbiter;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{MetadataKey, Operation, Topic, Transaction};
use tokio::sync::watch;

use super::{ActorContext, Worker};
use crate::dead_letter::{DeadLetterReason, DeadLetters};
use crate::error::NodeError;
use crate::metadata;
use crate::shared::Shared;
use delivery_task::DeliveryTask;
pub(crate) use request::OUTCOMES;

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
        Self { progress: BTreeMap::new(), dead_letters: DeadLetters::new(&*shared.log) }
    }
}

/// The actor that starts and ends the delivery tasks, and commits what they have done.
pub(crate) struct WebhookSink {
    shared: Arc<Shared>,
    /// The tasks' own thread, which no commit blocks. It is started with the first task.
    thread: Option<Arbiter>,
    /// The catalog version that `tasks` was last updated to.
    catalog_version: Option<Version>,
    /// For each task, the channel that tells it its statement's version. Dropping the sender ends the task.
    tasks: BTreeMap<StreamId, watch::Sender<Version>>,
    uncommitted: Arc<Mutex<Uncommitted>>,
    /// The reasons of the dead letters in the current transaction, for the metrics.
    reasons: Vec<DeadLetterReason>,
}

impl WebhookSink {
    /// Starts, notifies and ends tasks to match the catalog. Returns the operations that remove the progress and
    /// outboxes of deleted statements.
    fn follow_catalog(&mut self) -> Result<Transaction, NodeError> {
        let shared = &self.shared;
        let mut removals = Transaction::new();
        let catalog = shared.view.catalog.read();
        if self.catalog_version.replace(catalog.version()) == Some(catalog.version()) {
            return Ok(removals);
        }
        for statement in catalog.webhooks() {
            if let Some(version_sender) = self.tasks.get(&statement.id) {
                version_sender
                    .send_if_modified(|version| std::mem::replace(version, statement.version) != statement.version);
                continue;
            }
            let progress = shared.metadata(MetadataKey::WebhookProgress(statement.id.0))?.unwrap_or_default();
            let (version_sender, changes) = watch::channel(statement.version);
            let task = DeliveryTask::new(shared, statement, progress, self.uncommitted.clone(), changes);
            self.thread.get_or_insert_with(Arbiter::new).spawn_fn(move || {
                actix::spawn(task.run());
            });
            self.tasks.insert(statement.id, version_sender);
        }
        // A statement that has only lost its webhook keeps its task and its offset, in case it gets another.
        self.tasks.retain(|&id, _| catalog.get(id).is_some());
        for (key, progress) in shared.all_metadata::<WebhookProgress>(MetadataKey::WebhookProgress) {
            // The version check matters because this node's catalog may be behind that of the sink's previous node.
            if let MetadataKey::WebhookProgress(id) = key
                && progress.version <= catalog.version()
                && catalog.get(StreamId(id)).is_none()
            {
                removals.extend([Operation::Clear(key), Operation::Delete(Topic::Outbox(id))]);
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
    type Args = ();

    fn recover(ActorContext { shared, .. }: ActorContext, (): ()) -> Result<Self, NodeError> {
        let uncommitted = Arc::new(Mutex::new(Uncommitted::empty(&shared)));
        Ok(Self {
            shared,
            thread: None,
            catalog_version: None,
            tasks: BTreeMap::new(),
            uncommitted,
            reasons: Vec::new(),
        })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let mut transaction = self.follow_catalog()?;
        let Uncommitted { progress, dead_letters } =
            std::mem::replace(&mut *self.uncommitted.lock(), Uncommitted::empty(&self.shared));
        if let Some(append) = dead_letters.finish(&mut self.reasons) {
            transaction.push(append);
        }
        let live = progress.iter().filter(|(id, _)| self.tasks.contains_key(id));
        transaction.extend(live.map(|(id, progress)| metadata::set(MetadataKey::WebhookProgress(id.0), progress)));
        Ok(transaction)
    }

    fn committed(&mut self) -> bool {
        self.shared.count_dead_letters(&std::mem::take(&mut self.reasons));
        false
    }
}
