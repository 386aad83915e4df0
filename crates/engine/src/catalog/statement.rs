//! One statement of a catalog, and what it waits for.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, StreamId, Text, Version};
use surmise_lang::plan::{Body, Definition, Query, Source};

use super::{Replay, Status};

#[derive(Clone, Debug)]
pub struct Statement {
    pub id: StreamId,
    /// The version of the catalog that it came with.
    pub version: Version,
    pub definition: Definition,
    pub timeline: Arc<Timeline>,
    pub replay: Option<Box<Replay>>,
    /// The subscriber who made it. With none, it is the operator's.
    pub owner: Option<Arc<Text>>,
    pub status: Status,
    /// The version of the language that first read it.
    pub language: u16,
}

/// Statements with one timeline wait for the same events, and none of them reads another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timeline {
    /// 0 for a source, and else one more than the deepest input's.
    pub depth: u8,
    /// The sources that it reads, directly or not, in order.
    pub sources: Vec<StreamId>,
    /// How long after their time the rows that it reads may come. Its mark stays that far behind.
    pub lag: Duration,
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

    /// Its query, unless that is paused or suspended.
    pub fn running(&self) -> Option<&Query> {
        self.query().filter(|_| self.status.is_running())
    }

    /// The URL of its `INTO WEBHOOK`.
    pub fn webhook(&self) -> Option<&Text> {
        self.query()?.ends.as_ref()?.webhook.as_ref()
    }

    /// The topic of its `INTO TOPIC`.
    pub fn export(&self) -> Option<&Text> {
        self.query()?.ends.as_ref()?.topic.as_ref()
    }

    /// Whether its `INTO` says `AS CLOUDEVENTS`.
    pub fn sends_cloud_events(&self) -> bool {
        self.query().and_then(|query| query.ends.as_ref()).is_some_and(|ends| ends.cloud_events)
    }

    pub fn needs_order(&self) -> bool {
        self.query().is_some_and(|query| query.template.needs_order())
    }

    /// How far behind its sources' mark a row of it may be.
    pub fn lag(&self) -> Duration {
        let own = self.query().map_or(Duration::ZERO, Query::lag);
        Duration::from_micros(self.timeline.lag.micros() + own.micros())
    }

    /// The streams that it names, each once.
    pub fn inputs(&self) -> Vec<StreamId> {
        let mut inputs: Vec<_> =
            self.query().iter().flat_map(|query| query.template.members()).map(|member| member.input.id).collect();
        inputs.extend(self.replay.as_ref().map(|replay| replay.original));
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }
}
