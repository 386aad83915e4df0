//! The state that one node's actors and its API share. The log is the source of truth, and this state only caches it.
//!
//! No reference into a `DashMap` outlives the Rust statement that takes it, since two at once can deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use dashmap::DashMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use surmise_engine::{Change, Grid, Overrun, Statement, Status, Suspension};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Log, MetadataKey, Role};
use tokio::sync::watch;

use crate::actors::ActorHealth;
use crate::actors::job_pool::ThreadPool;
use crate::catalog_log::CatalogView;
use crate::dead_letter::DeadLetterReason;
use crate::error::NodeError;
use crate::metadata::{self, AppliedState, CellSuspensions};
use crate::metrics::Metrics;
use crate::settings::Settings;

/// How long a starting actor waits for this node to read the catalog version that the actor's position names.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(60);

/// The wall-clock time. The engine reads no clock, so callers pass this in.
pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// This node's counts of what has been published to one source stream through the API.
#[derive(Debug, Default)]
pub(crate) struct StreamStats {
    /// The unread bytes, by reader: the stream itself and each of its replays. Empty on Kafka, which needs no
    /// back-pressure on publishers.
    pub(crate) backlogs: BTreeMap<StreamId, u64>,
    /// How many records became dead letters before they reached the topic.
    pub(crate) rejected: u64,
}

/// The log, the settings and the cached state of one node. Every actor holds an `Arc` of it.
pub(crate) struct Shared {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) settings: Settings,
    pub(crate) grid: Grid,
    /// A random id that tells this process from the other nodes.
    pub(crate) id: u64,
    pub(crate) metrics: Metrics,
    /// The catalog and its recent changes, which the catalog manager keeps current.
    pub(crate) view: CatalogView,
    /// The version of the catalog when this node started.
    pub(crate) version_at_start: Version,
    /// The offset up to which the catalog log has been applied to `view`.
    pub(crate) catalog_offset: watch::Sender<u64>,
    /// The latest catalog version whose barrier is in the shard logs.
    pub(crate) applied_version: watch::Sender<Version>,
    /// Signals that some node's queries have changed in the metadata store.
    pub(crate) queries_changed: watch::Sender<()>,
    /// Signals that some node's replies have changed in the metadata store.
    pub(crate) replies_changed: watch::Sender<()>,
    pub(crate) streams: DashMap<StreamId, StreamStats>,
    /// The statements that each cell has suspended, by task slot.
    pub(crate) suspended: DashMap<u32, CellSuspensions>,
    actors: Mutex<Vec<Weak<ActorHealth>>>,
    /// Runs the jobs, such as the steps of models, of all this node's cells.
    pub(crate) job_pool: Arc<ThreadPool>,
    pub(crate) is_stopping: AtomicBool,
}

impl Shared {
    pub(crate) fn new(log: Arc<dyn Log>, settings: Settings, view: CatalogView) -> Arc<Self> {
        let grid_size = log.grid_size();
        let version_at_start = view.catalog.read().version();
        let shared = Arc::new(Self {
            log,
            settings,
            grid: Grid { shards: grid_size.shards, statement_groups: grid_size.statement_groups },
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
            job_pool: Arc::default(),
            is_stopping: AtomicBool::new(false),
        });
        let weak = Arc::downgrade(&shared);
        shared.log.metadata().listen(move |key| {
            if let Some(shared) = weak.upgrade() {
                shared.on_metadata_change(key);
            }
        });
        // The listener reports only later changes, so load the values that are already stored.
        for task_slot in 0..grid_size.cells() {
            shared.on_metadata_change(MetadataKey::Suspended(task_slot));
        }
        shared.on_metadata_change(MetadataKey::AppliedVersion);
        shared
    }

    /// Refreshes the cached copy of a metadata record, and wakes whatever depends on the record.
    fn on_metadata_change(&self, key: MetadataKey) {
        match key {
            MetadataKey::Progress(..) => self.wake(|role| role == Role::Coordinator),
            MetadataKey::SourcePlan(_) => self.wake(|role| matches!(role, Role::Dispatcher(_))),
            MetadataKey::AppliedVersion => {
                // The record is read under the channel's lock, so that an older value cannot overwrite a newer one.
                self.applied_version.send_modify(|applied_version| {
                    *applied_version = self.metadata::<AppliedState>(key).ok().flatten().unwrap_or_default().version
                });
                self.wake(|role| matches!(role, Role::Dispatcher(_)));
            }
            MetadataKey::Suspended(task_slot) => {
                *self.suspended.entry(task_slot).or_default() = self.metadata(key).ok().flatten().unwrap_or_default();
            }
            MetadataKey::Queries(_) => self.queries_changed.send_replace(()),
            MetadataKey::Replies(_) => self.replies_changed.send_replace(()),
            _ => {}
        }
    }

    /// Reads one record of the metadata store. Returns `None` if the key has no value.
    pub(crate) fn metadata<T: DeserializeOwned>(&self, key: MetadataKey) -> Result<Option<T>, NodeError> {
        metadata::read(self.log.metadata(), key)
    }

    /// Reads all the metadata records whose keys `kind` constructs. Records that this build cannot decode are skipped.
    pub(crate) fn all_metadata<T: DeserializeOwned>(&self, kind: fn(u64) -> MetadataKey) -> Vec<(MetadataKey, T)> {
        let all = self.log.metadata().range(kind(0)..=kind(u64::MAX));
        all.into_iter().filter_map(|(key, bytes)| Some((key, crate::records::decode(&bytes).ok()?))).collect()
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

    /// There is one task slot for each cell of the grid.
    pub(crate) fn task_slot_count(&self) -> u32 {
        self.log.grid_size().cells()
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

    /// Asks each actor whose role passes the test to take a step.
    pub(crate) fn wake(&self, is_concerned: impl Fn(Role) -> bool) {
        let actors = self.actors.lock();
        for actor in actors.iter().filter_map(Weak::upgrade).filter(|actor| is_concerned(actor.role)) {
            actor.wake();
        }
    }

    /// The catalog change that follows `version`, or `None` if this node has not read one yet.
    pub(crate) fn change_after(&self, version: Version) -> Result<Option<Arc<Change>>, NodeError> {
        self.view.history.lock().after(version)
    }

    /// The changes that build this catalog version from an empty catalog. Blocks until this node has read them.
    pub(crate) fn changes_up_to(&self, version: Version) -> Result<Vec<Arc<Change>>, NodeError> {
        let deadline = Instant::now() + CATALOG_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(changes) = self.view.history.lock().up_to(version)? {
                return Ok(changes);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(NodeError::Unavailable(format!("this node has yet to read version {} of the catalog", version.0)))
    }

    /// Adds committed dead letters to the metrics. `reasons` has one item for each dead letter.
    pub(crate) fn count_dead_letters(&self, reasons: &[DeadLetterReason]) {
        for reason in reasons {
            self.metrics.dead_letters.with_label_values(&[reason.label()]).inc();
        }
    }
}
