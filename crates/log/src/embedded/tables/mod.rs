//! How the embedded log lays out topics, metadata and receipts in redb's tables. A topic's records are stored in chunks
//! of consecutive records. The tables' names and the numbers in their keys are part of the stored format.

mod sizes;

use std::borrow::Cow;
use std::ops::Range;

use redb::{Error, ReadableTable, Table, TableDefinition, WriteTransaction};

use crate::compressed::inflate;
use crate::names::StoredMetadataKey;
use crate::{Batch, KeyAndHeaders, Operation, ReceiptKey, Topic};
pub(super) use sizes::ChunkInfo;

/// A number for the kind of topic, and the topic's id.
pub(super) type TopicKey = (u8, u64);
/// A [`TopicKey`], and the offset of the chunk's last record.
type ChunkKey = (u8, u64, u64);
/// The commit time, the number of records, and the records.
type ChunkValue = (i64, u64, &'static [u8]);

/// A scope and a digest.
type ReceiptId = (u64, [u8; 16]);
/// The commit time, and the value.
type ReceiptValue = (i64, &'static [u8]);

/// The records of all topics.
pub(super) const CHUNKS: TableDefinition<'_, ChunkKey, ChunkValue> = TableDefinition::new("chunks");
/// Each topic's first retained offset and its end offset.
pub(super) const BOUNDS: TableDefinition<'_, TopicKey, (u64, u64)> = TableDefinition::new("bounds");
pub(super) const METADATA: TableDefinition<'_, StoredMetadataKey, &[u8]> = TableDefinition::new("positions");
pub(super) const RECEIPTS: TableDefinition<'_, ReceiptId, ReceiptValue> = TableDefinition::new("receipts");
/// For each topic that is subject to retention: the disk space of its chunks, and its key's time in [`AGES`], if any.
const SIZES: TableDefinition<'_, TopicKey, (u64, Option<i64>)> = TableDefinition::new("sizes");
/// The topics with chunks that may expire, by a time that none of those is before.
const AGES: TableDefinition<'_, (i64, TopicKey), ()> = TableDefinition::new("ages");
/// The offsets that shard logs, snapshot topics and the catalog log have yet to be trimmed to. Removing much at once
/// would hold up every commit.
const TRIMS: TableDefinition<'_, TopicKey, u64> = TableDefinition::new("trims");
/// Named numbers: the format, the grid size, the bytes that count against retention, and how far each topic has been
/// compacted.
const COUNTS: TableDefinition<'_, &str, u64> = TableDefinition::new("counts");

/// The prefix of a compressed chunk. A plain chunk starts with a record's length, and no record is this long.
const COMPRESSED_PREFIX: &[u8] = &[0xff; 4];
/// The prefix of a chunk whose records have a key or headers. Those come next, framed as a record is. An empty
/// record in such a chunk is a tombstone.
const HEADERS_PREFIX: &[u8] = &[0xfe, 0xff, 0xff, 0xff];

/// Splits a chunk into the key and headers of its records, and the rest.
pub(super) fn split_headers(chunk: &[u8]) -> (KeyAndHeaders<'_>, &[u8]) {
    match chunk.strip_prefix(HEADERS_PREFIX).and_then(|rest| Batch::records_in(rest).next()) {
        Some(encoded) => (KeyAndHeaders(encoded), &chunk[HEADERS_PREFIX.len() + 4 + encoded.len()..]),
        None => (KeyAndHeaders::default(), chunk),
    }
}

/// Returns a chunk's length-prefixed records, decompressed if need be.
pub(super) fn inflated(chunk: &[u8]) -> Result<Cow<'_, [u8]>, Error> {
    match chunk.strip_prefix(COMPRESSED_PREFIX) {
        Some(deflated) => inflate(deflated).map(Cow::Owned).map_err(|error| Error::Corrupted(error.to_string())),
        None => Ok(Cow::Borrowed(chunk)),
    }
}

pub(super) fn topic_key(topic: &Topic) -> TopicKey {
    match *topic {
        Topic::Catalog => (0, 0),
        Topic::Source(id) => (1, id),
        Topic::Shard(row) => (2, row.into()),
        Topic::Output(id) => (3, id),
        Topic::DeadLetters => (4, 0),
        Topic::Snapshots(cell) => (5, cell.into()),
        Topic::Filters(id) => (6, id),
        Topic::Outbox(id) => (7, id),
        Topic::User(..) => unreachable!("only a Kafka log names such a topic"),
    }
}

/// The offset of the first record that was committed at this time or later.
pub(super) fn first_offset_at_time(
    chunks: &impl ReadableTable<ChunkKey, ChunkValue>,
    topic: &Topic,
    time: i64,
) -> Result<Option<u64>, Error> {
    let (kind, id) = topic_key(topic);
    for entry in chunks.range((kind, id, 0)..=(kind, id, u64::MAX))? {
        let (key, value) = entry?;
        let (committed, count, _) = value.value();
        if committed >= time {
            return Ok(Some(key.value().2 + 1 - count));
        }
    }
    Ok(None)
}

/// The offsets that the topic still has.
pub(super) fn retained(bounds: &impl ReadableTable<TopicKey, (u64, u64)>, topic: &Topic) -> Result<Range<u64>, Error> {
    Ok(bounds.get(topic_key(topic))?.map(|bounds| bounds.value()).map_or(0..0, |(start, end)| start..end))
}

/// The name in [`COUNTS`] of the offset before which the topic has only records that a compaction has kept.
fn compaction_name(topic: &Topic) -> String {
    let (kind, id) = topic_key(topic);
    format!("compacted {kind} {id}")
}

/// Estimates what a chunk takes on disk. Small chunks share pages that are half full, and redb rounds large ones up.
fn disk_bytes(records: &[u8]) -> u64 {
    match records.len() as u64 + 64 {
        small @ ..2_048 => 2 * small,
        large => large.next_power_of_two(),
    }
}

/// All tables, opened in one write transaction. The caller makes its changes, and calls `finish` before it commits.
pub(super) struct Tables<'t> {
    transaction: &'t WriteTransaction,
    chunks: Table<'t, ChunkKey, ChunkValue>,
    bounds: Table<'t, TopicKey, (u64, u64)>,
    metadata: Table<'t, StoredMetadataKey, &'static [u8]>,
    receipts: Table<'t, ReceiptId, ReceiptValue>,
    sizes: Table<'t, TopicKey, (u64, Option<i64>)>,
    ages: Table<'t, (i64, TopicKey), ()>,
    trims: Table<'t, TopicKey, u64>,
    counts: Table<'t, &'static str, u64>,
    /// The estimated disk space of the chunks that are subject to retention.
    pub(super) retained_bytes: u64,
    is_changed: bool,
}

