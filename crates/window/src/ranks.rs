//! `PERCENTILE`: a window's values in two sorted bags, which are parted at the wanted rank.
//! A value enters or leaves in O(log n), and the answer is the greatest of the lower bag.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};
use surmise_event::Value;

/// One of several values of one type, none of them null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Ranked(Value);

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.compare(&other.0).unwrap_or(Ordering::Equal)
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Bag {
    counts: BTreeMap<Ranked, usize>,
    len: usize,
}

impl Bag {
    fn put(&mut self, value: Ranked) {
        *self.counts.entry(value).or_default() += 1;
        self.len += 1;
    }

    fn take(&mut self, value: Ranked) -> bool {
        let Entry::Occupied(mut entry) = self.counts.entry(value) else { return false };
        *entry.get_mut() -= 1;
        if *entry.get() == 0 {
            entry.remove();
        }
        self.len -= 1;
        true
    }

    fn hand_over(&mut self, value: Ranked, other: &mut Self) {
        self.take(value.clone());
        other.put(value);
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ranks {
    lower: Bag,
    upper: Bag,
}

impl Ranks {
    pub(crate) fn add(&mut self, values: &[Value], share: f64) {
        for value in values.iter().cloned().map(Ranked) {
            let is_low = self.lower.counts.last_key_value().is_some_and(|(greatest, _)| value <= *greatest);
            if is_low { &mut self.lower } else { &mut self.upper }.put(value);
        }
        self.balance(share);
    }

    pub(crate) fn remove(&mut self, values: &[Value], share: f64) {
        for value in values.iter().cloned().map(Ranked) {
            if !self.upper.take(value.clone()) {
                self.lower.take(value);
            }
        }
        self.balance(share);
    }

    fn balance(&mut self, share: f64) {
        // As a float, 0.07 of 100 is a little over 7.
        let rank = ((share * (self.lower.len + self.upper.len) as f64 * (1.0 - 1e-12)).ceil() as usize).max(1);
        while self.lower.len < rank
            && let Some(least) = self.upper.counts.keys().next().cloned()
        {
            self.upper.hand_over(least, &mut self.lower);
        }
        while self.lower.len > rank
            && let Some(greatest) = self.lower.counts.keys().next_back().cloned()
        {
            self.lower.hand_over(greatest, &mut self.upper);
        }
    }

    pub(crate) fn value(&self) -> Value {
        self.lower.counts.keys().next_back().map_or(Value::Null, |greatest| greatest.0.clone())
    }
}
