//! How topics and positions lie in redb's tables. The numbers in the keys are part of the stored format.

use std::borrow::Cow;
use std::ops::Range;

use redb::{Error, ReadableTable, Table, TableDefinition, WriteTransaction};

use crate::compressed::inflate;
use crate::names::PositionKey;
use crate::{Operation, ReceiptKey, Retention, Topic};

type Key = (u8, u64);
type ChunkKey = (u8, u64, u64);
/// The commit time, the number of records, and the records.
type ChunkValue = (i64, u64, &'static [u8]);
/// The chunk and its commit time.
type Arrival = (ChunkKey, i64);

/// A scope and a digest.
type ReceiptId = (u64, [u8; 16]);
/// The commit time, and the value.
type ReceiptValue = (i64, &'static [u8]);

/// By topic and last offset.
pub(super) const CHUNKS: TableDefinition<'_, ChunkKey, ChunkValue> = TableDefinition::new("chunks");
/// Each topic's first kept offset, and its next.
pub(super) const BOUNDS: TableDefinition<'_, Key, (u64, u64)> = TableDefinition::new("bounds");
pub(super) const POSITIONS: TableDefinition<'_, PositionKey, &[u8]> = TableDefinition::new("positions");
pub(super) const RECEIPTS: TableDefinition<'_, ReceiptId, ReceiptValue> = TableDefinition::new("receipts");
/// The chunks that expire, oldest first, so that retention need not visit a million topics.
const ARRIVALS: TableDefinition<'_, u64, Arrival> = TableDefinition::new("arrivals");
const COUNTS: TableDefinition<'_, &str, u64> = TableDefinition::new("counts");

const ARRIVAL_BYTES: u64 = 64;
/// Begins a chunk whose records are deflated. No record is as long as these bytes would say.
const COMPRESSED: &[u8] = &[0xff; 4];

/// The records of a chunk, each after its length.
pub(super) fn inflated(chunk: &[u8]) -> Result<Cow<'_, [u8]>, Error> {
    match chunk.strip_prefix(COMPRESSED) {
        Some(deflated) => inflate(deflated).map(Cow::Owned).map_err(|error| Error::Corrupted(error.to_string())),
        None => Ok(Cow::Borrowed(chunk)),
    }
}

pub(super) fn topic_key(topic: &Topic) -> Key {
    match *topic {
        Topic::Catalog => (0, 0),
        Topic::Source(id) => (1, id),
        Topic::Row(row) => (2, row.into()),
        Topic::Output(id) => (3, id),
        Topic::DeadLetters => (4, 0),
        Topic::Snapshots(cell) => (5, cell.into()),
        Topic::Filters(id) => (6, id),
        Topic::Outbox(id) => (7, id),
        Topic::Named(..) => unreachable!("only a Kafka log names such a topic"),
    }
}

fn expiring_topic((kind, id, _): ChunkKey) -> Topic {
    [Topic::Source(id), Topic::Output(id), Topic::Filters(id), Topic::Outbox(id)]
        .into_iter()
        .find(|topic| topic_key(topic).0 == kind)
        .unwrap_or(Topic::DeadLetters)
}

/// The offset of the first record that was committed at this time or later.
pub(super) fn first_from(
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

pub(super) fn kept(bounds: &impl ReadableTable<Key, (u64, u64)>, topic: &Topic) -> Result<Range<u64>, Error> {
    Ok(bounds.get(topic_key(topic))?.map(|bounds| bounds.value()).map_or(0..0, |(start, end)| start..end))
}

/// About what a chunk takes on disk: small ones share pages that are half full.
fn charge(records: &[u8]) -> u64 {
    match records.len() as u64 + 64 {
        small @ ..2_048 => 2 * small,
        large => large.next_power_of_two(),
    }
}

pub(super) struct Tables<'t> {
    chunks: Table<'t, ChunkKey, ChunkValue>,
    bounds: Table<'t, Key, (u64, u64)>,
    positions: Table<'t, PositionKey, &'static [u8]>,
    receipts: Table<'t, ReceiptId, ReceiptValue>,
    arrivals: Table<'t, u64, Arrival>,
    counts: Table<'t, &'static str, u64>,
    retained_bytes: u64,
    is_changed: bool,
}

impl<'t> Tables<'t> {
    pub(super) fn open(transaction: &'t WriteTransaction) -> Result<Self, Error> {
        let counts = transaction.open_table(COUNTS)?;
        let retained_bytes = counts.get("retained_bytes")?.map_or(0, |bytes| bytes.value());
        Ok(Self {
            chunks: transaction.open_table(CHUNKS)?,
            bounds: transaction.open_table(BOUNDS)?,
            positions: transaction.open_table(POSITIONS)?,
            receipts: transaction.open_table(RECEIPTS)?,
            arrivals: transaction.open_table(ARRIVALS)?,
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

    /// A stored number, which in a new file becomes the given one.
    pub(super) fn count_or(&mut self, name: &str, count: u64) -> Result<u64, Error> {
        if let Some(found) = self.counts.get(name)? {
            return Ok(found.value());
        }
        self.counts.insert(name, count)?;
        self.is_changed = true;
        Ok(count)
    }

    pub(super) fn apply(&mut self, operation: &Operation, now: i64) -> Result<(), Error> {
        self.is_changed = true;
        match operation {
            Operation::Append(topic, batch) => self.append(topic, batch.pieces(), now)?,
            Operation::AppendCompressed(topic, batch) => {
                self.counts.insert("format", super::FORMAT)?;
                self.append(topic, [(&[COMPRESSED, &batch.deflated].concat()[..], batch.len)], now)?;
            }
            Operation::Receipt(key, value) => drop(self.receipts.insert((key.scope, key.digest), (now, &value[..]))?),
            // There is nowhere to send them. They are in their statement's own topic too.
            Operation::Export(..) => {}
            Operation::Set(position, value) => drop(self.positions.insert(position.key(), &value[..])?),
            Operation::Clear(position) => drop(self.positions.remove(position.key())?),
            Operation::Trim(topic, before) => self.trim(topic, *before)?,
            Operation::Delete(topic) => {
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

    /// Each chunk comes with its number of records.
    fn append<'c>(
        &mut self,
        topic: &Topic,
        chunks: impl IntoIterator<Item = (&'c [u8], u64)>,
        now: i64,
    ) -> Result<(), Error> {
        let ((kind, id), mut kept) = (topic_key(topic), kept(&self.bounds, topic)?);
        for (records, count) in chunks {
            kept.end += count;
            let key = (kind, id, kept.end - 1);
            self.chunks.insert(key, (now, count, records))?;
            if topic.expires() {
                let next = self.arrivals.last()?.map_or(0, |(last, _)| last.value() + 1);
                self.arrivals.insert(next, (key, now))?;
                self.retained_bytes += charge(records) + ARRIVAL_BYTES;
            }
        }
        self.bounds.insert((kind, id), (kept.start, kept.end))?;
        Ok(())
    }

    fn trim(&mut self, topic: &Topic, before: u64) -> Result<(), Error> {
        let ((kind, id), mut start) = (topic_key(topic), None);
        for entry in self.chunks.extract_if((kind, id, 0)..(kind, id, before), |_, _| true)? {
            let (key, value) = entry?;
            start = Some(key.value().2 + 1);
            self.retained_bytes -= if topic.expires() { charge(value.value().2) } else { 0 };
        }
        if let Some(start) = start {
            let end = kept(&self.bounds, topic)?.end;
            self.bounds.insert((kind, id), (start, end))?;
        }
        Ok(())
    }

    pub(super) fn expire(&mut self, retention: Retention, unread: &dyn Fn(&Topic) -> u64) -> Result<u64, Error> {
        let mut next = 0;
        loop {
            let oldest = self
                .arrivals
                .range(next..)?
                .next()
                .transpose()?
                .map(|(number, arrival)| (number.value(), arrival.value()));
            let Some((number, (chunk, _))) =
                oldest.filter(|(_, (_, time))| *time < retention.before || self.retained_bytes > retention.bytes)
            else {
                return Ok(self.retained_bytes);
            };
            let (topic, last_offset) = (expiring_topic(chunk), chunk.2);
            if last_offset < unread(&topic) {
                self.trim(&topic, last_offset + 1)?;
                self.arrivals.remove(number)?;
                self.retained_bytes -= ARRIVAL_BYTES;
                self.is_changed = true;
            }
            next = number + 1;
        }
    }
}
