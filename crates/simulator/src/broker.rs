//! A model of Kafka: partitions, transactions that hide what follows them while they are open, and fencing.

use std::collections::BTreeMap;
use std::ops::Range;

use surmise_log::{Fetched, LogError, MetadataKey, OffsetSpec, Operation, Topic, Transaction, WriterId, WriterScope};

struct Entry {
    time: i64,
    /// `None` for the marker that ends a transaction, and for an aborted record.
    bytes: Option<Box<[u8]>>,
    /// The writer whose open transaction has the record.
    open_for: Option<WriterId>,
}

/// An entry's index is its offset. Those before `start` have been trimmed.
#[derive(Default)]
struct Partition {
    start: u64,
    entries: Vec<Entry>,
    /// The offset of the first record of each open transaction.
    open_since: BTreeMap<WriterId, u64>,
}

impl Partition {
    fn end(&self) -> u64 {
        self.entries.len() as u64
    }

    fn last_stable(&self) -> u64 {
        self.open_since.values().copied().min().unwrap_or(self.end())
    }
}

/// A committed change of the metadata. `None` removes the key.
pub(crate) type MetadataChange = (MetadataKey, Option<Vec<u8>>);

#[derive(Default)]
pub(crate) struct Broker {
    /// The time that records are stamped with, in microseconds since the epoch.
    pub(crate) time: i64,
    partitions: BTreeMap<Topic, Partition>,
    /// The number of partitions of each user topic that exists.
    pub(crate) partition_counts: BTreeMap<String, u32>,
    /// Each writer's metadata has a partition of its own, so nodes see those of different writers in any order.
    pub(crate) metadata: BTreeMap<WriterScope, Vec<MetadataChange>>,
    epochs: BTreeMap<WriterId, u64>,
    open_transactions: BTreeMap<WriterId, Transaction>,
}

impl Broker {
    /// Appends a record outside any transaction, and returns its offset. `None` takes an offset and holds no record.
    pub(crate) fn append(&mut self, topic: &Topic, bytes: Option<&[u8]>) -> u64 {
        let partition = self.partitions.entry(topic.clone()).or_default();
        partition.entries.push(Entry { time: self.time, bytes: bytes.map(Box::from), open_for: None });
        partition.end() - 1
    }

    /// Aborts the writer's open transaction, and returns the epoch of its new instance.
    pub(crate) fn fence(&mut self, writer: WriterId) -> u64 {
        self.end_transaction(writer, false);
        *self.epochs.entry(writer).and_modify(|epoch| *epoch += 1).or_default()
    }

    fn check_epoch(&self, writer: WriterId, epoch: u64) -> Result<(), LogError> {
        if self.epochs[&writer] == epoch { Ok(()) } else { Err(LogError::Fenced) }
    }

    /// Writes a transaction's records, which stay hidden until it ends.
    pub(crate) fn begin(&mut self, writer: WriterId, epoch: u64, transaction: Transaction) -> Result<(), LogError> {
        self.check_epoch(writer, epoch)?;
        for operation in &transaction {
            if let Operation::Append(topic, batch) = operation {
                let partition = self.partitions.entry(topic.clone()).or_default();
                let end = partition.end();
                partition.open_since.entry(writer).or_insert(end);
                let entry = |bytes: &[u8]| Entry { time: self.time, bytes: Some(bytes.into()), open_for: Some(writer) };
                partition.entries.extend(batch.iter().map(entry));
            }
        }
        self.open_transactions.insert(writer, transaction);
        Ok(())
    }

    pub(crate) fn commit(&mut self, writer: WriterId, epoch: u64) -> Result<(), LogError> {
        self.check_epoch(writer, epoch)?;
        self.end_transaction(writer, true);
        Ok(())
    }

    fn end_transaction(&mut self, writer: WriterId, is_committed: bool) {
        let mut change = |scope, key, value| self.metadata.entry(scope).or_default().push((key, value));
        for operation in self.open_transactions.remove(&writer).unwrap_or_default() {
            match operation {
                Operation::Append(topic, _) => {
                    let partition = self.partitions.entry(topic).or_default();
                    let Some(first) = partition.open_since.remove(&writer) else { continue };
                    for entry in partition.entries[first as usize..].iter_mut().filter(|it| it.open_for == Some(writer))
                    {
                        entry.open_for = None;
                        entry.bytes.take_if(|_| !is_committed);
                    }
                    partition.entries.push(Entry { time: self.time, bytes: None, open_for: None });
                }
                Operation::Set(key, value) if is_committed => change(writer.scope, key, Some(value)),
                Operation::Clear(key) if is_committed => change(writer.scope, key, None),
                Operation::ClearFor(scope, key) if is_committed => change(scope, key, None),
                Operation::Trim(topic, before) if is_committed => {
                    let partition = self.partitions.entry(topic).or_default();
                    partition.start = partition.start.max(before);
                }
                _ => {}
            }
        }
    }

    pub(crate) fn offset(&self, topic: &Topic, at: OffsetSpec) -> u64 {
        let Some(partition) = self.partitions.get(topic) else { return 0 };
        match at {
            OffsetSpec::Start => partition.start,
            OffsetSpec::LastStable => partition.last_stable(),
            OffsetSpec::End => partition.end(),
            OffsetSpec::Time(time) => partition.entries.partition_point(|entry| entry.time < time) as u64,
        }
    }

    pub(crate) fn retained(&self, topic: &Topic) -> Range<u64> {
        self.offset(topic, OffsetSpec::Start)..self.offset(topic, OffsetSpec::LastStable)
    }

    /// Reads committed records from the offset `from`, up to about `max_bytes`.
    pub(crate) fn read(&self, topic: &Topic, from: u64, max_bytes: usize) -> Result<Fetched, LogError> {
        let kept = self.retained(topic);
        if from < kept.start {
            return Err(LogError::Gap { wanted: from, kept });
        }
        let mut fetched = Fetched::starting_at(from);
        for offset in from..kept.end {
            if fetched.byte_len() >= max_bytes {
                break;
            }
            let Entry { time, bytes, .. } = &self.partitions[topic].entries[offset as usize];
            if let Some(bytes) = bytes {
                fetched.push(offset, *time, Some(bytes));
            }
            fetched.next_offset = offset + 1;
        }
        fetched.retained = kept;
        Ok(fetched)
    }
}
