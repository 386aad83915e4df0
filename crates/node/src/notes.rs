//! What the roles put on the log's board. Each note is both a role's own position and its word to the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, Overrun, PartitionTime, Promise, Timeline};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Board, Operation, Position};

use crate::error::NodeError;
use crate::records::{decode, encode};

pub(crate) fn read<T: DeserializeOwned>(board: &Board, position: Position) -> Result<Option<T>, NodeError> {
    board.get(position).map(|bytes| decode(&bytes)).transpose()
}

pub(crate) fn set(position: Position, note: &impl Serialize) -> Operation {
    Operation::Set(position, encode(note))
}

/// What the row logs have last been told. It is the last note of the timekeeper's transaction, so whoever sees it
/// has seen the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Told {
    pub(crate) version: Version,
    pub(crate) budget: Option<Budget>,
}

/// Where the order-dependent statements of one catalog version began.
pub(crate) type Since = Vec<(Arc<Timeline>, Timestamp)>;

/// How a partition is to be read at first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Opening {
    /// Progress of another epoch is of another partition, that had this number.
    pub(crate) epoch: u64,
    pub(crate) offset: u64,
    pub(crate) promise: Promise,
    pub(crate) version: Version,
}

/// The timekeeper's word on a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// For new openings. It grows whenever the source loses partitions, or comes to read another topic.
    pub(crate) epoch: u64,
    /// The catalog version from which it has read this topic.
    pub(crate) version: Version,
    pub(crate) partitions: Vec<Opening>,
    /// Events that were published before this were passed over.
    pub(crate) begins: Option<Timestamp>,
    /// If its topic could not be seen when it began: the time that it is to be read from, once it can.
    pub(crate) unseen_from: Option<Timestamp>,
    /// What a quiet partition should promise, so that time can move on without it.
    pub(crate) wanted: Promise,
    pub(crate) newest: Timestamp,
    /// If its events must wait: the time before which none does, and the stream that they wait for.
    pub(crate) wait: Option<(Timestamp, StreamId)>,
}

/// A dispatcher's word on a partition. The events before `offset` are in the row logs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) epoch: u64,
    pub(crate) offset: u64,
    /// A time before which it had records. One that has none is of a topic that was made anew.
    pub(crate) had_records_by: Option<Timestamp>,
    pub(crate) time: PartitionTime,
    /// The furthest that statements were ever let go on without it. They may since have been deleted.
    pub(crate) ever_overtaken_to: Timestamp,
    /// The log has said that nothing is left, after a silence of the stream's `idle`.
    pub(crate) is_quiet: bool,
    pub(crate) is_held_up: bool,
    /// It is not read until the row logs have been told of this version.
    pub(crate) ready_for: Version,
    /// About how many of its events wait in the cells.
    pub(crate) waiting: u64,
    pub(crate) events: u64,
    pub(crate) dead_letters: u64,
    /// Those of them that were late.
    pub(crate) late: u64,
    pub(crate) null_keys: u64,
}

impl Plan {
    /// A partition's progress, which at first is its opening.
    pub(crate) fn progress(&self, board: &Board, source: StreamId, partition: u32) -> Result<Progress, NodeError> {
        let Opening { epoch, offset, promise, version } = self.partitions[partition as usize];
        let stored = read::<Progress>(board, Position::Progress(source.0, partition))?;
        Ok(stored.filter(|progress| progress.epoch == epoch).unwrap_or(Progress {
            epoch,
            had_records_by: None,
            offset,
            time: PartitionTime::new(promise),
            ever_overtaken_to: promise.overtaken_to,
            is_quiet: false,
            is_held_up: false,
            ready_for: version,
            waiting: 0,
            events: 0,
            dead_letters: 0,
            late: 0,
            null_keys: 0,
        }))
    }

    pub(crate) fn all_progress(&self, board: &Board, source: StreamId) -> Result<Vec<Progress>, NodeError> {
        (0..self.partitions.len() as u32).map(|partition| self.progress(board, source, partition)).collect()
    }
}

/// The seat whose dispatcher reads a partition. Stored progress follows this rule, so it can never change.
pub(crate) fn seat_of(source: StreamId, partition: u32, seats: u32) -> u32 {
    ((source.0 + u64::from(partition)) % u64::from(seats)) as u32
}

/// The statements that a cell had stopped at a catalog version. A later definition is not suspended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Suspended {
    pub(crate) version: Version,
    pub(crate) statements: BTreeMap<StreamId, Overrun>,
}
