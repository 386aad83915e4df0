//! The waiting index, which leads from an event to the runs that it may move.
//!
//! For each condition that a run awaits, it waits at an address: the hash of its key and of the condition's equalities.
//! The first few runs at an address are in a plain list, which is the quickest to change and to read. Any more go into
//! buckets, which cost more for each run but are not scanned. So do all runs whose guard is a long test of text.

mod buckets;
mod lists;
mod text_guards;

use slotmap::SlotMap;
use surmise_event::{EventRef, StreamId, Value};
use surmise_lang::expr::Scope;

use crate::automaton::{Automaton, Condition};
use crate::index::AddressHasher;
use crate::probe::ProbeResults;
use crate::runs::{Run, RunKey};
use crate::subscription::{Subscriber, SubscriberKey, Subscribers};
use buckets::{BucketKey, Buckets, WaitKey};
pub(crate) use lists::{ListPlacement, TableProbe};
use lists::{Lists, TableKey};

/// Locates the entry of a run for one of its conditions, so that the entry can be removed.
#[derive(Clone, Copy)]
pub(crate) enum WaitHandle {
    /// A table, and an address in it.
    List(TableKey, u64),
    Bucket(BucketKey),
}

/// The waiting index. An automaton is registered before any of its runs enters, and released after the last has left.
/// Each batch of events is given to `probe_batch`, and then each of its events to `find`.
#[derive(Default)]
pub(crate) struct Waiting {
    lists: Lists,
    buckets: Buckets,
    /// The start index uses this too, so that a column of an event is hashed once for both indexes.
    pub(crate) hasher: AddressHasher,
}

/// Whether the event passes the condition's guard, and the subscriber may see it.
#[inline(always)]
fn passes_guard(condition: &Condition, subscriber: &Subscriber, event: &EventRef<'_>) -> bool {
    let scope = Scope::over(event.values(), &subscriber.constants);
    subscriber.sees(event) && condition.guard.iter().all(|part| part.holds(&scope))
}

impl Waiting {
    pub(crate) fn index_len(&self) -> usize {
        self.lists.len() + self.buckets.index_len()
    }

    /// Gives each condition of a new automaton its placement in the lists.
    pub(crate) fn register(&mut self, automaton: &mut Automaton) {
        for condition in &mut automaton.conditions {
            condition.placement = self.lists.register(condition);
        }
    }

    pub(crate) fn release(&mut self, automaton: &Automaton) {
        for condition in &automaton.conditions {
            self.lists.release(condition.placement);
        }
    }

    /// Takes a subscriber that is leaving out of the text index. Its runs may stay, but no event must reach them.
    pub(crate) fn release_text_guards(&mut self, subscriber: SubscriberKey) {
        self.buckets.text_guards.release(subscriber);
    }

    /// Drops the entries of all runs and frees their memory. Automata stay registered.
    pub(crate) fn clear(&mut self) {
        self.lists.clear();
        self.buckets = Buckets::default();
    }

