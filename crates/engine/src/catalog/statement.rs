//! One statement of a catalog.

use std::sync::Arc;

use surmise_event::{Column, Duration, StreamId, Text, Version};
use surmise_lang::plan::{Body, Definition, LookupTable, Query, Source};

use super::{Replay, Status, Timeline};

/// A checked statement: either a source stream, or a query whose rows form a stream. Replacing a statement keeps its
/// id.
#[derive(Clone, Debug)]
pub struct Statement {
    pub id: StreamId,
    /// The version of the catalog from which this definition sees events. An **amendment**, which goes on with the
    /// state of the definition that it replaces, has that one's version.
    pub version: Version,
    /// The version that created the statement, or last gave it a fresh start.
    pub born: Version,
    pub definition: Definition,
    pub timeline: Arc<Timeline>,
    /// Set if the statement is the private copy of a stream that format 1 gave a `START FROM` subscription.
    pub replay: Option<Box<Replay>>,
    /// The subscriber who created the statement. `None` if an admin did, or if there is no access control.
    pub owner: Option<Arc<Text>>,
    pub status: Status,
    /// The version of CEPSL that the statement was first checked with.
    pub language: u16,
}

impl Statement {
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn source(&self) -> Option<&Source> {
        match &self.definition.body {
            Body::Source(source) => Some(source),
            Body::Query(_) => None,
        }
    }

    pub fn query(&self) -> Option<&Query> {
        match &self.definition.body {
            Body::Source(_) => None,
            Body::Query(query) => Some(query),
        }
    }

    /// The statement's query, unless the statement is paused or suspended.
    pub fn running_query(&self) -> Option<&Query> {
        self.query().filter(|_| self.status.is_running())
    }

    /// The URL of the statement's `INTO WEBHOOK`.
    pub fn webhook(&self) -> Option<&Text> {
        self.query()?.options.as_ref()?.webhook.as_ref()
    }

    /// The topic of the statement's `INTO TOPIC`.
    pub fn output_topic(&self) -> Option<&Text> {
        self.query()?.options.as_ref()?.topic.as_ref()
    }

    /// Whether the statement's `INTO` says `AS CLOUDEVENTS`.
    pub fn sends_cloud_events(&self) -> bool {
        self.query().and_then(|query| query.options.as_ref()).is_some_and(|options| options.cloud_events)
    }

    /// Whether the statement must see its events in order of time. It is false for a plain filter and for a source
    /// stream.
    pub fn needs_order(&self) -> bool {
        self.query().is_some_and(|query| query.template.needs_order())
    }

    /// How far a row of this statement may be behind the watermark of its sources.
    pub fn lag(&self) -> Duration {
        let own = self.query().map_or(Duration::ZERO, Query::watermark_lag);
        Duration::from_micros(self.timeline.lag.micros() + own.micros())
    }

    /// The tables that the statement looks up.
    pub fn tables(&self) -> &[LookupTable] {
        self.query().map_or(&[], |query| &query.template.tables)
    }

    /// The streams whose events reach the statement's patterns, each once, in order of id.
    pub fn event_inputs(&self) -> Vec<StreamId> {
        let members = self.query().into_iter().flat_map(|query| query.template.members());
        distinct(members.map(|member| member.input.id))
    }

    /// As `event_inputs`, with the streams of its tables. The input of a replay is its original stream.
    pub fn inputs(&self) -> Vec<StreamId> {
        let members = self.query().into_iter().flat_map(|query| query.template.members());
        let inputs = members.map(|member| &member.input).chain(self.tables().iter().map(|table| &table.input));
        distinct(inputs.map(|input| input.id).chain(self.replay.as_ref().map(|replay| replay.original)))
    }

    /// Whether this is a model to which the beliefs and counts of `old` still apply, in the cells that have them.
    pub(crate) fn keeps_learning_of(&self, old: &Self) -> bool {
        let Some((new, old)) = self.query().zip(old.query()) else { return false };
        let models = new.template.model().zip(old.template.model());
        models.is_some_and(|(new, old)| new.has_variables_of(old)) && new.first_step_hash == old.first_step_hash
    }

    /// Whether the statements that were checked as readers of `old` remain valid as readers of this one.
    pub(super) fn suits_readers_of(&self, old: &Self) -> bool {
        let (schema, old_schema) = (self.definition.schema(), old.definition.schema());
        let is_same = |(a, b): (&Column, &Column)| (&a.name, a.kind, &a.noise) == (&b.name, b.kind, &b.noise);
        let is_doubt_inherited = |it: &Self| it.query().is_some_and(|query| query.template.is_doubt_inherited);
        let added_columns = schema.columns.len().checked_sub(old_schema.columns.len());
        // A row's time follows its items, so only a stream's columns stay in their places when it gains one.
        added_columns.is_some_and(|count| count == 0 || self.source().is_some())
            && schema.columns.iter().zip(&old_schema.columns).all(is_same)
            && (&schema.delay, schema.alternatives, schema.inheritance)
                == (&old_schema.delay, old_schema.alternatives, old_schema.inheritance)
            && is_doubt_inherited(self) == is_doubt_inherited(old)
            && old.timeline.waits_like(&self.timeline)
            && (old.lag(), old.definition.uncertain()) == (self.lag(), self.definition.uncertain())
    }
}

fn distinct(ids: impl Iterator<Item = StreamId>) -> Vec<StreamId> {
    let mut ids = Vec::from_iter(ids);
    ids.sort_unstable();
    ids.dedup();
    ids
}
