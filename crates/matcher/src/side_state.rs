//! The events that a statement keeps outside its runs: the tables of its `LOOKUP`s, and the earlier events that its
//! `UNLESS PRECEDED BY` looks for. An event is added only after it has met every run and start, so it never sees
//! itself.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, EventRef, Key, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Member, Purpose, Unless};
use surmise_prob::Formula;

/// One statement's side state. It is stored as it is in snapshots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SideState {
    /// For each `LOOKUP`, the latest event for each value of its `ON` column.
    tables: Vec<HashMap<Value, Event>>,
    /// For each key, in order, the events that may keep a later event from starting a run.
    precedents: HashMap<Key, VecDeque<Event>>,
    /// When each key of `precedents` is next checked for expired events, in order. Each key is here once.
    expiry_checks: VecDeque<(Timestamp, Key)>,
    /// How many events are in `tables` and `precedents`.
    state_size: usize,
}

impl SideState {
    pub(crate) fn state_size(&self) -> usize {
        self.state_size
    }

    /// Keeps an event that one of the statement's auxiliary patterns has matched. `purpose` is that pattern's.
    pub(crate) fn add(&mut self, purpose: Purpose, key: Key, event: Event) {
        match purpose {
            Purpose::Lookup { table, on } if !event.values()[on].is_null() => {
                self.tables.resize_with(self.tables.len().max(table + 1), HashMap::default);
                self.state_size += usize::from(self.tables[table].insert(event.values()[on].clone(), event).is_none());
            }
            Purpose::Precedent { retention, is_correlated } => {
                self.expire(event.time(), retention);
                let events = self.precedents.entry(key).or_insert_with_key(|key| {
                    self.expiry_checks.push_back((event.time().plus(retention), key.clone()));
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
        while let Some((_, key)) = self.expiry_checks.pop_front_if(|(due, _)| *due < now) {
            let Entry::Occupied(mut entry) = self.precedents.entry(key) else { continue };
            let expired = entry.get().partition_point(|event| event.time().plus(retention) < now);
            self.state_size -= entry.get_mut().drain(..expired).len();
            if entry.get().is_empty() {
                entry.remove();
            } else {
                self.expiry_checks.push_back((now.plus(retention), entry.key().clone()));
            }
        }
        if self.precedents.capacity() > 16 * self.precedents.len() + 1_024 {
            self.precedents.shrink_to_fit();
            self.expiry_checks.shrink_to_fit();
        }
    }

    /// A copy of the event with the columns of the member's `LOOKUP`s appended, which are null where nothing is found.
    /// Returns `None` if the member has no `LOOKUP`.
    pub(crate) fn with_lookups(side_state: Option<&Self>, member: &Member, event: &EventRef<'_>) -> Option<Event> {
        if member.attachments.is_empty() {
            return None;
        }
        let mut values = Vec::with_capacity(member.input.schema.columns.len());
        let (own, restriction) = event.split_restriction();
        values.extend_from_slice(own);
        for attachment in &member.attachments {
            let table = side_state.and_then(|side_state| side_state.tables.get(attachment.table));
            let latest = table.and_then(|table| table.get(&values[attachment.on]));
            let width = values.len() + attachment.width;
            values.extend_from_slice(latest.map_or(&[], Event::values));
            values.resize(width, Value::Null);
        }
        values.extend(restriction.cloned());
        Some(Event::new(*event.header(), values.into_iter()))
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
            probability *= 1.0 - earlier.probability() * Formula::all(parts).probability();
            if probability == 0.0 {
                break;
            }
        }
        probability
    }
}
