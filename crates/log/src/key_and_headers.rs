//! Encodes a Kafka record's key and headers in one slice of bytes, so that they need no allocations of their own.

use crate::Batch;

/// A view of an encoded key and headers.
///
/// The first byte is 1 if there is a key, and otherwise 0. Then come the key, if any, and each header's name and value,
/// each after its length as four bytes. With neither a key nor a header, the slice is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyAndHeaders<'a>(pub(crate) &'a [u8]);

impl<'a> KeyAndHeaders<'a> {
    /// Appends the encoding to `out`.
    #[inline]
    pub(crate) fn write<'h>(
        key: Option<&[u8]>,
        headers: impl Iterator<Item = (&'h [u8], &'h [u8])>,
        out: &mut Vec<u8>,
    ) {
        let mut headers = headers.peekable();
        if key.is_none() && headers.peek().is_none() {
            return;
        }
        out.push(key.is_some().into());
        let mut write_part = |part: &[u8]| {
            out.extend_from_slice(&(part.len() as u32).to_le_bytes());
            out.extend_from_slice(part);
        };
        if let Some(key) = key {
            write_part(key);
        }
        for (name, value) in headers {
            write_part(name);
            write_part(value);
        }
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn key(self) -> Option<&'a [u8]> {
        Batch::records_in(self.0.strip_prefix(&[1])?).next()
    }

    /// Returns each header's name and value.
    pub fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let (&key_count, parts) = self.0.split_first().unwrap_or((&0, &[]));
        let mut parts = Batch::records_in(parts).skip(key_count.into());
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }
}
