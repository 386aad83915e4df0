//! Holds the runs of a crowded address.
//!
//! Runs that wait for the same test with the same key share a bucket, which stands in the index only while it
//! has runs. Its guard is evaluated once for an event, and its runs are in a heap by the bound that each sets,
//! so a key with a million runs is not walked. A run that leaves is only counted out, and swept later.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use surmise_event::EventRef;

use super::passes;
use crate::index::{Addresser, Entry, Index, position};
use crate::runs::{Run, RunKey};
use crate::subscription::{Subscriber, SubscriberKey, Subscribers};

/// Buckets come and go too often to pay for indexing a longer `IN` list.
const LONGEST_LIST: usize = 16;
/// Up to here, reading a whole heap is quicker than taking from it.
const SCANNED: usize = 16;

new_key_type! { pub(crate) struct BucketKey; }

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Watch {
    pub(super) subscriber: SubscriberKey,
    pub(super) test: u32,

    /// The part of the address that the runs supply.
    pub(super) given: u64,
}

impl Watch {
    #[inline]
    fn entries(self, subscriber: &Subscriber, addresser: &Addresser, mut each: impl FnMut(Entry<'_>)) {
        for access in &subscriber.automaton.tests[self.test as usize].wait_access {
            access.entries(&subscriber.constants, self.given, LONGEST_LIST, addresser, &mut each);
        }
    }
}

struct Bucket {
    watch: Watch,
    live: usize,
    waiters: BinaryHeap<Waiter>,
}

/// The lowest bound is at the top.
#[derive(Clone, Copy)]
struct Waiter {
    bound: f64,
    run: RunKey,
}

impl Ord for Waiter {
    fn cmp(&self, other: &Self) -> Ordering {
        other.bound.total_cmp(&self.bound)
    }
}

impl PartialOrd for Waiter {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Waiter {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Waiter {}

#[derive(Default)]
pub(super) struct Buckets {
    buckets: SlotMap<BucketKey, Bucket>,
    by_watch: HashMap<Watch, BucketKey>,
    index: Index<BucketKey>,
    /// Kept until the event is done, since its new runs often want them again.
    emptied: Vec<BucketKey>,
}

impl Buckets {
    pub(super) fn index_len(&self) -> usize {
        self.index.len() + self.by_watch.len() + self.buckets.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    pub(super) fn enter(
        &mut self,
        watch: Watch,
        run: RunKey,
        bound: f64,
        subscriber: &Subscriber,
        addresser: &Addresser,
    ) -> BucketKey {
        let bucket = *self.by_watch.entry(watch).or_insert_with(|| {
            let bucket = self.buckets.insert(Bucket { watch, live: 0, waiters: BinaryHeap::new() });
            watch.entries(subscriber, addresser, |entry| self.index.insert(entry, bucket));
            self.index.file();
            bucket
        });
        let entered = &mut self.buckets[bucket];
        entered.live += 1;
        entered.waiters.push(Waiter { bound, run });
        bucket
    }

    /// Counts out a run that is about to leave `runs`.
    pub(super) fn leave(&mut self, key: BucketKey, runs: &SlotMap<RunKey, Run>) {
        let bucket = &mut self.buckets[key];
        bucket.live -= 1;
        if bucket.live == 0 {
            bucket.waiters.clear();
            self.emptied.push(key);
        } else if bucket.waiters.len() > 2 * bucket.live + 2 {
            bucket.waiters.retain(|waiter| runs.contains_key(waiter.run));
        }
    }

    /// Takes the buckets that are still empty out of the index.
    #[inline]
    pub(super) fn sweep(&mut self, subscribers: &Subscribers, addresser: &Addresser) {
        while let Some(key) = self.emptied.pop() {
            if self.buckets.get(key).is_some_and(|bucket| bucket.live == 0)
                && let Some(Bucket { watch, .. }) = self.buckets.remove(key)
            {
                watch.entries(&subscribers[watch.subscriber], addresser, |entry| self.index.remove(entry, key));
                self.by_watch.remove(&watch);
            }
        }
    }

    pub(super) fn reach(
        &mut self,
        event: &EventRef<'_>,
        addresser: &Addresser,
        subscribers: &Subscribers,
        runs: &SlotMap<RunKey, Run>,
        reached: &mut Vec<(RunKey, u32)>,
    ) -> u64 {
        let mut evaluated = 0;
        self.index.find(event, addresser, |key| {
            let Bucket { watch, waiters, .. } = &mut self.buckets[key];
            let subscriber = &subscribers[watch.subscriber];
            let test = &subscriber.automaton.tests[watch.test as usize];
            let level = test.threshold.as_ref().map_or(0.0, |it| position(event.values(), it.column) * it.sign);
            let is_met = |waiter: &Waiter| waiter.bound <= level;
            evaluated += 1;
            if !(waiters.peek().is_some_and(is_met) && passes(test, subscriber, event)) {
                return;
            }
            if waiters.len() <= SCANNED || test.threshold.is_none() {
                reached.extend(waiters.iter().filter(|waiter| is_met(waiter)).map(|waiter| (waiter.run, watch.test)));
                return;
            }
            // Taking them out drops the ones that have left, which would else be met by every later event.
            let mut met = Vec::new();
            while waiters.peek().is_some_and(is_met) {
                met.extend(waiters.pop().filter(|waiter| runs.contains_key(waiter.run)));
            }
            reached.extend(met.iter().map(|waiter| (waiter.run, watch.test)));
            waiters.extend(met);
        });
        evaluated
    }
}
