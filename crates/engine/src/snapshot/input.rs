//! Reads values from a snapshot's chunks, and frees each chunk that it has passed. So a snapshot and the state that it
//! holds are never both in memory as a whole.

use std::collections::VecDeque;
use std::sync::Arc;

use bumpalo::Bump;
use postcard::de_flavors::Flavor;
use serde::de::DeserializeOwned;

/// The unread bytes of a snapshot.
#[derive(Default)]
pub struct SnapshotInput {
    chunk: Arc<[u8]>,
    /// How much of `chunk` has been read.
    read: usize,
    later: VecDeque<Arc<[u8]>>,
    /// Holds an item that spans chunks.
    joined: Vec<u8>,
}

impl SnapshotInput {
    pub fn new(chunks: impl IntoIterator<Item = Arc<[u8]>>) -> Self {
        Self { later: chunks.into_iter().collect(), ..Self::default() }
    }

    pub fn unread_bytes(&self) -> usize {
        self.chunk.len() - self.read + self.later.iter().map(|chunk| chunk.len()).sum::<usize>()
    }

    pub fn read<T: DeserializeOwned>(&mut self) -> postcard::Result<T> {
        T::deserialize(&mut postcard::Deserializer::from_flavor(Source { input: self, lent: &Bump::new() }))
    }

    #[inline]
    fn take(&mut self, count: usize) -> postcard::Result<&[u8]> {
        if count > self.chunk.len() - self.read {
            return self.join(count);
        }
        self.read += count;
        Ok(&self.chunk[self.read - count..self.read])
    }

    #[cold]
    fn join(&mut self, count: usize) -> postcard::Result<&[u8]> {
        self.joined.clear();
        loop {
            let part = (count - self.joined.len()).min(self.chunk.len() - self.read);
            self.joined.extend_from_slice(&self.chunk[self.read..][..part]);
            self.read += part;
            if self.joined.len() == count {
                return Ok(&self.joined);
            }
            self.chunk = self.later.pop_front().ok_or(postcard::Error::DeserializeUnexpectedEnd)?;
            self.read = 0;
        }
    }
}

struct Source<'a> {
    input: &'a mut SnapshotInput,
    /// Copies of what a type asks to borrow.
    lent: &'a Bump,
}

impl<'a> Flavor<'a> for Source<'a> {
    type Remainder = ();
    type Source = ();

    #[inline]
    fn pop(&mut self) -> postcard::Result<u8> {
        Ok(self.input.take(1)?[0])
    }

    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'a [u8]> {
        Ok(self.lent.alloc_slice_copy(self.input.take(count)?))
    }

    #[inline]
    fn try_take_n_temp<'b>(&'b mut self, count: usize) -> postcard::Result<&'b [u8]>
    where
        'a: 'b,
    {
        self.input.take(count)
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
