//! `EMIT CHANGES`, which lets a row through only if it differs from its key's previous row.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Key, Value};

/// The data of each key's last row. Keys never expire.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes(HashMap<Key, Box<[Value]>>);

impl Changes {
    /// Whether this is the key's first row, or differs from its last. The row is remembered as the last.
    pub fn admits(&mut self, key: &Key, data: &[Value]) -> bool {
        match self.0.get_mut(key) {
            Some(last) if **last == *data => return false,
            Some(last) => last.clone_from_slice(data),
            None => {
                self.0.insert(key.clone(), data.into());
            }
        }
        true
    }

    /// The number of keys.
    pub fn state_size(&self) -> usize {
        self.0.len()
    }
}
