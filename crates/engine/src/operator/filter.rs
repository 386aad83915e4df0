//! Computes a row's data from the events of a match: the `SELECT` list, with its running functions and `EMIT CHANGES`.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Key, Timestamp, Value};
use surmise_keyed::{Divisible, KeyExpiry, ShareOf};
use surmise_lang::expr::{Scope, formula_to_value};
use surmise_lang::plan::{Member, Projection, Query, Register};
use surmise_prob::Formula;
use surmise_window::{Changes, RunningFunctions};

use super::OperatorState;

/// What a projection keeps for each key: the state of its running functions, and the last data for `EMIT CHANGES`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FilterState {
    pub(super) functions: RunningFunctions,
    pub(super) changes: Changes,
    pub(super) expiry: KeyExpiry,
}

impl FilterState {
    /// Notes a match of the key, and forgets the keys that have had none for the time `after`.
    pub(super) fn expire(&mut self, key: &Key, time: Timestamp, after: Duration) {
        let mut forget = |key: &Key| {
            self.functions.forget(key);
            self.changes.forget(key);
        };
        self.expiry.sweep(time, after, &mut forget);
        if self.expiry.touch(key, time, after) {
            forget(key);
        }
    }

    /// Both parts have the same keys, so the larger count is the number of keys.
    pub(super) fn state_size(&self) -> usize {
        self.functions.state_size().max(self.changes.state_size())
    }
}

/// Evaluates `SELECT` lists. It holds only scratch buffers, so one projector serves every statement.
#[derive(Default)]
pub(super) struct Projector {
    /// The values that the list reads from the match's events.
    slots: Vec<Value>,
    /// The results of the running functions.
    running: Vec<Value>,
}

impl Projector {
    /// Returns the row's data, or `None` if `EMIT CHANGES` suppresses the row. `events` has the match's events, each
    /// with the index of its member, and `probability` is the row's. `state` is created here if the projection needs
    /// any.
    #[inline]
    pub(super) fn project(
        &mut self,
        projection: &Projection,
        constants: &[Value],
        key: &Key,
        (events, probability): (&[(usize, Event)], f64),
        state: &mut Option<Box<OperatorState>>,
    ) -> Option<Vec<Value>> {
        projection.registers.compute_all(events, constants, &mut self.slots);
        projection.registers.supply(probability, None, &mut self.slots);
        let scope = Scope { slots: &self.slots, ..Scope::of(&events.last()?.1, constants) };
        let keyed_state = projection
            .has_keyed_state()
            .then(|| &mut **state.get_or_insert_with(|| Box::new(OperatorState::Filter(FilterState::default()))));
        let Some(OperatorState::Filter(FilterState { functions, changes, .. })) = keyed_state else {
            return Some(select(projection, &scope));
        };
        functions.process(&projection.running, key, scope, &mut self.running);
        Some(select(projection, &Scope { running: &self.running, ..scope }))
            .filter(|data| !projection.only_changes || changes.admits(key, data))
    }
}

/// Appends the hidden columns of a filter's row, which say how it depends on the source event of `event`.
pub(super) fn append_hidden(query: &Query, projection: &Projection, event: &Event, data: &mut Vec<Value>) {
    let pattern = &query.template.patterns[0];
    let Member { input, conjuncts, .. } = &pattern.members[0];
    let slots = Vec::from_iter(pattern.registers.0.iter().map(Register::initial));
    let scope = Scope { slots: &slots, ..Scope::of(event, &query.constants) };
    let noisy = conjuncts.iter().filter(|part| part.is_noisy()).map(|part| part.formula(&input.schema, &scope));
    let existence = Formula::all([input.existence(event.values())].into_iter().chain(noisy));
    data.push(Value::Float(input.source_probability(event.values(), event.probability())));
    data.push(formula_to_value(&existence));
    data.extend(projection.hidden_copies.iter().map(|&column| event.values().get(column).cloned().unwrap_or_default()));
}

fn select(projection: &Projection, scope: &Scope<'_>) -> Vec<Value> {
    // The extra capacity is for the row's time, which is appended later.
    let mut data = Vec::with_capacity(projection.items.len() + 1);
    data.extend(projection.items.iter().map(|item| item.value(scope)));
    data
}

impl Divisible for FilterState {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.functions.divide_field(shares, |share| &mut share.functions, share_of);
        self.changes.divide_field(shares, |share| &mut share.changes, share_of);
        self.expiry.divide_field(shares, |share| &mut share.expiry, share_of);
    }
}
