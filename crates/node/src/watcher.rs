//! Lets a task wait until a topic has new records.

use std::sync::Arc;

use surmise_log::{Backend, Notifier, Topic};
use tokio::sync::Notify;

/// Wakes a reader when any of its topics has new records.
pub struct TopicWatcher {
    grown: Arc<Notify>,
    /// The log sends notifications for as long as this is alive.
    _notifier: Arc<Notifier>,
    /// Whether the log sends notifications for all the topics. If not, the reader must poll.
    pub is_notified: bool,
}

impl TopicWatcher {
    pub(crate) fn new(log: &dyn Backend, topics: &[Topic]) -> Self {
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
