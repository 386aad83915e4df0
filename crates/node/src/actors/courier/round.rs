//! The task that posts one statement's rows, each until it is taken or given up.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use surmise_engine::Statement;
use surmise_event::Version;
use surmise_log::{Fetched, Topic};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::post::{Failure, post};
use super::{News, Progress};
use crate::dead_letter::{DeadLetter, Reason, Whence};
use crate::reading::Growth;
use crate::shared::{Shared, now};

const BYTES_IN_A_READ: usize = 64 << 10;
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// On Kafka, its place must move on with other statements' rows, or retention would pass it.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);
/// With this much still to be committed, it makes no more dead letters.
const MOST_LETTER_BYTES: usize = 8 << 20;
/// For a node whose settings allow no webhook, though another's did.
const USUAL_PATIENCE: Duration = Duration::from_secs(15 * 60);

pub(super) struct Round {
    shared: Arc<Shared>,
    statement: Arc<Statement>,
    progress: Progress,
    news: Arc<Mutex<News>>,
    changes: watch::Receiver<Version>,
    /// After a row has been given up for lack of an answer: the offset before which the rows have waited as long.
    overdue_before: u64,
    /// The next of those has failed too, so it was not the row's fault, and the rest are not tried.
    outage: Option<String>,
}

impl Round {
    pub(super) fn new(
        shared: &Arc<Shared>,
        statement: &Arc<Statement>,
        progress: Progress,
        news: Arc<Mutex<News>>,
        changes: watch::Receiver<Version>,
    ) -> Self {
        // No receiver is to blame for the time that no node tried it.
        let progress = Progress { version: statement.version, failing: None, ..progress };
        Self {
            shared: shared.clone(),
            statement: statement.clone(),
            progress,
            news,
            changes,
            overdue_before: 0,
            outage: None,
        }
    }

    /// Ends when the statement is deleted.
    pub(super) async fn run(mut self) -> Option<()> {
        let growth = Growth::of(&*self.shared.log, &[Topic::Outbox(self.statement.id.0)]);
        loop {
            let fetched = self.read(self.progress.offset.unwrap_or(0)).await?;
            if self.progress.offset.is_some_and(|offset| offset < fetched.kept.start) {
                self.give_up(
                    Reason::Lost,
                    "retention removed rows, if it had any, before its webhook had taken them",
                    &[],
                );
            }
            for record in fetched.records() {
                self.deliver(record.bytes, record.offset).await?;
                self.move_to(record.offset + 1);
            }
            self.move_to(fetched.next.max(fetched.kept.start));
            if fetched.is_empty() {
                tokio::select! {
                    _ = timeout(LOOK_INTERVAL, growth.wait()) => {}
                    changed = self.changes.changed() => changed.ok()?,
                }
            }
        }
    }

    async fn read(&self, from: u64) -> Option<Fetched> {
        loop {
            let (log, topic) = (self.shared.log.clone(), Topic::Outbox(self.statement.id.0));
            self.changes.has_changed().ok()?;
            match spawn_blocking(move || log.read(&topic, from, BYTES_IN_A_READ)).await {
                Ok(Ok(fetched)) => return Some(fetched),
                _ => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// Waits while the statement is paused, or its owner has lost access. After that, or with another URL, it has a clean record.
    async fn follow_catalog(&mut self) -> Option<()> {
        loop {
            let present = self.shared.view.catalog.read().get(self.statement.id)?.clone();
            let may_deliver = present.status.allows_delivery() && !self.shared.is_revoked(&present);
            if present.webhook() != self.statement.webhook() || !may_deliver {
                (self.progress.failing, self.overdue_before, self.outage) = (None, 0, None);
            }
            self.statement = present;
            if may_deliver {
                return Some(());
            }
            self.report();
            if self.statement.status.allows_delivery() {
                // Either the catalog is about to suspend it, or the token comes back first and nothing changes there.
                sleep(FIRST_WAIT).await;
            } else {
                self.changes.changed().await.ok()?;
            }
        }
    }

    async fn deliver(&mut self, row: &[u8], offset: u64) -> Option<()> {
        let settings = self.shared.settings.webhooks.as_ref();
        let patience = settings.map_or(USUAL_PATIENCE, |settings| Duration::from_secs_f64(settings.patience.seconds()));
        let (mut wait, mut waiting_before) = (FIRST_WAIT, None);
        while self.news.lock().dead_letters.byte_len() > MOST_LETTER_BYTES {
            sleep(FIRST_WAIT).await;
        }
        let cause = loop {
            self.follow_catalog().await?;
            let is_overdue = offset < self.overdue_before;
            if let Some(cause) = self.outage.take().filter(|_| is_overdue) {
                break self.outage.insert(cause).clone();
            }
            let Err(Failure { cause, is_final, retry_after }) = post(&self.shared, &self.statement, row).await else {
                (self.progress.delivered, self.progress.failing, self.overdue_before) =
                    (self.progress.delivered + 1, None, 0);
                return Some(());
            };
            if is_final || is_overdue {
                self.outage = (!is_final).then(|| cause.clone());
                break cause;
            }
            if waiting_before.is_none() {
                tracing::warn!(statement = self.statement.name(), cause, "a webhook has failed");
                waiting_before = Some(self.read(offset).await?.kept.end);
            }
            let since = self.progress.failing.as_ref().map_or_else(now, |(since, _)| *since);
            let left = patience.saturating_sub(Duration::from_secs_f64(now().since(since).seconds().max(0.0)));
            if left.is_zero() {
                self.overdue_before = waiting_before.unwrap_or_default();
                break cause;
            }
            self.progress.failing = Some((since, cause));
            self.report();
            // The spread keeps many statements from coming back at one moment.
            let pause = retry_after.unwrap_or_default().max(wait.mul_f64(0.75 + fastrand::f64() / 2.0)).min(left);
            wait = (2 * wait).min(LONGEST_WAIT);
            timeout(pause, self.changes.changed()).await.unwrap_or(Ok(())).ok()?;
        };
        (self.progress.given_up, self.progress.failing) = (self.progress.given_up + 1, None);
        self.give_up(Reason::Undeliverable, &cause, row);
        Some(())
    }

    fn give_up(&self, reason: Reason, cause: &str, record: &[u8]) {
        let (stream, received, origin) = (Some(&*self.statement), now(), Whence::Statement);
        self.news.lock().dead_letters.push(DeadLetter { stream, reason, cause, received, origin, record });
    }

    fn move_to(&mut self, offset: u64) {
        if self.progress.offset.replace(offset) != Some(offset) {
            self.report();
        }
    }

    fn report(&self) {
        self.news.lock().progress.insert(self.statement.id, self.progress.clone());
    }
}
