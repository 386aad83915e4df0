//! The state of one `MODEL` statement, and when its keys take their steps: at each event, or under `EACH` and `EVERY`
//! once time has passed the events that a step gathers. The compiled model is rebuilt after a restore.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Model;

use crate::inference::{Inference, Step};
use crate::key_state::{Gathered, KeyState, MemberValues};
use crate::layout::{Layout, Owner};
use crate::network::Network;
use crate::rows::{ModelRow, Rows};
use crate::wide_float::WideFloat;

/// The parts of the statement that a step needs.
#[derive(Clone, Copy)]
pub struct ModelContext<'a> {
    pub model: &'a Model,
    pub constants: &'a [Value],
    /// The min probability of a row.
    pub confidence: f64,
}

/// Runs one model. The engine starts from `default`, calls `process` for each event in order, and calls `advance` when
/// the watermark passes `next_due`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Predictor {
    pub(crate) keys: KeyedStore<Key, KeyState>,
    /// The counts of the `SHARED` tables. Empty until the first event.
    pub(crate) shared_counts: Vec<WideFloat>,
    /// The size of all keys' state, in budget units.
    pub(crate) size: usize,
    /// When each key's gathered step is due.
    timers: Timers<Key>,
    /// How many values have been left out for each cause, until they are taken.
    #[serde(skip)]
    omitted: [u64; 2],
    /// Compiled at the first event.
    #[serde(skip)]
    inference: Option<Box<Inference>>,
    /// Scratch space for one event's values.
    #[serde(skip)]
    values: Vec<Value>,
}

/// A clone has only what is stored.
impl Clone for Predictor {
    fn clone(&self) -> Self {
        let (keys, shared_counts, timers) = (self.keys.clone(), self.shared_counts.clone(), self.timers.clone());
        Self { keys, shared_counts, size: self.size, timers, ..Self::default() }
    }
}

type RowSink<'a> = &'a mut dyn FnMut(ModelRow<'_>);

/// Compiles the model, and gives it its shared counts, if that has not been done.
#[inline]
fn compiled<'a>(slot: &'a mut Option<Box<Inference>>, shared: &mut Vec<WideFloat>, model: &Model) -> &'a mut Inference {
    slot.get_or_insert_with(|| {
        let inference = Box::new(Inference::of(model));
        if shared.is_empty() {
            *shared = inference.layout.initial(model, Owner::Shared).into();
        }
        inference
    })
}

/// Takes the event's value for each variable that the network observes. With `KEEPS`, a null leaves the earlier value.
#[inline(always)]
fn gather<const KEEPS: bool>(context: &ModelContext<'_>, network: &Network, event: &Event, values: &mut Vec<Value>) {
    let scope = Scope::of(event, context.constants);
    if values.len() != network.observed.len() {
        values.resize(network.observed.len(), Value::Null);
    }
    for (kept, &variable) in values.iter_mut().zip(&network.observed) {
        let Some(observation) = &context.model.variables[variable].observation else { continue };
        let value = observation.value.operand(&scope);
        if !KEEPS || !value.is_null() {
            kept.clone_from(&value);
        }
    }
}

fn ascending(a: &Value, b: &Value) -> Ordering {
    a.compare(b).unwrap_or(Ordering::Equal)
}

impl Predictor {
    /// Takes an event that happened with this probability. It is a step, unless the model gathers its events.
    #[inline]
    pub fn process(
        &mut self,
        context: &ModelContext<'_>,
        key: &Key,
        event: &Event,
        probability: f64,
        sink: RowSink<'_>,
    ) {
        let (model, time) = (context.model, event.time());
        let inference = compiled(&mut self.inference, &mut self.shared_counts, model);
        let state = self.keys.get_or_insert_with(key, || {
            let state = KeyState { numbers: inference.initial_key.clone(), steps: 0, time, more: None };
            self.size += state.size();
            state
        });
        self.size -= state.size();
        if model.collects_events() {
            let more = state.more();
            more.latest = Some(event.clone());
            let next = more.next.get_or_insert_with(|| {
                let due = model.clock.map_or(time, |clock| clock.tick_of(time));
                self.timers.set(due.micros(), key.clone());
                Gathered { due, values: Vec::new(), members: Default::default() }
            });
            gather::<true>(context, &inference.outer, event, &mut next.values);
            if let Some((each, inner)) = model.each.as_ref().zip(inference.inner.as_ref()) {
                let member = next.members.entry(event.values()[each.column].clone()).or_insert_with(|| {
                    more.size += 1;
                    MemberValues { values: Vec::new(), latest: event.clone() }
                });
                member.latest = event.clone();
                gather::<true>(context, inner, event, &mut member.values);
            }
        } else {
            gather::<false>(context, &inference.outer, event, &mut self.values);
            let step = Step { values: &self.values, latest: event, members: &[] };
            inference.step(&step, state, &mut self.shared_counts, &mut Rows { context, key, time, probability, sink });
            inference.left_out.iter().for_each(|left_out| self.omitted[left_out.cause as usize] += 1);
        }
        self.size += state.size();
    }

