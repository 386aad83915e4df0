//! A queue by time, for entries that mostly come long before they are due. They lie unsorted until their turn is
//! near, which costs far less than a heap, and lets the next ones be seen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use surmise_event::Timestamp;

/// One in this many entries is sorted at a time.
const SORTED_SHARE: usize = 4;

pub(crate) struct Agenda<T> {
    /// No entry in `later` is before this, and no other is after it.
    horizon: Timestamp,
    /// The earliest is last. It is empty only if `later` is too.
    sorted: Vec<(Timestamp, T)>,
    /// Those that came inside the horizon.
    sudden: BinaryHeap<Reverse<(Timestamp, T)>>,
    later: Vec<(Timestamp, T)>,
    earliest: Timestamp,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        let sorted = Vec::new();
        let sudden = BinaryHeap::new();
        let later = Vec::new();
        Self { horizon: Timestamp::END, sorted, sudden, later, earliest: Timestamp::END }
    }
}

impl<T: Copy + Ord> Agenda<T> {
    pub(crate) fn len(&self) -> usize {
        self.sorted.len() + self.sudden.len() + self.later.len()
    }

    /// `Timestamp::END` if it is empty.
    #[inline]
    pub(crate) fn earliest(&self) -> Timestamp {
        self.earliest
    }

    #[inline]
    pub(crate) fn push(&mut self, time: Timestamp, value: T) {
        if time >= self.horizon {
            return self.later.push((time, value));
        }
        self.earliest = self.earliest.min(time);
        self.sudden.push(Reverse((time, value)));
        if self.sudden.len() > self.sorted.len() + self.later.len() / SORTED_SHARE + 32 {
            self.move_horizon();
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let earliest = self.earliest;
        let first = self.sorted.pop_if(|(time, _)| *time == earliest).or_else(|| Some(self.sudden.pop()?.0));
        if self.sorted.is_empty() && !self.later.is_empty() {
            self.move_horizon();
        } else if self.sorted.is_empty() {
            self.horizon = Timestamp::END;
        }
        self.find_earliest();
        first.map(|(_, value)| value)
    }

    /// Most of the entries that are before this time, in order.
    pub(crate) fn before(&self, limit: Timestamp) -> impl Iterator<Item = T> + Clone {
        self.sorted.iter().rev().take_while(move |(time, _)| *time < limit).map(|(_, value)| *value)
    }

    fn move_horizon(&mut self) {
        self.later.append(&mut self.sorted);
        self.later.extend(self.sudden.drain().map(|Reverse(entry)| entry));
        let first_near = self.later.len() - self.later.len().div_ceil(SORTED_SHARE);
        self.horizon = self.later.select_nth_unstable_by_key(first_near, |(time, _)| Reverse(*time)).1.0;
        self.sorted.extend(self.later.drain(first_near..));
        self.sorted.sort_unstable_by_key(|(time, _)| Reverse(*time));
        self.find_earliest();
    }

    #[inline]
    fn find_earliest(&mut self) {
        let sorted = self.sorted.last().map_or(Timestamp::END, |(time, _)| *time);
        self.earliest = self.sudden.peek().map_or(sorted, |Reverse((time, _))| sorted.min(*time));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_leave_in_order_of_time() {
        for seed in 0..40 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let mut agenda = Agenda::default();
            let mut heap = BinaryHeap::new();
            let mut now = 0;
            let reach = 1 << dice.u32(1..16);
            for round in 0..4_000 {
                if dice.u32(..1_000) > round % 1_000 {
                    let time = Timestamp::clamped(now + dice.i64(0..reach) * dice.i64(0..3));
                    agenda.push(time, time);
                    heap.push(Reverse(time));
                } else {
                    let wanted = heap.pop().map(|Reverse(time)| time);
                    assert_eq!(agenda.earliest(), wanted.unwrap_or(Timestamp::END), "seed {seed}");
                    assert_eq!((agenda.pop(), agenda.len()), (wanted, heap.len()), "seed {seed}");
                    now = wanted.map_or(now, Timestamp::micros);
                }
            }
        }
    }
}
