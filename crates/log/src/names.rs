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

/// The key of a small value in the metadata store. The log does not interpret any value but that of `GridSize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MetadataKey {
    /// The format and the grid size of a Kafka cluster.
    GridSize,
    /// The catalog version that the coordinator has last written to the shard logs.
    AppliedVersion,
    /// The coordinator's saved state of the timelines.
    Timelines,
    /// The coordinator's plan for reading the source with this id.
    SourcePlan(u64),
    /// The event times at which the statements of this catalog version began.
    StartTimes(u64),
    /// How far a dispatcher has read, by source id and partition.
    Progress(u64, u32),
    /// The committed progress of the cell with this index.
    Cell(u32),
    /// The statements that are suspended in the cell with this index.
    Suspended(u32),
    /// The edge controller's committed progress.
    EdgeProgress,
    /// The streams whose edges may be holding readings back.
    SuppressedStreams,
    /// How far the webhook of the statement with this id has been delivered.
    WebhookProgress(u64),
    /// The status of the node with this id. That node writes this key and the next two, with `Log::announce`.
    NodeStatus(u64),
    /// The queries that the node with this id has for other nodes.
    Queries(u64),
    /// The replies of the node with this id to other nodes' queries.
    Replies(u64),
}

/// A [`MetadataKey`] as it is stored: a number for its variant, an id and an index.
pub(crate) type StoredMetadataKey = (u8, u64, u32);

impl MetadataKey {
    /// These numbers are part of both stored formats, and must not change.
    pub(crate) fn to_stored(self) -> StoredMetadataKey {
        match self {
            Self::GridSize => (0, 0, 0),
            Self::AppliedVersion => (1, 0, 0),
            Self::Timelines => (2, 0, 0),
            Self::SourcePlan(source) => (3, source, 0),
            Self::StartTimes(version) => (4, version, 0),
            Self::Progress(source, partition) => (5, source, partition),
            Self::Cell(cell) => (6, 0, cell),
            Self::Suspended(cell) => (7, 0, cell),
            Self::SuppressedStreams => (13, 0, 0),
            Self::NodeStatus(node) => (8, node, 0),
            Self::Queries(node) => (9, node, 0),
            Self::Replies(node) => (10, node, 0),
            Self::EdgeProgress => (11, 0, 0),
            Self::WebhookProgress(statement) => (12, statement, 0),
        }
    }

    /// Returns `None` for a kind of key that only a later release knows.
    pub(crate) fn from_stored(stored @ (_, id, index): StoredMetadataKey) -> Option<Self> {
        let singles =
            [Self::GridSize, Self::AppliedVersion, Self::Timelines, Self::EdgeProgress, Self::SuppressedStreams];
        let by_id =
            [Self::SourcePlan, Self::StartTimes, Self::NodeStatus, Self::Queries, Self::Replies, Self::WebhookProgress]
                .map(|kind| kind(id));
        let by_index = [Self::Progress(id, index), Self::Cell(index), Self::Suspended(index)];
        singles.into_iter().chain(by_id).chain(by_index).find(|candidate| candidate.to_stored() == stored)
    }
}

/// The actor that a writer belongs to.
///
/// A dispatcher and a cell have the number of their task slot. The coordinator, the edge controller and the webhook
/// sink run in task slot 0. The other two roles run on every node, and write no metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Coordinator,
    EdgeController,
    WebhookSink,
    Dispatcher(u32),
    Cell(u32),
    /// Appends to the catalog log.
    CatalogManager,
    /// Commits what is published through the API.
    Publisher,
}

/// The size of the grid that a log was created for. A cell is one shard of one statement group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridSize {
    pub shards: u32,
    pub statement_groups: u32,
}

impl GridSize {
    pub fn cells(self) -> u32 {
        self.shards * self.statement_groups
    }
}

/// The grid size that the operator asks for. A dimension that is `None` takes the stored value, or else the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestedGrid {
    pub shards: Option<u32>,
    pub statement_groups: Option<u32>,
}

impl RequestedGrid {
    /// Takes the dimensions that were left open from `default`.
    pub(crate) fn or(self, default: GridSize) -> GridSize {
        GridSize {
            shards: self.shards.unwrap_or(default.shards),
            statement_groups: self.statement_groups.unwrap_or(default.statement_groups),
        }
    }

    /// Returns the stored size, or an error if it contradicts this request.
    pub(crate) fn check_against(self, stored: GridSize) -> Result<GridSize, crate::LogError> {
        if self.or(stored) == stored { Ok(stored) } else { Err(crate::LogError::GridMismatch(stored)) }
    }
}