    /// Indexes a run under one of its automaton's conditions, which `condition` is the index of.
    #[inline]
    pub(crate) fn enter(&mut self, key: RunKey, run: &Run, condition: usize, subscriber: &Subscriber) -> WaitHandle {
        let automaton = &*subscriber.automaton;
        let hasher = &self.hasher;
        let awaited = &automaton.conditions[condition];
        let scope = Scope { constants: &subscriber.constants, slots: &run.data.registers, ..Scope::default() };
        let mut run_hash = 0_u64;
        for (part, value) in automaton.pattern.members[awaited.member].key.iter().zip(&run.data.key) {
            run_hash = run_hash.wrapping_add(hasher.part(part.id(), value));
        }
        for (column, value) in &awaited.joins {
            run_hash = run_hash.wrapping_add(hasher.part(*column, &value.operand(&scope)));
        }
        // Buckets take the threshold as a lower bound on the signed column, and lists take it as a range.
        let mut lower_bound = f64::NEG_INFINITY;
        let mut threshold_range = [f64::NEG_INFINITY, f64::INFINITY];
        if let Some(threshold) = &awaited.threshold {
            lower_bound =
                threshold.bound.operand(&scope).as_f64().map_or(f64::INFINITY, |bound| bound * threshold.sign);
            threshold_range =
                if threshold.sign > 0.0 { [lower_bound, f64::INFINITY] } else { [f64::NEG_INFINITY, -lower_bound] };
        }
        let address = awaited.list_access.address(&scope, run_hash, hasher);
        let has_long_guard = awaited.text_plan.as_ref().is_some_and(|plan| plan.is_long);
        if !has_long_guard
            && self.lists.insert(
                awaited.placement,
                address,
                awaited.list_access.bounds(&scope),
                threshold_range,
                key,
                condition,
            )
        {
            return WaitHandle::List(awaited.placement.table, address);
        }
        let wait_key = WaitKey { subscriber: run.subscriber, condition: condition as u32, run_hash };
        WaitHandle::Bucket(self.buckets.insert(wait_key, key, lower_bound, subscriber, hasher))
    }

    /// Removes the entry that `enter` made. The run must still be in `runs`.
    #[inline]
    pub(crate) fn leave(&mut self, handle: WaitHandle, run: RunKey, runs: &SlotMap<RunKey, Run>) {
        match handle {
            WaitHandle::List(table, address) => self.lists.remove(table, address, run),
            WaitHandle::Bucket(bucket) => self.buckets.remove(bucket, runs),
        }
    }

    /// Removes the empty buckets. Call this after runs have left, and before their subscriber is removed.
    #[inline]
    pub(crate) fn sweep(&mut self, subscribers: &Subscribers) {
        self.buckets.sweep(subscribers, &self.hasher);
    }

    /// Probes the lists for a batch of events. `on_likely_run` gets runs that these will probably move, for
    /// prefetching.
    #[inline]
    pub(crate) fn probe_batch(
        &mut self,
        stream: StreamId,
        events: &[&[Value]],
        probes: &mut ProbeResults,
        on_likely_run: impl FnMut(RunKey),
    ) {
        self.lists.probe_batch(stream, events, &self.hasher, &mut probes.addresses, &mut probes.tables, on_likely_run);
    }

    /// A bit for each event of the batch that may reach a run which `probe_batch` did not see. Buckets are not probed
    /// in advance, so every bit is set while there are any.
    #[inline(always)]
    pub(crate) fn stale_events(&self) -> u64 {
        if self.buckets.is_empty() { self.lists.stale_events() } else { u64::MAX }
    }

    #[inline]
    pub(crate) fn prefetch(&self, handle: WaitHandle) {
        if let WaitHandle::List(table, address) = handle {
            self.lists.prefetch(table, address);
        }
    }

    /// Adds to `reached` the runs that the event may move, each with the index of a condition whose guard the event
    /// passes. A run may be added more than once, or may no longer exist. `index` is the event's index in the probe
    /// batch. Returns how many guards were evaluated.
    #[inline(always)]
    pub(crate) fn find(
        &mut self,
        event: &EventRef<'_>,
        probes: &ProbeResults,
        index: usize,
        subscribers: &Subscribers,
        runs: &SlotMap<RunKey, Run>,
        reached: &mut Vec<(RunKey, u32)>,
    ) -> u64 {
        let mut evaluated = 0;
        self.lists.find(event, probes, index, &self.hasher, |run, condition| {
            let subscriber = &subscribers[runs[run].subscriber];
            evaluated += 1;
            if passes_guard(&subscriber.automaton.conditions[condition as usize], subscriber, event) {
                reached.push((run, condition));
            }
        });
        if !self.buckets.is_empty() {
            evaluated += self.buckets.find(event, &self.hasher, subscribers, runs, reached);
        }
        evaluated
    }
}
