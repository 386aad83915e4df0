//! A queue of timers, each a time and what is due then. Times are microseconds since the epoch.

use std::collections::VecDeque;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use triomphe::Arc;

use crate::Counted;

/// A block is the unit that is copied when it changes while a clone shares it.
const MAX_BLOCK_LEN: usize = 128;

/// Timers come due in order of time, and in the order in which they were set where times are equal. None can be
/// cancelled, so the owner skips those that are **stale**. The queue is stored as a plain list.
#[derive(Clone)]
pub struct Timers<T> {
    /// Each block is sorted and not empty, and has its last time beside it.
    blocks: VecDeque<(i64, Block<T>)>,
    len: usize,
}

type Block<T> = Arc<VecDeque<(i64, T)>>;

impl<T> Default for Timers<T> {
    fn default() -> Self {
        Self { blocks: VecDeque::new(), len: 0 }
    }
}

impl<T: Clone> Timers<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn set(&mut self, due: i64, item: T) {
        self.len += 1;
        match self.blocks.back_mut() {
            Some((last, _)) if *last > due => self.insert(due, item),
            Some((last, block)) if block.len() < MAX_BLOCK_LEN => {
                *last = due;
                Arc::make_mut(block).push_back((due, item));
            }
            _ => self.blocks.push_back((due, Arc::new([(due, item)].into()))),
        }
    }

    /// Sets a timer that is not the last.
    fn insert(&mut self, due: i64, item: T) {
        let mut index = self.blocks.partition_point(|(last, _)| *last <= due);
        if self.blocks[index].1.len() >= MAX_BLOCK_LEN {
            let earlier = VecDeque::from_iter(Arc::make_mut(&mut self.blocks[index].1).drain(..MAX_BLOCK_LEN / 2));
            let last = earlier[earlier.len() - 1].0;
            self.blocks.insert(index, (last, Arc::new(earlier)));
            index += usize::from(last <= due);
        }
        let block = Arc::make_mut(&mut self.blocks[index].1);
        block.insert(block.partition_point(|(other, _)| *other <= due), (due, item));
    }

    #[inline]
    pub fn next_due(&self) -> Option<i64> {
        self.blocks.front().map(|(_, block)| block[0].0)
    }

    /// Takes the first timer if it is before this time.
    #[inline]
    pub fn pop_before(&mut self, time: i64) -> Option<(i64, T)> {
        if self.next_due()? < time { self.pop() } else { None }
    }

    /// Takes the first timer.
    #[inline]
    pub fn pop(&mut self) -> Option<(i64, T)> {
        let (_, block) = self.blocks.front_mut()?;
        let first = Arc::make_mut(block).pop_front();
        if block.is_empty() {
            self.blocks.pop_front();
        }
        self.len -= 1;
        first
    }

    fn iter(&self) -> impl Iterator<Item = &(i64, T)> {
        Counted { items: self.blocks.iter().flat_map(|(_, block)| block.iter()), len: self.len }
    }
}

impl<T: Clone> FromIterator<(i64, T)> for Timers<T> {
    fn from_iter<I: IntoIterator<Item = (i64, T)>>(timers: I) -> Self {
        let mut sorted = Vec::from_iter(timers);
        sorted.sort_by_key(|(due, _)| *due);
        let mut timers = Self::default();
        sorted.into_iter().for_each(|(due, item)| timers.set(due, item));
        timers
    }
}

impl<T> fmt::Debug for Timers<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} timers", self.len)
    }
}

impl<T: Clone + Serialize> Serialize for Timers<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, T: Clone + Deserialize<'de>> Deserialize<'de> for Timers<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn timers_come_due_by_time_and_then_in_order_of_setting_and_a_clone_keeps_its_own() {
        for spread in [1, 30, 100_000] {
            let mut rng = fastrand::Rng::with_seed(spread as u64);
            let (mut timers, mut expected) = (Timers::default(), BTreeSet::new());
            let mut frozen = (timers.clone(), expected.clone());
            for step in 0..20_000 {
                let now = step / 200;
                if rng.u8(0..3) > 0 {
                    let due = now + rng.i64(0..spread);
                    timers.set(due, step);
                    expected.insert((due, step));
                } else {
                    let is_due = expected.first().is_some_and(|(due, _)| *due < now);
                    assert_eq!(timers.pop_before(now), is_due.then(|| expected.pop_first()).flatten());
                }
                assert_eq!(timers.next_due(), expected.first().map(|(due, _)| *due));
                if step % 3_000 == 0 {
                    let (clone, then) = std::mem::replace(&mut frozen, (timers.clone(), expected.clone()));
                    assert_eq!(postcard::to_stdvec(&clone), postcard::to_stdvec(&then));
                }
            }
        }
    }
}
