//! Refuses a change after which rows would come back to their own statement by way of Kafka topics.

use std::collections::BTreeSet;

use surmise_event::{StreamId, Text};
use surmise_lang::Diagnostic;

use super::Draft;
use crate::catalog::{Exports, Venue};

impl Draft<'_> {
    /// It judges the whole text, so that a flow can be reversed by replacing two statements together.
    pub(super) fn check_cycles(&self) -> Result<(), Diagnostic> {
        if self.rerouted.is_empty() || !matches!(self.catalog.venue, Venue::Kafka { .. }) {
            return Ok(());
        }
        let mut difference = Exports::default();
        self.change.removed.iter().for_each(|statement| difference.count(statement, -1));
        self.change.added.iter().for_each(|statement| difference.count(statement, 1));
        let topic_of = |source: StreamId| Some(&self.get(source)?.source()?.topic);
        // The latest statement is blamed, since it is the one that closes the cycle.
        for (name, span) in self.rerouted.iter().rev() {
            let Some(statement) = self.find(name) else { continue };
            let message = if let Some(topic) = statement.export() {
                let upstream = self.upstream_of(statement.timeline.sources.clone(), &difference);
                upstream.into_iter().any(|source| topic_of(source) == Some(topic)).then(|| {
                    format!("its rows would go to the topic {topic}, which it reads, directly or through other topics")
                })
            } else if let Some(topic) = topic_of(statement.id) {
                let upstream = self.upstream_of(self.feeders(topic, &difference), &difference);
                let is_cycle =
                    upstream.into_iter().filter_map(|id| self.get(id)).any(|it| it.original() == statement.id);
                is_cycle.then(|| format!("rows that are made of its events go to the topic {topic}"))
            } else {
                None
            };
            if let Some(message) = message {
                return Err(Diagnostic::error(*span, message + ", so they would go round for ever"));
            }
        }
        Ok(())
    }

    fn feeders(&self, topic: &Text, difference: &Exports) -> Vec<StreamId> {
        self.catalog.exports.sources_of(topic, difference)
    }

    /// These source streams, and all whose events lead to rows in their topics.
    fn upstream_of(&self, mut pending: Vec<StreamId>, difference: &Exports) -> BTreeSet<StreamId> {
        let mut found = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if let Some(source) = self.get(id).and_then(|stream| stream.source())
                && found.insert(id)
            {
                pending.extend(self.feeders(&source.topic, difference));
            }
        }
        found
    }
}
