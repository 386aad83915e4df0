//! `THROTTLE`, which suppresses a key's rows for some time after each row that it lets through.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Key, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf};

/// The state of one statement's throttle.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Throttle {
    suppressed_until: KeyedStore<Key, Timestamp>,
    /// Expired keys are pruned whenever the map has grown to about twice this.
    len_after_pruning: usize,
}

impl Throttle {
    /// Whether the key may have a row at `time`. If so, its rows are suppressed for `length` from then.
    ///
    /// Rows may come out of order, but no later call may have a time before `time - lag`. A key whose suppression has
    /// ended by that time can therefore be forgotten.
    pub fn admits(&mut self, key: &[Value], time: Timestamp, length: Duration, lag: Duration) -> bool {
        if self.suppressed_until.get(key).is_some_and(|until| time < *until) {
            return false;
        }
        self.suppressed_until.insert(&key.into(), time.plus(length));
        if self.suppressed_until.len() > 2 * self.len_after_pruning + 16 {
            self.suppressed_until.retain(|_, until| *until > time.minus(lag));
            self.len_after_pruning = self.suppressed_until.len();
        }
        true
    }

    /// The number of keys.
    pub fn state_size(&self) -> usize {
        self.suppressed_until.len()
    }
}

impl Divisible for Throttle {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.suppressed_until.divide_field(shares, |share| &mut share.suppressed_until, share_of);
    }
}
