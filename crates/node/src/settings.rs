//! The settings of a node, which the server fills in from its flags and configuration file.

use std::sync::Arc;

use surmise_access::Tokens;
use surmise_dataflow::Memory;
use surmise_engine::{Budget, Grid};
use surmise_event::Duration;
use surmise_log::{Capabilities, RequestedGrid};
use surmise_payload::SchemaCache;
use tokio::sync::watch;

use crate::webhook::WebhookSettings;

/// What an operator may choose about a node.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The name under which the cluster's status lists this node.
    pub node_name: String,
    /// The settings `rows` and `columns`. Either pins the grid.
    pub grid: RequestedGrid,
    /// How many cells a node without peers has, unless its grid is pinned.
    pub cells_alone: u32,
    /// The limits on each statement's runs and rows. A statement that exceeds them is suspended.
    pub budget: Budget,
    /// Near the limit, the statements that hold the most are suspended.
    pub memory: Memory,
    /// An event dated further ahead of the clock than this is a dead letter.
    pub max_future: Duration,
    /// A cell whose shard log has grown takes a snapshot at least this often.
    pub snapshot_interval: Duration,
    /// How long events, rows and dead letters are kept.
    pub retention: Duration,
    /// The limit on the size of the kept events, rows and dead letters together.
    pub retention_bytes: u64,
    /// When more of a stream's events than this wait for a watermark, the partitions that are ahead are paused.
    pub max_waiting_events: usize,
    /// The memory that each cell may use for the lineage of its rows.
    pub lineage_bytes: usize,
    pub objectives: Objectives,
    /// The topic of an `INTO TOPIC` must begin with one of these. If the list is empty, an admin may name any topic,
    /// and a subscriber none.
    pub topic_prefixes: Vec<String>,
    /// The current contents of the token file. Without a file, every caller is an admin.
    pub tokens: Option<watch::Receiver<Tokens>>,
    /// `None` if no webhook is allowed.
    pub webhooks: Option<WebhookSettings>,
    /// The schemas for decoding Avro and Protobuf records.
    pub schemas: Arc<SchemaCache>,
}

/// The limits that admission control enforces. A statement that is predicted to break one is refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Objectives {
    /// The max predicted mean latency of any cell.
    pub latency: Option<Duration>,
    /// The max resident memory of any node.
    pub memory_bytes: Option<u64>,
}

/// These buffer sizes scale with `retention_bytes`, so that the buffers stay small beside the retained data.
impl Settings {
    /// How much of its shard log a cell reads before it takes a snapshot, which lets the log be trimmed.
    pub(crate) fn bytes_between_snapshots(&self, log: &Capabilities, grid: Grid) -> usize {
        let shards_sharing_limit = if log.is_on_local_disk { grid.shards } else { 1 };
        (self.retention_bytes / 16 / u64::from(shards_sharing_limit)).clamp(64 << 10, 64 << 20) as usize
    }

    /// How many bytes of one stream may wait for the dispatcher before the stream's publishers must wait.
    pub(crate) fn max_backlog_bytes(&self) -> u64 {
        (self.retention_bytes / 8).clamp(256 << 10, 64 << 20)
    }
}
