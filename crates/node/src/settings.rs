//! What an operator may choose about a node.

use std::sync::Arc;

use surmise_access::Tokens;
use surmise_engine::Budget;
use surmise_event::Duration;
use surmise_log::Log;
use surmise_payload::Schemas;
use tokio::sync::watch;

use crate::webhook::Webhooks;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How other nodes show it.
    pub node_name: String,
    pub budget: Budget,
    /// An event dated further ahead of the clock is a dead letter.
    pub most_ahead: Duration,
    pub snapshot_interval: Duration,
    /// For events, rows and dead letters together.
    pub retention: Duration,
    pub retention_bytes: u64,
    /// With more of a stream's events waiting for time to pass, its partitions that are ahead are held up.
    pub max_waiting_events: usize,
    /// For each cell.
    pub lineage_bytes: usize,
    pub objectives: Objectives,
    /// What the topic of an `INTO TOPIC` must begin with. With none, an admin may name any topic, and a subscriber none.
    pub topic_prefixes: Vec<String>,
    /// The file of tokens, as it changes. With none, every caller is an admin.
    pub tokens: Option<watch::Receiver<Tokens>>,
    pub webhooks: Option<Webhooks>,
    /// For Avro and Protobuf.
    pub schemas: Arc<Schemas>,
}

/// A statement that would break one is refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Objectives {
    /// The mean that is predicted for any cell.
    pub latency: Option<Duration>,
    /// Of any node.
    pub memory_bytes: Option<u64>,
}

/// The working buffers scale with retention, so that they never dwarf it.
impl Settings {
    /// How much of a row log is read before a snapshot lets it be trimmed.
    pub(crate) fn bytes_between_snapshots(&self, log: &dyn Log) -> usize {
        // On Kafka, retention is for each partition.
        let sharers = if log.cluster().is_some() { 1 } else { log.shape().rows };
        (self.retention_bytes / 16 / u64::from(sharers)).clamp(64 << 10, 64 << 20) as usize
    }

    /// How much of one stream may await the dispatcher before its publishers are held up.
    pub(crate) fn most_backlog_bytes(&self) -> u64 {
        (self.retention_bytes / 8).clamp(256 << 10, 64 << 20)
    }
}
