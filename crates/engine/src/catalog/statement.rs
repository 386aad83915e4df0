//! One statement of a catalog.

use std::sync::Arc;

use surmise_event::{Duration, StreamId, Text, Version};
use surmise_lang::plan::{Body, Definition, Query, Source};

use super::{Replay, Status, Timeline};

/// A checked statement: either a source stream, or a query whose rows form a stream. Replacing a statement keeps its
/// id.
#[derive(Clone, Debug)]
pub struct Statement {
    pub id: StreamId,
    /// The version of the catalog that added this definition.
    pub version: Version,
    pub definition: Definition,
    pub timeline: Arc<Timeline>,
    /// Set if the statement is a `START FROM` subscription's private copy of a stream.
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

    /// The streams that the statement reads directly, each once, in order of id. The input of a replay is its original
    /// stream.
    pub fn inputs(&self) -> Vec<StreamId> {
        let mut inputs: Vec<_> =
            self.query().iter().flat_map(|query| query.template.members()).map(|member| member.input.id).collect();
        inputs.extend(self.replay.as_ref().map(|replay| replay.original));
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }
}
