//! The only writer to the log. Transactions that arrive while one is being synced share the next sync.
//! It also applies retention.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use surmise_event::StreamId;
use surmise_log::{Operation, Retention, Topic, Transaction};
use tokio::sync::oneshot;

use crate::shared::{Shared, now};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Commit {
    pub(crate) transaction: Transaction,
    pub(crate) reply: oneshot::Sender<Result<(), String>>,
}

impl Message for Commit {
    type Result = ();
}

pub(crate) struct Committer {
    shared: Arc<Shared>,
    pending: Vec<Commit>,
    bytes_since_expiry: u64,
}

impl Committer {
    pub(crate) fn start(shared: &Arc<Shared>, arbiter: &Arbiter) -> Addr<Self> {
        let shared = shared.clone();
        Supervisor::start_in_arbiter(&arbiter.handle(), move |_| Self {
            shared,
            pending: Vec::new(),
            bytes_since_expiry: 0,
        })
    }

    fn flush(&mut self) {
        let (transactions, replies): (Vec<_>, Vec<_>) =
            self.pending.drain(..).map(|commit| (commit.transaction, commit.reply)).unzip();
        // Said before the commit's time is read, so that no silence can carry a mark past that time.
        let sources = transactions.iter().flatten().filter_map(|operation| match operation {
            Operation::Append(Topic::Source(id), _) => Some(StreamId(*id)),
            _ => None,
        });
        *self.shared.committing_sources.lock() = sources.collect();
        let timer = self.shared.metrics.commit_duration.start_timer();
        let outcome = self.shared.log.commit(&transactions, now().micros()).map_err(|error| error.to_string());
        let seconds = timer.stop_and_record();
        tracing::trace!(transactions = transactions.len(), seconds, "committed");
        self.shared.report("committer", outcome.clone().err());
        // Also after an error, since the records may be there all the same.
        for operation in transactions.iter().flatten() {
            if let Operation::Append(topic, batch) = operation {
                self.bytes_since_expiry += batch.byte_len() as u64;
                self.shared.announce(*topic, batch);
            }
        }
        self.shared.committing_sources.lock().clear();
        replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
        if self.bytes_since_expiry > self.shared.settings.retention_bytes / 16 {
            self.expire();
        }
    }

    fn expire(&mut self) {
        let Shared { log, settings, streams, catalog, .. } = &*self.shared;
        let unread = |topic| match topic {
            Topic::Source(id) if catalog.read().get(StreamId(id)).is_some() => {
                streams.get(&StreamId(id)).map_or(0, |stats| stats.dispatched)
            }
            _ => u64::MAX,
        };
        let retention = Retention { before: now().minus(settings.retention).micros(), bytes: settings.retention_bytes };
        let retained = log.expire(retention, &unread).map(|bytes| self.shared.metrics.retained_bytes.set(bytes as i64));
        self.shared.report("committer", retained.err().map(|error| error.to_string()));
        self.bytes_since_expiry = 0;
    }
}

impl Actor for Committer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(EXPIRY_INTERVAL, |committer, _| {
            committer.expire();
            committer.shared.watched.retain(|_, readers| readers.receiver_count() > 0);
        });
    }
}

impl Supervised for Committer {}

impl Handler<Commit> for Committer {
    type Result = ();

    fn handle(&mut self, commit: Commit, context: &mut Context<Self>) {
        // A spawned future runs once the mailbox is empty.
        if self.pending.is_empty() {
            context.spawn(fut::ready(()).map(|(), committer: &mut Self, _| committer.flush()));
        }
        self.pending.push(commit);
    }
}
