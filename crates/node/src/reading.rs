//! Reading a statement's records, and hearing when there are more.

use std::sync::Arc;

use surmise_engine::Statement;
use surmise_log::{At, Bell, Fetched, Log, Topic};
use tokio::sync::Notify;

use crate::error::NodeError;
use crate::node::Node;

/// Says when topics have grown.
pub struct Growth {
    grown: Arc<Notify>,
    _bell: Arc<Bell>,
    /// If not, it never says, and a reader must look now and then.
    pub is_told: bool,
}

impl Growth {
    pub(crate) fn of(log: &dyn Log, topics: &[Topic]) -> Self {
        let grown = Arc::new(Notify::new());
        let told = grown.clone();
        let bell = Bell::new(Arc::new(move || told.notify_one()));
        let is_told = !topics.is_empty() && topics.iter().all(|topic| log.watch(topic, &bell));
        Self { grown, _bell: bell, is_told }
    }

    pub async fn wait(&self) {
        self.grown.notified().await;
    }
}

impl Node {
    /// Where a statement's events or rows are kept. Waits for the log.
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

    /// Waits for the log.
    pub fn read(&self, topic: &Topic, from: u64, most_bytes: usize) -> Result<Fetched, NodeError> {
        Ok(self.shared.log.read(topic, from, most_bytes)?)
    }

    /// Waits for the log.
    pub fn end_of(&self, topic: &Topic) -> Result<u64, NodeError> {
        Ok(self.shared.log.offset(topic, At::Readable)?)
    }

    pub fn watch(&self, topics: &[Topic]) -> Growth {
        Growth::of(&*self.shared.log, topics)
    }
}
