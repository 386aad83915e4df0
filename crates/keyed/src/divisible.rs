//! How state moves between cells when the grid changes.

use serde::Serialize;
use surmise_event::{Key, Value};

use crate::{KeyedStore, Timers};

/// Gives the index of the share that a key's state goes to.
pub type ShareOf<'a> = &'a dyn Fn(&[Value]) -> usize;

/// State that is kept by key, so that it can be divided among cells, and the shares of several cells merged.
pub trait Divisible: Sized {
    /// Moves each key's state to its share, which may have other keys already.
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>);

    /// As `divide`, for a state that is one `field` of each share.
    fn divide_field<S>(self, shares: &mut [&mut S], field: fn(&mut S) -> &mut Self, share_of: ShareOf<'_>) {
        self.divide(&mut Vec::from_iter(shares.iter_mut().map(|share| field(share))), share_of);
    }

    /// Takes the state of other keys.
    fn merge(&mut self, other: Self) {
        other.divide(&mut [self], &|_| 0);
    }
}

impl<V: Clone + Serialize> Divisible for KeyedStore<Key, V> {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        for (key, state) in self.into_entries() {
            shares[share_of(&key)].adopt(&key, state);
        }
    }
}

impl Divisible for Timers<Key> {
    fn divide(mut self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        while let Some((due, key)) = self.pop() {
            shares[share_of(&key)].set(due, key);
        }
    }
}
