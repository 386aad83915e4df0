//! An embedded log that fails when it is told to.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use surmise_log::{At, Bell, Board, EmbeddedLog, Fetched, Link, Log, LogError, Operation, Position, Reader, Retention};
use surmise_log::{Feed, Lookup, ReceiptKey, Role, Shape, Topic, Transaction, Usher, Wish, Writer};

pub(crate) struct Failure {
    pub(crate) is_durable: bool,
}

pub(crate) struct FaultyLog {
    real: EmbeddedLog,
    /// So many more commits of rows report failure. Every other one of them is durable all the same.
    pub(crate) failures: Arc<AtomicU64>,
    pub(crate) spoils_next_snapshot: Arc<AtomicBool>,
    /// For the next commit of a receipt.
    pub(crate) receipt_failure: Arc<Mutex<Option<Failure>>>,
}

impl FaultyLog {
    pub(crate) fn open(directory: &tempfile::TempDir) -> Arc<Self> {
        let real = EmbeddedLog::open(directory.path(), Wish::default()).unwrap();
        Arc::new(Self {
            real,
            failures: Arc::default(),
            spoils_next_snapshot: Arc::default(),
            receipt_failure: Arc::default(),
        })
    }
}

struct FaultyWriter {
    real: Box<dyn Writer>,
    failures: Arc<AtomicU64>,
    spoils_next_snapshot: Arc<AtomicBool>,
    receipt_failure: Arc<Mutex<Option<Failure>>>,
}

impl Writer for FaultyWriter {
    fn commit(&mut self, transaction: &Arc<Transaction>) -> Result<u32, LogError> {
        if transaction.iter().any(|operation| operation.receipt_key().is_some())
            && let Some(Failure { is_durable }) = self.receipt_failure.lock().unwrap().take()
        {
            if is_durable {
                self.real.commit(transaction)?;
            }
            return Err(LogError::Store("the disk hiccupped".to_owned()));
        }
        let (mut transaction, mut has_rows) = (transaction.clone(), false);
        for operation in Arc::make_mut(&mut transaction) {
            match operation {
                Operation::Append(Topic::Output(_), _) => has_rows = true,
                Operation::Append(Topic::Snapshots(_), chunks) if self.spoils_next_snapshot.swap(false, Relaxed) => {
                    *chunks = surmise_log::Batch::of(b"not what was taken");
                }
                _ => {}
            }
        }
        if !has_rows || self.failures.load(Relaxed) == 0 {
            return self.real.commit(&transaction);
        }
        if self.failures.fetch_sub(1, Relaxed).is_multiple_of(2) {
            self.real.commit(&transaction)?;
        }
        Err(LogError::Store("the disk hiccupped".to_owned()))
    }
}

/// Whoever reads a record with this in it panics.
pub(crate) const POISON: &str = "poison";

struct Poisonable<T>(T);

impl Reader for Poisonable<Box<dyn Reader>> {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError> {
        Ok(Box::new(Poisonable(self.0.open(topic, from)?)))
    }
}

impl Feed for Poisonable<Box<dyn Feed>> {
    fn read(&mut self, most_bytes: usize) -> Result<Fetched, LogError> {
        let fetched = self.0.read(most_bytes)?;
        assert!(!fetched.records().any(|record| String::from_utf8_lossy(record.bytes).contains(POISON)));
        Ok(fetched)
    }
}

macro_rules! pass_on {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> $result { self.real.$name($($argument),*) })*
    };
}

impl Log for FaultyLog {
    fn writer(&self, role: Role) -> Result<Box<dyn Writer>, LogError> {
        let (failures, spoils_next_snapshot) = (self.failures.clone(), self.spoils_next_snapshot.clone());
        Ok(Box::new(FaultyWriter {
            real: self.real.writer(role)?,
            failures,
            spoils_next_snapshot,
            receipt_failure: self.receipt_failure.clone(),
        }))
    }

    fn reader(&self, wake: Arc<dyn Fn() + Send + Sync>) -> Box<dyn Reader> {
        Box::new(Poisonable(self.real.reader(wake)))
    }

    /// The next node of the test goes on with it.
    fn close(&self) {}

    pass_on! {
        shape() -> Shape;
        cluster() -> Option<&str>;
        own_topics() -> Vec<&str>;
        most_record_bytes() -> usize;
        board() -> &Board;
        receipt(key: ReceiptKey) -> Lookup;
        announce(position: Position, value: Option<Vec<u8>>) -> ();
        source(stream: u64, topic: &str, partition: u32) -> Topic;
        partitions(topics: &[&str]) -> Result<Vec<Option<u32>>, LogError>;
        offsets(topics: &[Topic], at: At) -> Result<Vec<u64>, LogError>;
        read(topic: &Topic, from: u64, most_bytes: usize) -> Result<Fetched, LogError>;
        watch(topic: &Topic, bell: &Arc<Bell>) -> bool;
        join(usher: Arc<dyn Usher>) -> Result<(), LogError>;
        link() -> Link;
        expire(retention: Retention, unread: &dyn Fn(&Topic) -> u64) -> Result<u64, LogError>;
    }
}
