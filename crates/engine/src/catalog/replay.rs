//! Format 1 gave a `START FROM` subscription a **replay** of each of its streams: a private stream on the same topic.
//! The subscription's stored state and position are on its replays, so it keeps them until it is replaced or deleted.

use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Text};
use surmise_lang::plan::{Body, Start};

use super::Statement;

/// Marks a stream as a replay. It is stored with the stream's statement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    /// The published stream whose events are replayed.
    pub original: StreamId,
    /// The only statement that reads the replay.
    pub(super) subscription: StreamId,
    pub(super) name: Text,
    pub(super) start: Start,
}

pub(super) fn replay_name(stream: &str, subscription: &str) -> Text {
    format!("{stream}@{subscription}").into()
}

impl Statement {
    /// Turns a stream that was checked from the original stream's text into a replay.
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

    /// The stream that this statement's events are published to: the original of a replay, or else the statement
    /// itself.
    pub fn original(&self) -> StreamId {
        self.replay.as_ref().map_or(self.id, |replay| replay.original)
    }
}
