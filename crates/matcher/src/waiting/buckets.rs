//! The part of the waiting index that holds the runs for which their address's list has no room.
//!
//! A subscriber's runs that wait for the same condition with the same key and join values share a bucket, which is in
//! an `Index` while it has runs. A bucket's guard is evaluated once for an event, and its runs are in a heap by their
//! thresholds, so a key with a million runs is not scanned. A removed run's heap entry is swept out later.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use surmise_event::EventRef;

use super::passes_guard;
use super::text_guards::{Section, TextGuards};
use crate::index::{AddressHasher, Index, IndexEntry, position};
use crate::runs::{Run, RunKey};
use crate::subscription::{Subscriber, SubscriberKey, Subscribers};

/// A longer `IN` list is not indexed, because buckets are made and removed too often for that to pay.
const MAX_IN_LIST_LEN: usize = 16;
/// Up to this length, scanning a whole heap is quicker than popping from it.
const MAX_SCANNED_HEAP: usize = 16;

new_key_type! { pub(crate) struct BucketKey; }

/// What the runs of one bucket have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct WaitKey {
    pub(super) subscriber: SubscriberKey,
    /// The index of the awaited condition in the subscriber's automaton.
    pub(super) condition: u32,

    /// The part of the address that the runs supply: the hash of their key and their join values.
    pub(super) run_hash: u64,
}

impl WaitKey {
    #[inline]
    fn entries(self, subscriber: &Subscriber, hasher: &AddressHasher, mut on_entry: impl FnMut(IndexEntry<'_>)) {
        for access in &subscriber.automaton.conditions[self.condition as usize].wait_access {
            access.entries(&subscriber.constants, self.run_hash, MAX_IN_LIST_LEN, hasher, &mut on_entry);
        }
    }
}

struct Bucket {
    wait_key: WaitKey,
    section: Section,
    /// How many of `waiters` are for runs that still exist.
    live: usize,
    waiters: BinaryHeap<Waiter>,
}

/// A run, and the lower bound that its threshold sets for an event. The lowest bound is at the top of the heap.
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
    by_wait_key: HashMap<WaitKey, BucketKey>,
    index: Index<Section, BucketKey>,
    pub(super) text_guards: TextGuards,
    /// The buckets that lost their last run. They stay until `sweep`, since the same event's new runs often need them.
    emptied: Vec<BucketKey>,
}

impl Buckets {
    pub(super) fn index_len(&self) -> usize {
        self.index.len() + self.text_guards.len() + self.by_wait_key.len() + self.buckets.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    /// Adds a run with its threshold's lower bound, and returns its bucket.
    pub(super) fn insert(
        &mut self,
        wait_key: WaitKey,
        run: RunKey,
        bound: f64,
        subscriber: &Subscriber,
        hasher: &AddressHasher,
    ) -> BucketKey {
        let bucket = *self.by_wait_key.entry(wait_key).or_insert_with(|| {
            let section = self.text_guards.add_bucket(wait_key.subscriber, subscriber, wait_key.condition as usize);
            let bucket = self.buckets.insert(Bucket { wait_key, section, live: 0, waiters: BinaryHeap::new() });
            wait_key.entries(subscriber, hasher, |entry| self.index.insert(section, entry, bucket));
            self.index.flush();
            bucket
        });
        let entered = &mut self.buckets[bucket];
        entered.live += 1;
        entered.waiters.push(Waiter { bound, run });
        bucket
    }

    /// Notes that one of the bucket's runs is about to be removed from `runs`.
    pub(super) fn remove(&mut self, key: BucketKey, runs: &SlotMap<RunKey, Run>) {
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
    pub(super) fn sweep(&mut self, subscribers: &Subscribers, hasher: &AddressHasher) {
        while let Some(key) = self.emptied.pop() {
            if self.buckets.get(key).is_some_and(|bucket| bucket.live == 0)
                && let Some(Bucket { wait_key, section, .. }) = self.buckets.remove(key)
            {
                wait_key
                    .entries(&subscribers[wait_key.subscriber], hasher, |entry| self.index.remove(section, entry, key));
                self.text_guards.remove_bucket(section);
                self.by_wait_key.remove(&wait_key);
            }
        }
    }

    /// Adds to `reached` each run whose guard and threshold the event passes, with the index of the condition. Returns
    /// how many buckets and text guards were examined.
    pub(super) fn find(
        &mut self,
        event: &EventRef<'_>,
        hasher: &AddressHasher,
        subscribers: &Subscribers,
        runs: &SlotMap<RunKey, Run>,
        reached: &mut Vec<(RunKey, u32)>,
    ) -> u64 {
        let mut evaluated = 0;
        let mut examine = |key| {
            let Bucket { wait_key, waiters, .. } = &mut self.buckets[key];
            let subscriber = &subscribers[wait_key.subscriber];
            let condition = &subscriber.automaton.conditions[wait_key.condition as usize];
            let level = condition
                .threshold
                .as_ref()
                .map_or(0.0, |threshold| position(event.values(), threshold.column) * threshold.sign);
            let is_met = |waiter: &Waiter| waiter.bound <= level;
            evaluated += 1;
            if !(waiters.peek().is_some_and(is_met) && passes_guard(condition, subscriber, event)) {
                return;
            }
            if waiters.len() <= MAX_SCANNED_HEAP || condition.threshold.is_none() {
                reached.extend(
                    waiters.iter().filter(|waiter| is_met(waiter)).map(|waiter| (waiter.run, wait_key.condition)),
                );
                return;
            }
            // Popping drops the entries of removed runs, which every later event would otherwise meet again.
            let mut met = Vec::new();
            while waiters.peek().is_some_and(is_met) {
                if let Some(waiter) = waiters.pop()
                    && runs.contains_key(waiter.run)
                {
                    met.push(waiter);
                }
            }
            reached.extend(met.iter().map(|waiter| (waiter.run, wait_key.condition)));
            waiters.extend(met);
        };
        let tried = self.text_guards.sections_for(event, |section| {
            self.index.find(section, event.values(), hasher, &mut examine);
        });
        evaluated + tried as u64
    }
}
