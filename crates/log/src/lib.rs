//! The interface through which a node stores everything and coordinates with other nodes. [`KafkaLog`] serves a
//! cluster, and [`EmbeddedLog`] serves one node from one directory. Each is a [`Backend`], which has four parts:
//!
//! - [`Log`] reads topics of records, and a store of small metadata values.
//! - [`Producers`] writes to both, in transactions or outside them.
//! - [`Membership`] shares task slots among the nodes, and carries their announcements.
//! - [`Archive`] serves a node's API, and applies retention.
//!
//! A node drives a backend in this order:
//!
//! 1. It calls [`Membership::join`], after which its [`RebalanceListener`] is given task slots.
//! 2. Each actor calls [`Producers::writer`], which fences the actor's predecessor. Only then does the actor read its saved
//!    offsets from [`Log::metadata`].
//! 3. The actor opens a [`Feed`] at each of those offsets, through [`Log::reader`].
//! 4. The actor loops: it reads its feeds, and writes through its [`Writer`] and its [`Appender`]. After a failure it
//!    goes back to step 2.
//! 5. The node calls [`Archive::expire`] from time to time, and [`Membership::close`] at the end.

mod batch;
mod capabilities;
mod compressed;
mod embedded;
mod error;
mod fetched;
mod kafka;
mod key_and_headers;
mod metadata;
mod names;
mod notifier;
mod range;
mod receipts;

use std::ops::Range;
use std::sync::Arc;

pub use batch::Batch;
pub use capabilities::Capabilities;
pub use compressed::CompressedBatch;
pub use embedded::EmbeddedLog;
pub use error::{LogError, Refusal};
pub use fetched::{Fetched, Record};
pub use kafka::{KafkaLog, KafkaSettings, TopicReader, latest_records};
pub use key_and_headers::KeyAndHeaders;
pub use metadata::MetadataStore;
pub use names::{GridSize, MetadataKey, RequestedGrid, Topic, WriterId, WriterScope};
pub use notifier::Notifier;
pub use receipts::{RECEIPT_TTL, ReceiptKey, ReceiptLookup};

/// One write of a [`Transaction`].
#[derive(Clone, Debug)]
pub enum Operation {
    Append(Topic, Batch),
    /// Appends a batch that is already compressed. Readers see no difference from `Append`.
    AppendCompressed(Topic, CompressedBatch),
    /// Appends to the user's Kafka topic of this name, in the partition that the batch's key hashes to. The embedded
    /// log ignores this operation.
    Export(Arc<str>, Batch),
    /// Stores a value in the metadata store.
    Set(MetadataKey, Vec<u8>),
    /// Removes a value from the metadata store.
    Clear(MetadataKey),
    /// Removes a value that another writer has set, and will not set again.
    ClearFor(WriterScope, MetadataKey),
    /// Allows the log to remove the topic's records before this offset.
    Trim(Topic, u64),
    /// Allows the log to remove the topic's records before this offset, except those at the listed offsets, which
    /// ascend. Retention then spares those. Kafka ignores this operation, since brokers compact their own topics.
    Compact(Topic, u64, Vec<u64>),
    /// Allows the log to remove all of the topic's records.
    Delete(Topic),
    /// Stores a receipt. The transaction is refused if the key already has one, or if another open transaction is
    /// writing one. A transaction may name each key only once.
    Receipt(ReceiptKey, Vec<u8>),
}

impl Operation {
    pub fn receipt_key(&self) -> Option<ReceiptKey> {
        if let Self::Receipt(key, _) = self { Some(*key) } else { None }
    }

    /// For an append, returns the topic and the batch's uncompressed size in bytes.
    pub fn appended(&self) -> Option<(&Topic, usize)> {
        match self {
            Self::Append(topic, batch) => Some((topic, batch.byte_len())),
            Self::AppendCompressed(topic, batch) => Some((topic, batch.inflated_len())),
            _ => None,
        }
    }
}

/// Operations that take effect in order, and either all or not at all.
pub type Transaction = Vec<Operation>;

