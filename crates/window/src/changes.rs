//! `EMIT CHANGES`, which lets a row through only if it differs from its key's previous row.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf};

/// The data of each key's last row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes(KeyedStore<Key, Box<[Value]>>);

impl Changes {
    /// Whether this is the key's first row, or differs from its last. The row is remembered as the last.
    pub fn admits(&mut self, key: &Key, data: &[Value]) -> bool {
        match self.0.get_mut(key) {
            Some(last) if **last == *data => return false,
            Some(last) => last.clone_from_slice(data),
            None => _ = self.0.insert(key, data.into()),
        }
        true
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.remove(key);
    }

    /// The number of keys.
    pub fn state_size(&self) -> usize {
        self.0.len()
    }
}

impl Divisible for Changes {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.0.divide_field(shares, |share| &mut share.0, share_of);
    }
}
