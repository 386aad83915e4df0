//! The names of what a log holds. The numbers in a position's key are part of both stored formats.

use std::sync::Arc;

/// One ordered sequence of records. Offsets grow, but may have gaps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Catalog,
    /// The events published to a stream of an embedded log, by its id.
    Source(u64),
    /// A partition of a user's Kafka topic.
    Named(Arc<str>, u32),
    /// Everything that the cells of a row are to see, in order.
    Row(u32),
    /// A statement's rows, by its id.
    Output(u64),
    DeadLetters,
    /// What the edges of a stream are told, by its id.
    Filters(u64),
    /// The rows that a statement's webhook is to be given, by its id.
    Outbox(u64),
    /// A cell's snapshots, by its index.
    Snapshots(u32),
}

impl Topic {
    /// For one that shares a Kafka partition with others of its kind: the id that tells its records from theirs.
    pub(crate) fn statement(&self) -> Option<u64> {
        if let Self::Output(id) | Self::Filters(id) | Self::Outbox(id) = self { Some(*id) } else { None }
    }

    /// Whether retention removes its records. The others are trimmed by their readers.
    pub(crate) fn expires(&self) -> bool {
        matches!(self, Self::Source(_) | Self::Output(_) | Self::DeadLetters | Self::Filters(_) | Self::Outbox(_))
    }
}

/// Names a small value on the board.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Position {
    Shape,
    Timekeeper,
    Timelines,
    /// What the timekeeper says of a source, by its id.
    Plan(u64),
    /// Where the statements of a catalog version began.
    Since(u64),
    /// What a dispatcher says of a source's partition.
    Progress(u64, u32),
    Cell(u32),
    Suspended(u32),
    Thinning,
    /// The streams whose edges may be holding readings back.
    Quietened,
    /// How far a statement's webhook has come, by its id.
    Delivered(u64),
    /// These three are announced, each by the node with this id.
    Node(u64),
    Questions(u64),
    Answers(u64),
}

pub(crate) type PositionKey = (u8, u64, u32);

impl Position {
    pub(crate) fn key(self) -> PositionKey {
        match self {
            Self::Shape => (0, 0, 0),
            Self::Timekeeper => (1, 0, 0),
            Self::Timelines => (2, 0, 0),
            Self::Plan(source) => (3, source, 0),
            Self::Since(version) => (4, version, 0),
            Self::Progress(source, partition) => (5, source, partition),
            Self::Cell(cell) => (6, 0, cell),
            Self::Suspended(cell) => (7, 0, cell),
            Self::Quietened => (13, 0, 0),
            Self::Node(node) => (8, node, 0),
            Self::Questions(node) => (9, node, 0),
            Self::Answers(node) => (10, node, 0),
            Self::Thinning => (11, 0, 0),
            Self::Delivered(statement) => (12, statement, 0),
        }
    }

    /// `None` for a kind that only a later release knows.
    pub(crate) fn of_key(key @ (_, id, index): PositionKey) -> Option<Self> {
        let singles = [Self::Shape, Self::Timekeeper, Self::Timelines, Self::Thinning, Self::Quietened];
        let by_id =
            [Self::Plan, Self::Since, Self::Node, Self::Questions, Self::Answers, Self::Delivered].map(|kind| kind(id));
        let by_index = [Self::Progress(id, index), Self::Cell(index), Self::Suspended(index)];
        singles.into_iter().chain(by_id).chain(by_index).find(|position| position.key() == key)
    }
}

/// Who writes. The first five belong to a seat, which for the first three is seat 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Timekeeper,
    Thinner,
    Courier,
    Dispatcher(u32),
    Cell(u32),
    /// Every node has one of each of these. They set no position.
    Keeper,
    Publisher,
}

/// The grid that a log was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub rows: u32,
    pub columns: u32,
}

impl Shape {
    pub fn cells(self) -> u32 {
        self.rows * self.columns
    }
}

/// The shape that an operator asks for. What is left open is as stored, or else as usual.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wish {
    pub rows: Option<u32>,
    pub columns: Option<u32>,
}

impl Wish {
    pub(crate) fn or(self, usual: Shape) -> Shape {
        Shape { rows: self.rows.unwrap_or(usual.rows), columns: self.columns.unwrap_or(usual.columns) }
    }

    pub(crate) fn accept(self, found: Shape) -> Result<Shape, crate::LogError> {
        if self.or(found) == found { Ok(found) } else { Err(crate::LogError::OtherShape(found)) }
    }
}
