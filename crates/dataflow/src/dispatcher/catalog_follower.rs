//! Follows the catalog for a dispatcher, as far as the coordinator has placed its barriers, and looks further ahead for
//! the barriers to come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use surmise_engine::{Change, ColumnReaders, Router, Statement};
use surmise_event::{StreamId, Version};

use crate::context::Context;
use crate::error::NodeError;
use crate::history::sources_touched;
use crate::metadata::{APPLIED, SOURCE_PLANS, SUPPRESSED_STREAMS, SourcePlan};

/// What has changed for the partition readers.
pub(super) struct SourceUpdate {
    pub(super) dropped: Vec<Arc<Statement>>,
    /// The sources that have a new definition or a new plan.
    pub(super) replanned: Vec<(Arc<Statement>, Arc<SourcePlan>)>,
}

pub(super) struct CatalogFollower {
    /// The catalog version that the router has, and that batches are stamped with.
    pub(super) version: Version,
    pub(super) router: Router,
    pub(super) column_readers: ColumnReaders,
    /// The latest catalog version whose barrier the coordinator has placed.
    applied_version: Version,
    sources: BTreeMap<StreamId, Arc<Statement>>,
    plans: BTreeMap<StreamId, Arc<SourcePlan>>,
    /// The sources that have changed since the last update.
    changed: BTreeSet<StreamId>,
    dropped: Vec<Arc<Statement>>,
    /// The catalog changes up to this version are reflected in `due_barriers` and `doomed`.
    noticed_version: Version,
    /// For each source, the latest catalog version whose barrier it must stop at.
    due_barriers: BTreeMap<StreamId, Version>,
    /// The streams, other than replays, that a noticed change deletes.
    doomed: BTreeSet<StreamId>,
    suppressed_streams: BTreeSet<StreamId>,
    /// How far the changes of the metadata store have been read.
    metadata_cursor: u64,
}

impl CatalogFollower {
    /// Returns `None` until this node has read the catalog up to the latest barrier.
    pub(super) fn new(context: &Context) -> Result<Option<Self>, NodeError> {
        let applied_version = APPLIED.get(&context.metadata, ())?.unwrap_or_default().version;
        let Some(changes) = context.node.changes_up_to(applied_version)? else { return Ok(None) };
        let mut follower = Self {
            version: Version::default(),
            router: Router::new(context.grid()),
            column_readers: ColumnReaders::default(),
            applied_version,
            sources: BTreeMap::new(),
            plans: BTreeMap::new(),
            changed: BTreeSet::new(),
            dropped: Vec::new(),
            noticed_version: applied_version,
            due_barriers: BTreeMap::new(),
            doomed: BTreeSet::new(),
            suppressed_streams: BTreeSet::new(),
            metadata_cursor: 0,
        };
        for change in &changes {
            follower.apply(change);
        }
        Ok(Some(follower))
    }

    fn apply(&mut self, change: &Change) {
        self.version = change.version;
        self.router.apply(change);
        self.column_readers.apply(change);
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.sources.remove(&source.id);
            self.plans.remove(&source.id);
            self.due_barriers.remove(&source.id);
            self.doomed.remove(&source.id);
            self.dropped.push(source.clone());
        }
        for source in change.added.iter().filter(|statement| statement.source().is_some()) {
            self.sources.insert(source.id, source.clone());
            self.changed.insert(source.id);
        }
    }

    /// Reads the coordinator's new plans, applies the changes whose barriers are placed, and notices later changes.
    pub(super) fn follow(&mut self, context: &Context) -> Result<SourceUpdate, NodeError> {
        let singles = [APPLIED.key(()), SUPPRESSED_STREAMS.key(())];
        let is_wanted = |key| SOURCE_PLANS.key_of(key).is_some() || singles.contains(&key);
        for (key, bytes) in context.metadata.changes_since(&mut self.metadata_cursor, is_wanted) {
            if let Some(id) = SOURCE_PLANS.key_of(key) {
                self.plans.insert(id, Arc::new(SOURCE_PLANS.decode(&bytes)?));
                self.changed.insert(id);
            } else if key == APPLIED.key(()) {
                self.applied_version = APPLIED.decode(&bytes)?.version;
            } else {
                self.suppressed_streams = SUPPRESSED_STREAMS.decode(&bytes)?;
            }
        }
        while self.version < self.applied_version
            && let Some(change) = context.node.change_after(self.version)?
        {
            self.apply(&change);
        }
        self.noticed_version = self.noticed_version.max(self.version);
        while let Some(change) = context.node.change_after(self.noticed_version)? {
            self.due_barriers.extend(sources_touched(&change).into_iter().map(|source| (source, change.version)));
            let streams = change.dropped().filter(|dropped| dropped.source().is_some() && dropped.replay.is_none());
            self.doomed.extend(streams.map(|stream| stream.id));
            self.noticed_version = change.version;
        }
        // A plan for a later definition of its source waits until that definition is applied.
        let replanned = std::mem::take(&mut self.changed).into_iter().filter_map(|id| {
            let plan = self.plans.get(&id).filter(|plan| plan.version <= self.version)?;
            Some((self.sources.get(&id)?.clone(), plan.clone()))
        });
        Ok(SourceUpdate { replanned: replanned.collect(), dropped: std::mem::take(&mut self.dropped) })
    }

    /// Whether every change whose barrier is known to be placed has been applied.
    pub(super) fn is_current(&self) -> bool {
        self.version == self.applied_version
    }

    /// The latest catalog version that affects the source.
    pub(super) fn due_barrier(&self, source: StreamId) -> Version {
        self.due_barriers.get(&source).copied().unwrap_or_default()
    }

    /// Whether a noticed change deletes the stream.
    pub(super) fn is_doomed(&self, stream: StreamId) -> bool {
        self.doomed.contains(&stream)
    }

    /// Whether the stream's edges may be suppressing readings.
    pub(super) fn is_suppressed(&self, source: StreamId) -> bool {
        self.suppressed_streams.contains(&source)
    }
}
