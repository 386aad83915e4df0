//! What workers tell their node for its metrics and status. No row depends on a report.

use std::collections::BTreeMap;
use std::time::Duration;
use surmise_engine::CopiedBytes;

use surmise_event::{StreamId, Text};

use crate::dead_letter::DeadLetterReason;

pub enum Report {
    /// A dispatcher has written a batch of the source `reader`, which is the stream `stream` or a replay of it.
    Dispatched {
        stream: StreamId,
        reader: StreamId,
        bytes: u64,
        counts: EventCounts,
    },
    /// A dispatcher has read all of one partition, as far as it knows.
    Drained {
        stream: StreamId,
        reader: StreamId,
    },
    SourceDropped {
        stream: StreamId,
        reader: StreamId,
    },
    /// A dispatcher's unread records, and how many of its partitions are paused until a schema arrives.
    SourceLag {
        records: u64,
        awaiting_schemas: usize,
    },
    /// A cell has spent this step on events, and not on a catalog change or a replay.
    Matched,
    /// A cell has finished a snapshot that took this long, during which it went on matching. The new parts had this
    /// many bytes.
    TookSnapshot(Duration, u64),
    /// A cell's work up to some point is committed, or gave nothing to commit.
    Settled(CellTotals, CellLoad),
}

/// The counts of one batch's records.
#[derive(Clone, Copy, Default)]
pub struct EventCounts {
    pub events: u64,
    /// The events that no shard needed.
    pub unneeded: u64,
    pub tombstones: u64,
    /// The events that some statement skipped because its key was null.
    pub null_keys: u64,
}

/// What a cell has done since it last settled, apart from replaying.
#[derive(Default)]
pub struct CellTotals {
    pub events: u64,
    /// The sum of the times at which those events were written to the shard log.
    pub written_micros: i128,
    pub rows: u64,
    /// How many of the rows are ticks of recoveries, by status.
    pub ticks: BTreeMap<Text, u64>,
    /// How many rows a reader skipped because its key was null.
    pub null_keys: u64,
    /// How many values models left out of their evidence, for each of `Omission::ALL`.
    pub omitted: [u64; 2],
    /// How many skips of `MATCH_RECOGNIZE` named no later row.
    pub stalled_skips: u64,
    /// The reason of each dead letter.
    pub dead_letters: Vec<DeadLetterReason>,
}

/// How far a cell has come, and how much it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct CellLoad {
    /// Whether the cell has replayed all that was committed before it last started.
    pub is_recovered: bool,
    /// The rows of the shard log's records before this offset are committed.
    pub offset: u64,
    pub partial_matches: usize,
    /// How many events wait for a watermark.
    pub waiting_events: usize,
    pub predicate_groups: usize,
    pub snapshot_bytes: usize,
    /// The keys in all the cell's tables.
    pub table_keys: usize,
    pub copied: CopiedBytes,
}

impl CellLoad {
    /// About how much memory the cell's state takes.
    pub fn state_bytes(&self) -> u64 {
        loaded_bytes(self.snapshot_bytes, self.partial_matches)
    }
}

/// About how much more memory a partial match takes than its stored form.
const RUN_BYTES: usize = 350;

/// About how much memory a state takes that has this many partial matches, and this size when it is stored.
pub(crate) fn loaded_bytes(stored_bytes: usize, runs: usize) -> u64 {
    (2 * stored_bytes + runs * RUN_BYTES) as u64
}
