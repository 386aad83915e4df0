//! The events that a statement keeps outside its runs: those of its ordered `LOOKUP`s, and the earlier events that its
//! `UNLESS PRECEDED BY` looks for. An event is added only after it has met every run and start, so it never sees
//! itself.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, EventRef, Key, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Purpose, Unless, lookup_key};
use surmise_prob::Formula;

/// One statement's side state. It is stored as it is in snapshots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SideState {
    /// By the index of the `LOOKUP`, the latest event for each key.
    looked_up: Vec<KeyedStore<Value, Event>>,
    /// For each key, in order, the events that may keep a later event from starting a run.
    precedents: KeyedStore<Key, VecDeque<Event>>,
    /// When each key of `precedents` is next checked for expired events, in order. Each key is here once.
    expiry_checks: Timers<Key>,
    /// How many events are in `looked_up` and `precedents`.
    state_size: usize,
}

impl SideState {
    pub(crate) fn state_size(&self) -> usize {
        self.state_size
    }

    /// Keeps an event that one of the statement's auxiliary patterns has matched. `purpose` is that pattern's.
    pub(crate) fn add(&mut self, purpose: &Purpose, key: Key, event: Event) {
        match *purpose {
            Purpose::Lookup { lookup, key: ref parts } if let Some(key) = lookup_key(parts, event.values()) => {
                self.looked_up.resize_with(self.looked_up.len().max(lookup + 1), KeyedStore::default);
                self.state_size += usize::from(self.looked_up[lookup].insert(&key, event.clone()));
            }
            Purpose::Precedent { retention, is_correlated } => {
                self.expire(event.time(), retention);
                let events = self.precedents.get_or_insert_with(&key, || {
                    self.expiry_checks.set(event.time().plus(retention).micros(), key.clone());
                    VecDeque::with_capacity(1)
                });
                // An event that certainly happened and certainly blocks a start makes all earlier ones redundant.
                if !is_correlated && event.probability() == 1.0 {
                    self.state_size -= events.drain(..).len();
                }
                events.push_back(event);
                self.state_size += 1;
            }
            Purpose::Lookup { .. } | Purpose::Output => {}
        }
    }

    /// Drops the expired precedents of the keys whose checks are due. So an event may stay for twice `retention`.
    fn expire(&mut self, now: Timestamp, retention: Duration) {
        while let Some((_, key)) = self.expiry_checks.pop_before(now.micros()) {
            let Some(events) = self.precedents.get_mut(&key) else { continue };
            let expired = events.partition_point(|event| event.time().plus(retention) < now);
            self.state_size -= events.drain(..expired).len();
            if events.is_empty() {
                self.precedents.remove(&key);
            } else {
                self.expiry_checks.set(now.plus(retention).micros(), key);
            }
        }
    }

    /// The latest event with this key, for the statement's lookup with this index.
    pub(crate) fn latest(&self, lookup: usize, key: &Value) -> Option<&Event> {
        self.looked_up.get(lookup)?.get(key)
    }

    /// The probability that no earlier event keeps `first`, which `member` would bind, from starting a run.
    pub(crate) fn probability_of_no_precedent(
        &self,
        unless: &Unless,
        key: &Key,
        member: usize,
        first: &EventRef<'_>,
        constants: &[Value],
    ) -> f64 {
        let Some(events) = self.precedents.get(key) else { return 1.0 };
        let mut slots = Vec::new();
        let since = first.time().minus(unless.within);
        let mut probability = 1.0;
        if !unless.registers.0.is_empty() {
            unless.registers.compute_all(&[(member, first.to_event())], constants, &mut slots);
        }
        for earlier in events.iter().rev().take_while(|earlier| earlier.time() >= since) {
            let scope = Scope { slots: &slots, ..Scope::of(earlier, constants) };
            let parts = unless.condition.iter().map(|part| part.formula(&unless.input.schema, &scope));
            probability *=
                1.0 - earlier.probability() * unless.input.probability_of(earlier.values(), Formula::all(parts));
            if probability == 0.0 {
                break;
            }
        }
        probability
    }
}

impl Divisible for SideState {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        for (key, events) in self.precedents.into_entries() {
            let share = &mut *shares[share_of(&key)];
            share.state_size += events.len();
            share.precedents.adopt(&key, events);
        }
        self.expiry_checks.divide_field(shares, |share| &mut share.expiry_checks, share_of);
        // Every cell that runs the statement has had all the events of its lookups.
        for share in shares.iter_mut().filter(|share| share.looked_up.is_empty()) {
            share.looked_up.clone_from(&self.looked_up);
            share.state_size += self.looked_up.iter().map(KeyedStore::len).sum::<usize>();
        }
    }
}
