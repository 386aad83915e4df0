//! A record's key and headers, in one run of bytes.
//! Each part follows its length as four bytes: the key, after a byte that says if there is one, then names and values.

use crate::Batch;

#[derive(Clone, Copy, Debug, Default)]
pub struct Beside<'a>(pub(crate) &'a [u8]);

impl<'a> Beside<'a> {
    /// With neither a key nor a header, it writes nothing.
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
        let mut put = |part: &[u8]| {
            out.extend_from_slice(&(part.len() as u32).to_le_bytes());
            out.extend_from_slice(part);
        };
        key.into_iter().for_each(&mut put);
        headers.flat_map(<[_; 2]>::from).for_each(put);
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn key(self) -> Option<&'a [u8]> {
        Batch::records_in(self.0.strip_prefix(&[1])?).next()
    }

    pub fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let (&keys, parts) = self.0.split_first().unwrap_or((&0, &[]));
        let mut parts = Batch::records_in(parts).skip(keys.into());
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }
}
