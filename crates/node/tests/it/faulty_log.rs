//! An embedded log into which tests can inject failed commits, damaged snapshots and panics.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use surmise_log::{
    Appender, Archive, Capabilities, ConnectionState, EmbeddedLog, Feed, Fetched, GridSize, Log, LogError, Membership,
    MetadataKey, MetadataStore, Notifier, OffsetSpec, Operation, Producers, Reader, RebalanceListener, ReceiptKey,
    ReceiptLookup, Retention, RetentionRules, Topic, Transaction, Writer, WriterId, WriterScope,
};

/// A commit that reports an error.
pub(crate) struct Failure {
    /// Whether the commit takes effect despite the error.
    pub(crate) is_durable: bool,
}

/// Wraps an embedded log. A test sets the fields, and every writer obeys them.
pub(crate) struct FaultyLog {
    inner: EmbeddedLog,
    /// How many more commits of rows report an error. A commit is durable despite its error if this count was even.
    pub(crate) failures: Arc<AtomicU64>,
    /// Whether the next snapshot's chunks are replaced with other bytes.
    pub(crate) corrupts_next_snapshot: Arc<AtomicBool>,
    /// The failure of the next commit that has an idempotency receipt.
    pub(crate) receipt_failure: Arc<Mutex<Option<Failure>>>,
}

impl FaultyLog {
    pub(crate) fn open(directory: &tempfile::TempDir) -> Arc<Self> {
        let inner = EmbeddedLog::open(directory.path(), GridSize::SINGLE).unwrap();
        Arc::new(Self {
            inner,
            failures: Arc::default(),
            corrupts_next_snapshot: Arc::default(),
            receipt_failure: Arc::default(),
        })
    }
}

struct FaultyWriter {
    inner: Box<dyn Writer>,
    failures: Arc<AtomicU64>,
    corrupts_next_snapshot: Arc<AtomicBool>,
    receipt_failure: Arc<Mutex<Option<Failure>>>,
}

impl Writer for FaultyWriter {
    fn commit(&mut self, transaction: &Arc<Transaction>) -> Result<u32, LogError> {
        if transaction.iter().any(|operation| operation.receipt_key().is_some())
            && let Some(Failure { is_durable }) = self.receipt_failure.lock().unwrap().take()
        {
            if is_durable {
                self.inner.commit(transaction)?;
            }
            return Err(LogError::Store("the disk hiccupped".to_owned()));
        }
        let mut transaction = transaction.clone();
        let mut has_rows = false;
        for operation in Arc::make_mut(&mut transaction) {
            match operation {
                Operation::Append(Topic::Output(_), _) => has_rows = true,
                Operation::Append(Topic::Snapshots(_), chunks) if self.corrupts_next_snapshot.swap(false, Relaxed) => {
                    *chunks = surmise_log::Batch::of(b"not what was taken");
                }
                _ => {}
            }
        }
        if !has_rows || self.failures.load(Relaxed) == 0 {
            return self.inner.commit(&transaction);
        }
        if self.failures.fetch_sub(1, Relaxed).is_multiple_of(2) {
            self.inner.commit(&transaction)?;
        }
        Err(LogError::Store("the disk hiccupped".to_owned()))
    }
}

/// A feed panics when it reads a record that contains this text.
pub(crate) const POISON: &str = "poison";

/// Wraps a reader or a feed, so that [`POISON`] takes effect.
struct Poisonable<T>(T);

impl Reader for Poisonable<Box<dyn Reader>> {
    fn open(&mut self, topic: Topic, from: u64) -> Result<Box<dyn Feed>, LogError> {
        Ok(Box::new(Poisonable(self.0.open(topic, from)?)))
    }
}

impl Feed for Poisonable<Box<dyn Feed>> {
    fn read(&mut self, max_bytes: usize) -> Result<Fetched, LogError> {
        let fetched = self.0.read(max_bytes)?;
        assert!(!fetched.records().any(|record| String::from_utf8_lossy(record.bytes).contains(POISON)));
        Ok(fetched)
    }
}

/// Implements each listed method by calling the wrapped log.
macro_rules! delegate {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> $result { self.inner.$name($($argument),*) })*
    };
}

impl Producers for FaultyLog {
    fn writer(&self, id: WriterId, followed: &[WriterId]) -> Result<Box<dyn Writer>, LogError> {
        let failures = self.failures.clone();
        let corrupts_next_snapshot = self.corrupts_next_snapshot.clone();
        Ok(Box::new(FaultyWriter {
            inner: self.inner.writer(id, followed)?,
            failures,
            corrupts_next_snapshot,
            receipt_failure: self.receipt_failure.clone(),
        }))
    }

    delegate! {
        appender(scope: WriterScope) -> Result<Box<dyn Appender>, LogError>;
    }
}

impl Log for FaultyLog {
    fn reader(&self, wake: Arc<dyn Fn() + Send + Sync>) -> Box<dyn Reader> {
        Box::new(Poisonable(self.inner.reader(wake)))
    }

    delegate! {
        capabilities() -> &Arc<Capabilities>;
        metadata() -> &Arc<MetadataStore>;
        connection_state() -> ConnectionState;
        partitions(topics: &[&str]) -> Result<Vec<Option<u32>>, LogError>;
        offsets(topics: &[Topic], at: OffsetSpec) -> Result<Vec<u64>, LogError>;
        read(topic: &Topic, from: u64, max_bytes: usize) -> Result<Fetched, LogError>;
    }
}

impl Membership for FaultyLog {
    /// Leaves the log open, since the test's next node uses it.
    fn close(&self) {}

    delegate! {
        join(grid: GridSize, listener: Arc<dyn RebalanceListener>) -> Result<(), LogError>;
        announce(key: MetadataKey, value: Option<Vec<u8>>) -> ();
    }
}

impl Archive for FaultyLog {
    delegate! {
        receipt(key: ReceiptKey) -> ReceiptLookup;
        watch(topic: &Topic, notifier: &Arc<Notifier>) -> bool;
        expire(retention: Retention, rules: &mut dyn RetentionRules) -> Result<u64, LogError>;
    }
}