impl<'t> Tables<'t> {
    pub(super) fn open(transaction: &'t WriteTransaction) -> Result<Self, Error> {
        let counts = transaction.open_table(COUNTS)?;
        let retained_bytes = counts.get("retained_bytes")?.map_or(0, |bytes| bytes.value());
        Ok(Self {
            transaction,
            chunks: transaction.open_table(CHUNKS)?,
            bounds: transaction.open_table(BOUNDS)?,
            metadata: transaction.open_table(METADATA)?,
            receipts: transaction.open_table(RECEIPTS)?,
            sizes: transaction.open_table(SIZES)?,
            ages: transaction.open_table(AGES)?,
            trims: transaction.open_table(TRIMS)?,
            counts,
            retained_bytes,
            is_changed: false,
        })
    }

    /// Returns whether there is anything to commit.
    pub(super) fn finish(mut self) -> Result<bool, Error> {
        self.counts.insert("retained_bytes", self.retained_bytes)?;
        Ok(self.is_changed)
    }

    /// Returns the number stored under `name`. If there is none, stores and returns `default`.
    pub(super) fn get_or_init_count(&mut self, name: &str, default: u64) -> Result<u64, Error> {
        if let Some(found) = self.counts.get(name)? {
            return Ok(found.value());
        }
        self.set_count(name, default).map(|()| default)
    }

    pub(super) fn set_count(&mut self, name: &str, count: u64) -> Result<(), Error> {
        self.counts.insert(name, count)?;
        self.is_changed = true;
        Ok(())
    }

    /// `now` is the commit time, in microseconds since the epoch.
    pub(super) fn apply(&mut self, operation: &Operation, now: i64) -> Result<(), Error> {
        self.is_changed = true;
        match operation {
            Operation::Append(topic @ Topic::Source(_), batch) if batch.has_key_or_headers() => {
                let headers = Batch::of(batch.key_and_headers().0);
                for (records, count) in batch.chunks() {
                    self.append(topic, [(&[HEADERS_PREFIX, headers.bytes(), records].concat()[..], count)], now)?;
                }
            }
            Operation::Append(topic, batch) => self.append(topic, batch.chunks(), now)?,
            Operation::AppendCompressed(topic, batch) => {
                self.append(topic, [(&[COMPRESSED_PREFIX, &batch.deflated].concat()[..], batch.len)], now)?;
            }
            Operation::Receipt(key, value) => {
                self.receipts.insert((key.scope, key.digest), (now, &value[..]))?;
            }
            // The embedded log has no user topics. The rows are also in their statement's output topic.
            Operation::Export(..) => {}
            Operation::Set(key, value) => {
                self.metadata.insert(key.to_stored(), &value[..])?;
            }
            Operation::Clear(key) | Operation::ClearFor(_, key) => {
                self.metadata.remove(key.to_stored())?;
            }
            Operation::Trim(topic, before) if topic.expires() => self.trim(topic, *before)?,
            Operation::Trim(topic, before) => _ = self.trims.insert(topic_key(topic), *before)?,
            Operation::Compact(topic, before, kept) => self.compact(topic, *before, kept)?,
            Operation::Delete(topic) => {
                self.counts.remove(compaction_name(topic).as_str())?;
                self.trim(topic, u64::MAX)?;
                self.bounds.remove(topic_key(topic))?;
            }
        }
        Ok(())
    }

