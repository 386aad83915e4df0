//! The window operator: the windows of all of one statement's keys, their timers, and the rows that they give. A key is
//! forgotten when its last window closes, which never happens under `ROWS` and `STATE`.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Key, Origin, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Bounds, Input, Supplied, Window, WindowSlot};
use surmise_prob::round_probability;

use crate::key_state::{ClosedWindow, KeyState};

/// The parts of a statement that its windows need. They are passed to each call, and are not part of the state.
#[derive(Clone, Copy)]
pub struct WindowContext<'a> {
    pub window: &'a Window,
    /// The stream whose events the windows hold.
    pub input: &'a Input,
    pub constants: &'a [Value],
    /// The minimum probability of a row.
    pub confidence: f64,
}

/// The row that a closed window gives.
#[derive(Debug)]
pub struct WindowRow<'a> {
    pub key: &'a Key,
    pub start: Timestamp,
    /// The end of the window.
    pub time: Timestamp,
    /// The origin of the event that closed the window, or `Origin::DEADLINE` if time did.
    pub origin: Origin,
    pub probability: f64,
    pub data: Vec<Value>,
}

impl WindowContext<'_> {
    /// If `HAVING` tests an uncertain count: a count above all its constants, from which on counts need not be told
    /// apart.
    pub(crate) fn count_ceiling(&self) -> Option<u64> {
        let having = self.window.having.as_ref().filter(|_| self.window.uncertain)?;
        let mut highest: f64 = 0.0;
        having.walk(&mut |part| {
            if part.is_constant() {
                highest = highest
                    .max(part.value(&Scope { constants: self.constants, ..Scope::default() }).as_f64().unwrap_or(0.0));
            }
        });
        Some((highest as u64).saturating_add(1))
    }

    /// Whether `HAVING` tests a count of events that may be alternatives.
    pub(crate) fn has_alternatives(&self) -> bool {
        self.input.schema.alternatives.is_some() && self.window.uncertain && self.window.having.is_some()
    }

    /// Gives the rows of a closed window. There is none if `HAVING` leaves its probability below the confidence.
    fn emit(&self, key: &Key, origin: Origin, closed: ClosedWindow<'_>, rows: RowSink<'_>) {
        let start = Timestamp::clamped(closed.start);
        let time = Timestamp::clamped(closed.end);
        let mut row = |probability, data| rows(WindowRow { key, start, time, origin, probability, data });
        if let Some(ranking) = &self.window.ranking {
            return closed.contents.candidates().rank(ranking, self.constants, [start, time], closed.probability, row);
        }
        let (results, count_distribution) = closed.contents.results(self.window, time);
        let value = |slot: &WindowSlot| match *slot {
            WindowSlot::Key(index) => key[index].clone(),
            WindowSlot::Start => Value::Timestamp(start),
            WindowSlot::End => Value::Timestamp(time),
            WindowSlot::State => closed.state.clone(),
            WindowSlot::Aggregate(index) => results[index].clone(),
            WindowSlot::Probability => Value::Null,
        };
        let mut slots: Vec<_> = self.window.slots.iter().map(value).collect();
        let scope = Scope { constants: self.constants, slots: &slots, ..Scope::default() };
        let passes_having = match (&self.window.having, count_distribution) {
            (None, _) => 1.0,
            (Some(having), None) => f64::from(u8::from(having.holds(&scope))),
            (Some(having), Some(count_distribution)) => {
                // A `HAVING` on an uncertain count reads no other slot, so all slots can be set to the count.
                let mut counts = slots.clone();
                count_distribution.probability_that(|count| {
                    counts.fill(Value::Int(count as i64));
                    having.holds(&Scope { slots: &counts, ..scope })
                })
            }
        };
        let probability = round_probability(passes_having * closed.probability);
        if probability < self.confidence {
            return;
        }
        if let Some(index) = self.window.slots.iter().position(|slot| *slot == WindowSlot::Probability) {
            slots[index] = Supplied::probability(probability);
        }
        let scope = Scope { constants: self.constants, slots: &slots, ..Scope::default() };
        row(probability, self.window.items.iter().map(|item| item.value(&scope)).collect());
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct KeyEntry {
    key_state: KeyState,
    /// The time of the key's current timer. Any other timer for the key is stale. If it fires early, it is set again.
    armed: Option<i64>,
}

type RowSink<'a> = &'a mut dyn FnMut(WindowRow<'_>);

/// The state of one window statement. Give it each event in order with `process` or `open`, and each watermark with
/// `advance`. All three give the rows of the windows that close to `rows`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Windows {
    keys: KeyedStore<Key, KeyEntry>,
    /// When each key's windows are next checked.
    timers: Timers<Key>,
    state_size: usize,
}

impl Windows {
    /// Takes an event that passed `WHERE` with this probability.
    pub fn process(
        &mut self,
        context: &WindowContext<'_>,
        key: &Key,
        event: &Event,
        probability: f64,
        rows: RowSink<'_>,
    ) {
        self.advance(context, event.time(), rows);
        self.update_key(context, key, |key_state| {
            key_state
                .add(event, probability, context, &mut |closed| context.emit(key, event.order().origin, closed, rows));
        });
    }

    /// Takes an event of the stream that opens `DURING` windows.
    pub fn open(&mut self, context: &WindowContext<'_>, key: &Key, event: &Event, rows: RowSink<'_>) {
        self.advance(context, event.time(), rows);
        if let Bounds::During(length) = &context.window.bounds
            && let Value::Duration(length) = length.value(&Scope::of(event, context.constants))
            && length > Duration::ZERO
        {
            self.update_key(context, key, |key_state| key_state.open(event, event.probability(), length));
        }
    }

    /// Closes the windows that are due before `watermark`. Every event before `watermark` must have been given.
    pub fn advance(&mut self, context: &WindowContext<'_>, watermark: Timestamp, rows: RowSink<'_>) {
        while let Some((due, key)) = self.timers.pop_before(watermark.micros()) {
            let disarmed = self.keys.get_mut(&key).and_then(|entry| entry.armed.take_if(|armed| *armed == due));
            if disarmed.is_none() {
                continue;
            }
            self.update_key(context, &key, |key_state| {
                if key_state.due(&context.window.bounds) == Some(due) {
                    let mut close = |closed: ClosedWindow<'_>| context.emit(&key, Origin::DEADLINE, closed, rows);
                    key_state.expire(due, &context.window.bounds, &mut close);
                }
            });
        }
    }

    /// Applies `update` to a key's state, and then brings the state size and the key's timer up to date.
    fn update_key(&mut self, context: &WindowContext<'_>, key: &Key, update: impl FnOnce(&mut KeyState)) {
        let entry = self.keys.get_or_insert_with(key, KeyEntry::default);
        self.state_size -= entry.key_state.state_size();
        update(&mut entry.key_state);
        self.state_size += entry.key_state.state_size();
        match entry.key_state.due(&context.window.bounds) {
            Some(due) if entry.armed.is_none_or(|armed| due < armed) => {
                entry.armed = Some(due);
                self.timers.set(due, key.clone());
            }
            None if matches!(entry.key_state, KeyState::Empty) => {
                self.keys.remove(key);
            }
            _ => {}
        }
    }

    /// A time, in microseconds from the epoch, that the watermark must pass before `advance` has anything to do.
    pub fn next_due(&self) -> Option<i64> {
        self.timers.next_due()
    }

    /// As [`KeyedStore::max_key_bytes`].
    #[inline]
    pub fn max_key_bytes(&self) -> usize {
        self.keys.max_key_bytes()
    }

    /// How many keys, panes, open windows and collected values the state has.
    pub fn state_size(&self) -> usize {
        self.state_size
    }
}

impl Divisible for Windows {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        for (key, entry) in self.keys.into_entries() {
            let share = &mut *shares[share_of(&key)];
            share.state_size += entry.key_state.state_size();
            share.keys.adopt(&key, entry);
        }
        self.timers.divide_field(shares, |share| &mut share.timers, share_of);
    }
}
