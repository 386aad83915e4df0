//! The log in one redb file. A commit is one write transaction, synced before it returns.

mod tables;

use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::path::{Path, PathBuf};

use parking_lot::RwLock;
use redb::{Database, ReadableDatabase, ReadableTable};

use crate::{Batch, Chunk, Fetched, Log, LogError, Position, Retention, Topic, Transaction};
use tables::{BOUNDS, CHUNKS, POSITIONS, Tables, position_key, topic_key};

/// Covers the tables and the records in them. A build refuses a directory of a later format.
const FORMAT: u64 = 1;
const CACHE_BYTES: usize = 64 << 20;

enum Store {
    Open(Database),
    /// After an I/O error redb must be opened again, which may succeed once the disk has room.
    Failed,
    Closed,
}

pub struct EmbeddedLog {
    path: PathBuf,
    store: RwLock<Store>,
    /// Held even while the store is being opened again.
    _lock: File,
}

impl EmbeddedLog {
    /// Makes the directory if it is missing.
    pub fn open(directory: &Path) -> Result<Self, LogError> {
        let unusable = |cause| LogError::Directory { path: directory.to_owned(), cause };
        let lock =
            fs::create_dir_all(directory).and_then(|()| File::create(directory.join("lock"))).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => LogError::InUse(directory.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        let log = Self { path: directory.join("log.redb"), store: RwLock::new(Store::Failed), _lock: lock };
        let found = log.write(|tables| tables.format_or(FORMAT))?;
        // A new file is durable only once its directory is.
        if cfg!(unix) {
            File::open(directory).and_then(|directory| directory.sync_all()).map_err(unusable)?;
        }
        if found > FORMAT { Err(LogError::FormatTooNew { found, newest: FORMAT }) } else { Ok(log) }
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, LogError> {
        let failed = |error: &dyn std::fmt::Display| LogError::Store(format!("{}: {error}", self.path.display()));
        if matches!(*self.store.read(), Store::Failed)
            && let store @ Store::Failed = &mut *self.store.write()
        {
            *store = Store::Open(
                Database::builder().set_cache_size(CACHE_BYTES).create(&self.path).map_err(|error| failed(&error))?,
            );
        }
        let result = match &*self.store.read() {
            Store::Open(database) => work(database),
            Store::Failed | Store::Closed => return Err(failed(&"it is closed")),
        };
        if matches!(result, Err(redb::Error::Io(_) | redb::Error::PreviousIo))
            && let store @ Store::Open(_) = &mut *self.store.write()
        {
            *store = Store::Failed;
        }
        result.map_err(|error| failed(&error))
    }

    fn write<T>(&self, work: impl FnOnce(&mut Tables<'_>) -> Result<T, redb::Error>) -> Result<T, LogError> {
        self.with(|database| {
            let transaction = database.begin_write()?;
            let mut tables = Tables::open(&transaction)?;
            let result = work(&mut tables)?;
            if tables.finish()? {
                transaction.commit()?
            } else {
                transaction.abort()?
            }
            Ok(result)
        })
    }
}

impl Log for EmbeddedLog {
    fn commit(&self, transactions: &[Transaction], now: i64) -> Result<(), LogError> {
        self.write(|tables| transactions.iter().flatten().try_for_each(|operation| tables.apply(operation, now)))
    }

    fn read(&self, topic: Topic, from: u64, most_bytes: usize) -> Result<Fetched, LogError> {
        self.with(|database| {
            let (transaction, (kind, id)) = (database.begin_read()?, topic_key(topic));
            let mut fetched =
                Fetched { kept: tables::kept(&transaction.open_table(BOUNDS)?, topic)?, from, chunks: Vec::new() };
            let mut bytes = 0;
            for entry in transaction.open_table(CHUNKS)?.range((kind, id, from)..=(kind, id, u64::MAX))? {
                let (key, value) = entry?;
                let (time, count, records) = value.value();
                fetched.chunks.push(Chunk {
                    first_offset: key.value().2 + 1 - count,
                    time,
                    records: Batch::from_raw(records, count),
                });
                bytes += records.len();
                if bytes >= most_bytes {
                    break;
                }
            }
            Ok(fetched)
        })
    }

    fn kept(&self, topic: Topic) -> Result<Range<u64>, LogError> {
        self.with(|database| tables::kept(&database.begin_read()?.open_table(BOUNDS)?, topic))
    }

    fn position(&self, position: Position) -> Result<Option<Vec<u8>>, LogError> {
        self.with(|database| {
            Ok(database
                .begin_read()?
                .open_table(POSITIONS)?
                .get(position_key(position))?
                .map(|value| value.value().to_vec()))
        })
    }

    fn expire(&self, retention: Retention, unread: &dyn Fn(Topic) -> u64) -> Result<u64, LogError> {
        self.write(|tables| tables.expire(retention, unread))
    }

    fn close(&self) {
        *self.store.write() = Store::Closed;
    }
}
