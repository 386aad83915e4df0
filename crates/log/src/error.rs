//! The errors of a log, which tell a caller whether to wait, to change its transaction, or to stop.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Operation, ReceiptKey, Topic};

/// Why a call to a log failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    #[error("another process is using the data directory {}", .0.display())]
    InUse(PathBuf),
    #[error("cannot use the data directory {}: {cause}", .path.display())]
    Directory { path: PathBuf, cause: Arc<std::io::Error> },
    #[error("the stored data has format {found}; this build reads up to {newest}")]
    FormatTooNew { found: u64, newest: u64 },
    #[error("the store failed: {0}")]
    Store(String),
    /// The operator must change a setting.
    #[error("{0}")]
    Settings(String),
    /// The failure may end by itself, and restarting this node would not help.
    #[error("Kafka is not available: {0}")]
    Unavailable(String),
    /// The writer's task slot is gone, or a newer writer of the same role exists.
    #[error("another node has taken over this work")]
    Fenced,
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A feed's next offset is outside the range that the topic retains.
    #[error("offset {wanted} is wanted, but only those from {} to {} are there", .kept.start, .kept.end)]
    Gap { wanted: u64, kept: Range<u64> },
}

/// A topic will not accept some of a transaction's records. A retry cannot help, unless those records are receipts.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the topic {topic} {cause}")]
pub struct Refusal {
    pub topic: Arc<str>,
    /// The rest of a sentence that begins with the topic's name.
    pub(crate) cause: String,
    /// If set, only the records that are larger than this are refused.
    pub(crate) max_bytes: Option<usize>,
    /// If not empty, only the receipts with these keys are refused.
    pub(crate) receipts: Vec<ReceiptKey>,
}

impl Refusal {
    /// The error for a topic that accepts no records at all.
    pub(crate) fn all_records(topic: &str, cause: impl std::fmt::Display) -> LogError {
        Self { topic: topic.into(), cause: format!("takes no records: {cause}"), max_bytes: None, receipts: Vec::new() }
            .into()
    }

    pub(crate) fn for_receipts(receipts: Vec<ReceiptKey>, cause: &str) -> Self {
        Self { topic: "of receipts".into(), cause: cause.to_owned(), max_bytes: None, receipts }
    }

    /// Refuses the given receipt keys as used by another request. Succeeds if there are none.
    pub(crate) fn refuse_taken_keys(keys: impl Iterator<Item = ReceiptKey>) -> Result<(), Self> {
        let keys = Vec::from_iter(keys);
        if keys.is_empty() { Ok(()) } else { Err(Self::for_receipts(keys, "has this key from another request")) }
    }

    pub fn concerns_receipts(&self) -> bool {
        !self.receipts.is_empty()
    }

    /// Whether the operation has a refused record or receipt, so that the transaction cannot commit with it.
    pub fn applies_to(&self, operation: &Operation) -> bool {
        match operation {
            Operation::Append(Topic::User(name, _), batch) | Operation::Export(name, batch) => {
                *name == self.topic && batch.iter().any(|record| self.refuses_record(record))
            }
            Operation::AppendCompressed(Topic::User(name, _), batch) => {
                *name == self.topic && batch.to_batch().iter().any(|record| self.refuses_record(record))
            }
            Operation::Receipt(key, _) => self.receipts.contains(key),
            _ => false,
        }
    }

    /// Whether this record of the topic is among those refused.
    pub fn refuses_record(&self, record: &[u8]) -> bool {
        self.max_bytes.is_none_or(|max| record.len() > max)
    }
}

impl LogError {
    pub(crate) fn directory(path: &std::path::Path, cause: std::io::Error) -> Self {
        Self::Directory { path: path.to_owned(), cause: Arc::new(cause) }
    }
}
