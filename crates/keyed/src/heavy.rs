//! Finds the keys whose states are large. A sample of the keys would miss them, but a sample of the changes does not.

use std::hash::Hash;

use foldhash::HashMap;

/// The key of one in this many changes is measured. It is prime, so that no cycle of keys hides from it.
const SAMPLE_INTERVAL: u8 = 251;
const MIN_HEAVY_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub(crate) struct HeavyKeys<K> {
    /// Each key's size when it was last measured.
    bytes: HashMap<K, usize>,
    /// The greatest size measured since a heavy key was last removed.
    pub(crate) max_bytes: usize,
    changes: u8,
}

impl<K> Default for HeavyKeys<K> {
    fn default() -> Self {
        Self { bytes: HashMap::default(), max_bytes: 0, changes: 0 }
    }
}

impl<K: Hash + Eq + Clone> HeavyKeys<K> {
    /// Counts a change, and returns whether its key is to be measured.
    #[inline]
    pub(crate) fn is_due(&mut self) -> bool {
        self.changes = if self.changes == SAMPLE_INTERVAL - 1 { 0 } else { self.changes + 1 };
        self.changes == 0
    }

    pub(crate) fn set(&mut self, key: &K, bytes: usize) {
        if bytes < MIN_HEAVY_BYTES {
            return self.remove(key);
        }
        if self.bytes.insert(key.clone(), bytes).is_some_and(|before| before == self.max_bytes) {
            self.max_bytes = 0;
        }
        self.max_bytes = self.max_bytes.max(bytes);
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: &K) {
        if !self.bytes.is_empty() && self.bytes.remove(key).is_some() {
            self.max_bytes = 0;
        }
    }

    #[inline]
    pub(crate) fn contains(&self, key: &K) -> bool {
        !self.bytes.is_empty() && self.bytes.contains_key(key)
    }

    /// The keys' sizes in all. The largest are measured again.
    pub(crate) fn total(&self, measure: impl Fn(&K) -> usize) -> usize {
        self.bytes.iter().map(|(key, &bytes)| if bytes >= 32 * MIN_HEAVY_BYTES { measure(key) } else { bytes }).sum()
    }
}
