//! Fits a checked statement to its venue: gives it its replays, and sees that its topics can be used.

use std::sync::Arc;

use surmise_lang::plan::Start;
use surmise_lang::{Diagnostic, Parsed};

use super::{Draft, Failure};
use crate::catalog::replay::replay_name;
use crate::catalog::venue::MOST_STREAMS_ON_A_TOPIC;
use crate::catalog::{Replay, Statement, Venue};

impl Draft<'_> {
    pub(super) fn admit(
        &mut self,
        parsed: &Parsed<'_>,
        mut new: Statement,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<Statement, Failure> {
        if let Some(start) = parsed.replays_from().filter(|_| !matches!(self.catalog.venue, Venue::Files)) {
            self.add_replays(parsed, &new, start)?;
            let Statement { definition, timeline, .. } =
                self.statement(parsed, new.id, new.version, &mut Vec::new())?;
            new = Statement { definition, timeline, ..new };
        }
        self.check_stream(&new, parsed, warnings)?;
        let topics = new.timeline.sources.iter().filter_map(|&id| Some(self.get(id)?.source()?.topic.as_str()));
        warnings.extend(self.catalog.venue.admit(&new, topics, parsed.name_span())?);
        Ok(new)
    }

    fn add_replays(&mut self, parsed: &Parsed<'_>, reader: &Statement, start: Start) -> Result<(), Diagnostic> {
        let (subscription, owner) = (reader.id, &reader.owner);
        let refuse = |message: String| Diagnostic::error(parsed.name_span(), message);
        let mut originals: Vec<_> = parsed.inputs().into_iter().filter_map(|name| self.find(name).cloned()).collect();
        // Events of equal time are ordered by their streams' ids.
        originals.sort_by_key(|original| original.id);
        originals.dedup_by_key(|original| original.id);
        for original in originals {
            let name = replay_name(original.name(), parsed.name());
            if original.source().is_none() {
                return Err(refuse(format!("START FROM replays published streams, but `{}` is a subscription", original.name()))
                    .help("give START FROM to the subscriptions that read the streams, and create their readers in the same request"));
            }
            if self.find(&name).is_some_and(|other| !other.is_replay_for(subscription)) {
                return Err(refuse(format!("its replay is to be named `{name}`, but that name is taken")));
            }
            let stream = self
                .statement_of(&original.definition.text, self.change.next_id, self.change.version)
                .map_err(refuse)?;
            self.check_stream(&stream, parsed, &mut Vec::new())?;
            self.check_share_of_topic(&stream, reader).map_err(refuse)?;
            self.change.next_id.0 += 1;
            let stream = stream.into_replay(Replay { original: original.id, subscription, name, start });
            self.insert(Statement { owner: owner.clone(), ..stream });
        }
        Ok(())
    }

    /// For a stream that is about to be pencilled in.
    fn check_stream(
        &self,
        stream: &Statement,
        parsed: &Parsed<'_>,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let (Some(source), span) = (stream.source(), parsed.name_span()) else { return Ok(()) };
        let is_kafka = matches!(self.catalog.venue, Venue::Kafka { .. });
        let old = self.get(stream.id).and_then(|old| old.source());
        if old.is_some_and(|old| old.topic == source.topic || !is_kafka) {
            if old.is_some_and(|old| old.start != source.start) && !matches!(self.catalog.venue, Venue::Files) {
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
        let (topic, more) = (&source.topic, self.more_streams.get(&source.topic).unwrap_or(&0));
        if *self.catalog.streams_by_topic.get(topic).unwrap_or(&0) as isize + more >= MOST_STREAMS_ON_A_TOPIC {
            let message =
                format!("too many streams and replays read the topic {topic}: the limit is {MOST_STREAMS_ON_A_TOPIC}");
            return Err(Diagnostic::error(span, message)
                .help("many subscriptions can share one stream that starts in the past: WITH (start = ...)"));
        }
        let goes_round =
            |other: &&Arc<Statement>| other.export() == Some(topic) && other.timeline.sources.contains(&stream.id);
        match old.and_then(|_| self.catalog.after(None).chain(&self.change.added).find(goes_round)) {
            Some(other) => Err(Diagnostic::error(
                span,
                format!("`{}` writes to the topic {topic}, so its rows would go round for ever", other.name()),
            )),
            None => Ok(()),
        }
    }
}
