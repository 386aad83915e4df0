//! Which streams' events lead to rows in which topics, so that a cycle of `INTO TOPIC`s can be refused.

use std::collections::BTreeMap;

use surmise_event::{StreamId, Text};

use super::Statement;

/// For each topic and source stream: how many statements that read the source, directly or not, write to the topic. A
/// staged catalog uses the same type for its difference from the catalog, so a count may be negative.
#[derive(Default)]
pub(super) struct Exports(BTreeMap<(Text, StreamId), isize>);

impl Exports {
    /// Counts a statement in (1) or out (-1). A paused statement counts too, so that resuming it needs no check.
    pub(super) fn count(&mut self, statement: &Statement, delta: isize) {
        let Some(topic) = statement.output_topic() else { return };
        for &source in &statement.timeline.sources {
            let key = (topic.clone(), source);
            let count = self.0.remove(&key).unwrap_or(0) + delta;
            if count != 0 {
                self.0.insert(key, count);
            }
        }
    }

    /// The source streams that feed the topic once `difference` is added.
    pub(super) fn sources_of(&self, topic: &Text, difference: &Self) -> Vec<StreamId> {
        let keys = (topic.clone(), StreamId(0))..=(topic.clone(), StreamId(u64::MAX));
        let mut counts = BTreeMap::<StreamId, isize>::new();
        for ((_, source), count) in self.0.range(keys.clone()).chain(difference.0.range(keys)) {
            *counts.entry(*source).or_default() += count;
        }
        counts.into_iter().filter(|&(_, count)| count > 0).map(|(source, _)| source).collect()
    }
}
