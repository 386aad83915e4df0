//! Leads from an event to the runs that it can move.
//!
//! A run waits at an address, which is a hash of its key and of the equalities in its next test. The first few runs
//! at an address are in a plain list, which is the quickest to change and to read. Any more go into buckets, which
//! cost more for each run but are not walked.

mod buckets;
mod lists;

use slotmap::SlotMap;
use surmise_event::{EventRef, StreamId, Value};
use surmise_lang::expr::Scope;

use crate::automaton::{Automaton, Test};
use crate::index::Addresser;
use crate::lookups::Lookups;
use crate::runs::{Run, RunKey};
use crate::subscription::{Subscriber, Subscribers};
use buckets::{BucketKey, Buckets, Watch};
pub(crate) use lists::{Listing, ShelfVisit};
use lists::{Lists, ShelfKey};

/// Where a run waits for one of its tests.
#[derive(Clone, Copy)]
pub(crate) enum Post {
    Listed(ShelfKey, u64),
    Bucket(BucketKey),
}

#[derive(Default)]
pub(crate) struct Waiting {
    lists: Lists,
    buckets: Buckets,
    /// The index of first steps uses it too, so that an event is hashed once for both.
    pub(crate) addresser: Addresser,
}

#[inline(always)]
fn passes(test: &Test, subscriber: &Subscriber, event: &EventRef<'_>) -> bool {
    let scope = Scope::over(event.values(), &subscriber.constants);
    event.header().version >= subscriber.since && test.guard.iter().all(|part| part.holds(&scope))
}

impl Waiting {
    pub(crate) fn index_len(&self) -> usize {
        self.lists.len() + self.buckets.index_len()
    }

    /// Makes room for the runs of a new automaton.
    pub(crate) fn register(&mut self, automaton: &mut Automaton) {
        automaton.tests.iter_mut().for_each(|test| test.listing = self.lists.register(test));
    }

    pub(crate) fn release(&mut self, automaton: &Automaton) {
        automaton.tests.iter().for_each(|test| self.lists.release(test.listing));
    }

    /// Forgets every run, and gives its memory back.
    pub(crate) fn clear(&mut self) {
        self.lists.clear();
        self.buckets = Buckets::default();
    }

    #[inline]
    pub(crate) fn enter(&mut self, key: RunKey, run: &Run, test: usize, subscriber: &Subscriber) -> Post {
        let automaton = &*subscriber.automaton;
        let addresser = &self.addresser;
        let wanted = &automaton.tests[test];
        let scope = Scope { constants: &subscriber.constants, slots: &run.carried.readings, ..Scope::default() };
        let mut given = 0_u64;
        for (column, value) in automaton.pattern.members[wanted.member].key.iter().zip(&run.carried.key) {
            given = given.wrapping_add(addresser.part(*column, value));
        }
        for (column, value) in &wanted.joins {
            given = given.wrapping_add(addresser.part(*column, &value.operand(&scope)));
        }
        let mut least = f64::NEG_INFINITY;
        let mut passing = [f64::NEG_INFINITY, f64::INFINITY];
        if let Some(threshold) = &wanted.threshold {
            least = threshold.bound.operand(&scope).position().map_or(f64::INFINITY, |bound| bound * threshold.sign);
            passing = if threshold.sign > 0.0 { [least, f64::INFINITY] } else { [f64::NEG_INFINITY, -least] };
        }
        let address = wanted.list_access.address(&scope, given, addresser);
        if self.lists.enter(wanted.listing, address, (wanted.list_access.bounds(&scope), passing), (key, test)) {
            return Post::Listed(wanted.listing.shelf, address);
        }
        let watch = Watch { subscriber: run.subscriber, test: test as u32, given };
        Post::Bucket(self.buckets.enter(watch, key, least, subscriber, addresser))
    }

    #[inline]
    pub(crate) fn leave(&mut self, post: Post, run: RunKey, runs: &SlotMap<RunKey, Run>) {
        match post {
            Post::Listed(shelf, address) => self.lists.leave(shelf, address, run),
            Post::Bucket(bucket) => self.buckets.leave(bucket, runs),
        }
    }

    /// To be called after runs have left, and before their subscriber does.
    #[inline]
    pub(crate) fn sweep(&mut self, subscribers: &Subscribers) {
        self.buckets.sweep(subscribers, &self.addresser);
    }

    /// Gives most of the runs that these events will move.
    #[inline]
    pub(crate) fn look_ahead(
        &mut self,
        stream: StreamId,
        rows: &[&[Value]],
        lookups: &mut Lookups,
        likely: impl FnMut(RunKey),
    ) {
        self.lists.look_ahead(stream, rows, (&self.addresser, &mut lookups.addresses), &mut lookups.shelves, likely);
    }

    /// A bit for each event of the last look ahead that may reach a run which that did not see.
    #[inline(always)]
    pub(crate) fn unforeseen(&self) -> u64 {
        if self.buckets.is_empty() { self.lists.unforeseen() } else { u64::MAX }
    }

    #[inline]
    pub(crate) fn prefetch(&self, post: Post) {
        if let Post::Listed(shelf, address) = post {
            self.lists.prefetch(shelf, address);
        }
    }

    /// Adds the runs that the event may move, each with the test whose guard it passes.
    /// Some may be gone, and some there more than once. Returns how many guards were evaluated.
    #[inline(always)]
    pub(crate) fn reach(
        &mut self,
        event: &EventRef<'_>,
        looked_up: (&Lookups, usize),
        subscribers: &Subscribers,
        runs: &SlotMap<RunKey, Run>,
        reached: &mut Vec<(RunKey, u32)>,
    ) -> u64 {
        let mut evaluated = 0;
        self.lists.find(event, looked_up, &self.addresser, |run, test| {
            let subscriber = &subscribers[runs[run].subscriber];
            evaluated += 1;
            if passes(&subscriber.automaton.tests[test as usize], subscriber, event) {
                reached.push((run, test));
            }
        });
        if !self.buckets.is_empty() {
            evaluated += self.buckets.reach(event, &self.addresser, subscribers, runs, reached);
        }
        evaluated
    }
}
