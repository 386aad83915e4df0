//! `START FROM`. A subscription that begins in the past cannot share its streams' time with statements that are in
//! the present, so it gets a replay of each: a stream of its own on the same topic, which comes and goes with it.

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Text};
use surmise_lang::plan::{Body, Start};

use super::Statement;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    /// The stream whose events it has.
    pub original: StreamId,
    pub(super) subscription: StreamId,
    pub(super) name: Text,
    pub(super) start: Start,
}

pub(super) fn replay_name(stream: &str, subscription: &str) -> Text {
    format!("{stream}@{subscription}").into()
}

impl Statement {
    /// For a stream that was made from the original's text.
    pub(super) fn into_replay(mut self, replay: Replay) -> Self {
        if let Body::Source(source) = &mut self.definition.body {
            source.start = replay.start;
        }
        self.definition.name = replay.name.clone();
        Self { replay: Some(Box::new(replay)), ..self }
    }

    pub(super) fn is_replay_for(&self, subscription: StreamId) -> bool {
        self.replay.as_ref().is_some_and(|replay| replay.subscription == subscription)
    }

    /// The stream that its events are published to.
    pub fn original(&self) -> StreamId {
        self.replay.as_ref().map_or(self.id, |replay| replay.original)
    }
}
