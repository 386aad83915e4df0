//! What the actors and the API have in common. The log is the truth; all of this is a view that speeds them up.
//! No reference into a `DashMap` outlives the statement that takes it, since two at once can deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use actix::{Addr, Recipient};
use dashmap::DashMap;
use parking_lot::{Mutex, RwLock};
use surmise_engine::{Catalog, Cell, Grid, Overrun};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Batch, Log, Topic, Transaction};
use tokio::sync::{oneshot, watch};

use crate::actors::Wake;
use crate::actors::committer::{Commit, Committer};
use crate::dead_letter::Reason;
use crate::error::NodeError;
use crate::history::History;
use crate::metrics::Metrics;
use crate::settings::Settings;

/// The wall clock, which the engine is only ever told of.
pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Its counts start again with the process.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StreamStats {
    /// For a source: the offset that the dispatcher has committed, and the bytes that lie beyond it.
    pub(crate) dispatched: u64,
    pub(crate) backlog_bytes: u64,
    pub(crate) mark: Option<Timestamp>,
    pub(crate) dead_letters: u64,
    pub(crate) null_keys: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CellProgress {
    /// Whether it has been through all that it had committed before it last started.
    pub(crate) is_recovered: bool,
    pub(crate) offset: u64,
    pub(crate) waiting_events: usize,
    /// Where it would start from, were its newest snapshot damaged.
    pub(crate) oldest_needed: (u64, Version),
}

pub(crate) struct Mailboxes {
    pub(crate) committer: Addr<Committer>,
    pub(crate) dispatcher: Recipient<Wake>,
    pub(crate) cells: Vec<(Cell, Recipient<Wake>)>,
}

pub(crate) struct Shared {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) settings: Settings,
    pub(crate) grid: Grid,
    pub(crate) metrics: Metrics,
    pub(crate) mailboxes: OnceLock<Mailboxes>,
    pub(crate) catalog: RwLock<Catalog>,
    pub(crate) history: Mutex<History>,
    /// The catalog version that events are now dispatched under. `None` until the dispatcher has started.
    pub(crate) dispatched_version: watch::Sender<Option<Version>>,
    /// Sources whose events are being made durable.
    pub(crate) committing_sources: Mutex<Vec<StreamId>>,
    /// Sources that have had events since the dispatcher last looked.
    pub(crate) written_sources: Mutex<BTreeSet<StreamId>>,
    /// Sources that are not being read, each with the slower one that it waits for.
    pub(crate) held_up: Mutex<BTreeMap<StreamId, StreamId>>,
    pub(crate) cells: Mutex<Vec<CellProgress>>,
    pub(crate) streams: DashMap<StreamId, StreamStats>,
    /// Each with a catalog version at which it was so. A later definition is not suspended.
    pub(crate) suspended: DashMap<StreamId, (Version, Overrun)>,
    /// Readers that wait for a topic to grow.
    pub(crate) watched: DashMap<Topic, watch::Sender<()>>,
    /// The actors that have failed and not yet worked again, and why.
    pub(crate) faults: Mutex<BTreeMap<String, String>>,
    pub(crate) is_stopping: AtomicBool,
}

impl Shared {
    pub(crate) fn new(log: Arc<dyn Log>, settings: Settings, grid: Grid) -> Self {
        Self {
            log,
            settings,
            grid,
            metrics: Metrics::new(),
            mailboxes: OnceLock::new(),
            catalog: RwLock::default(),
            history: Mutex::new(History::starting_with(Arc::default())),
            dispatched_version: watch::Sender::new(None),
            committing_sources: Mutex::default(),
            written_sources: Mutex::default(),
            held_up: Mutex::default(),
            cells: Mutex::new(grid.cells().map(|_| CellProgress::default()).collect()),
            streams: DashMap::new(),
            suspended: DashMap::new(),
            watched: DashMap::new(),
            faults: Mutex::default(),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// Returns once the transaction is durable.
    pub(crate) async fn commit(&self, transaction: Transaction) -> Result<(), NodeError> {
        let (reply, outcome) = oneshot::channel();
        // If the message is not delivered, its sender is dropped, and that is the error.
        _ = self.mailboxes.wait().committer.send(Commit { transaction, reply }).await;
        outcome.await.unwrap_or_else(|_| Err("it is shutting down".to_owned())).map_err(NodeError::Unavailable)
    }

    /// Tells those who read a topic that it has grown. A full mailbox already has a call to look.
    pub(crate) fn announce(&self, topic: Topic, added: &Batch) {
        let mailboxes = self.mailboxes.wait();
        match topic {
            Topic::Source(id) => {
                self.streams.entry(StreamId(id)).or_default().backlog_bytes +=
                    added.iter().map(|event| event.len() as u64).sum::<u64>();
                self.written_sources.lock().insert(StreamId(id));
                _ = mailboxes.dispatcher.try_send(Wake);
            }
            Topic::Row(row) => {
                mailboxes.cells.iter().filter(|(cell, _)| cell.row == row).for_each(|(_, cell)| _ = cell.try_send(Wake))
            }
            Topic::Catalog | Topic::Output(_) | Topic::DeadLetters | Topic::Snapshots(_) => {}
        }
        if let Some(readers) = self.watched.get(&topic) {
            readers.send_replace(());
        }
    }

    pub(crate) fn count_dead_letters(&self, stream: StreamId, reasons: &[Reason]) {
        for reason in reasons {
            self.metrics.dead_letters.with_label_values(&[reason.label()]).inc();
        }
        self.streams.entry(stream).or_default().dead_letters += reasons.len() as u64;
    }

    pub(crate) fn count_null_keys(&self, stream: StreamId, count: u64) {
        self.metrics.null_keys.inc_by(count);
        self.streams.entry(stream).or_default().null_keys += count;
    }

    /// Records how an actor's last piece of work went.
    pub(crate) fn report(&self, actor: &str, fault: Option<String>) {
        let mut faults = self.faults.lock();
        match fault {
            Some(fault) => {
                tracing::error!(actor, fault, "failed");
                faults.insert(actor.to_owned(), fault);
            }
            None if faults.remove(actor).is_some() => tracing::info!(actor, "works again"),
            None => {}
        }
    }
}
