//! The catalog's changes, back to the oldest version that a snapshot may start from.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use surmise_engine::Change;
use surmise_event::{StreamId, Version};

use crate::error::NodeError;

/// The first makes its version from nothing, and each other from the one before.
pub(crate) struct History(VecDeque<Arc<Change>>);

impl History {
    pub(crate) fn starting_with(whole: Arc<Change>) -> Self {
        Self([whole].into())
    }

    pub(crate) fn push(&mut self, change: Arc<Change>) {
        self.0.push_back(change);
    }

    /// Lets `whole` stand for every change up to its version.
    pub(crate) fn condense(&mut self, whole: Arc<Change>) {
        self.0.retain(|change| change.version > whole.version);
        self.0.push_front(whole);
    }

    /// `None` if this node has yet to read so far.
    fn place(&self, version: Version) -> Result<Option<usize>, NodeError> {
        match self.0.binary_search_by_key(&version, |change| change.version) {
            Ok(place) => Ok(Some(place)),
            Err(place) if place == self.0.len() => Ok(None),
            Err(_) => Err(NodeError::Damaged(format!("the catalog log has no version {}", version.0))),
        }
    }

    /// The changes that make this version from nothing.
    pub(crate) fn up_to(&self, version: Version) -> Result<Option<Vec<Arc<Change>>>, NodeError> {
        Ok(self.place(version)?.map(|place| self.0.range(..=place).cloned().collect()))
    }

    pub(crate) fn after(&self, version: Version) -> Result<Option<Arc<Change>>, NodeError> {
        Ok(self.place(version)?.and_then(|place| self.0.get(place + 1)).cloned())
    }
}

/// The sources whose events must be on one side of a change or the other.
pub(crate) fn sources_touched(change: &Change) -> BTreeSet<StreamId> {
    let mut sources = BTreeSet::new();
    let statements = change.removed.iter().chain(&change.added);
    statements.flat_map(|statement| &statement.timeline.sources).for_each(|&source| _ = sources.insert(source));
    sources
}