    pub(super) fn remove_receipts(&mut self, keys: &[ReceiptKey]) -> Result<(), Error> {
        for key in keys {
            self.receipts.remove((key.scope, key.digest))?;
            self.is_changed = true;
        }
        Ok(())
    }

    /// Appends chunks, each of which comes with its number of records.
    fn append<'c>(
        &mut self,
        topic: &Topic,
        chunks: impl IntoIterator<Item = (&'c [u8], u64)>,
        now: i64,
    ) -> Result<(), Error> {
        let (kind, id) = topic_key(topic);
        let mut retained = retained(&self.bounds, topic)?;
        let mut bytes = 0;
        for (records, count) in chunks {
            retained.end += count;
            self.chunks.insert((kind, id, retained.end - 1), (now, count, records))?;
            bytes += disk_bytes(records);
        }
        self.bounds.insert((kind, id), (retained.start, retained.end))?;
        self.resize(topic, bytes, 0, Some(now))
    }

    fn compacted_before(&self, topic: &Topic) -> Result<u64, Error> {
        Ok(self.counts.get(compaction_name(topic).as_str())?.map_or(0, |offset| offset.value()))
    }

    /// Removes the chunks whose records are all before the offset `before`, except for what a compaction has kept.
    pub(super) fn trim(&mut self, topic: &Topic, before: u64) -> Result<(), Error> {
        let (kind, id) = topic_key(topic);
        let compacted = self.compacted_before(topic)?;
        let (mut start, mut bytes) = (None, 0);
        for entry in self.chunks.extract_if((kind, id, compacted)..(kind, id, before.max(compacted)), |_, _| true)? {
            let (key, value) = entry?;
            start = Some(key.value().2 + 1);
            bytes += disk_bytes(value.value().2);
        }
        if let Some(start) = start.filter(|_| compacted == 0) {
            let end = retained(&self.bounds, topic)?.end;
            self.bounds.insert((kind, id), (start, end))?;
        }
        self.resize(topic, 0, bytes, None)
    }

    /// Removes about `max_bytes` of what may be trimmed.
    pub(super) fn continue_trims(&mut self, max_bytes: u64) -> Result<(), Error> {
        let mut removed = 0;
        while removed < max_bytes {
            let first = self.trims.first()?.map(|(key, before)| (key.value(), before.value()));
            let Some(((kind, id), before)) = first else { break };
            let mut start = None;
            let mut chunks = self.chunks.extract_if((kind, id, 0)..(kind, id, before), |_, _| true)?;
            while removed < max_bytes
                && let Some((key, value)) = chunks.next().transpose()?
            {
                start = Some(key.value().2 + 1);
                removed += disk_bytes(value.value().2);
            }
            drop(chunks);
            let end = self.bounds.get((kind, id))?.map(|bounds| bounds.value().1);
            start.zip(end).map(|bounds| self.bounds.insert((kind, id), bounds)).transpose()?;
            if removed < max_bytes {
                self.trims.remove((kind, id))?;
            }
            self.is_changed = true;
        }
        Ok(())
    }

    /// Replaces each chunk that ends before the offset `before` with one for each run of its `kept` records.
    fn compact(&mut self, topic: &Topic, before: u64, kept: &[u64]) -> Result<(), Error> {
        let (kind, id) = topic_key(topic);
        let (mut next, mut added, mut removed) = (0, 0, 0);
        loop {
            let found = self.chunks.range((kind, id, next)..(kind, id, before.max(next)))?.next().transpose()?;
            let owned =
                found.map(|(key, value)| (key.value().2, value.value().0, value.value().1, value.value().2.to_vec()));
            let Some((last, time, count, chunk)) = owned else { break };
            next = last + 1;
            let kept = &kept
                [kept.partition_point(|&offset| offset < next - count)..kept.partition_point(|&offset| offset < next)];
            if kept.len() as u64 == count {
                continue;
            }
            self.chunks.remove((kind, id, last))?;
            removed += disk_bytes(&chunk);
            let (_, stored) = split_headers(&chunk);
            let records = inflated(stored)?;
            let records = Vec::from_iter(Batch::records_in(&records));
            for run in kept.chunk_by(|a, b| a + 1 == *b) {
                let mut batch = Batch::default();
                run.iter().for_each(|offset| batch.push(records[(offset + count - next) as usize]));
                let smaller = [&chunk[..chunk.len() - stored.len()], batch.bytes()].concat();
                self.chunks.insert((kind, id, run[run.len() - 1]), (time, batch.len(), &smaller[..]))?;
                added += disk_bytes(&smaller);
            }
        }
        self.resize(topic, added, removed, None)?;
        if next > self.compacted_before(topic)? { self.set_count(&compaction_name(topic), next) } else { Ok(()) }
    }
}
