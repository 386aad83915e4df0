//! The node's methods for reading a statement's events or rows, and for waiting until there are more.

use std::time::Duration;

use surmise_dataflow::{LogMessage, NodeError, decoder_of, topic_of};
use surmise_engine::Statement;
use surmise_log::{Fetched, OffsetSpec, Record, Topic};
use surmise_payload::MessageDecoder;

use crate::node::Node;
use crate::watcher::TopicWatcher;

const SCHEMA_TIMEOUT: Duration = Duration::from_secs(5);

/// Converts a stream's records to JSON for readers, whatever their format. Call `prepare` for each batch, and then
/// `json` for its records.
pub struct JsonViewer(MessageDecoder);

impl JsonViewer {
    pub fn new(node: &Node, stream: &Statement) -> Self {
        Self(decoder_of(stream, &node.shared.settings.schemas))
    }

    /// Waits for the schemas that these records need.
    pub fn prepare(&mut self, fetched: &Fetched) -> Result<(), NodeError> {
        self.0.prepare_within(&Vec::from_iter(LogMessage::all(fetched)), SCHEMA_TIMEOUT).map_err(|wait| {
            NodeError::Unavailable(wait.error.unwrap_or_else(|| "the schema registry has yet to answer".to_owned()))
        })
    }

    /// The record as JSON, or `None` if it cannot be decoded.
    pub fn json<'s>(&'s mut self, record: Record<'s>) -> Option<&'s [u8]> {
        self.0.json(LogMessage(record)).ok()
    }
}

impl Node {
    /// The topics that hold a statement's events or rows, one for each partition. Blocks on the log.
    pub fn topics_of(&self, statement: &Statement) -> Result<Vec<Topic>, NodeError> {
        let log = &*self.shared.log;
        let count = match statement.source() {
            None => 1,
            Some(source) => log.partitions(&[&source.topic])?[0].ok_or_else(|| {
                NodeError::Unavailable(format!("Kafka does not let this node read the topic {}", source.topic))
            })?,
        };
        Ok((0..count).map(|partition| topic_of(log.capabilities(), statement, partition)).collect())
    }

    /// Reads about `max_bytes` of records, starting at the offset `from`. Blocks on the log.
    pub fn read(&self, topic: &Topic, from: u64, max_bytes: usize) -> Result<Fetched, NodeError> {
        Ok(self.shared.log.read(topic, from, max_bytes)?)
    }

    /// The offset after the topic's last committed record. Blocks on the log.
    pub fn end_offset(&self, topic: &Topic) -> Result<u64, NodeError> {
        Ok(self.shared.log.offset(topic, OffsetSpec::LastStable)?)
    }

    pub fn watch(&self, topics: &[Topic]) -> TopicWatcher {
        TopicWatcher::new(&*self.shared.log, topics)
    }
}
