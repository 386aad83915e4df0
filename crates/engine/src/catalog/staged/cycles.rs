//! Refuses a change after which rows would come back to their own statement by way of Kafka topics.

use std::collections::BTreeSet;

use surmise_event::{StreamId, Text};
use surmise_lang::Diagnostic;

use super::StagedCatalog;
use crate::catalog::{Catalog, Environment, Exports, Statement, Unrestricted};

impl Catalog {
    /// Whether the statement's rows come back to it by way of Kafka topics.
    pub fn is_in_cycle(&self, statement: &Statement) -> bool {
        statement.output_topic().is_some()
            && matches!(self.environment, Environment::Kafka { .. })
            && StagedCatalog::new(self, &Unrestricted).feeds_itself(statement, &Exports::default())
    }
}

impl StagedCatalog<'_> {
    /// Checks the whole text at once, so that a flow can be reversed by replacing two statements together.
    pub(super) fn check_cycles(&self) -> Result<(), Diagnostic> {
        if self.rerouted.is_empty() || !matches!(self.catalog.environment, Environment::Kafka { .. }) {
            return Ok(());
        }
        let mut difference = Exports::default();
        for statement in &self.change.removed {
            difference.count(statement, -1);
        }
        for statement in &self.change.added {
            difference.count(statement, 1);
        }
        // The latest statement is blamed, since it is the one that closes the cycle.
        for (name, span) in self.rerouted.iter().rev() {
            let Some(statement) = self.find(name) else { continue };
            let message = if let Some(topic) = statement.output_topic() {
                self.feeds_itself(statement, &difference).then(|| {
                    format!("its rows would go to the topic {topic}, which it reads, directly or through other topics")
                })
            } else if let Some(topic) = self.topic_of(statement.id) {
                let upstream = self.upstream_of(self.sources_feeding(topic, &difference), &difference);
                let is_cycle =
                    upstream.into_iter().filter_map(|id| self.get(id)).any(|source| source.original() == statement.id);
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

    fn topic_of(&self, source: StreamId) -> Option<&Text> {
        Some(&self.get(source)?.source()?.topic)
    }

    /// Whether the statement writes to a topic whose records reach it, once the staged `difference` is applied.
    fn feeds_itself(&self, statement: &Statement, difference: &Exports) -> bool {
        let Some(topic) = statement.output_topic() else { return false };
        let upstream = self.upstream_of(statement.timeline.sources.clone(), difference);
        upstream.into_iter().any(|source| self.topic_of(source) == Some(topic))
    }

    /// The source streams whose events lead to rows in the topic, once the staged `difference` is applied.
    fn sources_feeding(&self, topic: &Text, difference: &Exports) -> Vec<StreamId> {
        self.catalog.exports.sources_of(topic, difference)
    }

    /// The source streams in `pending`, and every source stream whose events lead to rows in their topics, directly or
    /// not.
    fn upstream_of(&self, mut pending: Vec<StreamId>, difference: &Exports) -> BTreeSet<StreamId> {
        let mut found = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if let Some(source) = self.get(id).and_then(|stream| stream.source())
                && found.insert(id)
            {
                pending.extend(self.sources_feeding(&source.topic, difference));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_cycle_is_found() {
        let text = "CREATE STREAM a (n INT); CREATE STREAM b (n INT);
                    CREATE SUBSCRIPTION there AS SELECT n FROM a INTO TOPIC 'b';
                    CREATE SUBSCRIPTION back AS SELECT n FROM b INTO TOPIC 'a';
                    CREATE SUBSCRIPTION away AS SELECT n FROM b INTO TOPIC 'c';";
        let unchecked = Catalog::default().propose(text).unwrap().change;
        let mut catalog = Catalog::with_environment(Environment::Kafka { own_topics: Vec::new() });
        catalog.apply(&catalog.restore_change(&unchecked.stored()).unwrap());
        let is_in_cycle = |name| catalog.is_in_cycle(catalog.find(name).unwrap());
        assert_eq!(["there", "back", "away", "a"].map(is_in_cycle), [true, true, false, false]);
    }
}
