//! The node's methods for reading a statement's events or rows, and for waiting until there are more.

use std::sync::Arc;

use surmise_engine::Statement;
use surmise_log::{Fetched, Log, Notifier, OffsetSpec, Topic};
use tokio::sync::Notify;

use crate::error::NodeError;
use crate::node::Node;

/// Wakes a reader when any of its topics has new records.
pub struct TopicWatcher {
    grown: Arc<Notify>,
    /// The log sends notifications for as long as this is alive.
    _notifier: Arc<Notifier>,
    /// Whether the log sends notifications for all the topics. If not, the reader must poll.
    pub is_notified: bool,
}

impl TopicWatcher {
    pub(crate) fn new(log: &dyn Log, topics: &[Topic]) -> Self {
        let grown = Arc::new(Notify::new());
        let sender = grown.clone();
        let notifier = Notifier::new(Arc::new(move || sender.notify_one()));
        let is_notified = !topics.is_empty() && topics.iter().all(|topic| log.watch(topic, &notifier));
        Self { grown, _notifier: notifier, is_notified }
    }

    /// Returns once a topic has grown since the last call.
    pub async fn wait(&self) {
        self.grown.notified().await;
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
        Ok((0..count).map(|partition| crate::topic_of(log, statement, partition)).collect())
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
