//! Records in one buffer, each after its length as four bytes.

use std::sync::Arc;

use crate::Beside;

/// Just under a size of page, since redb rounds a large value up to a power of two.
pub(crate) const PIECE_BYTES: usize = (32 << 10) - 256;

#[derive(Clone, Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    len: u64,
    /// The Kafka key of them all.
    pub key: Option<Arc<str>>,
    beside: Vec<u8>,
}

impl Batch {
    pub fn of(record: &[u8]) -> Self {
        let mut batch = Self::default();
        batch.push(record);
        batch
    }

    pub(crate) fn from_parts(bytes: Vec<u8>, len: u64) -> Self {
        Self { bytes, len, ..Self::default() }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Gives them all these headers on Kafka, and this key in place of `key`.
    pub fn set_beside<'h>(&mut self, key: Option<&[u8]>, headers: impl Iterator<Item = (&'h [u8], &'h [u8])>) {
        self.beside.clear();
        Beside::write(key, headers, &mut self.beside);
    }

    pub(crate) fn beside(&self) -> Beside<'_> {
        Beside(&self.beside)
    }

    /// One with the same key and headers, and no records.
    pub fn emptied(&self) -> Self {
        Self { key: self.key.clone(), beside: self.beside.clone(), ..Self::default() }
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

    pub(crate) fn records_in(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let record;
            (record, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(record)
        })
    }

    /// Cuts the buffer between records into pieces that suit redb, or of one record, each with its count.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let (mut rest, mut sizes) = (&self.bytes[..], self.iter().map(|record| record.len() + 4).peekable());
        std::iter::from_fn(move || {
            let (mut size, mut count) = (sizes.next()?, 1);
            while let Some(more) = sizes.next_if(|more| size + more <= PIECE_BYTES) {
                (size, count) = (size + more, count + 1);
            }
            Some((rest.split_off(..size)?, count))
        })
    }
}
