//! What a statement remembers of events that it does not bind: the tables of its lookups, and what may precede a start.
//! An event enters only once it has met every run and start, so none sees itself.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, EventRef, Key, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Member, Purpose, Unless};
use surmise_prob::Formula;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recall {
    tables: Vec<HashMap<Value, Event>>,
    /// Each key's are in order.
    precedents: HashMap<Key, VecDeque<Event>>,
    /// When each key is to be looked at again, in order. A key is here once.
    reviews: VecDeque<(Timestamp, Key)>,
    held: usize,
}

impl Recall {
    pub(crate) fn held(&self) -> usize {
        self.held
    }

    pub(crate) fn add(&mut self, purpose: Purpose, key: Key, event: Event) {
        match purpose {
            Purpose::Lookup { table, on } if !event.values()[on].is_null() => {
                self.tables.resize_with(self.tables.len().max(table + 1), HashMap::default);
                self.held += usize::from(self.tables[table].insert(event.values()[on].clone(), event).is_none());
            }
            Purpose::Precedent { kept, is_correlated } => {
                self.forget(event.time(), kept);
                let events = self.precedents.entry(key).or_insert_with_key(|key| {
                    self.reviews.push_back((event.time().plus(kept), key.clone()));
                    VecDeque::with_capacity(1)
                });
                // One that surely happened, and surely counts, stands for all before it.
                if !is_correlated && event.probability() == 1.0 {
                    self.held -= events.drain(..).len();
                }
                events.push_back(event);
                self.held += 1;
            }
            Purpose::Lookup { .. } | Purpose::Output => {}
        }
    }

    /// An event is let go within twice `kept`.
    fn forget(&mut self, now: Timestamp, kept: Duration) {
        while let Some((_, key)) = self.reviews.pop_front_if(|(due, _)| *due < now) {
            let Entry::Occupied(mut entry) = self.precedents.entry(key) else { continue };
            let old = entry.get().partition_point(|event| event.time().plus(kept) < now);
            self.held -= entry.get_mut().drain(..old).len();
            match entry.get().is_empty() {
                true => drop(entry.remove()),
                false => self.reviews.push_back((now.plus(kept), entry.key().clone())),
            }
        }
        if self.precedents.capacity() > 16 * self.precedents.len() + 1_024 {
            self.precedents.shrink_to_fit();
            self.reviews.shrink_to_fit();
        }
    }

    /// The event with the columns of the member's lookups after its own. `None` if it has none.
    pub(crate) fn widened(recall: Option<&Self>, member: &Member, event: &EventRef<'_>) -> Option<Event> {
        if member.attachments.is_empty() {
            return None;
        }
        let mut values = Vec::with_capacity(member.input.schema.columns.len());
        values.extend_from_slice(event.values());
        for attachment in &member.attachments {
            let table = recall.and_then(|recall| recall.tables.get(attachment.table));
            let latest = table.and_then(|table| table.get(&values[attachment.on]));
            let width = values.len() + attachment.width;
            values.extend_from_slice(latest.map_or(&[], Event::values));
            values.resize(width, Value::Null);
        }
        Some(Event::new(*event.header(), values.into_iter()))
    }

    /// The chance that nothing came before this first event which would keep it from starting a run.
    pub(crate) fn unprecedented(
        &self,
        unless: &Unless,
        key: &Key,
        first: (usize, &EventRef<'_>),
        constants: &[Value],
    ) -> f64 {
        let Some(events) = self.precedents.get(key) else { return 1.0 };
        let mut slots = Vec::new();
        let since = first.1.time().minus(unless.within);
        let mut chance = 1.0;
        if !unless.readings.0.is_empty() {
            unless.readings.over(&[(first.0, first.1.keep())], constants, &mut slots);
        }
        for earlier in events.iter().rev().take_while(|earlier| earlier.time() >= since) {
            let scope = Scope { slots: &slots, ..Scope::of(earlier, constants) };
            let parts = unless.condition.iter().map(|part| part.formula(&unless.input.schema, &scope));
            chance *= 1.0 - earlier.probability() * Formula::all(parts).chance();
            if chance == 0.0 {
                break;
            }
        }
        chance
    }
}
