//! The state that one node's actors and its API share. The log is the source of truth, and this state only caches it.
//!
//! No reference into a `DashMap` outlives the Rust statement that takes it, since two at once can deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::Instant;

use dashmap::DashMap;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use surmise_dataflow::{
    APPLIED, CellSuspensions, DeadLetterReason, LAYOUT, Layout, PROGRESS, READINGS, READY, RESCALE, Resources, Role,
    SOURCE_PLANS, SUSPENSIONS, Table,
};
use surmise_engine::{Grid, Overrun, Statement, Status, Suspension};
use surmise_event::{StreamId, Version};
use surmise_log::{Backend, MetadataKey, MetadataStore, Transaction};
use tokio::sync::watch;

use crate::catalog_log::CatalogView;
use crate::health::ActorHealth;
use crate::metrics::Metrics;
use crate::peer_messages::{QUERIES, REPLIES};
use crate::published_watermarks::PublishedWatermarks;
use crate::settings::Settings;

/// How many rows of each statement rebuilds have emitted.
pub(crate) const REBUILT_ROWS: Table<StreamId, u64> = Table::new(21);

/// This node's counts of what has been published to one source stream through the API.
#[derive(Debug, Default)]
pub(crate) struct StreamStats {
    /// The unread bytes, by reader: the stream itself and each of its replays. Empty unless the log is on the
    /// node's own disk.
    pub(crate) backlogs: BTreeMap<StreamId, u64>,
    /// How many records became dead letters before they reached the topic.
    pub(crate) rejected: u64,
    pub(crate) published: PublishedWatermarks,
}

/// The log, the settings and the cached state of one node.
pub(crate) struct Shared {
    pub(crate) log: Arc<dyn Backend>,
    pub(crate) settings: Settings,
    pub(crate) resources: Arc<Resources>,
    /// The epoch of the layout that this node's task slots run in.
    pub(crate) running_layout: AtomicU32,
    pub(crate) layout_changed: watch::Sender<()>,
    pub(crate) started_at: Instant,
    /// A random id that tells this process from the other nodes.
    pub(crate) id: u64,
    pub(crate) metrics: Metrics,
    /// The catalog and its recent changes, which the catalog manager keeps current.
    pub(crate) view: CatalogView,
    /// The version of the catalog when this node started.
    pub(crate) version_at_start: Version,
    /// The offset up to which the catalog log has been applied to `view`.
    pub(crate) catalog_offset: watch::Sender<u64>,
    /// The latest catalog version whose barrier the coordinator has placed.
    pub(crate) applied_version: watch::Sender<Version>,
    /// Signals that some node's queries have changed in the metadata store.
    pub(crate) queries_changed: watch::Sender<()>,
    /// Signals that some node's replies have changed in the metadata store.
    pub(crate) replies_changed: watch::Sender<()>,
    pub(crate) streams: DashMap<StreamId, StreamStats>,
    /// The statements that each cell has suspended, by task slot.
    pub(crate) suspended: DashMap<u32, CellSuspensions>,
    actors: Mutex<Vec<Weak<ActorHealth>>>,
    pub(crate) is_stopping: AtomicBool,
}

impl Shared {
    pub(crate) fn new(log: Arc<dyn Backend>, settings: Settings, view: CatalogView) -> Arc<Self> {
        let version_at_start = view.catalog.read().version();
        let shared = Arc::new(Self {
            log,
            resources: Arc::new(Resources::new(settings.memory)),
            settings,
            running_layout: AtomicU32::default(),
            layout_changed: watch::Sender::default(),
            started_at: Instant::now(),
            id: fastrand::u64(..),
            metrics: Metrics::new(),
            view,
            version_at_start,
            catalog_offset: watch::Sender::default(),
            applied_version: watch::Sender::default(),
            queries_changed: watch::Sender::default(),
            replies_changed: watch::Sender::default(),
            streams: DashMap::new(),
            suspended: DashMap::new(),
            actors: Mutex::default(),
            is_stopping: AtomicBool::new(false),
        });
        let weak = Arc::downgrade(&shared);
        shared.log.metadata().listen(move |key| {
            if let Some(shared) = weak.upgrade() {
                shared.on_metadata_change(key);
            }
        });
        // The listener reports only later changes, so load the values that are already stored.
        for (task_slot, _) in SUSPENSIONS.all(shared.metadata()) {
            shared.on_metadata_change(SUSPENSIONS.key(task_slot));
        }
        shared.on_metadata_change(APPLIED.key(()));
        shared
    }

