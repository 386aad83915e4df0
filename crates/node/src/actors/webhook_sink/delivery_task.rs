//! The task that posts one statement's rows in order, retrying each until it is delivered or given up.
//!
//! A method that returns `None` has found the statement deleted or the sink stopped, which ends the task.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use surmise_dataflow::{DeadLetter, DeadLetterReason, RecordOrigin};
use surmise_engine::Statement;
use surmise_log::{Fetched, Topic};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::request::{DeliveryFailure, post_row};
use super::{Uncommitted, WebhookProgress};
use crate::clock::now;
use crate::shared::Shared;
use crate::watcher::TopicWatcher;

const MAX_READ_BYTES: usize = 64 << 10;
/// The delays between the tries of one row. The retry timeout ends them, not a count.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();
/// How often the task checks a condition that sends it no notification.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A task with no rows reads this often. On Kafka all outboxes share a topic, so its offset must move on with other
/// statements' rows, or retention would pass it.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
/// The task pauses while the sink has more uncommitted dead letters than this.
const MAX_UNCOMMITTED_DEAD_LETTER_BYTES: usize = 8 << 20;
/// The retry timeout on a node whose settings allow no webhooks, for a statement made on a node whose settings did.
const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Delivers the rows of one statement's outbox. The webhook sink creates it and spawns `run`.
pub(super) struct DeliveryTask {
    shared: Arc<Shared>,
    statement: Arc<Statement>,
    progress: WebhookProgress,
    /// Where the task leaves its progress and dead letters for the sink to commit.
    uncommitted: Arc<Mutex<Uncommitted>>,
    /// Has the statement's latest definition that the sink knows of, and closes when the task is to end.
    changes: watch::Receiver<Arc<Statement>>,
    /// After a row has timed out, the rows before this offset have waited as long. They get only one try.
    overdue_before: u64,
    /// The cause, if an overdue row has failed too. The receiver is then taken to be down, and the remaining overdue
    /// rows become dead letters without a try.
    outage: Option<String>,
}

impl DeliveryTask {
    pub(super) fn new(
        shared: &Arc<Shared>,
        statement: &Arc<Statement>,
        progress: WebhookProgress,
        uncommitted: Arc<Mutex<Uncommitted>>,
        changes: watch::Receiver<Arc<Statement>>,
    ) -> Self {
        // The retry timeout starts again, since the time when no node was trying is not the receiver's fault.
        let progress = WebhookProgress { version: statement.version, failing: None, ..progress };
        Self {
            shared: shared.clone(),
            statement: statement.clone(),
            progress,
            uncommitted,
            changes,
            overdue_before: 0,
            outage: None,
        }
    }

    /// Delivers rows until the statement is deleted or the sink stops.
    pub(super) async fn run(mut self) -> Option<()> {
        let watcher = TopicWatcher::new(&*self.shared.log, &[Topic::Outbox(self.statement.id.0)]);
        loop {
            let fetched = self.read(self.progress.offset.unwrap_or(0)).await?;
            if self.progress.offset.is_some_and(|offset| offset < fetched.retained.start) {
                self.add_dead_letter(
                    DeadLetterReason::Lost,
                    "retention removed rows, if it had any, before its webhook had taken them",
                    &[],
                );
            }
            for record in fetched.records() {
                self.deliver(record.bytes, record.offset).await?;
                self.advance_to(record.offset + 1);
            }
            self.advance_to(fetched.next_offset.max(fetched.retained.start));
            if fetched.is_empty() {
                tokio::select! {
                    _ = timeout(POLL_INTERVAL, watcher.wait()) => {}
                    changed = self.changes.changed() => changed.ok()?,
                }
            }
        }
    }

