//! The messages that nodes exchange through the metadata store: their status, and queries to cells with the replies.
//! The messages are not durable, and a node skips any that it cannot decode.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_dataflow::{CellLoad, CellQuery, CellReply, Table};
use surmise_event::{StreamId, Timestamp};

use crate::rate_meter::Rates;

/// These three tables are by node id.
pub(crate) const NODE_STATUSES: Table<u64, NodeStatus> = Table::new(8);
pub(crate) const QUERIES: Table<u64, Queries> = Table::new(9);
pub(crate) const REPLIES: Table<u64, Replies> = Table::new(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CellStatus {
    pub(crate) load: CellLoad,
    pub(crate) rates: Rates,
}

/// What a node announces about itself. No row depends on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    pub(crate) name: String,
    pub(crate) process_id: u32,
    /// The version of Surmise that the node runs.
    pub(crate) release: String,
    /// When the status was taken.
    pub(crate) at: Timestamp,
    /// Resident memory, rounded up to whole mebibytes so that an idle node's status does not change.
    pub(crate) memory_bytes: u64,
    pub(crate) memory_limit: u64,
    /// Whether the node has run for long enough that the grid should grow for it.
    pub(crate) is_steady: bool,
    /// The epoch of the layout that `cells` are of.
    pub(crate) layout: u32,
    /// By task slot.
    pub(crate) cells: BTreeMap<u32, CellStatus>,
    /// For each stream, how many records this node rejected from publish requests as dead letters.
    pub(crate) rejected: BTreeMap<StreamId, u64>,
}

/// One node's open queries, by their random ids.
pub(crate) type Queries = BTreeMap<u64, CellQuery>;
/// One node's replies, by query id and then by task slot.
pub(crate) type Replies = BTreeMap<u64, BTreeMap<u32, CellReply>>;
