//! What a worker may read besides its feeds: its settings, and what its node has in memory.

use std::sync::Arc;
use std::time::Duration;

use surmise_engine::{Budget, Change, Grid, JobPool, Statement};
use surmise_event::{StreamId, Version};
use surmise_log::{Capabilities, MetadataStore, Topic};
use surmise_payload::SchemaCache;

use crate::error::NodeError;
use crate::metadata::Layout;
use crate::resources::Resources;

/// A longer gap between two steps means that the node stalled, so the gap does not count as a stream's idle time.
pub(crate) const MAX_STEP_GAP: Duration = Duration::from_secs(3);

/// What a node knows. No method blocks.
pub trait NodeState: Send + Sync {
    /// The catalog change that follows `version`, or `None` if this node has not read one yet.
    fn change_after(&self, version: Version) -> Result<Option<Arc<Change>>, NodeError>;

    /// The changes that build this version from an empty catalog, or `None` if this node has not read that far.
    fn changes_up_to(&self, version: Version) -> Result<Option<Vec<Arc<Change>>>, NodeError>;

    /// The statement in this node's latest catalog.
    fn statement(&self, id: StreamId) -> Option<Arc<Statement>>;

    fn statement_named(&self, name: &str) -> Option<Arc<Statement>>;

    /// Whether any statement in this node's latest catalog passes the test.
    fn has_statement(&self, test: &dyn Fn(&Statement) -> bool) -> bool;

    /// Whether the statement's owner has lost access, even if the catalog has not suspended the statement yet.
    fn is_revoked(&self, statement: &Arc<Statement>) -> bool;

    /// Whether the log answers, and publishers have had time to reconnect after any outage.
    fn is_connected(&self) -> bool;

    /// For each task slot, the furthest offset in its shard log that the cell has committed or announced.
    fn cell_offsets(&self, layout: Layout) -> Vec<u64>;

    /// How many cells the cluster could keep busy. A grid that is not pinned grows to this.
    fn usable_cells(&self) -> u32;

    /// Whether the nodes have the memory for another grid, and if not, why. `None` until that is known.
    fn check_fit(&self, layout: Layout, to: Grid) -> Option<Result<(), String>>;
}

/// The settings of the data path.
#[derive(Clone)]
pub struct Settings {
    pub budget: Budget,
    /// An event dated further ahead of the clock than this is a dead letter.
    pub max_future: surmise_event::Duration,
    /// When more of a stream's events than this wait for a watermark, the partitions that are ahead are paused.
    pub max_waiting_events: usize,
    /// A cell whose shard log has grown takes a snapshot at least this often.
    pub snapshot_interval: surmise_event::Duration,
    /// How much of its shard log a cell reads before it takes a snapshot, which lets the log be trimmed.
    pub bytes_between_snapshots: usize,
    /// How much each partition that holds rows keeps, if statements share those partitions.
    pub retention_bytes: u64,
    /// The memory that each cell may use for the lineage of its rows.
    pub lineage_bytes: usize,
    pub schemas: Arc<SchemaCache>,
    /// Runs the cells' costly statements. Without a pool, each cell runs its own.
    pub job_pool: Option<Arc<dyn JobPool>>,
    pub batching: Batching,
}

/// How work is cut into pieces. No row depends on these sizes and none is stored, so each start may choose others.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    /// The size of one read of a source partition or a shard log.
    pub read_bytes: usize,
    /// A frame is sealed at about this size.
    pub frame_bytes: usize,
    /// The engine pauses once it has made this many rows.
    pub slice_rows: usize,
    /// A cell commits once it has this many rows.
    pub commit_rows: u64,
    /// Dispatchers stop reading while a cell is this many frames behind.
    pub max_lag: u64,
    /// Kept records are put in order in blocks of this many offsets. A reading keeps the size that it began with.
    pub block_offsets: u64,
}

impl Batching {
    pub fn for_log(log: &Capabilities) -> Self {
        Self {
            read_bytes: 1 << 20,
            // Two frames fit in a chunk of the embedded log.
            frame_bytes: (16 << 10) - 512,
            slice_rows: 10_000,
            commit_rows: 20_000,
            block_offsets: crate::kept::BLOCK_OFFSETS,
            // The offsets of other nodes' cells are known less promptly.
            max_lag: if log.has_peers { 16_384 } else { 1_024 },
        }
    }
}

#[derive(Clone)]
pub struct Context {
    pub layout: Layout,
    pub log: Arc<Capabilities>,
    pub metadata: Arc<MetadataStore>,
    pub settings: Arc<Settings>,
    pub node: Arc<dyn NodeState>,
    pub resources: Arc<Resources>,
}

impl Context {
    pub(crate) fn grid(&self) -> Grid {
        self.layout.grid
    }

    pub(crate) fn shard_logs(&self) -> Vec<Topic> {
        (0..self.grid().shards).map(Topic::Shard).collect()
    }
}
