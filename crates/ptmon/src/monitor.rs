//! Gives a `TIMING`'s events to its instances, and judges those whose time is up.

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Origin, Timestamp};
use surmise_lang::plan::{Output, Query};

use crate::instance::{Instance, Rules, Verdict};
use crate::register::Register;

#[derive(Debug)]
pub struct Judgement<'a> {
    pub key: &'a Key,
    /// The time of its instance's first event.
    pub opened: Timestamp,
    pub time: Timestamp,
    pub origin: Origin,
    pub verdict: Verdict,
}

type Judgements<'a> = &'a mut dyn FnMut(Judgement<'_>);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Monitor {
    open: Register,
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
        let place = self.open.find_or_open(key, || (Instance::new(rules), time.micros() + query.within.micros()));
        let Some(open) = self.open.get(place) else { return };
        let Some(role) = open.instance.fill(rules, role, event, delay) else { return };
        if !open.is_judged
            && let Some(verdict) = open.instance.judge(rules, role)
        {
            open.is_judged = true;
            let opened = Timestamp::clamped(open.ends - query.within.micros());
            judgements(Judgement { key, opened, time, origin: event.order().origin, verdict });
        }
        let due = if open.is_judged { open.ends } else { open.instance.deadline().min(open.ends) };
        if open.instance.is_full() { self.open.close(place) } else { self.open.set_timer(place, due) }
    }

    /// Says that every event before `mark` has been given.
    pub fn advance(&mut self, query: &Query, mark: Timestamp, judgements: Judgements<'_>) {
        let Some(rules) = rules(query) else { return };
        while let Some((place, due)) = self.open.take_due(mark.micros()) {
            let Some(open) = self.open.get(place) else { continue };
            if !std::mem::replace(&mut open.is_judged, true) {
                let is_overdue = open.instance.deadline() <= due;
                let verdict = if is_overdue { open.instance.violation(rules, due) } else { Verdict::Unknown };
                judgements(Judgement {
                    key: &open.key,
                    opened: Timestamp::clamped(open.ends - query.within.micros()),
                    time: Timestamp::clamped(due),
                    origin: Origin::DEADLINE,
                    verdict,
                });
            }
            let ends = open.ends;
            if due < ends { self.open.set_timer(place, ends) } else { self.open.close(place) }
        }
    }

    /// `advance` has nothing to do until its mark is past this many microseconds from the epoch.
    pub fn next_due(&self) -> Option<i64> {
        self.open.next_due()
    }

    /// How many instances are open.
    pub fn held(&self) -> usize {
        self.open.len()
    }
}
