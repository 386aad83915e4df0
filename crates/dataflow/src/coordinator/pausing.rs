//! Decides whether a stream may be paused while its events wait for a slower stream. A pause stops all the stream's
//! readers, and on a log of the node's own also its publishers. Otherwise the events wait in the cells, and count
//! towards the memory of the statements that need them.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_engine::{Change, Timeline};
use surmise_event::StreamId;

/// Counts who reads each source.
#[derive(Default)]
pub(super) struct SourceReaders(BTreeMap<StreamId, BTreeMap<Reader, i64>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Reader {
    /// What the reader waits for. `None` for a plain filter or a lookup, which waits for nothing.
    timeline: Option<Arc<Timeline>>,
    has_owner: bool,
}

impl SourceReaders {
    pub(super) fn apply(&mut self, change: &Change) {
        let changed = change.added.iter().map(|it| (it, 1)).chain(change.removed.iter().map(|it| (it, -1)));
        for (statement, delta) in changed.filter(|(statement, _)| statement.running_query().is_some()) {
            let timeline = Some(&statement.timeline).filter(|_| statement.needs_order());
            let read = statement.timeline.sources.iter().map(|&source| (source, timeline));
            for (source, timeline) in read.chain(statement.tables().iter().map(|table| (table.input.id, None))) {
                let readers = self.0.entry(source).or_default();
                let reader = || Reader { timeline: timeline.cloned(), has_owner: statement.owner.is_some() };
                let count = readers.entry(reader()).or_default();
                *count += delta;
                if *count == 0 {
                    readers.remove(&reader());
                }
                if readers.is_empty() {
                    self.0.remove(&source);
                }
            }
        }
    }

    /// Whether every reader of `source` waits for `slowest` anyway. If a pause `stops_publishers`, no subscriber may be
    /// the cause of one.
    pub(super) fn all_wait_for(&self, source: StreamId, slowest: StreamId, stops_publishers: bool) -> bool {
        self.0.get(&source).into_iter().flat_map(BTreeMap::keys).all(|Reader { timeline, has_owner }| {
            timeline.as_ref().is_some_and(|it| it.sources.contains(&slowest)) && !(stops_publishers && *has_owner)
        })
    }
}
