//! The result of reading a topic: its records in one buffer, and the offset to continue from.

use std::ops::Range;

use crate::KeyAndHeaders;

/// Locates one record in the buffer of a [`Fetched`].
#[derive(Debug)]
struct Entry {
    offset: u64,
    time: i64,
    /// The range of the record's value.
    bytes: Range<usize>,
    is_tombstone: bool,
    /// The end of the record's key and headers, which directly follow its value.
    end: usize,
}

/// Records that were read from one topic, in order of offset.
#[derive(Debug, Default)]
pub struct Fetched {
    /// The offsets that the topic retained at the time of the read. Only `Log::read` is sure to set this.
    pub retained: Range<u64>,
    /// The offset at which the next read starts. It may be well past the last record, since some offsets hold none.
    pub next_offset: u64,
    /// The offsets that were skipped because the Kafka client cannot decompress their batch.
    pub unreadable: Vec<u64>,
    entries: Vec<Entry>,
    bytes: Vec<u8>,
}

/// One record of a [`Fetched`].
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: u64,
    /// When the record was published, in microseconds since the epoch, or 0 if that is not known.
    pub time: i64,
    pub bytes: &'a [u8],
    /// Whether the record's value is null, as opposed to empty.
    pub is_tombstone: bool,
    /// Empty unless the record is from a stream's topic.
    pub key_and_headers: KeyAndHeaders<'a>,
}

impl Fetched {
    pub fn starting_at(next: u64) -> Self {
        Self { next_offset: next, ..Self::default() }
    }

    /// Reserves space for a little more than the `size` of an earlier read.
    pub(crate) fn with_capacity((records, bytes): (usize, usize)) -> Self {
        let entries = Vec::with_capacity(records + records / 8);
        let bytes = Vec::with_capacity(bytes + bytes / 8);
        Self { entries, bytes, ..Self::default() }
    }

    /// The number of records, and the bytes in the buffer.
    pub(crate) fn size(&self) -> (usize, usize) {
        (self.entries.len(), self.bytes.len())
    }

    /// Adds a record. A `value` of `None` is a tombstone.
    #[inline]
    pub fn push(&mut self, offset: u64, time: i64, value: Option<&[u8]>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.entries.push(Entry {
            offset,
            time,
            bytes: start..self.bytes.len(),
            is_tombstone: value.is_none(),
            end: self.bytes.len(),
        });
        self.next_offset = offset + 1;
    }

    /// Attaches a key and headers to the record that was pushed last.
    #[inline]
    pub(crate) fn push_key_and_headers<'h>(
        &mut self,
        key: Option<&[u8]>,
        headers: impl Iterator<Item = (&'h [u8], &'h [u8])>,
    ) {
        if let Some(last) = self.entries.last_mut() {
            KeyAndHeaders::write(key, headers, &mut self.bytes);
            last.end = self.bytes.len();
        }
    }

    /// Copies the records of `other` from this read's `next_offset` on, until this read is full. `other` must cover
    /// that offset.
    pub(crate) fn continue_with(&mut self, other: &Self, max_bytes: usize) {
        let from = self.next_offset;
        let mut records = other.records_from(from).peekable();
        while let Some(record) = records.next_if(|_| !self.is_full(max_bytes)) {
            self.push(record.offset, record.time, (!record.is_tombstone).then_some(record.bytes));
            self.push_key_and_headers(record.key_and_headers.key(), record.key_and_headers.headers());
        }
        if records.peek().is_none() {
            self.next_offset = other.next_offset;
        }
        let copied = from..self.next_offset;
        self.unreadable.extend(other.unreadable.iter().filter(|offset| copied.contains(offset)));
    }

    /// Whether a read of about `max_bytes`, and of at least one record, needs no more.
    pub(crate) fn is_full(&self, max_bytes: usize) -> bool {
        !self.is_empty() && self.byte_len() >= max_bytes
    }

    /// The size that limits a read. Each record counts for four bytes more, so that a run of empty records also ends.
    pub fn byte_len(&self) -> usize {
        self.bytes.len() + 4 * self.entries.len()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        let &Entry { offset, time, ref bytes, is_tombstone, end } = self.entries.get(index)?;
        let key_and_headers = KeyAndHeaders(&self.bytes[bytes.end..end]);
        let bytes = &self.bytes[bytes.clone()];
        Some(Record { offset, time, bytes, is_tombstone, key_and_headers })
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    /// The records from this offset on.
    pub fn records_from(&self, offset: u64) -> impl Iterator<Item = Record<'_>> {
        (self.entries.partition_point(|entry| entry.offset < offset)..self.len()).filter_map(|index| self.get(index))
    }
}
