//! The collections in which every operator keeps its state: a [`KeyedStore`] of each key's state, and [`Timers`].
//!
//! A clone of either is quick whatever its size, and shares nearly all its memory with the original. So a snapshot
//! clones a statement's state between two events, and encodes the clone on another thread.

mod divisible;
mod expiry;
mod heavy;
mod store;
mod timers;

pub use divisible::{Divisible, ShareOf};
pub use expiry::KeyExpiry;
pub use store::{Grouped, KEY_GROUPS, KeyedStore};
pub use timers::Timers;

/// An iterator that is known to have `len` items, which serde must be told in advance.
struct Counted<I> {
    items: I,
    len: usize,
}

impl<I: Iterator> Iterator for Counted<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.len = self.len.saturating_sub(1);
        self.items.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}
