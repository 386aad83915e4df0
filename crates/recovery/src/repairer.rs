//! The keys of one `RECOVERY`, and their timers. It is stored as it is in a snapshot.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Timestamp};
use surmise_lang::plan::Query;

use crate::lane::{Lane, Rules, Tick};

type Ticks<'a> = &'a mut dyn FnMut(&Key, Tick);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Repairer {
    /// A key is never forgotten, since its latest values and its `t` have no end.
    lanes: Vec<(Key, Lane)>,
    places: HashMap<Key, usize>,
    /// One for each lane that has something due.
    timers: BTreeSet<(i64, usize)>,
    held: usize,
}

fn rules(query: &Query) -> Option<Rules<'_>> {
    Some(Rules { recovery: query.template.recovery()?, constants: &query.constants, within: query.within.micros() })
}

impl Repairer {
    /// Takes an event of the stream of this member. All that was due before it has been done.
    pub fn take(&mut self, query: &Query, key: Key, member: usize, event: &Event, ticks: Ticks<'_>) {
        let Some(rules) = rules(query) else { return };
        let place = *self.places.entry(key).or_insert_with_key(|key| {
            self.held += self.lanes.push_mut((key.clone(), Lane::default())).1.held();
            self.lanes.len() - 1
        });
        self.change(rules, place, ticks, |lane, done| {
            lane.take(rules, member, event.time().micros(), event.values(), done)
        });
    }

    /// Says that every event before `mark` has been given.
    pub fn advance(&mut self, query: &Query, mark: Timestamp, ticks: Ticks<'_>) {
        let Some(rules) = rules(query) else { return };
        while let Some(&(due, place)) = self.timers.first().filter(|(due, _)| *due < mark.micros()) {
            self.change(rules, place, ticks, |lane, done| lane.pass(rules, due, done));
        }
    }

    fn change(
        &mut self,
        rules: Rules<'_>,
        place: usize,
        ticks: Ticks<'_>,
        work: impl FnOnce(&mut Lane, &mut Vec<Tick>),
    ) {
        let ((key, lane), mut done) = (&mut self.lanes[place], Vec::new());
        let (held, due) = (lane.held(), lane.due(rules));
        work(lane, &mut done);
        self.held = self.held + lane.held() - held;
        if due != lane.due(rules) {
            due.iter().for_each(|&due| _ = self.timers.remove(&(due, place)));
            self.timers.extend(lane.due(rules).map(|due| (due, place)));
        }
        done.into_iter().for_each(|tick| ticks(key, tick));
    }

    /// `advance` has nothing to do until its mark is past this many microseconds from the epoch.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Keys, and what they hold beyond their latest values.
    pub fn held(&self) -> usize {
        self.held
    }
}
