//! Why a log cannot do what it is asked.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Operation, ReceiptKey, Shape, Topic};

#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    #[error("another process is using the data directory {}", .0.display())]
    InUse(PathBuf),
    #[error("cannot use the data directory {}: {cause}", .path.display())]
    Directory { path: PathBuf, cause: Arc<std::io::Error> },
    #[error("the stored data has format {found}; this build reads up to {newest}")]
    FormatTooNew { found: u64, newest: u64 },
    #[error("the data was created with rows = {} and columns = {}, which cannot change", .0.rows, .0.columns)]
    OtherShape(Shape),
    #[error("the store failed: {0}")]
    Store(String),
    /// The operator must change a setting.
    #[error("{0}")]
    Settings(String),
    /// It may pass by itself, and no restart of this node would help.
    #[error("Kafka is not available: {0}")]
    Unavailable(String),
    #[error("another node has taken over this work")]
    Fenced,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("offset {wanted} is wanted, but only those from {} to {} are there", .kept.start, .kept.end)]
    Gap { wanted: u64, kept: Range<u64> },
}

/// A topic will not take some records. Asking again cannot help, unless they are receipts.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the topic {topic} {cause}")]
pub struct Refusal {
    pub topic: Arc<str>,
    pub(crate) cause: String,
    /// If so, it takes the records that are no larger.
    pub(crate) most_bytes: Option<usize>,
    /// If there are any, only the receipts with these keys are refused.
    pub(crate) receipts: Vec<ReceiptKey>,
}

impl Refusal {
    pub(crate) fn of_all(topic: &str, cause: impl std::fmt::Display) -> LogError {
        Self {
            topic: topic.into(),
            cause: format!("takes no records: {cause}"),
            most_bytes: None,
            receipts: Vec::new(),
        }
        .into()
    }

    pub(crate) fn of_receipts(receipts: Vec<ReceiptKey>, cause: &str) -> Self {
        Self { topic: "of receipts".into(), cause: cause.to_owned(), most_bytes: None, receipts }
    }

    /// Succeeds if there is no such key.
    pub(crate) fn of_taken(keys: impl Iterator<Item = ReceiptKey>) -> Result<(), Self> {
        let keys = Vec::from_iter(keys);
        if keys.is_empty() { Ok(()) } else { Err(Self::of_receipts(keys, "has this key from another request")) }
    }

    pub fn is_of_receipts(&self) -> bool {
        !self.receipts.is_empty()
    }

    /// Whether a transaction must go without this operation.
    pub fn applies_to(&self, operation: &Operation) -> bool {
        match operation {
            Operation::Append(Topic::Named(name, _), batch) | Operation::Export(name, batch) => {
                *name == self.topic && batch.iter().any(|record| self.covers(record))
            }
            Operation::AppendCompressed(Topic::Named(name, _), batch) => {
                *name == self.topic && batch.to_batch().iter().any(|record| self.covers(record))
            }
            Operation::Receipt(key, _) => self.receipts.contains(key),
            _ => false,
        }
    }

    pub fn covers(&self, record: &[u8]) -> bool {
        self.most_bytes.is_none_or(|most| record.len() > most)
    }
}

impl LogError {
    pub(crate) fn directory(path: &std::path::Path, cause: std::io::Error) -> Self {
        Self::Directory { path: path.to_owned(), cause: Arc::new(cause) }
    }
}