    /// Takes the steps that are due before the watermark. Every event before it must have been given.
    pub fn advance(&mut self, context: &ModelContext<'_>, watermark: Timestamp, sink: RowSink<'_>) {
        while let Some(due) = self.timers.next_due().filter(|&due| due < watermark.micros()) {
            let mut keys = Vec::from_iter(std::iter::from_fn(|| self.timers.pop_before(due + 1)).map(|(_, key)| key));
            keys.sort_by(|a, b| a.iter().zip(b).fold(Ordering::Equal, |order, (a, b)| order.then(ascending(a, b))));
            for key in keys {
                self.take_gathered_step(context, &key, Timestamp::clamped(due), sink);
            }
        }
    }

    fn take_gathered_step(&mut self, context: &ModelContext<'_>, key: &Key, time: Timestamp, sink: RowSink<'_>) {
        let inference = compiled(&mut self.inference, &mut self.shared_counts, context.model);
        let Some(state) = self.keys.get_mut(key) else { return };
        // The timer is stale if the key has been forgotten since it was set.
        let Some(more) = state.more.as_ref().filter(|more| more.next.as_ref().is_some_and(|next| next.due == time))
        else {
            return;
        };
        let Some(latest) = more.latest.clone() else { return };
        self.size -= state.size();
        let Some(Gathered { mut values, members, .. }) = state.more().take_next() else { return };
        let clock = context.model.clock;
        let is_silent = clock.is_some_and(|clock| latest.time().plus(clock.within) < time);
        if is_silent || clock.is_some_and(|clock| state.time.plus(clock.every) < time) {
            let belief = inference.layout.belief.clone();
            state.numbers[belief.clone()].copy_from_slice(&inference.initial_key[belief]);
            state.more().clear_past();
        }
        if !is_silent {
            let mut members = Vec::from_iter(members);
            members.sort_by(|(a, _), (b, _)| ascending(a, b));
            values.resize(inference.outer.observed.len(), Value::Null);
            let step = Step { values: &values, latest: &latest, members: &members };
            let rows = &mut Rows { context, key, time, probability: 1.0, sink };
            inference.step(&step, state, &mut self.shared_counts, rows);
            inference.left_out.iter().for_each(|left_out| self.omitted[left_out.cause as usize] += 1);
            if let Some(due) = clock.map(|clock| time.plus(clock.every)).filter(|&due| due > time) {
                state.more().next = Some(Gathered { due, values: Vec::new(), members: Default::default() });
                self.timers.set(due.micros(), key.clone());
            }
        }
        self.size += state.size();
    }

    /// The time, in microseconds since the epoch, that the watermark must pass before `advance` has work to do.
    #[inline]
    pub fn next_due(&self) -> Option<i64> {
        self.timers.next_due()
    }

    /// How many values have been left out since the last call, for each of `Omission::ALL`.
    #[inline]
    pub fn take_omitted(&mut self) -> [u64; 2] {
        std::mem::take(&mut self.omitted)
    }

    /// Makes this the state of `model`, which has the same variables as the model that it was learned with. If that
    /// predicted a variable with other states, each key's last prediction is uniform until its next step.
    pub fn adapt(&mut self, model: &Model) {
        let layout = Layout::of(model);
        let (distribution, key_len) = (layout.distribution.clone(), layout.len(Owner::Key));
        let counts = key_len - distribution.end;
        self.update_keys(|key| {
            if key.numbers.len() != key_len {
                let uniform = vec![WideFloat::from(1.0 / distribution.len().max(1) as f64); distribution.len()];
                let old = &key.numbers;
                key.numbers = [&old[..distribution.start], &uniform, &old[old.len() - counts..]].concat().into();
            }
        });
        self.inference = None;
    }

    /// Drops the steps that wait for time to pass. A model that has been paused must not give rows of the past.
    pub fn drop_gathered(&mut self) {
        self.timers = Timers::default();
        self.update_keys(|key| key.more.iter_mut().for_each(|more| _ = more.take_next()));
    }

    fn update_keys(&mut self, mut update: impl FnMut(&mut KeyState)) {
        self.size = 0;
        self.keys.retain(|_, key| {
            update(key);
            self.size += key.size();
            true
        });
    }

    /// Drops a key's belief and all that it has learned.
    pub fn forget(&mut self, key: &Key) {
        self.size -= self.keys.remove(key).map_or(0, |state| state.size());
    }

    /// Each key with the time of its last event, in no particular order.
    pub fn last_events(&self) -> impl Iterator<Item = (&Key, Timestamp)> {
        self.keys.iter().map(|(key, state)| (key, state.last_event_time()))
    }

    /// The size in budget units: one for each key and member, or several for one with large tables.
    pub fn state_size(&self) -> usize {
        self.size
    }

    /// How many arithmetic operations one run of the outer circuit takes. `None` until the first event.
    pub fn operation_count(&self) -> Option<usize> {
        self.inference.as_ref().map(|inference| inference.outer.circuit.operation_count())
    }
}

impl Divisible for Predictor {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        for (key, state) in self.keys.into_entries() {
            let share = &mut *shares[share_of(&key)];
            share.size += state.size();
            share.keys.adopt(&key, state);
        }
        self.timers.divide_field(shares, |share| &mut share.timers, share_of);
        // A model with shared counts lives in one cell, so it has one share.
        shares[0].shared_counts = self.shared_counts;
    }
}
