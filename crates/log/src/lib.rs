//! The small interface through which a node stores everything: topics of records, readers' positions, and
//! transactions over both. It asks for nothing that Kafka cannot do. [`EmbeddedLog`] does it in one directory.

mod batch;
mod embedded;

use std::ops::Range;
use std::path::PathBuf;

pub use batch::Batch;
pub use embedded::EmbeddedLog;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Catalog,
    /// The events published to a stream, by its id.
    Source(u64),
    /// Everything that the cells of a row are to see, in order.
    Row(u32),
    /// A statement's rows, by its id.
    Output(u64),
    DeadLetters,
    /// A cell's snapshots, by its index.
    Snapshots(u32),
}

impl Topic {
    /// Whether retention removes its records. The others are trimmed by their readers.
    pub fn expires(self) -> bool {
        matches!(self, Self::Source(_) | Self::Output(_) | Self::DeadLetters)
    }
}

/// Names a small value that is stored beside the topics, and changes with them in one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Grid,
    Dispatcher,
    Source(u64),
    Cell(u32),
    /// Where a statement began, by its id.
    Since(u64),
}

#[derive(Debug)]
pub enum Operation {
    Append(Topic, Batch),
    Set(Position, Vec<u8>),
    Clear(Position),
    /// Records before this offset may go.
    Trim(Topic, u64),
    Delete(Topic),
}

/// Takes effect in order, and all or not at all.
pub type Transaction = Vec<Operation>;

/// Neighbouring records of one topic.
#[derive(Debug)]
struct Chunk {
    first_offset: u64,
    /// When they were committed, in microseconds since the epoch.
    time: i64,
    records: Batch,
}

#[derive(Debug, Default)]
pub struct Fetched {
    /// The offsets that the topic had.
    pub kept: Range<u64>,
    from: u64,
    chunks: Vec<Chunk>,
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: u64,
    pub time: i64,
    pub bytes: &'a [u8],
}

impl Fetched {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let all = self.chunks.iter().flat_map(|chunk| {
            (chunk.first_offset..).zip(chunk.records.iter()).map(|(offset, bytes)| Record {
                offset,
                time: chunk.time,
                bytes,
            })
        });
        all.skip_while(|record| record.offset < self.from)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Records committed before this may go, in microseconds since the epoch.
    pub before: i64,
    /// Past this, the oldest go whatever their age.
    pub bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("another process is using the data directory {}", .0.display())]
    InUse(PathBuf),
    #[error("cannot use the data directory {}: {cause}", .path.display())]
    Directory { path: PathBuf, cause: std::io::Error },
    #[error("the data directory has format {found}; this build reads up to {newest}")]
    FormatTooNew { found: u64, newest: u64 },
    #[error("the store failed: {0}")]
    Store(String),
}

pub trait Log: Send + Sync {
    /// Returns once all are durable. After an error it is unknown whether they are, but it is all or none.
    fn commit(&self, transactions: &[Transaction], now: i64) -> Result<(), LogError>;

    /// The kept records from an offset on: about `most_bytes` of them, and at least one if there is one.
    fn read(&self, topic: Topic, from: u64, most_bytes: usize) -> Result<Fetched, LogError>;

    fn kept(&self, topic: Topic) -> Result<Range<u64>, LogError>;

    fn position(&self, position: Position) -> Result<Option<Vec<u8>>, LogError>;

    /// Removes expired records, oldest first, but none from a topic's `unread` offset on.
    /// Returns the bytes that topics which expire still take.
    fn expire(&self, retention: Retention, unread: &dyn Fn(Topic) -> u64) -> Result<u64, LogError>;

    /// Ends all use, so that the next start has nothing to repair.
    fn close(&self);
}
