//! The open instances of one `TIMING`, and their timers.
//! Invariant: each instance has exactly one timer, so a closed one leaves nothing behind. An event costs one hash
//! lookup and at most two changes to a B-tree.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Origin, Timestamp};
use surmise_lang::plan::{Output, Query};

use crate::instance::{Instance, Rules, Verdict};

#[derive(Debug)]
pub struct Judgement<'a> {
    pub key: &'a Key,
    pub time: Timestamp,
    pub origin: Origin,
    pub verdict: Verdict,
}

type Judgements<'a> = &'a mut dyn FnMut(Judgement<'_>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Timer {
    due: i64,
    /// Numbers the instances as they open.
    serial: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Open {
    instance: Instance,
    /// The last instant of `WITHIN`.
    ends: i64,
    timer: Timer,
    /// It has given its row, and stays only to take up its remaining events.
    is_judged: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Monitor {
    open: HashMap<Key, Open>,
    timers: BTreeMap<Timer, Key>,
    opened: u64,
}

fn rules(query: &Query) -> Option<Rules<'_>> {
    let Output::Timing(timing) = &query.template.output else { return None };
    Some(Rules { timing, roles: &query.template.patterns[0].members, constants: &query.constants })
}

impl Monitor {
    /// Takes an event that satisfies this role and no earlier one.
    pub fn take(&mut self, query: &Query, key: &Key, role: usize, event: &Event, judgements: Judgements<'_>) {
        let time = event.time();
        self.advance(query, time, judgements);
        let Some(rules) = rules(query) else { return };
        // An event with no delay was a dead letter.
        let Ok(delay) = rules.roles[role].delay().of(event.values()) else { return };
        let (mut entry, old_timer) = match self.open.entry(key.clone()) {
            Entry::Occupied(entry) => {
                let timer = entry.get().timer;
                (entry, Some(timer))
            }
            Entry::Vacant(entry) => {
                self.opened += 1;
                let ends = time.micros() + query.within.micros();
                let timer = Timer { due: ends, serial: self.opened };
                (entry.insert_entry(Open { instance: Instance::new(rules), ends, timer, is_judged: false }), None)
            }
        };
        let open = entry.get_mut();
        let Some(role) = open.instance.fill(rules, role, event, delay) else { return };
        if !open.is_judged
            && let Some(verdict) = open.instance.judge(rules, role)
        {
            open.is_judged = true;
            judgements(Judgement { key, time, origin: event.order().origin, verdict });
        }
        open.timer.due = if open.is_judged { open.ends } else { open.instance.deadline().min(open.ends) };
        let new_timer = (!open.instance.is_full()).then_some(open.timer);
        if new_timer != old_timer {
            let stored_key = old_timer.and_then(|timer| self.timers.remove(&timer));
            self.timers.extend(new_timer.map(|timer| (timer, stored_key.unwrap_or_else(|| key.clone()))));
        }
        if new_timer.is_none() {
            entry.remove();
            crate::shrink_if_sparse(&mut self.open);
        }
    }

    /// Says that every event before `mark` has been given.
    pub fn advance(&mut self, query: &Query, mark: Timestamp, judgements: Judgements<'_>) {
        let Some(rules) = rules(query) else { return };
        while let Some(first) = self.timers.first_entry().filter(|first| first.key().due < mark.micros()) {
            let (Timer { due, .. }, key) = first.remove_entry();
            let Some(open) = self.open.get_mut(&key) else { continue };
            if !std::mem::replace(&mut open.is_judged, true) {
                let is_overdue = open.instance.deadline() <= due;
                let verdict = if is_overdue { open.instance.violation(rules, due) } else { Verdict::Unknown };
                judgements(Judgement { key: &key, time: Timestamp::clamped(due), origin: Origin::DEADLINE, verdict });
            }
            if due < open.ends {
                open.timer.due = open.ends;
                self.timers.insert(open.timer, key);
            } else {
                self.open.remove(&key);
                crate::shrink_if_sparse(&mut self.open);
            }
        }
    }

    /// `advance` has nothing to do until its mark is past this many microseconds from the epoch.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.first_key_value().map(|(timer, _)| timer.due)
    }

    /// How many instances are open.
    pub fn held(&self) -> usize {
        self.open.len()
    }
}
