//! The catalog's changes, back to the oldest version that a snapshot or the dispatcher may start from.

use std::collections::VecDeque;
use std::sync::Arc;

use surmise_engine::Change;
use surmise_event::Version;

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

    fn place(&self, version: Version) -> Result<usize, NodeError> {
        let place = self.0.binary_search_by_key(&version, |change| change.version);
        place.map_err(|_| NodeError::Damaged(format!("the catalog log has no version {}", version.0)))
    }

    /// The changes that make this version from nothing.
    pub(crate) fn up_to(&self, version: Version) -> Result<Vec<Arc<Change>>, NodeError> {
        Ok(self.0.range(..=self.place(version)?).cloned().collect())
    }

    pub(crate) fn after(&self, version: Version) -> Result<Option<Arc<Change>>, NodeError> {
        Ok(self.0.get(self.place(version)? + 1).cloned())
    }
}
