//! The redb file. A commit is synced before it returns, and those that come during one sync share the next.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use redb::{Database, ReadableDatabase, ReadableTable, TableError};

use super::tables::{self, BOUNDS, CHUNKS, POSITIONS, RECEIPTS, Tables, topic_key};
use crate::batch::PIECE_BYTES;
use crate::bell::Bells;
use crate::receipts::{Receipts, now};
use crate::{At, Batch, Board, Fetched, LogError, Operation, Position, ReceiptKey, Topic, Transaction};

const CACHE_BYTES: usize = 64 << 20;

enum State {
    Open(Database),
    /// After an I/O error redb must be opened again, which may succeed once the disk has room.
    Failed,
    Closed,
}

type Waiting = (Arc<Transaction>, Arc<OnceLock<Result<(), LogError>>>);

pub(super) struct Store {
    path: PathBuf,
    state: RwLock<State>,
    waiting: Mutex<Vec<Waiting>>,
    /// Held by whoever commits. It says whether the board and the receipts are sure to be as the file is.
    turn: Mutex<bool>,
    pub(super) board: Board,
    pub(super) receipts: Mutex<Receipts>,
    pub(super) bells: Bells,
    /// Held even while the file is being opened again.
    _lock: File,
}

impl Store {
    pub(super) fn open(directory: &Path) -> Result<Self, LogError> {
        let unusable = |cause| LogError::directory(directory, cause);
        let lock =
            fs::create_dir_all(directory).and_then(|()| File::create(directory.join("lock"))).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => LogError::InUse(directory.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        let (waiting, turn, board, bells) = Default::default();
        let (path, state) = (directory.join("log.redb"), RwLock::new(State::Failed));
        Ok(Self { path, state, waiting, turn, board, receipts: Mutex::default(), bells, _lock: lock })
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, LogError> {
        let failed = |error: &dyn std::fmt::Display| LogError::Store(format!("{}: {error}", self.path.display()));
        if matches!(*self.state.read(), State::Failed)
            && let state @ State::Failed = &mut *self.state.write()
        {
            *state = State::Open(
                Database::builder().set_cache_size(CACHE_BYTES).create(&self.path).map_err(|error| failed(&error))?,
            );
        }
        let result = match &*self.state.read() {
            State::Open(database) => work(database),
            State::Failed | State::Closed => return Err(failed(&"it is closed")),
        };
        if matches!(result, Err(redb::Error::Io(_) | redb::Error::PreviousIo))
            && let state @ State::Open(_) = &mut *self.state.write()
        {
            *state = State::Failed;
        }
        result.map_err(|error| failed(&error))
    }

    pub(super) fn write<T>(&self, work: impl FnOnce(&mut Tables<'_>) -> Result<T, redb::Error>) -> Result<T, LogError> {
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

    /// Needed at the start, and after a commit that failed but may be in the file all the same.
    pub(super) fn load_board(&self) -> Result<(), LogError> {
        let mut is_sure = self.turn.lock();
        if !*is_sure {
            self.with(|database| {
                for entry in database.begin_read()?.open_table(POSITIONS)?.iter()? {
                    let (key, value) = entry?;
                    Position::of_key(key.value()).into_iter().for_each(|at| self.board.set(at, Some(value.value())));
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
        *is_sure = true;
        Ok(())
    }

    pub(super) fn commit(&self, transaction: &Arc<Transaction>) -> Result<(), LogError> {
        let outcome = Arc::new(OnceLock::new());
        self.waiting.lock().push((transaction.clone(), outcome.clone()));
        let mut is_sure = self.turn.lock();
        if let Some(shared_outcome) = outcome.get() {
            return shared_outcome.clone();
        }
        let group = std::mem::take(&mut *self.waiting.lock());
        let operations = || group.iter().flat_map(|(transaction, _)| transaction.iter());
        let now = now();
        let result = self.write(|tables| operations().try_for_each(|operation| tables.apply(operation, now)));
        *is_sure &= result.is_ok();
        for operation in operations() {
            match operation {
                // Also after an error, since the records may be there all the same.
                Operation::Append(topic, _) | Operation::AppendCompressed(topic, _) => self.bells.ring(topic),
                Operation::Receipt(key, value) if result.is_ok() => self.receipts.lock().insert(*key, now, value),
                Operation::Set(position, value) if result.is_ok() => self.board.set(*position, Some(value)),
                Operation::Clear(position) if result.is_ok() => self.board.set(*position, None),
                _ => {}
            }
        }
        group.iter().for_each(|(_, outcome)| _ = outcome.set(result.clone()));
        result
    }

    pub(super) fn offsets(&self, topics: &[Topic], at: At) -> Result<Vec<u64>, LogError> {
        // A commit that is under way has already given its records their time, so they must be counted.
        if at == At::End {
            drop(self.turn.lock());
        }
        self.with(|database| {
            let transaction = database.begin_read()?;
            let (bounds, chunks) = (transaction.open_table(BOUNDS)?, transaction.open_table(CHUNKS)?);
            let offset = |topic| {
                let kept = tables::kept(&bounds, topic)?;
                match at {
                    At::Start => Ok(kept.start),
                    At::Readable | At::End => Ok(kept.end),
                    At::Time(time) => Ok(tables::first_from(&chunks, topic, time)?.unwrap_or(kept.end)),
                }
            };
            topics.iter().map(offset).collect()
        })
    }

    pub(super) fn read(&self, topic: &Topic, from: u64, most_bytes: usize) -> Result<Fetched, LogError> {
        self.with(|database| {
            let (transaction, (kind, id)) = (database.begin_read()?, topic_key(topic));
            let kept = tables::kept(&transaction.open_table(BOUNDS)?, topic)?;
            let mut fetched = Fetched::starting_at(from.max(kept.start));
            fetched.kept = kept;
            for entry in transaction.open_table(CHUNKS)?.range((kind, id, from)..=(kind, id, u64::MAX))? {
                let (key, value) = entry?;
                let (time, count, records) = value.value();
                let records = tables::inflated(records)?;
                let numbered = (key.value().2 + 1 - count..).zip(Batch::records_in(&records));
                for (offset, bytes) in numbered.filter(|(offset, _)| *offset >= from) {
                    fetched.push(offset, time, Some(bytes));
                    // Only a compressed chunk is large enough to be read in parts.
                    if fetched.byte_len() > most_bytes.saturating_add(PIECE_BYTES) {
                        break;
                    }
                }
                if fetched.byte_len() >= most_bytes {
                    break;
                }
            }
            Ok(fetched)
        })
    }

    pub(super) fn close(&self) {
        *self.state.write() = State::Closed;
    }
}
