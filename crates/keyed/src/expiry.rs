//! `FORGET AFTER`: finds the keys that have not been used for some time.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Key, Timestamp};

use crate::{Divisible, KeyedStore, ShareOf, Timers};

/// When each of a statement's keys was last used. Whether a key is forgotten depends on its own times alone, so it is
/// the same on any grid.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyExpiry {
    last_used: KeyedStore<Key, Timestamp>,
    /// One for each key, at a use that may no longer be its last.
    timers: Timers<Key>,
}

impl KeyExpiry {
    /// Notes a use of the key. Returns whether its last one was `after` ago or more, so that it must start afresh.
    pub fn touch(&mut self, key: &Key, time: Timestamp, after: Duration) -> bool {
        let last = self.last_used.get_or_insert_with(key, || {
            self.timers.set(time.micros(), key.clone());
            time
        });
        std::mem::replace(last, time).plus(after) <= time
    }

    /// Passes on each key whose next use would start afresh, given that none comes before `now`.
    pub fn sweep(&mut self, now: Timestamp, after: Duration, mut forget: impl FnMut(&Key)) {
        while let Some((_, key)) = self.timers.pop_before(now.minus(after).micros()) {
            match self.last_used.get(&key) {
                Some(last) if last.plus(after) >= now => self.timers.set(last.micros(), key),
                _ => {
                    self.last_used.remove(&key);
                    forget(&key);
                }
            }
        }
    }
}

impl Divisible for KeyExpiry {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.last_used.divide_field(shares, |share| &mut share.last_used, share_of);
        self.timers.divide_field(shares, |share| &mut share.timers, share_of);
    }
}
