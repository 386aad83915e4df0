//! The mirror's cache of rows, indexed by partition, statement and offset. It is a redb database in an unnamed
//! temporary file, which disappears with the process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use redb::backends::FileBackend;
use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition};

use crate::{Batch, Fetched, LogError};

/// Chunks of rows, by partition, statement and last offset. Each record of a chunk is an offset of eight bytes and a
/// row.
const CHUNKS: TableDefinition<'_, (i32, u64, u64), &[u8]> = TableDefinition::new("chunks");
/// Each chunk's statement, by partition and last offset, so that expiry finds the oldest chunks.
const ARRIVALS: TableDefinition<'_, (i32, u64), u64> = TableDefinition::new("arrivals");
/// By partition and statement, the offset of the last row that has expired.
const EXPIRED: TableDefinition<'_, (i32, u64), u64> = TableDefinition::new("expired");
const CACHE_BYTES: usize = 32 << 20;

/// Rows that are about to be added to the cache, by statement id.
#[derive(Default)]
pub(super) struct RowsByStatement(BTreeMap<u64, Batch>);

impl RowsByStatement {
    pub(super) fn push(&mut self, statement: u64, offset: u64, row: &[u8]) {
        self.0.entry(statement).or_default().push_with(|out| {
            out.extend(offset.to_le_bytes());
            out.extend_from_slice(row);
        });
    }

    pub(super) fn statements(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }
}

/// Returns each row of a chunk with its offset.
fn rows_in(chunk: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    Batch::records_in(chunk)
        .filter_map(<[u8]>::split_first_chunk)
        .map(|(offset, row)| (u64::from_le_bytes(*offset), row))
}

pub(super) struct RowCache(Database);

impl RowCache {
    pub(super) fn new(directory: &Path) -> Result<Self, LogError> {
        let file = std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
        let file = file.map_err(|cause| LogError::directory(directory, cause))?;
        let cache = Self(
            Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create_with_backend(FileBackend::new(file))
                .map_err(cache_error)?,
        );
        // This removes nothing, but creates the tables, which a read expects to exist.
        cache.expire(0, 0)?;
        Ok(cache)
    }

    fn with_database<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, LogError> {
        work(&self.0).map_err(cache_error)
    }

    pub(super) fn add(&self, partition: i32, rows: &RowsByStatement) -> Result<(), LogError> {
        if rows.0.is_empty() {
            return Ok(());
        }
        self.with_database(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_durability(Durability::None)?;
            let mut chunks = transaction.open_table(CHUNKS)?;
            let mut arrivals = transaction.open_table(ARRIVALS)?;
            for (&statement, batch) in &rows.0 {
                for (chunk, _) in batch.chunks() {
                    let last = rows_in(chunk).last().map_or(0, |(offset, _)| offset);
                    chunks.insert((partition, statement, last), chunk)?;
                    arrivals.insert((partition, last), statement)?;
                }
            }
            drop((chunks, arrivals));
            Ok(transaction.commit()?)
        })
    }

    /// Removes the chunks that end before the offset `before`. This commit is synced, unlike that of `add`, since redb
    /// reuses freed space only after a synced commit.
    pub(super) fn expire(&self, partition: i32, before: u64) -> Result<(), LogError> {
        self.with_database(|database| {
            let transaction = database.begin_write()?;
            let mut chunks = transaction.open_table(CHUNKS)?;
            let mut arrivals = transaction.open_table(ARRIVALS)?;
            let mut expired = transaction.open_table(EXPIRED)?;
            for entry in arrivals.extract_if((partition, 0)..(partition, before), |_, _| true)? {
                let (key, statement) = entry?;
                chunks.remove((partition, statement.value(), key.value().1))?;
                expired.insert((partition, statement.value()), key.value().1)?;
            }
            drop((chunks, arrivals, expired));
            Ok(transaction.commit()?)
        })
    }

    /// Whether the cache has ever had a row of the statement within `offsets`, which end where its rows have expired.
    pub(super) fn has_had_rows(&self, partition: i32, statement: u64, offsets: Range<u64>) -> Result<bool, LogError> {
        // In this order, a row that expires meanwhile is found by one of the two.
        Ok(!self.read(partition, statement, offsets.clone(), 1)?.is_empty()
            || self.with_database(|database| {
                let expired = database.begin_read()?.open_table(EXPIRED)?;
                Ok(expired.get((partition, statement))?.is_some_and(|last| last.value() >= offsets.start))
            })?)
    }

    /// Reads about `max_bytes` of a statement's rows within `offsets`.
    pub(super) fn read(
        &self,
        partition: i32,
        statement: u64,
        offsets: Range<u64>,
        max_bytes: usize,
    ) -> Result<Fetched, LogError> {
        self.with_database(|database| {
            let mut fetched = Fetched::starting_at(offsets.start);
            let chunks = database.begin_read()?.open_table(CHUNKS)?;
            for entry in chunks.range((partition, statement, offsets.start)..=(partition, statement, u64::MAX))? {
                let (_, chunk) = entry?;
                let wanted = rows_in(chunk.value()).filter(|(offset, _)| offsets.contains(offset));
                for (offset, row) in wanted {
                    fetched.push(offset, 0, Some(row));
                }
                if !fetched.is_empty() && fetched.byte_len() >= max_bytes {
                    return Ok(fetched);
                }
                if rows_in(chunk.value()).next().is_some_and(|(offset, _)| offset >= offsets.end) {
                    break;
                }
            }
            fetched.next_offset = offsets.end.max(offsets.start);
            Ok(fetched)
        })
    }
}

fn cache_error(error: impl std::fmt::Display) -> LogError {
    LogError::Store(format!("the cache of rows: {error}"))
}
