//! `PERCENTILE`, over values that enter and leave a window. They are kept in two sorted multisets that are split at the
//! wanted rank, so a change is O(log n) and the answer is the greatest value of the lower set.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};
use surmise_event::Value;

/// A value with a total order, which holds because one aggregate's values have one type and are never null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct OrderedValue(Value);

impl Ord for OrderedValue {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.compare(&other.0).unwrap_or(Ordering::Equal)
    }
}

impl PartialOrd for OrderedValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Multiset {
    counts: BTreeMap<OrderedValue, usize>,
    len: usize,
}

impl Multiset {
    fn insert(&mut self, value: OrderedValue) {
        *self.counts.entry(value).or_default() += 1;
        self.len += 1;
    }

    /// Removes one copy of the value, and returns whether there was one.
    fn remove(&mut self, value: OrderedValue) -> bool {
        let Entry::Occupied(mut entry) = self.counts.entry(value) else { return false };
        *entry.get_mut() -= 1;
        if *entry.get() == 0 {
            entry.remove();
        }
        self.len -= 1;
        true
    }

    fn move_to(&mut self, value: OrderedValue, other: &mut Self) {
        self.remove(value.clone());
        other.insert(value);
    }
}

/// The values of one `PERCENTILE`. Every call must give the same `quantile`, from 0 to 1.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Percentile {
    lower: Multiset,
    upper: Multiset,
}

impl Percentile {
    pub(crate) fn add(&mut self, values: &[Value], quantile: f64) {
        for value in values.iter().cloned().map(OrderedValue) {
            let is_low = self.lower.counts.last_key_value().is_some_and(|(greatest, _)| value <= *greatest);
            let set = if is_low { &mut self.lower } else { &mut self.upper };
            set.insert(value);
        }
        self.balance(quantile);
    }

    pub(crate) fn remove(&mut self, values: &[Value], quantile: f64) {
        for value in values.iter().cloned().map(OrderedValue) {
            if !self.upper.remove(value.clone()) {
                self.lower.remove(value);
            }
        }
        self.balance(quantile);
    }

    /// Moves values between the sets until `lower` has as many as the quantile's nearest rank.
    fn balance(&mut self, quantile: f64) {
        // The small factor undoes rounding: in floats, 0.07 of 100 is a little over 7.
        let rank = ((quantile * (self.lower.len + self.upper.len) as f64 * (1.0 - 1e-12)).ceil() as usize).max(1);
        while self.lower.len < rank
            && let Some(smallest) = self.upper.counts.keys().next().cloned()
        {
            self.upper.move_to(smallest, &mut self.lower);
        }
        while self.lower.len > rank
            && let Some(greatest) = self.lower.counts.keys().next_back().cloned()
        {
            self.lower.move_to(greatest, &mut self.upper);
        }
    }

    pub(crate) fn value(&self) -> Value {
        self.lower.counts.keys().next_back().map_or(Value::Null, |greatest| greatest.0.clone())
    }
}
