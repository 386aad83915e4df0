//! A `START FROM` statement reads replays, which are private copies of its streams. The origins of its rows are mapped
//! back to the original streams, so that readers get the rows in the same order as without `START FROM`.

use foldhash::HashMap;
use surmise_event::{Origin, StreamId};

use crate::catalog::Change;

/// The original stream of each replay in the catalog.
#[derive(Default)]
pub(crate) struct ReplayOriginals(HashMap<StreamId, StreamId>);

impl ReplayOriginals {
    pub(crate) fn apply(&mut self, change: &Change) {
        for statement in &change.removed {
            self.0.remove(&statement.id);
        }
        let replays = change.added.iter().filter(|statement| statement.replay.is_some());
        self.0.extend(replays.map(|replay| (replay.id, replay.original())));
    }

    /// Replaces a replay in the origin with its original stream. Any other origin is returned as it is.
    #[inline]
    pub(super) fn of(&self, origin: Origin) -> Origin {
        self.0.get(&origin.source).map_or(origin, |&source| Origin { source, ..origin })
    }
}
