//! The embedded log's redb file, with group commit: a commit is synced before it returns, and the transactions that
//! arrive during one sync share the next.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use redb::{Database, ReadableDatabase, ReadableTable, TableError};

use super::tables::{self, BOUNDS, CHUNKS, METADATA, RECEIPTS, Tables, topic_key};
use crate::batch::MAX_CHUNK_BYTES;
use crate::notifier::TopicNotifiers;
use crate::receipts::{Receipts, now};
use crate::{
    Batch, Fetched, LogError, MetadataKey, MetadataStore, OffsetSpec, Operation, ReceiptKey, Topic, Transaction,
};

const CACHE_BYTES: usize = 64 << 20;
/// A write also removes this much of what may be trimmed, which takes a few milliseconds.
pub(super) const TRIM_BYTES: u64 = 4 << 20;

enum DatabaseState {
    Open(Database),
    /// The file must be opened before its next use. This is the state at the start and after an I/O error, since
    /// opening again may succeed once the disk has room.
    NeedsOpening,
    Closed,
}

/// A queued transaction, and the cell in which the thread that commits it leaves the result.
type QueuedCommit = (Arc<Transaction>, Arc<OnceLock<Result<(), LogError>>>);

/// The database, and the in-memory copies of its metadata and receipts. All of the log's readers and writers share it.
pub(super) struct Store {
    path: PathBuf,
    state: RwLock<DatabaseState>,
    queue: Mutex<Vec<QueuedCommit>>,
    /// Held during a commit. The value says whether `metadata` and `receipts` are known to match the file.
    commit_lock: Mutex<bool>,
    pub(super) metadata: Arc<MetadataStore>,
    pub(super) receipts: Mutex<Receipts>,
    pub(super) notifiers: TopicNotifiers,
    /// The lock on the directory, which stays held while the database is reopened.
    _lock: File,
}

