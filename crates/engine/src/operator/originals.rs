//! A `START FROM` statement reads replays of its streams. Its rows take their origins in the original streams,
//! so that their readers get them in the same order as without it.

use foldhash::HashMap;
use surmise_event::{Origin, StreamId};

use crate::catalog::Change;

/// The original stream of each replay in the catalog.
#[derive(Default)]
pub(crate) struct Originals(HashMap<StreamId, StreamId>);

impl Originals {
    pub(crate) fn apply(&mut self, change: &Change) {
        for statement in &change.removed {
            self.0.remove(&statement.id);
        }
        let replays = change.added.iter().filter(|statement| statement.replay.is_some());
        self.0.extend(replays.map(|replay| (replay.id, replay.original())));
    }

    #[inline]
    pub(super) fn of(&self, origin: Origin) -> Origin {
        self.0.get(&origin.source).map_or(origin, |&source| Origin { source, ..origin })
    }
}