    /// Reads the outbox from an offset, and retries until the log answers.
    async fn read(&self, from: u64) -> Option<Fetched> {
        loop {
            let log = self.shared.log.clone();
            let topic = Topic::Outbox(self.statement.id.0);
            self.changes.has_changed().ok()?;
            match spawn_blocking(move || log.read(&topic, from, MAX_READ_BYTES)).await {
                Ok(Ok(fetched)) => return Some(fetched),
                _ => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// Takes the statement's current definition, and waits while it is paused or its owner has lost access. Such a
    /// wait, or a new URL, clears the record of failures.
    async fn follow_catalog(&mut self) -> Option<()> {
        loop {
            self.changes.has_changed().ok()?;
            let current = self.shared.view.catalog.read().get(self.statement.id).cloned();
            let current = current.unwrap_or_else(|| self.changes.borrow().clone());
            let may_deliver = current.status.allows_delivery() && !self.shared.is_revoked(&current);
            if current.webhook() != self.statement.webhook() || !may_deliver {
                self.progress.failing = None;
                self.overdue_before = 0;
                self.outage = None;
            }
            self.statement = current;
            if may_deliver {
                return Some(());
            }
            self.report();
            if self.statement.status.allows_delivery() {
                // Access is lost, but the catalog does not say so yet. If the token comes back first, the catalog never
                // changes, so poll.
                sleep(RECHECK_INTERVAL).await;
            } else {
                self.changes.changed().await.ok()?;
            }
        }
    }

    /// Posts the row at this offset until it is delivered or becomes a dead letter.
    async fn deliver(&mut self, row: &[u8], offset: u64) -> Option<()> {
        let settings = self.shared.settings.webhooks.as_ref();
        let retry_timeout = settings
            .map_or(DEFAULT_RETRY_TIMEOUT, |settings| Duration::from_secs_f64(settings.retry_timeout.seconds()));
        let mut backoff = BACKOFF.build();
        let mut end_at_first_failure = None;
        while self.uncommitted.lock().dead_letters.byte_len() > MAX_UNCOMMITTED_DEAD_LETTER_BYTES {
            sleep(RECHECK_INTERVAL).await;
        }
        let cause = loop {
            self.follow_catalog().await?;
            let is_overdue = offset < self.overdue_before;
            if !is_overdue {
                self.outage = None;
            }
            if let Some(cause) = &self.outage {
                break cause.clone();
            }
            let Err(DeliveryFailure { cause, is_permanent, retry_after }) =
                post_row(&self.shared, &self.statement, row).await
            else {
                self.progress.delivered += 1;
                self.progress.failing = None;
                self.overdue_before = 0;
                return Some(());
            };
            if is_permanent || is_overdue {
                self.outage = (!is_permanent).then(|| cause.clone());
                break cause;
            }
            if end_at_first_failure.is_none() {
                tracing::warn!(statement = self.statement.name(), cause, "a webhook has failed");
                end_at_first_failure = Some(self.read(offset).await?.retained.end);
            }
            let since = self.progress.failing.as_ref().map_or_else(now, |(since, _)| *since);
            let time_left =
                retry_timeout.saturating_sub(Duration::from_secs_f64(now().since(since).seconds().max(0.0)));
            if time_left.is_zero() {
                self.overdue_before = end_at_first_failure.unwrap_or_default();
                break cause;
            }
            self.progress.failing = Some((since, cause));
            self.report();
            let delay = backoff.next().unwrap_or(time_left);
            // Jitter of a quarter either way keeps many statements from retrying at one moment. The jitter of `backon`
            // only adds, and could double the documented delays.
            let delay = delay.mul_f64(0.75 + fastrand::f64() / 2.0);
            let delay = delay.max(retry_after.unwrap_or_default()).min(time_left);
            // A change of the statement ends the wait early.
            if let Ok(changed) = timeout(delay, self.changes.changed()).await {
                changed.ok()?;
            }
        };
        self.progress.given_up += 1;
        self.progress.failing = None;
        self.add_dead_letter(DeadLetterReason::Undeliverable, &cause, row);
        Some(())
    }

    fn add_dead_letter(&self, reason: DeadLetterReason, cause: &str, record: &[u8]) {
        let stream = Some(&*self.statement);
        let received = now();
        let origin = RecordOrigin::Statement;
        self.uncommitted.lock().dead_letters.push(DeadLetter { stream, reason, cause, received, origin, record });
    }

    fn advance_to(&mut self, offset: u64) {
        if self.progress.offset.replace(offset) != Some(offset) {
            self.report();
        }
    }

    /// Leaves the task's progress for the sink's next commit.
    fn report(&self) {
        self.uncommitted.lock().progress.insert(self.statement.id, self.progress.clone());
    }
}
