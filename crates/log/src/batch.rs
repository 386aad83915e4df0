//! The records that one operation appends to a topic.

use std::sync::Arc;

use crate::KeyAndHeaders;

/// The max size of a chunk of records in redb. It is just under a power of two, to which redb rounds a large value up.
pub(crate) const MAX_CHUNK_BYTES: usize = (32 << 10) - 256;

/// A sequence of records that share one Kafka key and one set of headers.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The records, each after its length as four little-endian bytes.
    bytes: Vec<u8>,
    /// The number of records.
    len: u64,
    /// The Kafka key of every record.
    pub key: Option<Arc<str>>,
    /// An encoded [`KeyAndHeaders`]. If it has a key, that overrides `key`.
    key_and_headers: Vec<u8>,
    pub(crate) is_tombstone: bool,
}

impl Batch {
    /// Makes a batch of one record.
    pub fn of(record: &[u8]) -> Self {
        let mut batch = Self::default();
        batch.push(record);
        batch
    }

    /// Makes a batch of one record that has a key and headers, but no value.
    pub fn tombstone<'h>(key: &[u8], headers: impl Iterator<Item = (&'h [u8], &'h [u8])>) -> Self {
        let mut batch = Self { is_tombstone: true, ..Self::of(&[]) };
        batch.set_key_and_headers(Some(key), headers);
        batch
    }

    /// Returns a batch with the same key and headers, and these `len` records.
    pub(crate) fn with_records(&self, bytes: Vec<u8>, len: u64) -> Self {
        Self { bytes, len, ..self.empty_like() }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Sets the Kafka headers of every record, and a key that overrides the field `key`.
    pub fn set_key_and_headers<'h>(&mut self, key: Option<&[u8]>, headers: impl Iterator<Item = (&'h [u8], &'h [u8])>) {
        self.key_and_headers.clear();
        KeyAndHeaders::write(key, headers, &mut self.key_and_headers);
    }

    pub fn has_key_or_headers(&self) -> bool {
        !self.key_and_headers().is_empty()
    }

    pub(crate) fn key_and_headers(&self) -> KeyAndHeaders<'_> {
        KeyAndHeaders(&self.key_and_headers)
    }

    /// Returns a batch with the same key and headers, and no records.
    pub fn empty_like(&self) -> Self {
        Self { key: self.key.clone(), key_and_headers: self.key_and_headers.clone(), ..Self::default() }
    }

    pub fn push(&mut self, record: &[u8]) {
        self.push_with(|out| out.extend_from_slice(record));
    }

    /// Adds the record that `write` appends to the buffer.
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len() + 4;
        self.bytes.resize(start, 0);
        write(&mut self.bytes);
        let length = u32::try_from(self.bytes.len() - start).expect("no record is as large as 4 GiB");
        self.bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
        self.len += 1;
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        Self::records_in(&self.bytes)
    }

    /// Splits a buffer of length-prefixed records.
    pub(crate) fn records_in(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let record;
            (record, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(record)
        })
    }

    /// Splits the buffer into chunks of whole records, each with its number of records. A chunk has at most
    /// [`MAX_CHUNK_BYTES`], unless it is one larger record.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let mut rest = &self.bytes[..];
        let mut sizes = self.iter().map(|record| record.len() + 4).peekable();
        std::iter::from_fn(move || {
            let mut size = sizes.next()?;
            let mut count = 1;
            while let Some(next_size) = sizes.next_if(|next_size| size + next_size <= MAX_CHUNK_BYTES) {
                size += next_size;
                count += 1;
            }
            Some((rest.split_off(..size)?, count))
        })
    }
}