impl Store {
    /// Locks the directory. The database itself is opened on first use.
    pub(super) fn open(directory: &Path) -> Result<Self, LogError> {
        let unusable = |cause| LogError::directory(directory, cause);
        let lock =
            fs::create_dir_all(directory).and_then(|()| File::create(directory.join("lock"))).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => LogError::InUse(directory.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        Ok(Self {
            path: directory.join("log.redb"),
            state: RwLock::new(DatabaseState::NeedsOpening),
            queue: Mutex::default(),
            commit_lock: Mutex::new(false),
            metadata: Arc::default(),
            receipts: Mutex::default(),
            notifiers: TopicNotifiers::default(),
            _lock: lock,
        })
    }

    /// Runs `work` on the database, which is first opened if need be.
    fn with_database<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, LogError> {
        let failed = |error: &dyn std::fmt::Display| LogError::Store(format!("{}: {error}", self.path.display()));
        if matches!(*self.state.read(), DatabaseState::NeedsOpening)
            && let state @ DatabaseState::NeedsOpening = &mut *self.state.write()
        {
            *state = DatabaseState::Open(
                Database::builder().set_cache_size(CACHE_BYTES).create(&self.path).map_err(|error| failed(&error))?,
            );
        }
        let result = match &*self.state.read() {
            DatabaseState::Open(database) => work(database),
            DatabaseState::NeedsOpening | DatabaseState::Closed => return Err(failed(&"it is closed")),
        };
        if matches!(result, Err(redb::Error::Io(_) | redb::Error::PreviousIo))
            && let state @ DatabaseState::Open(_) = &mut *self.state.write()
        {
            *state = DatabaseState::NeedsOpening;
        }
        result.map_err(|error| failed(&error))
    }

    /// Runs `work` in a write transaction, which is committed only if it changed something.
    pub(super) fn write<T>(&self, work: impl FnOnce(&mut Tables<'_>) -> Result<T, redb::Error>) -> Result<T, LogError> {
        self.with_database(|database| {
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

    /// Loads the metadata and the receipts from the file, unless memory is known to match it. This is needed at the
    /// start, and after a commit that failed but may have reached the file anyway.
    pub(super) fn load_metadata(&self) -> Result<(), LogError> {
        let mut is_in_sync = self.commit_lock.lock();
        if !*is_in_sync {
            self.with_database(|database| {
                for entry in database.begin_read()?.open_table(METADATA)?.iter()? {
                    let (key, value) = entry?;
                    self.metadata.set(MetadataKey::from_stored(key.value()), Some(value.value()));
                }
                let receipts = match database.begin_read()?.open_table(RECEIPTS) {
                    // An earlier release made the file, and nothing has been written since.
                    Err(TableError::TableDoesNotExist(_)) => return Ok(()),
                    table => table?,
                };
                for entry in receipts.iter()? {
                    let (key, stored) = entry?;
                    let (scope, digest) = key.value();
                    let (time, value) = stored.value();
                    self.receipts.lock().insert(ReceiptKey { scope, digest }, time, value);
                }
                Ok(())
            })?;
        }
        *is_in_sync = true;
        Ok(())
    }

    /// Queues the transaction. The next thread to get the commit lock commits the whole queue at once.
    pub(super) fn commit(&self, transaction: &Arc<Transaction>) -> Result<(), LogError> {
        let outcome = Arc::new(OnceLock::new());
        self.queue.lock().push((transaction.clone(), outcome.clone()));
        let mut is_in_sync = self.commit_lock.lock();
        // Another thread may have committed this transaction while this one waited for the lock.
        if let Some(shared_outcome) = outcome.get() {
            return shared_outcome.clone();
        }
        let group = std::mem::take(&mut *self.queue.lock());
        let operations = || group.iter().flat_map(|(transaction, _)| transaction.iter());
        let now = now();
        let result = self.write(|tables| {
            operations().try_for_each(|operation| tables.apply(operation, now))?;
            // Trimming keeps ahead of writing, however large the commits.
            let appended: usize = operations().filter_map(Operation::appended).map(|(_, bytes)| bytes).sum();
            tables.continue_trims(TRIM_BYTES + 2 * appended as u64)
        });
        *is_in_sync &= result.is_ok();
        for operation in operations() {
            match operation {
                // Readers are notified even after an error, since the records may have reached the file anyway.
                Operation::Append(topic, _) | Operation::AppendCompressed(topic, _) => self.notifiers.notify(topic),
                Operation::Receipt(key, value) if result.is_ok() => self.receipts.lock().insert(*key, now, value),
                Operation::Set(key, value) if result.is_ok() => self.metadata.set(*key, Some(value)),
                Operation::Clear(key) | Operation::ClearFor(_, key) if result.is_ok() => self.metadata.set(*key, None),
                _ => {}
            }
        }
        for (_, outcome) in &group {
            _ = outcome.set(result.clone());
        }
        result
    }

    pub(super) fn offsets(&self, topics: &[Topic], at: OffsetSpec) -> Result<Vec<u64>, LogError> {
        // Wait for a commit that is under way. Its records already have their time, so the end must include them.
        if at == OffsetSpec::End {
            drop(self.commit_lock.lock());
        }
        self.with_database(|database| {
            let transaction = database.begin_read()?;
            let bounds = transaction.open_table(BOUNDS)?;
            let chunks = transaction.open_table(CHUNKS)?;
            let offset = |topic| {
                let retained = tables::retained(&bounds, topic)?;
                match at {
                    OffsetSpec::Start => Ok(retained.start),
                    OffsetSpec::LastStable | OffsetSpec::End => Ok(retained.end),
                    OffsetSpec::Time(time) => {
                        Ok(tables::first_offset_at_time(&chunks, topic, time)?.unwrap_or(retained.end))
                    }
                }
            };
            topics.iter().map(offset).collect()
        })
    }

    pub(super) fn read(&self, topic: &Topic, from: u64, max_bytes: usize) -> Result<Fetched, LogError> {
        self.with_database(|database| {
            let transaction = database.begin_read()?;
            let (kind, id) = topic_key(topic);
            let retained = tables::retained(&transaction.open_table(BOUNDS)?, topic)?;
            let mut fetched = Fetched::starting_at(from.max(retained.start));
            fetched.retained = retained;
            for entry in transaction.open_table(CHUNKS)?.range((kind, id, from)..=(kind, id, u64::MAX))? {
                let (key, value) = entry?;
                let (time, count, records) = value.value();
                let (key_and_headers, records) = tables::split_headers(records);
                let records = tables::inflated(records)?;
                let (_, _, last_offset) = key.value();
                let numbered = (last_offset + 1 - count..).zip(Batch::records_in(&records));
                for (offset, bytes) in numbered.filter(|(offset, _)| *offset >= from) {
                    fetched.push(
                        offset,
                        time,
                        Some(bytes).filter(|bytes| !bytes.is_empty() || key_and_headers.is_empty()),
                    );
                    if !key_and_headers.is_empty() {
                        fetched.push_key_and_headers(key_and_headers.key(), key_and_headers.headers());
                    }
                    // Only a compressed chunk is large enough to be read in parts.
                    if fetched.byte_len() > max_bytes.saturating_add(MAX_CHUNK_BYTES) {
                        break;
                    }
                }
                if fetched.byte_len() >= max_bytes {
                    return Ok(fetched);
                }
            }
            // The last offsets may have been compacted away.
            fetched.next_offset = fetched.next_offset.max(fetched.retained.end);
            Ok(fetched)
        })
    }

    pub(super) fn close(&self) {
        *self.state.write() = DatabaseState::Closed;
    }
}
