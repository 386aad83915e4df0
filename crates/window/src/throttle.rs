//! `THROTTLE`: remembers until when each key is quiet.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Key, Timestamp, Value};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Throttle {
    quiet_until: HashMap<Key, Timestamp>,
    len_after_pruning: usize,
}

impl Throttle {
    /// Whether the key may have a row at this time. No later row of any key is more than `lag` before it.
    pub fn admits(&mut self, key: &[Value], time: Timestamp, length: Duration, lag: Duration) -> bool {
        if self.quiet_until.get(key).is_some_and(|until| time < *until) {
            return false;
        }
        self.quiet_until.insert(key.into(), time.plus(length));
        if self.quiet_until.len() > 2 * self.len_after_pruning + 16 {
            self.quiet_until.retain(|_, until| *until > time.minus(lag));
            self.len_after_pruning = self.quiet_until.len();
            self.quiet_until.shrink_to(4 * self.len_after_pruning + 64);
        }
        true
    }

    pub fn held(&self) -> usize {
        self.quiet_until.len()
    }
}
