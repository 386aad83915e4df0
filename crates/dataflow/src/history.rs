//! The catalog's recent changes, back to the oldest version that a cell's snapshot may start from. Actors replay them
//! to follow the catalog one version at a time.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use surmise_engine::Change;
use surmise_event::{StreamId, Version};

use crate::error::NodeError;

/// Changes in order of version. The first builds its version from an empty catalog, and each of the others builds on
/// the change before it.
pub struct CatalogHistory(VecDeque<Arc<Change>>);

impl CatalogHistory {
    pub fn starting_with(full_change: Arc<Change>) -> Self {
        Self([full_change].into())
    }

    pub fn push(&mut self, change: Arc<Change>) {
        self.0.push_back(change);
    }

    /// Replaces every change up to the version of `full_change`, which builds that version from an empty catalog.
    pub fn compact(&mut self, full_change: Arc<Change>) {
        self.0.retain(|change| change.version > full_change.version);
        self.0.push_front(full_change);
    }

    /// The index of the change that made this version, or `None` if this node has not read that far.
    fn index_of(&self, version: Version) -> Result<Option<usize>, NodeError> {
        match self.0.binary_search_by_key(&version, |change| change.version) {
            Ok(index) => Ok(Some(index)),
            Err(index) if index == self.0.len() => Ok(None),
            Err(_) => Err(NodeError::Damaged(format!("the catalog log has no version {}", version.0))),
        }
    }

    /// The changes that build this version from an empty catalog, or `None` if this node has not read that far.
    pub fn up_to(&self, version: Version) -> Result<Option<Vec<Arc<Change>>>, NodeError> {
        Ok(self.index_of(version)?.map(|index| self.0.range(..=index).cloned().collect()))
    }

    /// The change that follows this version, or `None` if this node has not read one yet.
    pub fn after(&self, version: Version) -> Result<Option<Arc<Change>>, NodeError> {
        Ok(self.index_of(version)?.and_then(|index| self.0.get(index + 1)).cloned())
    }
}

/// The sources that the changed statements read, directly or not. These sources must stop at the change's barrier.
pub(crate) fn sources_touched(change: &Change) -> BTreeSet<StreamId> {
    let statements = change.removed.iter().chain(&change.added).chain(change.counted_for_catch_ups().map(|(it, _)| it));
    // Collecting would first copy and sort every duplicate.
    let mut sources = BTreeSet::new();
    for statement in statements {
        sources.extend(&statement.timeline.sources);
        sources.extend(statement.tables().iter().map(|table| table.input.id));
    }
    sources
}
