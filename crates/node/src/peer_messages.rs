//! The messages that nodes exchange through the metadata store: their status, and queries to cells with the replies.
//! The messages are not durable, and a node skips any that it cannot decode.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_engine::StepCounts;
use surmise_event::{Key, StreamId, Timestamp, Version};
use surmise_predict::ModelView;

use crate::rate_meter::Rates;

/// What a cell reports after each step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CellStatus {
    /// Whether the cell has replayed all that was committed before it last started.
    pub(crate) is_recovered: bool,
    /// The next offset to read in the cell's shard log.
    pub(crate) offset: u64,
    pub(crate) partial_matches: usize,
    /// How many events wait for a watermark.
    pub(crate) waiting_events: usize,
    pub(crate) predicate_groups: usize,
    pub(crate) snapshot_bytes: usize,
    pub(crate) rates: Rates,
}

/// What a node announces about itself. No row depends on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    pub(crate) name: String,
    /// The version of Surmise that the node runs.
    pub(crate) release: String,
    /// When the status was taken.
    pub(crate) at: Timestamp,
    /// Resident memory, rounded up to whole mebibytes so that an idle node's status does not change.
    pub(crate) memory_bytes: u64,
    /// By task slot.
    pub(crate) cells: BTreeMap<u32, CellStatus>,
    /// For each stream, how many records this node rejected from publish requests as dead letters.
    pub(crate) rejected: BTreeMap<StreamId, u64>,
}

/// The counts of one statement in one cell, or summed over several cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StatementCounts {
    pub(crate) rows: u64,
    /// How many partial matches, windows and keys the statement holds.
    pub(crate) state_size: usize,
    /// How many of the statement's rows a reader skipped because its key was null.
    pub(crate) null_keys: u64,
}

/// A request for what the cells know of one statement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum CellQuery {
    /// Asks every cell for the statement's counts.
    Counts(StreamId),
    /// Asks the cell of one task slot for a model's beliefs and learned distributions.
    ModelView { task_slot: u32, model: StreamId, version: Version, key: Option<Key>, skipped_distributions: usize },
    /// Asks every cell for the step counts of this version of the statement.
    StepCounts(StreamId, Version),
    /// Asks every cell for the lineage of the statement's row with this id.
    Lineage(StreamId, u128),
}

impl CellQuery {
    /// Whether the cell of this task slot must reply.
    pub(crate) fn concerns(&self, task_slot: u32) -> bool {
        match self {
            Self::Counts(_) | Self::StepCounts(..) | Self::Lineage(..) => true,
            Self::ModelView { task_slot: target, .. } => *target == task_slot,
        }
    }
}

/// One cell's reply to the [`CellQuery`] of the same name.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum CellReply {
    Counts(StatementCounts),
    ModelView(ModelView),
    /// `None` if the cell does not run that version of the statement.
    StepCounts(Option<StepCounts>),
    /// The lineage as JSON, or `None` if the cell does not have the row.
    Lineage(Option<String>),
}

/// One node's open queries, by their random ids.
pub(crate) type Queries = BTreeMap<u64, CellQuery>;
/// One node's replies, by query id and then by task slot.
pub(crate) type Replies = BTreeMap<u64, BTreeMap<u32, CellReply>>;
