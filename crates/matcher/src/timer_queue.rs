//! The priority queue behind the runs' deadlines. Most entries are pushed long before they are due, so they stay
//! unsorted until they are near. That costs far less than a heap, and lets the next entries be read for prefetching.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use surmise_event::Timestamp;

/// Moving the horizon sorts the earliest one in this many entries.
const SORT_ONE_IN: usize = 4;

/// Gives values back in order of time. Equal times have no fixed order.
pub(crate) struct TimerQueue<T> {
    /// No entry in `unsorted` is before this time, and no other entry is after it.
    horizon: Timestamp,
    /// The entries up to the horizon, with the earliest last. This is empty only if `unsorted` is too.
    sorted: Vec<(Timestamp, T)>,
    /// The entries that were already before the horizon when they were pushed.
    near_heap: BinaryHeap<Reverse<(Timestamp, T)>>,
    unsorted: Vec<(Timestamp, T)>,
    earliest: Timestamp,
}

impl<T> Default for TimerQueue<T> {
    fn default() -> Self {
        Self {
            horizon: Timestamp::END,
            sorted: Vec::new(),
            near_heap: BinaryHeap::new(),
            unsorted: Vec::new(),
            earliest: Timestamp::END,
        }
    }
}

impl<T: Copy + Ord> TimerQueue<T> {
    pub(crate) fn len(&self) -> usize {
        self.sorted.len() + self.near_heap.len() + self.unsorted.len()
    }

    /// The time of the first entry, or `Timestamp::END` if the queue is empty.
    #[inline]
    pub(crate) fn earliest(&self) -> Timestamp {
        self.earliest
    }

    #[inline]
    pub(crate) fn push(&mut self, time: Timestamp, value: T) {
        if time >= self.horizon {
            self.unsorted.push((time, value));
            return;
        }
        self.earliest = self.earliest.min(time);
        self.near_heap.push(Reverse((time, value)));
        if self.near_heap.len() > self.sorted.len() + self.unsorted.len() / SORT_ONE_IN + 32 {
            self.move_horizon();
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let earliest = self.earliest;
        let first = self.sorted.pop_if(|(time, _)| *time == earliest).or_else(|| Some(self.near_heap.pop()?.0));
        if self.sorted.is_empty() && !self.unsorted.is_empty() {
            self.move_horizon();
        } else if self.sorted.is_empty() {
            self.horizon = Timestamp::END;
        }
        self.find_earliest();
        first.map(|(_, value)| value)
    }

    /// The sorted entries before `limit`, in order. Others are left out, so this serves only for prefetching.
    pub(crate) fn before(&self, limit: Timestamp) -> impl Iterator<Item = T> + Clone {
        self.sorted.iter().rev().take_while(move |(time, _)| *time < limit).map(|(_, value)| *value)
    }

    /// Pools all entries, sorts the earliest of them, and puts the horizon at the last of those.
    fn move_horizon(&mut self) {
        self.unsorted.append(&mut self.sorted);
        self.unsorted.extend(self.near_heap.drain().map(|Reverse(entry)| entry));
        let first_near = self.unsorted.len() - self.unsorted.len().div_ceil(SORT_ONE_IN);
        self.horizon = self.unsorted.select_nth_unstable_by_key(first_near, |(time, _)| Reverse(*time)).1.0;
        self.sorted.extend(self.unsorted.drain(first_near..));
        self.sorted.sort_unstable_by_key(|(time, _)| Reverse(*time));
        self.find_earliest();
    }

    #[inline]
    fn find_earliest(&mut self) {
        let sorted = self.sorted.last().map_or(Timestamp::END, |(time, _)| *time);
        self.earliest = self.near_heap.peek().map_or(sorted, |Reverse((time, _))| sorted.min(*time));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_leave_in_order_of_time() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut queue = TimerQueue::default();
            let mut heap = BinaryHeap::new();
            let mut now = 0;
            let range = 1 << rng.u32(1..16);
            for round in 0..4_000 {
                if rng.u32(..1_000) > round % 1_000 {
                    let time = Timestamp::clamped(now + rng.i64(0..range) * rng.i64(0..3));
                    queue.push(time, time);
                    heap.push(Reverse(time));
                } else {
                    let expected = heap.pop().map(|Reverse(time)| time);
                    assert_eq!(queue.earliest(), expected.unwrap_or(Timestamp::END), "seed {seed}");
                    assert_eq!((queue.pop(), queue.len()), (expected, heap.len()), "seed {seed}");
                    now = expected.map_or(now, Timestamp::micros);
                }
            }
        }
    }
}
