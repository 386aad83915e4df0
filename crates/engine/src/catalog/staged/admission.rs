//! Checks a statement against its environment: its topics, and the memory of its regular expressions.

use std::collections::{BTreeMap, BTreeSet};

use surmise_event::StreamId;
use surmise_lang::{Diagnostic, Parsed, Span};

use super::{Failure, StagedCatalog};
use crate::catalog::environment::MAX_STREAMS_PER_TOPIC;
use crate::catalog::{Environment, Pins, Replay, Statement};

/// The limit for one request to a server. Without it, a few kilobytes of text could take gigabytes.
const MAX_COMPILED_REGEX_BYTES: usize = 128 << 20;

impl StagedCatalog<'_> {
    pub(super) fn has_too_many_regexes(&self) -> bool {
        self.compiled_regex_bytes > MAX_COMPILED_REGEX_BYTES && !matches!(self.catalog.environment, Environment::Files)
    }

    pub(super) fn check_regex_memory(&self, span: Span) -> Result<(), Diagnostic> {
        if !self.has_too_many_regexes() {
            return Ok(());
        }
        let limit = MAX_COMPILED_REGEX_BYTES >> 20;
        let message =
            format!("the regular expressions up to here take too much memory: a request's limit is {limit} MiB");
        Err(Diagnostic::error(span, message).help("send this statement and the later ones in another request"))
    }

    /// Checks the topics of a statement that is about to be staged.
    pub(super) fn check_environment(
        &mut self,
        parsed: &Parsed<'_>,
        new: &Statement,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(), Failure> {
        self.check_stream(new, parsed.name_span(), warnings)?;
        if let Some(warning) = self.catalog.environment.check_topic(new, parsed.name_span())? {
            warnings.push(warning);
        }
        let old_topic = self.get(new.id).and_then(|old| old.source()).map(|old| &old.topic);
        let has_other_topic = old_topic.zip(new.source()).is_some_and(|(old, new)| *old != new.topic);
        if has_other_topic || new.output_topic().is_some() {
            self.rerouted.push((new.name().into(), parsed.name_span()));
        }
        Ok(())
    }

    /// Gives every replay of these streams the present definition of its original. `stream_spans` has each stream's id,
    /// and its span for errors.
    ///
    /// A replay keeps its position. If its topic changes, it starts in the new topic where the original does, because
    /// its subscription's time cannot go back.
    pub(super) fn redefine_replays(&mut self, stream_spans: &BTreeMap<StreamId, Span>) -> Result<(), Diagnostic> {
        if stream_spans.is_empty() {
            return Ok(());
        }
        let removed = BTreeSet::from_iter(self.change.removed.iter().map(|statement| statement.id));
        let mut replays =
            Vec::from_iter(self.change.added.iter().filter(|statement| statement.replay.is_some()).cloned());
        for &stream in stream_spans.keys() {
            let pairs = self.catalog.replays.range((stream, StreamId(0))..=(stream, StreamId(u64::MAX)));
            let kept = pairs.filter(|(_, replay)| !removed.contains(replay));
            replays.extend(kept.filter_map(|&(_, replay)| self.catalog.get(replay)).cloned());
        }
        for old in replays {
            let Some((&span, original)) = stream_spans.get(&old.original()).zip(self.get(old.original()).cloned())
            else {
                continue;
            };
            let (Some(replay), Some(old_source), Some(source)) = (&old.replay, old.source(), original.source()) else {
                continue;
            };
            if old.definition.text == original.definition.text {
                continue;
            }
            let mut replay = Replay::clone(replay);
            if self.catalog.get(old.id).is_some() {
                self.change.removed.push(old.clone());
                if old_source.topic != source.topic {
                    replay.start = source.start;
                }
            }
            let stream = self.recheck(&original.definition.text, old.id, self.change.version, &Pins::of(&original));
            let stream = stream.map_err(|cause| Diagnostic::error(span, cause))?.into_replay(replay);
            self.check_stream(&stream, span, &mut Vec::new())?;
            *self.topic_stream_deltas.entry(old_source.topic.clone()).or_default() -= 1;
            self.insert(Statement { owner: old.owner.clone(), ..stream });
        }
        Ok(())
    }

    /// Checks a source stream that is about to be staged. It warns if a changed `start` will have no effect, and
    /// refuses a stream on a Kafka topic that has too many already. Any other statement passes.
    fn check_stream(&self, stream: &Statement, span: Span, warnings: &mut Vec<Diagnostic>) -> Result<(), Diagnostic> {
        let Some(source) = stream.source() else { return Ok(()) };
        let is_kafka = matches!(self.catalog.environment, Environment::Kafka { .. });
        let old = self.get(stream.id).and_then(|old| old.source());
        if old.is_some_and(|old| old.topic == source.topic || !is_kafka) {
            if old.is_some_and(|old| old.start != source.start)
                && !matches!(self.catalog.environment, Environment::Files)
            {
                warnings.push(Diagnostic::warning(
                    span,
                    "a stream that is replaced goes on where it is, whatever its start",
                ));
            }
            return Ok(());
        }
        if !is_kafka {
            return Ok(());
        }
        let topic = &source.topic;
        let delta = self.topic_stream_deltas.get(&source.topic).unwrap_or(&0);
        if self.catalog.streams_on(topic).count() as isize + delta >= MAX_STREAMS_PER_TOPIC {
            let message = format!("too many streams read the topic {topic}: the limit is {MAX_STREAMS_PER_TOPIC}");
            return Err(Diagnostic::error(span, message)
                .help("any number of statements can read one stream, each with a START FROM of its own"));
        }
        Ok(())
    }
}
