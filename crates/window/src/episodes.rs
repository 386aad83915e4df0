//! `WHERE condition FOR length`, which gives a row when a key's events have satisfied the condition for that long.
//!
//! An episode is a maximal series of a key's events that satisfy the condition. Events may be uncertain, so an event
//! begins an episode with the probability that it satisfies the condition and that the key was not in one already.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Key, Timestamp};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::plan::Input;
use surmise_prob::round_probability;

use crate::episode_worlds::{Outcome, Worlds, ends_outside};

/// A key is forgotten once its probability of being in an episode is below this, which is too small to show in a row.
pub(crate) const NEGLIGIBLE: f64 = 1e-14;

/// The episodes of one key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct EpisodeState {
    /// The probability that the key is in an episode.
    probability: f64,
    /// The events that may have begun an episode that has not yet lasted for the length. Each has the probability that
    /// it began one and that the episode is still going on.
    pending_starts: VecDeque<(Event, f64)>,
}

/// The events of one key and time, from a stream that has alternatives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Instant {
    /// Each event, with the probability that it satisfies the condition if it happened.
    pub events: Vec<(Event, f64)>,
}

/// The state of one statement. Give it each event with `process`, and each watermark with `advance`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Episodes {
    keys: KeyedStore<Key, EpisodeState>,
    /// When each episode will have lasted for the length, in order. The timer of an episode that ends early stays here.
    timers: Timers<Key>,
}

impl Episodes {
    /// Takes a key's next event. `satisfies` is the probability that the event satisfies the condition, given that it
    /// happened. An episode whose probability falls below `confidence` is dropped.
    pub fn process(&mut self, key: &Key, event: &Event, satisfies: f64, length: Duration, confidence: f64) {
        let holds = event.probability() * satisfies;
        let fails = event.probability() * (1.0 - satisfies);
        let state = self.keys.get_or_insert_with(key, EpisodeState::default);
        state.pending_starts.retain_mut(|(_, probability)| {
            *probability *= 1.0 - fails;
            round_probability(*probability) >= confidence
        });
        let begins = holds * (1.0 - state.probability);
        state.probability = holds + state.probability * (1.0 - event.probability());
        if round_probability(begins) >= confidence {
            state.pending_starts.push_back((event.clone(), begins));
            self.timers.set(event.time().plus(length).micros(), key.clone());
        } else if state.probability < NEGLIGIBLE {
            self.keys.remove(key);
        }
    }

    /// As `process`, for all of a key's events of one time, of which some may be alternatives.
    pub fn process_instant(&mut self, key: &Key, instant: &Instant, input: &Input, length: Duration, confidence: f64) {
        let mut sets = HashMap::default();
        let outcomes = Vec::from_iter(instant.events.iter().enumerate().map(|(index, (event, satisfies))| Outcome {
            set: input.alternatives(event.values()).map_or(index, |shared| *sets.entry(shared).or_insert(index)),
            holds: event.probability() * satisfies,
            fails: event.probability() * (1.0 - satisfies),
        }));
        let state = self.keys.get_or_insert_with(key, EpisodeState::default);
        let was_out = 1.0 - state.probability;
        let mut worlds = Worlds::all(outcomes.len());
        state.probability = 1.0 - ends_outside(&outcomes, worlds.clone(), None, was_out);
        // From the last event back, `worlds` are those in which no later one fails.
        let mut starts = Vec::new();
        for (index, outcome) in outcomes.iter().enumerate().rev() {
            if round_probability(outcome.holds * worlds.apart_from(&[outcome.set])) >= confidence {
                let begins =
                    outcome.holds * ends_outside(&outcomes[..index], worlds.clone(), Some(outcome.set), was_out);
                starts.extend(
                    (round_probability(begins) >= confidence).then(|| (instant.events[index].0.clone(), begins)),
                );
            }
            worlds.rule_out(outcome.set, outcome.fails);
        }
        state.pending_starts.retain_mut(|(_, probability)| {
            *probability *= worlds.apart_from(&[]);
            round_probability(*probability) >= confidence
        });
        for (event, begins) in starts.into_iter().rev() {
            self.timers.set(event.time().plus(length).micros(), key.clone());
            state.pending_starts.push_back((event, begins));
        }
        if state.pending_starts.is_empty() && state.probability < NEGLIGIBLE {
            self.keys.remove(key);
        }
    }

    /// Reports the episodes that have lasted for `length` before `watermark`. All earlier events must have been given.
    /// `rows` gets each episode's key, its first event, the time at which it had lasted, and its probability.
    pub fn advance(
        &mut self,
        watermark: Timestamp,
        length: Duration,
        rows: &mut dyn FnMut(&Key, Event, Timestamp, f64),
    ) {
        while let Some((due, key)) = self.timers.pop_before(watermark.micros()) {
            let due = Timestamp::clamped(due);
            let has_lasted = |(first, _): &mut (Event, f64)| first.time().plus(length) <= due;
            if let Some((first, probability)) =
                self.keys.get_mut(&key).and_then(|state| state.pending_starts.pop_front_if(has_lasted))
            {
                rows(&key, first, due, round_probability(probability));
            }
        }
    }

    /// A time, in microseconds from the epoch, that the watermark must pass before `advance` has anything to do.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.next_due()
    }

    /// The number of keys or of timers, whichever is greater.
    pub fn state_size(&self) -> usize {
        self.keys.len().max(self.timers.len())
    }
}

impl Divisible for Episodes {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.keys.divide_field(shares, |share| &mut share.keys, share_of);
        self.timers.divide_field(shares, |share| &mut share.timers, share_of);
    }
}
