//! Leads from an event to the runs that it can move.
//!
//! Runs that wait for the same test with the same key share a bucket, which stands in the index only while it
//! has runs. Its guard is evaluated once for an event, and its runs are in a heap by the bound that each sets,
//! so a key with a million runs is not walked. A run that leaves is only counted out, and swept later.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use surmise_event::Event;
use surmise_lang::expr::Scope;

use crate::index::{Addresser, Entry, Index};
use crate::runs::{Run, RunKey};
use crate::subscription::{Subscriber, SubscriberKey, Subscribers};

/// Buckets come and go too often to pay for indexing a longer `IN` list.
const LONGEST_LIST: usize = 16;
/// Up to here, reading a whole heap is quicker than taking from it.
const SCANNED: usize = 16;

new_key_type! { pub(crate) struct BucketKey; }

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Watch {
    subscriber: SubscriberKey,
    test: u32,
    /// The part of the address that the runs supply.
    given: u64,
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
    /// Its neighbours among its subscriber's buckets.
    previous: Option<BucketKey>,
    next: Option<BucketKey>,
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
pub(crate) struct Waiting {
    buckets: SlotMap<BucketKey, Bucket>,
    by_watch: HashMap<Watch, BucketKey>,
    index: Index<BucketKey>,
    addresser: Addresser,
    /// Kept until the event is done, since its new runs often want them again.
    emptied: Vec<BucketKey>,
    spare_heaps: Vec<BinaryHeap<Waiter>>,
}

impl Waiting {
    pub(crate) fn index_len(&self) -> usize {
        self.index.len() + self.by_watch.len() + self.buckets.len()
    }

    #[inline]
    pub(crate) fn enter(&mut self, key: RunKey, run: &Run, test: usize, subscriber: &mut Subscriber) -> BucketKey {
        let automaton = &*subscriber.automaton;
        let (key_columns, wanted) =
            (&automaton.pattern.members[automaton.tests[test].member].key, &automaton.tests[test]);
        let scope = Scope { constants: &subscriber.constants, slots: &run.readings, ..Scope::default() };
        let keys = key_columns.iter().zip(&run.key).map(|(column, value)| self.addresser.part(*column, value));
        let joins = wanted.joins.iter().map(|(column, value)| self.addresser.part(*column, &value.operand(&scope)));
        let watch = Watch {
            subscriber: run.subscriber,
            test: test as u32,
            given: keys.chain(joins).fold(0, u64::wrapping_add),
        };
        let bound = wanted.threshold.as_ref().map_or(f64::NEG_INFINITY, |threshold| {
            threshold.bound.operand(&scope).position().map_or(f64::INFINITY, |bound| bound * threshold.sign)
        });
        let bucket = *self.by_watch.entry(watch).or_insert_with(|| {
            let (waiters, next) = (self.spare_heaps.pop().unwrap_or_default(), subscriber.first_bucket);
            let bucket = self.buckets.insert(Bucket { watch, live: 0, waiters, previous: None, next });
            if let Some(next) = subscriber.first_bucket.replace(bucket) {
                self.buckets[next].previous = Some(bucket);
            }
            watch.entries(subscriber, &self.addresser, |entry| self.index.insert(entry, bucket));
            bucket
        });
        let entered = &mut self.buckets[bucket];
        entered.live += 1;
        entered.waiters.push(Waiter { bound, run: key });
        bucket
    }

    /// Counts out a run that is no longer among `runs`.
    #[inline]
    pub(crate) fn leave(&mut self, key: BucketKey, runs: &SlotMap<RunKey, Run>) {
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
    pub(crate) fn sweep(&mut self, subscribers: &mut Subscribers) {
        while let Some(key) = self.emptied.pop() {
            if self.buckets.get(key).is_some_and(|bucket| bucket.live == 0)
                && let Some(bucket) = self.buckets.remove(key)
            {
                let subscriber = &mut subscribers[bucket.watch.subscriber];
                bucket.watch.entries(subscriber, &self.addresser, |entry| self.index.remove(entry, key));
                self.by_watch.remove(&bucket.watch);
                match bucket.previous {
                    Some(previous) => self.buckets[previous].next = bucket.next,
                    None => subscriber.first_bucket = bucket.next,
                }
                if let Some(next) = bucket.next {
                    self.buckets[next].previous = bucket.previous;
                }
                if self.spare_heaps.len() < 64 && bucket.waiters.capacity() <= SCANNED {
                    self.spare_heaps.push(bucket.waiters);
                }
            }
        }
    }

    /// Adds the runs that the event may move, each with the test that it came through.
    /// Some may be gone, and some there more than once. Returns how many guards were evaluated.
    #[inline]
    pub(crate) fn reach(
        &mut self,
        event: &Event,
        subscribers: &Subscribers,
        runs: &SlotMap<RunKey, Run>,
        reached: &mut Vec<(RunKey, u32)>,
    ) -> u64 {
        let mut evaluated = 0;
        self.index.find(event, &self.addresser, |key| {
            let Bucket { watch, waiters, .. } = &mut self.buckets[key];
            let subscriber = &subscribers[watch.subscriber];
            let (test, scope) =
                (&subscriber.automaton.tests[watch.test as usize], Scope::of(event, &subscriber.constants));
            let level = test.threshold.as_ref().map_or(0.0, |threshold| {
                event.values()[threshold.column].position().map_or(f64::NAN, |value| value * threshold.sign)
            });
            let is_met = |waiter: &Waiter| waiter.bound <= level;
            evaluated += 1;
            if !waiters.peek().is_some_and(is_met)
                || event.header().version < subscriber.since
                || !test.guard.iter().all(|part| part.holds(&scope))
            {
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

    /// Some may be gone, and some there more than once.
    pub(crate) fn runs_of(&self, subscriber: &Subscriber) -> Vec<RunKey> {
        let buckets = std::iter::successors(subscriber.first_bucket, |&bucket| self.buckets[bucket].next);
        buckets.flat_map(|bucket| &self.buckets[bucket].waiters).map(|waiter| waiter.run).collect()
    }
}
