//! What a cell can be asked about a statement, and its replies. No row depends on them.

use serde::{Deserialize, Serialize};
use surmise_engine::{Row, StepCounts};
use surmise_event::{StreamId, Text, Timestamp, Version};
use surmise_predict::{ModelView, Subject};

use super::budgets::UsageReport;
use crate::metadata::PartitionProgress;

/// The counts of one statement in one cell, or summed over several cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StatementCounts {
    pub rows: u64,
    /// How many partial matches, windows and keys the statement holds.
    pub state_size: usize,
    /// How many of the statement's rows a reader skipped because its key was null.
    pub null_keys: u64,
}

/// A request for what the cells know of a statement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CellQuery {
    /// Asks every cell for the statement's counts.
    Counts(StreamId),
    /// Asks the cell of one task slot for a model's beliefs and learned distributions.
    ModelView { task_slot: u32, model: StreamId, version: Version, subject: Subject, skipped_distributions: usize },
    /// Asks every cell for the step counts of this version of the statement.
    StepCounts(StreamId, Version),
    /// Asks every cell for the lineage of the statement's row with this id.
    Lineage(StreamId, u128),
    /// Asks the dispatcher beside every cell for the progress of the source's partitions, which may not be saved yet.
    Progress(StreamId),
    /// Asks every cell that has passed the barrier of this version how many events the statement left when it stopped.
    Left(StreamId, Version),
    /// Asks every cell how far it has come with the statement's rows.
    Reach(StreamId),
    /// Asks every cell for this many statements that take the most by each measure, of one owner or of all.
    Usage(Option<Text>, usize),
}

impl CellQuery {
    /// Whether the cell of this task slot must reply.
    pub fn concerns(&self, task_slot: u32) -> bool {
        match self {
            Self::ModelView { task_slot: target, .. } => *target == task_slot,
            _ => true,
        }
    }
}

/// One cell's reply to the [`CellQuery`] of the same name.
#[derive(Debug, Serialize, Deserialize)]
pub enum CellReply {
    Counts(StatementCounts),
    ModelView(ModelView),
    /// `None` if the cell does not run that version of the statement.
    StepCounts(Option<StepCounts>),
    /// The lineage as JSON, or `None` if the cell does not have the row.
    Lineage(Option<String>),
    /// By partition.
    Progress(Vec<(u32, PartitionProgress)>),
    /// `None` until the cell has passed the barrier.
    Left(Option<u64>),
    /// `None` while the cell is in the middle of a record.
    Reach(Option<Reach>),
    Usage(UsageReport),
}

/// How far a cell has come with a statement's rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reach {
    /// The cell's offset in its shard log.
    pub offset: u64,
    /// All the rows before this time have been made.
    pub watermark: Timestamp,
    /// How many rows have been made, whether or not they are committed.
    pub rows: u64,
}

/// Opens the last field of a cell's lineage, which has the `Order` of each event. A cell's events have only the columns
/// that some statement reads, so the node that asked reads those records again for the others.
pub const ORDERS_KEY: &str = ",\"orders\":";

pub fn lineage_json(row: &Row) -> String {
    let mut json = Vec::new();
    row.write_lineage(&mut json);
    String::from_utf8_lossy(&json).into_owned()
}

/// A cell's answer for a row that has a lineage.
pub(super) fn cell_lineage_json(row: &Row) -> String {
    let mut json = lineage_json(row);
    let orders = serde_json::to_string(&Vec::from_iter(row.lineage_orders())).expect("an order serializes to JSON");
    json.pop();
    json + ORDERS_KEY + &orders + "}"
}
