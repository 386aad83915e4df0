//! Records that have been read from one topic.

use std::ops::Range;

use crate::Beside;

#[derive(Debug)]
struct Entry {
    offset: u64,
    time: i64,
    /// `None` for a tombstone.
    bytes: Option<Range<usize>>,
    /// Where its key and headers end. They follow its bytes.
    end: usize,
}

#[derive(Debug, Default)]
pub struct Fetched {
    /// The offsets that the topic had. A feed does not say.
    pub kept: Range<u64>,
    /// Where to read on from. It may be past the last record, over offsets that hold none.
    pub next: u64,
    /// The offsets before `next` that were passed over, since the client cannot decompress their batch.
    pub unreadable: Vec<u64>,
    entries: Vec<Entry>,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: u64,
    /// When it was published, in microseconds since the epoch; 0 if that is not known.
    pub time: i64,
    pub bytes: &'a [u8],
    /// It has no value, not even an empty one.
    pub is_tombstone: bool,
    /// Empty but in a user's Kafka topic.
    pub beside: Beside<'a>,
}

impl Fetched {
    pub(crate) fn starting_at(next: u64) -> Self {
        Self { next, ..Self::default() }
    }

    /// Makes room for about as much as `size` says.
    pub(crate) fn with_room((records, bytes): (usize, usize)) -> Self {
        let (entries, bytes) = (Vec::with_capacity(records + records / 8), Vec::with_capacity(bytes + bytes / 8));
        Self { entries, bytes, ..Self::default() }
    }

    pub(crate) fn size(&self) -> (usize, usize) {
        (self.entries.len(), self.bytes.len())
    }

    #[inline]
    pub(crate) fn push(&mut self, offset: u64, time: i64, value: Option<&[u8]>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.entries.push(Entry { offset, time, bytes: value.map(|_| start..self.bytes.len()), end: self.bytes.len() });
        self.next = offset + 1;
    }

    /// For the record that was pushed last.
    #[inline]
    pub(crate) fn push_beside<'h>(&mut self, key: Option<&[u8]>, headers: impl Iterator<Item = (&'h [u8], &'h [u8])>) {
        if let Some(last) = self.entries.last_mut().filter(|last| last.bytes.is_some()) {
            Beside::write(key, headers, &mut self.bytes);
            last.end = self.bytes.len();
        }
    }

    /// Counts empty records too, so that no run of them is read without end.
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
        let Entry { offset, time, bytes, end } = self.entries.get(index)?;
        let beside = Beside(bytes.as_ref().map_or(&[], |bytes| &self.bytes[bytes.end..*end]));
        let (is_tombstone, bytes) = (bytes.is_none(), &self.bytes[bytes.clone().unwrap_or_default()]);
        Some(Record { offset: *offset, time: *time, bytes, is_tombstone, beside })
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}
