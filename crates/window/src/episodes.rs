//! `WHERE condition FOR length`. An episode is a longest run of a key's events that satisfy the condition.
//! An event begins one in just those worlds in which the last event that happened before it did not satisfy it.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Key, Timestamp};
use surmise_prob::reported;

/// A key whose chance of being in an episode is less is forgotten. It is under what a row reports.
const NEGLIGIBLE: f64 = 1e-14;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Spell {
    /// The chance that the key is in an episode.
    chance: f64,
    /// The events that may have begun one which has yet to last, each with the chance that it did and still holds.
    young: VecDeque<(Event, f64)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Episodes {
    spells: HashMap<Key, Spell>,
    /// When each episode that began will have lasted, in order. Some have ended.
    timers: VecDeque<(Timestamp, Key)>,
}

impl Episodes {
    /// Takes an event that satisfies the condition with this chance, if it happened. Events must come in order.
    pub fn take(&mut self, key: &Key, event: &Event, satisfies: f64, length: Duration, confidence: f64) {
        let holds = event.probability() * satisfies;
        let fails = event.probability() * (1.0 - satisfies);
        let spell = self.spells.entry(key.clone()).or_default();
        spell.young.retain_mut(|(_, chance)| {
            *chance *= 1.0 - fails;
            reported(*chance) >= confidence
        });
        let begins = holds * (1.0 - spell.chance);
        spell.chance = holds + spell.chance * (1.0 - event.probability());
        if reported(begins) >= confidence {
            spell.young.push_back((event.clone(), begins));
            self.timers.push_back((event.time().plus(length), key.clone()));
        } else if spell.chance < NEGLIGIBLE {
            self.spells.remove(key);
            if surmise_event::is_sparse(self.spells.len(), self.spells.capacity()) {
                self.spells.shrink_to_fit();
            }
        }
    }

    /// Says that every event before `mark` has been given. `rows` gets each episode's first event, end and probability.
    pub fn advance(&mut self, mark: Timestamp, length: Duration, rows: &mut dyn FnMut(&Key, Event, Timestamp, f64)) {
        while let Some((due, key)) = self.timers.pop_front_if(|(due, _)| *due < mark) {
            let has_lasted = |(first, _): &mut (Event, f64)| first.time().plus(length) <= due;
            if let Some((first, chance)) =
                self.spells.get_mut(&key).and_then(|spell| spell.young.pop_front_if(has_lasted))
            {
                rows(&key, first, due, reported(chance));
            }
        }
        if surmise_event::is_sparse(self.timers.len(), self.timers.capacity()) {
            self.timers.shrink_to_fit();
        }
    }

    /// `advance` has nothing to do until its mark is past this many microseconds from the epoch.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.front().map(|(due, _)| due.micros())
    }

    pub fn held(&self) -> usize {
        self.spells.len().max(self.timers.len())
    }
}
