//! The interface through which a node stores everything and meets other nodes: topics of records, a board of
//! positions, transactions over both, and seats. [`KafkaLog`] is shared by a cluster; [`EmbeddedLog`] is one directory.

mod batch;
mod bell;
mod beside;
mod board;
mod compressed;
mod embedded;
mod error;
mod fetched;
mod kafka;
mod names;
mod receipts;

use std::sync::Arc;

pub use batch::Batch;
pub use bell::Bell;
pub use beside::Beside;
pub use board::Board;
pub use compressed::CompressedBatch;
pub use embedded::EmbeddedLog;
pub use error::{LogError, Refusal};
pub use fetched::{Fetched, Record};
pub use kafka::{KafkaLog, KafkaSettings, latest_records};
pub use names::{Position, Role, Shape, Topic, Wish};
pub use receipts::{Lookup, RECEIPT_TTL, ReceiptKey};

#[derive(Clone, Debug)]
pub enum Operation {
    Append(Topic, Batch),
    /// Readers see no difference from `Append`.
    AppendCompressed(Topic, CompressedBatch),
    /// To a user's topic, in the partition of the batch's key.
    Export(Arc<str>, Batch),
    Set(Position, Vec<u8>),
    Clear(Position),
    /// Records before this offset may go.
    Trim(Topic, u64),
    /// Its records may go.
    Delete(Topic),
    /// The transaction is refused if the key has a receipt, or may be getting one. It has each key only once.
    Receipt(ReceiptKey, Vec<u8>),
}

impl Operation {
    pub fn receipt_key(&self) -> Option<ReceiptKey> {
        if let Self::Receipt(key, _) = self { Some(*key) } else { None }
    }

    /// The topic that it appends to, and how many bytes a reader of it will count.
    pub fn appended(&self) -> Option<(&Topic, usize)> {
        match self {
            Self::Append(topic, batch) => Some((topic, batch.byte_len())),
            Self::AppendCompressed(topic, batch) => Some((topic, batch.inflated_len())),
            _ => None,
        }
    }
}

/// Takes effect in order, and all or not at all.
pub type Transaction = Vec<Operation>;

/// A place in a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    Start,
    /// After all that can be read now.
    Readable,
    /// After all that has been written, open transactions included.
    End,
    /// Before the first record of this time or later, in microseconds since the epoch.
    Time(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    Up,
    /// It was down a moment ago, so publishers may not be back yet.
    Settling,
    Down(String),
    /// The log answers, but a client of ours does not work.
    Hung(String),
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Records committed before this may go, in microseconds since the epoch.
    pub before: i64,
    /// Past this, the oldest go whatever their age.
    pub bytes: u64,
}

pub trait Writer: Send {
    /// Returns once it is durable, with how often it had to be redone. After [`LogError::Refused`] nothing was
    /// written. After any other error it is all or none, and only a new writer can tell which.
    fn commit(&mut self, transaction: &Arc<Transaction>) -> Result<u32, LogError>;
}

/// Follows one topic. It holds little in advance, so not reading it is back-pressure.
pub trait Feed: Send {
    /// About `most_bytes` of what has come. It does not wait for more.
    fn read(&mut self, most_bytes: usize) -> Result<Fetched, LogError>;
}

/// Opens feeds that share a connection.
pub trait Reader: Send {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError>;
}

/// Is told which seats this node holds. There is a seat for each cell, and each is held by one node.
pub trait Usher: Send + Sync {
    /// Called after each round of assignment, with the seats that are new.
    fn take(&self, seats: &[u32]);

    /// The next holder starts once this returns, unless the seats are already lost.
    fn give_up(&self, seats: &[u32], are_lost: bool);
}

pub trait Log: Send + Sync {
    fn shape(&self) -> Shape;

    /// The name of the cluster, if other nodes and publishers may use this log too.
    fn cluster(&self) -> Option<&str>;

    /// The Kafka topics that no statement may name.
    fn own_topics(&self) -> Vec<&str>;

    fn most_record_bytes(&self) -> usize;

    fn board(&self) -> &Board;

    /// It does not block.
    fn receipt(&self, key: ReceiptKey) -> Lookup;

    /// Puts a value on the board, or takes it off, soon and with no promise that it lasts.
    fn announce(&self, position: Position, value: Option<Vec<u8>>);

    /// Where a partition of a stream's events is, given the stream's id and its `topic` option.
    fn source(&self, stream: u64, topic: &str, partition: u32) -> Topic;

    /// How many partitions each `topic` option has now: 0 if it does not exist, and `None` if it may not be seen.
    fn partitions(&self, topics: &[&str]) -> Result<Vec<Option<u32>>, LogError>;

    /// Always a fresh word from the store.
    fn offsets(&self, topics: &[Topic], at: At) -> Result<Vec<u64>, LogError>;

    /// The kept records from an offset on: about `most_bytes` of them, and at least one if there is one.
    fn read(&self, topic: &Topic, from: u64, most_bytes: usize) -> Result<Fetched, LogError>;

    /// `wake` is called when one of its feeds may have more.
    fn reader(&self, wake: Arc<dyn Fn() + Send + Sync>) -> Box<dyn Reader>;

    /// Rings the bell whenever the topic grows, for as long as the bell lives. Returns false if it cannot.
    fn watch(&self, topic: &Topic, bell: &Arc<Bell>) -> bool;

    /// No earlier writer of the role can commit once this returns, and all that they committed is on the board.
    fn writer(&self, role: Role) -> Result<Box<dyn Writer>, LogError>;

    fn join(&self, usher: Arc<dyn Usher>) -> Result<(), LogError>;

    fn link(&self) -> Link;

    /// Removes expired records, oldest first, but none from a topic's `unread` offset on.
    /// Returns the bytes of this node's disk that such topics still take.
    fn expire(&self, retention: Retention, unread: &dyn Fn(&Topic) -> u64) -> Result<u64, LogError>;

    /// Ends all use, within seconds, so that the next start has nothing to repair and no node waits for this one.
    fn close(&self);

    /// Each topic at a time of its own.
    fn offsets_by_time(&self, topics: &[Topic], times: &[i64]) -> Result<Vec<u64>, LogError> {
        topics.iter().zip(times).map(|(topic, &time)| self.offset(topic, At::Time(time))).collect()
    }

    fn offset(&self, topic: &Topic, at: At) -> Result<u64, LogError> {
        Ok(self.offsets(std::slice::from_ref(topic), at)?[0])
    }
}
