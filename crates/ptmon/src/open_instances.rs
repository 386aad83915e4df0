//! The open instances of one `TIMING`, which can be found by key and by the time of their timer. Times are microseconds
//! since the epoch.
//!
//! With many instances open, an event's cost is mostly cache misses. So a timer is never removed from the middle of the
//! timer queue. A timer that its instance no longer has is **stale**, and is skipped when it reaches the front.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Key, prefetch};

use crate::instance::Instance;

/// The time at which an instance must next be looked at: its earliest deadline, or the end of its `WITHIN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Timer {
    due: i64,
    /// The instance's number in order of opening. It breaks ties, and tells apart instances that used the same slot.
    serial: u64,
}

/// An open instance, with its key and its timer.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OpenInstance {
    pub(crate) key: Key,
    pub(crate) instance: Instance,
    /// The last time that is inside the instance's `WITHIN`.
    pub(crate) expires_at: i64,
    /// Whether the instance has emitted its verdict. It then stays open only to absorb its remaining events.
    pub(crate) has_verdict: bool,
    /// The instance's one timer that is not stale.
    timer: Timer,
}

/// A slab of instances, with at most one for each key. Methods address an instance by its slot.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenInstances {
    slot_by_key: HashMap<Key, usize>,
    slots: Vec<Option<OpenInstance>>,
    /// The slots that can be reused.
    vacant_slots: Vec<usize>,
    /// The timer queue, with the slot of each timer's instance.
    timers: BTreeMap<Timer, usize>,
    /// How many instances have been opened, which gives each its serial.
    opened_count: u64,
}

impl OpenInstances {
    pub(crate) fn len(&self) -> usize {
        self.slot_by_key.len()
    }

    /// The slot of the key's instance. If there is none, opens one with `new`, for which the caller must set a timer.
    pub(crate) fn find_or_open(&mut self, key: &Key, expires_at: i64, new: impl FnOnce() -> Instance) -> usize {
        *self.slot_by_key.entry(key.clone()).or_insert_with(|| {
            self.opened_count += 1;
            let instance = new();
            let timer = Timer { due: i64::MIN, serial: self.opened_count };
            let slot = self.vacant_slots.pop().filter(|&slot| slot < self.slots.len()).unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() - 1
            });
            self.slots[slot] = Some(OpenInstance { key: key.clone(), instance, expires_at, has_verdict: false, timer });
            slot
        })
    }

    pub(crate) fn get_mut(&mut self, slot: usize) -> Option<&mut OpenInstance> {
        self.slots.get_mut(slot)?.as_mut()
    }

    /// Moves the instance's timer to `due`. Its old entry in the queue becomes stale.
    pub(crate) fn set_timer(&mut self, slot: usize, due: i64) {
        if let Some(open) = self.get_mut(slot).filter(|open| open.timer.due != due) {
            open.timer.due = due;
            let timer = open.timer;
            self.timers.insert(timer, slot);
        }
    }

    /// Removes the instance. This may move the other instances, so every slot that the caller knows becomes invalid.
    pub(crate) fn close(&mut self, slot: usize) {
        let Some(open) = self.slots.get_mut(slot).and_then(Option::take) else { return };
        self.slot_by_key.remove(&open.key);
        self.vacant_slots.push(slot);
        if self.slot_by_key.is_empty() {
            // An operator with no instances is left out of a snapshot, so it must behave as a new one does.
            self.timers.clear();
        }
        let entries = self.timers.len().max(self.vacant_slots.len());
        if entries > 4 * self.slot_by_key.len() + 1_024 {
            self.compact();
        }
    }

    /// Frees the memory of stale timers and of vacant slots.
    fn compact(&mut self) {
        self.slots.retain(Option::is_some);
        self.slots.shrink_to(2 * self.slots.len());
        let all = || self.slots.iter().flatten().zip(0..);
        self.slot_by_key = all().map(|(open, slot)| (open.key.clone(), slot)).collect();
        self.timers = all().map(|(open, slot)| (open.timer, slot)).collect();
        self.vacant_slots = Vec::new();
    }

    /// The time of the first timer, which may be stale. No instance is due earlier.
    pub(crate) fn next_due(&self) -> Option<i64> {
        self.timers.first_key_value().map(|(timer, _)| timer.due)
    }

    /// Pops the first live timer that is due before `before`, and returns its instance's slot and its time. The caller
    /// must set a later timer for that instance, or close it.
    pub(crate) fn pop_due(&mut self, before: i64) -> Option<(usize, i64)> {
        loop {
            let (timer, slot) = self.timers.first_entry().filter(|first| first.key().due < before)?.remove_entry();
            // Prefetch the instance of the timer after next, to hide its cache miss.
            if let Some(upcoming) = self.timers.values().nth(1).and_then(|&later| self.slots.get(later)) {
                prefetch(upcoming);
            }
            if self.get_mut(slot).is_some_and(|open| open.timer == timer) {
                return Some((slot, timer.due));
            }
        }
    }
}
