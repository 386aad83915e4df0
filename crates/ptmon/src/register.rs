//! The open instances of one `TIMING`, by key and by timer.
//!
//! With many open, what an event costs is the memory that it waits for. So a timer is never taken out of the middle of
//! the agenda: one that its instance no longer has is void, and is passed over when it comes up.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Key, prefetch};

use crate::instance::Instance;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Timer {
    due: i64,
    /// Numbers the instances as they open.
    serial: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Open {
    pub(crate) key: Key,
    pub(crate) instance: Instance,
    /// The last instant of `WITHIN`.
    pub(crate) ends: i64,
    /// It has given its row, and stays only to take up its remaining events.
    pub(crate) is_judged: bool,
    timer: Timer,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Register {
    places: HashMap<Key, usize>,
    slots: Vec<Option<Open>>,
    vacant: Vec<usize>,
    agenda: BTreeMap<Timer, usize>,
    opened: u64,
}

impl Register {
    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    /// The place of the key's instance. A new one has no timer until it is given one.
    pub(crate) fn find_or_open(&mut self, key: &Key, new: impl FnOnce() -> (Instance, i64)) -> usize {
        *self.places.entry(key.clone()).or_insert_with(|| {
            self.opened += 1;
            let ((instance, ends), timer) = (new(), Timer { due: i64::MIN, serial: self.opened });
            let place = self.vacant.pop().filter(|&place| place < self.slots.len()).unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() - 1
            });
            self.slots[place] = Some(Open { key: key.clone(), instance, ends, is_judged: false, timer });
            place
        })
    }

    pub(crate) fn get(&mut self, place: usize) -> Option<&mut Open> {
        self.slots.get_mut(place)?.as_mut()
    }

    pub(crate) fn set_timer(&mut self, place: usize, due: i64) {
        if let Some(open) = self.get(place).filter(|open| open.timer.due != due) {
            open.timer.due = due;
            let timer = open.timer;
            self.agenda.insert(timer, place);
        }
    }

    /// No place that was known before holds afterwards.
    pub(crate) fn close(&mut self, place: usize) {
        let Some(open) = self.slots.get_mut(place).and_then(Option::take) else { return };
        self.places.remove(&open.key);
        self.vacant.push(place);
        if self.places.is_empty() {
            // An empty one is left out of a snapshot, so it must behave as a new one does.
            self.agenda.clear();
        }
        if self.agenda.len().max(self.vacant.len()) > 4 * self.places.len() + 1_024 {
            self.compact();
        }
    }

    /// Gives back the memory of void timers, and of a burst of keys.
    fn compact(&mut self) {
        self.slots.retain(Option::is_some);
        self.slots.shrink_to(2 * self.slots.len());
        let all = || self.slots.iter().flatten().zip(0..);
        self.places = all().map(|(open, place)| (open.key.clone(), place)).collect();
        (self.agenda, self.vacant) = (all().map(|(open, place)| (open.timer, place)).collect(), Vec::new());
    }

    /// No instance is due earlier.
    pub(crate) fn next_due(&self) -> Option<i64> {
        self.agenda.first_key_value().map(|(timer, _)| timer.due)
    }

    /// The place of an instance that is due before this time, and when. It must be given a later timer, or be closed.
    pub(crate) fn take_due(&mut self, before: i64) -> Option<(usize, i64)> {
        loop {
            let (timer, place) = self.agenda.first_entry().filter(|first| first.key().due < before)?.remove_entry();
            self.agenda.values().nth(1).and_then(|&later| self.slots.get(later)).into_iter().for_each(prefetch);
            if self.get(place).is_some_and(|open| open.timer == timer) {
                return Some((place, timer.due));
            }
        }
    }
}