/// Which offset of a topic is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSpec {
    /// The first offset that is still retained.
    Start,
    /// The offset after all that a reader of committed records can read now: Kafka's last stable offset.
    LastStable,
    /// The offset after all that has been written, including open transactions.
    End,
    /// The offset of the first record at or after this time, in microseconds since the epoch. If there is no such
    /// record, the end offset.
    Time(i64),
}

/// The health of this node's connection to the log. A string gives the cause, for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    Up,
    /// An outage has just ended, so publishers may not have reconnected yet.
    Recovering,
    Down(String),
    /// One of this node's Kafka clients does not work, for a reason other than an outage.
    Hung(String),
}

/// The limits that [`Archive::expire`] applies.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Records committed before this time are removed. It is in microseconds since the epoch.
    pub before: i64,
    /// While the topics take more bytes than this, the largest accounts lose their oldest records.
    pub max_bytes: u64,
}

/// What [`Archive::expire`] needs to know from the log's user.
pub trait RetentionRules {
    /// Whether the topic may lose its records before this offset.
    fn may_remove(&mut self, topic: &Topic, before: u64) -> bool;

    /// The topics of one account share a part of the space. A topic with none has a part to itself.
    fn account_of(&self, topic: &Topic) -> Option<u64>;
}

/// Commits the transactions of one [`WriterId`], one at a time.
///
/// An actor gets a writer from [`Producers::writer`] before it reads its saved state.
/// After [`LogError::Refused`] the actor may remove the refused operations and commit again. After any other
/// error it must drop the writer, get a new one, and read its saved state again.
pub trait Writer: Send {
    /// Blocks until the transaction is durable, and returns the number of retries that it took.
    ///
    /// After [`LogError::Refused`] nothing was written. After any other error the transaction may or may not have been
    /// committed, and the metadata store shows which only once a new writer has been made.
    fn commit(&mut self, transaction: &Arc<Transaction>) -> Result<u32, LogError>;
}

/// Appends records outside any transaction, so that readers see them at once. Nothing fences an appender.
pub trait Appender: Send {
    /// Blocks until all the records are durable.
    ///
    /// After an error the appender must be dropped. Each topic then gets some first part of its records, each once and
    /// in order, and may get them at any later time.
    fn append(&mut self, appends: Vec<(Topic, Batch)>) -> Result<(), LogError>;
}

/// Reads one topic's committed records in order, from the offset given to [`Reader::open`].
///
/// The owner calls `read` whenever the reader's `wake` is called, and goes on until the result is empty. It should also
/// call `read` now and then unprompted, since a Kafka feed checks its own health only then. A feed prefetches little,
/// so an owner applies back-pressure by not reading.
pub trait Feed: Send {
    /// Returns up to about `max_bytes` of the records that have arrived, without waiting for more. Fails with
    /// [`LogError::Gap`] if the next offset is no longer in the topic.
    fn read(&mut self, max_bytes: usize) -> Result<Fetched, LogError>;
}

/// Opens feeds that share a connection.
pub trait Reader: Send {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError>;
}

/// Is told which task slots this node holds. There is a task slot for each cell of the grid, numbered from 0, and each
/// is assigned to one node.
pub trait RebalanceListener: Send + Sync {
    /// Called after each rebalance with the newly assigned task slots, of which there may be none. They are among
    /// `count` in all.
    fn on_assigned(&self, task_slots: &[u32], count: u32);

    /// Called when task slots are taken away. Their next holder starts only once this returns, unless `are_lost` is
    /// true, in which case another node may hold them already.
    fn on_revoked(&self, task_slots: &[u32], are_lost: bool);
}

/// Topics and metadata, as the actors read them. All of a node's threads share one log. A method that returns a
/// `Result` may block on a broker or the disk.
pub trait Log: Send + Sync {
    fn capabilities(&self) -> &Arc<Capabilities>;

    /// This node's in-memory copy of the committed metadata.
    fn metadata(&self) -> &Arc<MetadataStore>;

    fn connection_state(&self) -> ConnectionState;

    /// Returns each user topic's current number of partitions: 0 if the topic does not exist, and `None` if this user
    /// may not see it. A log without user topics always answers 1.
    fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError>;

    /// Returns one offset for each topic. The answer comes from the brokers or the disk, and never from a cache.
    fn offsets(&self, topics: &[Topic], at: OffsetSpec) -> Result<Vec<u64>, LogError>;

