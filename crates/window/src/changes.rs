//! `EMIT CHANGES`: remembers each key's last row for good.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Key, Value};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes(HashMap<Key, Box<[Value]>>);

impl Changes {
    /// Whether this is the key's first row, or differs from its last.
    pub fn admits(&mut self, key: &Key, data: &[Value]) -> bool {
        match self.0.get_mut(key) {
            Some(last) if **last == *data => return false,
            Some(last) => last.clone_from_slice(data),
            None => drop(self.0.insert(key.clone(), data.into())),
        }
        true
    }

    pub fn held(&self) -> usize {
        self.0.len()
    }
}