    /// Refreshes the cached copy of a metadata record, and wakes whatever depends on the record.
    fn on_metadata_change(&self, key: MetadataKey) {
        if PROGRESS.key_of(key).is_some() {
            self.wake(|role| role == Role::Coordinator);
        } else if LAYOUT.key_of(key).is_some() {
            self.layout_changed.send_replace(());
        } else if SOURCE_PLANS.key_of(key).is_some() || RESCALE.key_of(key).is_some() {
            self.wake(|role| matches!(role, Role::Dispatcher(_)));
        } else if APPLIED.key_of(key).is_some() {
            // The record is read under the channel's lock, so that an older value cannot overwrite a newer one.
            self.applied_version.send_modify(|applied_version| {
                *applied_version = APPLIED.get(self.metadata(), ()).ok().flatten().unwrap_or_default().version
            });
            self.wake(|role| matches!(role, Role::Dispatcher(_) | Role::Cell(_) | Role::EdgeController));
        } else if READY.key_of(key).is_some() || READINGS.key_of(key).is_some() {
            self.wake(|role| role == Role::CatalogManager);
        } else if let Some(task_slot) = SUSPENSIONS.key_of(key) {
            *self.suspended.entry(task_slot).or_default() =
                SUSPENSIONS.get(self.metadata(), task_slot).ok().flatten().unwrap_or_default();
        } else if QUERIES.key_of(key).is_some() {
            self.queries_changed.send_replace(());
        } else if REPLIES.key_of(key).is_some() {
            self.replies_changed.send_replace(());
        }
    }

    pub(crate) fn metadata(&self) -> &MetadataStore {
        self.log.metadata()
    }

    /// Why the statement is suspended, if it is. A cell's suspension counts even before it reaches the catalog.
    pub(crate) fn suspension(&self, statement: &Statement) -> Option<Suspension> {
        match &statement.status {
            Status::Running => self.overrun(statement).map(Suspension::OverBudget),
            status => status.suspension().cloned(),
        }
    }

    /// The statements that some cell has suspended. They may have been replaced or deleted since.
    pub(crate) fn suspended_by_cells(&self) -> BTreeSet<StreamId> {
        self.suspended.iter().flat_map(|cell| Vec::from_iter(cell.statements.keys().copied())).collect()
    }

    /// The budget limit that this version of the statement has exceeded in some cell, if any.
    pub(crate) fn overrun(&self, statement: &Statement) -> Option<Overrun> {
        let mut cells = self.suspended.iter().filter(|cell| cell.version >= statement.version);
        cells.find_map(|cell| cell.statements.get(&statement.id).copied())
    }

    /// The latest layout that this node has heard of. `Node::start` has checked that its record can be read.
    pub(crate) fn layout(&self) -> Layout {
        let log = self.log.capabilities();
        Layout::latest(self.metadata(), log).unwrap_or_else(|_| Layout::first(log))
    }

    pub(crate) fn grid(&self) -> Grid {
        self.layout().grid
    }

    pub(crate) fn register_actor(&self, health: &Arc<ActorHealth>) {
        let mut actors = self.actors.lock();
        actors.retain(|actor| actor.strong_count() > 0);
        actors.push(Arc::downgrade(health));
    }

    /// The health of every actor that has not been stopped.
    pub(crate) fn actors(&self) -> Vec<Arc<ActorHealth>> {
        self.actors.lock().iter().filter_map(Weak::upgrade).filter(|actor| !actor.is_stopped()).collect()
    }

    /// The operations that clear the records of deleted statements from a table that the committer writes, which no
    /// other writer can. A statement after `latest` may only be missing from this node's catalog.
    pub(crate) fn clear_deleted<V: Serialize + DeserializeOwned>(
        &self,
        table: &Table<StreamId, V>,
        latest: StreamId,
    ) -> Transaction {
        let stored = table.all(self.metadata()).into_iter().map(|(id, _)| id);
        stored
            .filter(|&id| id < latest && self.view.catalog.read().get(id).is_none())
            .map(|id| table.clear(id))
            .collect()
    }

    pub(crate) fn runs_coordinator(&self) -> bool {
        self.actors().iter().any(|actor| actor.role == Role::Coordinator)
    }

    /// Asks each actor whose role passes the test to take a step.
    pub(crate) fn wake(&self, is_concerned: impl Fn(Role) -> bool) {
        let actors = self.actors.lock();
        for actor in actors.iter().filter_map(Weak::upgrade).filter(|actor| is_concerned(actor.role)) {
            actor.wake();
        }
    }

    /// Adds committed dead letters to the metrics. `reasons` has one item for each dead letter.
    pub(crate) fn count_dead_letters(&self, reasons: &[DeadLetterReason]) {
        for reason in reasons {
            self.metrics.dead_letters.with_label_values(&[reason.label()]).inc();
        }
    }
}
