//! Identifiers for a log's topics, metadata values and writers, and the size of its grid.

use std::sync::Arc;

/// One ordered sequence of records, which on Kafka is all or part of one partition. Offsets grow, but may have gaps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    /// The changes to the catalog of statements.
    Catalog,
    /// The events published to the stream with this id. Only the embedded log has such topics.
    Source(u64),
    /// A user's Kafka topic, by name and partition. Only the Kafka log has such topics.
    User(Arc<str>, u32),
    /// The shard log of the shard with this index: all input of the shard's cells, in order.
    Shard(u32),
    /// The rows of the statement with this id.
    Output(u64),
    DeadLetters,
    /// The filters and probes for the edges of the stream with this id.
    Filters(u64),
    /// The rows to be posted to the webhook of the statement with this id.
    Outbox(u64),
    /// The snapshots of the cell with this index.
    Snapshots(u32),
}

impl Topic {
    /// For a topic that shares a Kafka partition with others of its kind, returns the id that marks its records.
    pub(crate) fn statement(&self) -> Option<u64> {
        if let Self::Output(id) | Self::Filters(id) | Self::Outbox(id) = self { Some(*id) } else { None }
    }

    /// Whether retention removes the topic's records. Other topics lose records only when an actor trims them.
    pub(crate) fn expires(&self) -> bool {
        matches!(self, Self::Source(_) | Self::Output(_) | Self::DeadLetters | Self::Filters(_) | Self::Outbox(_))
    }
}

/// The key of a small value in the metadata store. The log's user gives each kind of value a number, and tells values
/// of one kind apart by `id` and `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MetadataKey {
    /// The kind 0 is the log's own.
    pub kind: u8,
    pub id: u64,
    pub index: u32,
}

/// A [`MetadataKey`] as both logs store it.
pub(crate) type StoredMetadataKey = (u8, u64, u32);

impl MetadataKey {
    /// Holds the format and the first grid size of a Kafka cluster.
    pub(crate) const LAYOUT: Self = Self { kind: 0, id: 0, index: 0 };

    pub(crate) fn to_stored(self) -> StoredMetadataKey {
        (self.kind, self.id, self.index)
    }

    pub(crate) fn from_stored((kind, id, index): StoredMetadataKey) -> Self {
        Self { kind, id, index }
    }
}

/// Identifies a writer. A new writer fences every earlier one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriterId {
    pub name: &'static str,
    pub scope: WriterScope,
}

/// How many writers share a name. `number` tells the writers of one scope apart, and chooses where each keeps its
/// metadata, so that one writer's open transaction cannot hide another's commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriterScope {
    /// Each node has such a writer, which no other node takes over. It writes no metadata.
    Node,
    /// The cluster has one such writer, which goes with task slot 0.
    Cluster { number: u32 },
    /// Each task slot has such a writer.
    TaskSlot { task_slot: u32, number: u32 },
}

impl WriterScope {
    /// The `number` of a cluster's writer is below this.
    pub const WRITERS_PER_CLUSTER: u32 = 3;
    /// The `number` of a task slot's writer is below this.
    pub const WRITERS_PER_TASK_SLOT: u32 = 2;
    /// The `number` for a task slot's writer that commits often, and whose metadata nodes may get a little later.
    pub const LAZILY_FOLLOWED: u32 = 1;

    /// The task slot that a node must hold to use the writer.
    pub fn task_slot(self) -> Option<u32> {
        match self {
            Self::Node => None,
            Self::Cluster { .. } => Some(0),
            Self::TaskSlot { task_slot, .. } => Some(task_slot),
        }
    }
}

/// The size of a grid. A cell is one shard of one statement group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridSize {
    pub shards: u32,
    pub statement_groups: u32,
}

impl GridSize {
    pub const SINGLE: Self = Self { shards: 1, statement_groups: 1 };

    pub fn cells(self) -> u32 {
        self.shards * self.statement_groups
    }
}

/// The grid size that the operator asks for. In a new log, a dimension that is `None` takes the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestedGrid {
    pub shards: Option<u32>,
    pub statement_groups: Option<u32>,
}

impl RequestedGrid {
    /// Takes the dimensions that were left open from `default`.
    pub fn or(self, default: GridSize) -> GridSize {
        GridSize {
            shards: self.shards.unwrap_or(default.shards),
            statement_groups: self.statement_groups.unwrap_or(default.statement_groups),
        }
    }
}
