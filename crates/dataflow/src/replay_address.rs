//! The Kafka headers that keep a record's second copy, and its second dead letter, from where the first went.
//!
//! A dead letter's record is often still in its topic, where some statements have seen it and later readers will. So
//! its replay carries an **address**: the one stream that is to take it, and perhaps the only statements that may see
//! it.

use serde::{Deserialize, Serialize};
use surmise_engine::Statement;
use surmise_event::{Losers, Recipients, StreamId, Text};
use surmise_log::{Capabilities, Record};
use surmise_payload::Message;

use crate::payloads::LogMessage;

/// The header that holds a [`ReplayAddress`].
pub const ADDRESS_HEADER: &[u8] = b"surmise-replay";
/// The header of a replayed record that is the same as its first copy. Whoever reads the kept records again decodes
/// that copy as the stream does now, and so must skip this one.
pub const UNCHANGED_HEADER: &[u8] = b"surmise-unchanged";
/// The header of a record with a bad value whose publish has already written its dead letter. It holds the address of
/// the stream that the letter is for.
pub const REPORTED_HEADER: &[u8] = b"surmise-reported";

/// Whether the record is one that its publish counted as rejected.
pub fn was_rejected(record: Record<'_>) -> bool {
    LogMessage(record).header(REPORTED_HEADER).is_some()
}

/// Who is to get a replayed record. Headers and dead letters store it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayAddress {
    /// `None` without Kafka. Clusters that share a topic number their streams independently.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    pub stream: StreamId,
    /// The recipients, or nothing if all the stream's statements may see the record. Columns are named, since their
    /// order may change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    only: Vec<Losers<Text>>,
}

impl ReplayAddress {
    pub fn new(log: &Capabilities, stream: &Statement, recipients: &Recipients) -> Self {
        let name = |column: &usize| Some(stream.definition.schema().columns[*column].name.clone());
        let only = recipients.iter().map(|losers| losers.map_columns(name)).collect();
        Self { cluster: log.name.clone(), stream: stream.id, only }
    }

    /// Reads the value of a header. The error says what is wrong with it.
    pub fn parse(header: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(header)
            .map_err(|_| "the header surmise-replay is not a dead letter's replay_address".to_owned())
    }

    pub fn to_header(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an address serializes to JSON")
    }

    pub fn is_for(&self, log: &Capabilities, stream: &Statement) -> bool {
        self.stream == stream.id && self.cluster == log.name
    }

    /// The statements of the addressed stream that may see the record.
    pub fn recipients(&self, stream: &Statement) -> Vec<Losers> {
        self.only.iter().map(|losers| losers.map_columns(|name| stream.definition.schema().find(name))).collect()
    }
}
