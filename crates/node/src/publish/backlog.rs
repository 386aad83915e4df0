//! Holds publishers back while a stream on the node's own disk is read more slowly than it is written.

use std::time::Duration;

use surmise_engine::Statement;
use tokio::time::{Instant, sleep};

use super::PublishError;
use crate::node::Node;
use crate::shared::StreamStats;

/// How long a publisher waits for a stream's backlog to shrink before its request is refused.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(5);

impl Node {
    /// Waits while the stream's backlog is over its limit. A publisher calls this before it reads a body.
    pub async fn await_capacity(&self, source: &Statement) -> Result<(), PublishError> {
        let shared = &*self.shared;
        let deadline = Instant::now() + BACKLOG_TIMEOUT;
        // The stream's start offset is fixed at its barrier, so events published before that could be skipped.
        self.await_barrier(source.version).await?;
        let is_full =
            |stats: &StreamStats| stats.backlogs.values().any(|&bytes| bytes > shared.settings.max_backlog_bytes());
        while shared.streams.get(&source.id).is_some_and(|stats| is_full(&stats)) {
            if Instant::now() > deadline {
                return Err(PublishError::Overloaded);
            }
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }
}