    /// Reads about `max_bytes` of the retained records from the offset `from` on, and at least one record if there is
    /// one. Unlike a [`Feed`], it skips offsets that are no longer retained.
    fn read(&self, topic: &Topic, from: u64, max_bytes: usize) -> Result<Fetched, LogError>;

    /// Makes a reader. `wake` is called, from any thread, when one of the reader's feeds may have more records.
    fn reader(&self, wake: Arc<dyn Fn() + Send + Sync>) -> Box<dyn Reader>;

    /// Makes sure that the topics of a grid of this size exist.
    fn make_room(&self, _grid: GridSize) -> Result<(), LogError> {
        Ok(())
    }

    /// Like `offsets` with [`OffsetSpec::Time`], but with a separate time for each topic.
    fn offsets_by_time(&self, topics: &[Topic], times: &[i64]) -> Result<Vec<u64>, LogError> {
        topics.iter().zip(times).map(|(topic, &time)| self.offset(topic, OffsetSpec::Time(time))).collect()
    }

    /// Passes each record at these offsets to `on_record`, and stops early if that returns false. Unlike `read`, it
    /// waits for records that an open transaction hides. Returns the offset to continue from.
    fn read_range(
        &self,
        topic: &Topic,
        offsets: Range<u64>,
        on_record: &mut dyn FnMut(Record<'_>) -> bool,
    ) -> Result<u64, LogError> {
        range::read(|wake| self.reader(wake), topic, offsets, on_record)
    }

    fn offset(&self, topic: &Topic, at: OffsetSpec) -> Result<u64, LogError> {
        Ok(self.offsets(std::slice::from_ref(topic), at)?[0])
    }
}

/// The means to write to a log.
pub trait Producers {
    /// Makes a writer. Once this returns, no earlier writer with the id can commit, and the metadata store has all that
    /// those writers committed, and all that they had seen of the writers in `followed`.
    fn writer(&self, id: WriterId, followed: &[WriterId]) -> Result<Box<dyn Writer>, LogError>;

    /// Makes an appender, which gives up once this node has lost the task slot of `scope`.
    fn appender(&self, scope: WriterScope) -> Result<Box<dyn Appender>, LogError>;
}

/// A node's place among the nodes that share a log.
pub trait Membership {
    /// Joins the group of nodes that share the task slots of this grid. The listener is told of each change to this
    /// node's slots. When the grid changes, the node stops all its actors and joins again with the same listener.
    fn join(&self, grid: GridSize, listener: Arc<dyn RebalanceListener>) -> Result<(), LogError>;

    /// Shows other programs how far these user topics have been read, and with `clears`, withdraws what was shown of
    /// any others. Nothing else depends on it.
    fn show_offsets(&self, _offsets: &[(Topic, u64)], _clears: bool) -> Result<(), LogError> {
        Ok(())
    }

    /// Sets a metadata value outside any transaction, or removes it if `value` is `None`. This is best effort: the
    /// change may arrive late, and may be lost. A node with peers must announce something every few seconds, which is
    /// how a later release knows that the node still runs.
    fn announce(&self, key: MetadataKey, value: Option<Vec<u8>>);

    /// Shuts the log down within seconds, so that the next start has nothing to repair and no node waits for this one.
    fn close(&self);
}

/// The records and receipts that a log keeps for publishers and readers.
pub trait Archive {
    /// Returns what this node knows of a receipt, without blocking.
    fn receipt(&self, key: ReceiptKey) -> ReceiptLookup;

    /// Notifies `notifier` whenever the topic grows, until the notifier is dropped. Returns false if this topic cannot
    /// be watched, in which case the caller must poll.
    fn watch(&self, topic: &Topic, notifier: &Arc<Notifier>) -> bool;

    /// Removes the records that `retention` no longer covers. Returns the bytes of this node's disk that expiring
    /// topics still take.
    fn expire(&self, retention: Retention, rules: &mut dyn RetentionRules) -> Result<u64, LogError>;
}

/// All that a node knows of storage and of other nodes.
pub trait Backend: Log + Producers + Membership + Archive {}

impl<T: Log + Producers + Membership + Archive> Backend for T {}
