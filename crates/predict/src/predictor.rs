//! The state of one `MODEL` statement, and the step that it takes for each event: weigh the evidence, infer, learn and
//! predict. Snapshots store the state as it is, and the compiled network is rebuilt after a restore.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Model;
use surmise_prob::round_probability;

use crate::layout::{Layout, next_range};
use crate::network::Network;
use crate::wide_float::{WideFloat, normalise};
use crate::{evidence, tables};

/// This many numbers take about the memory of one partial match, which is the unit of a statement's budget.
const NUMBERS_PER_BUDGET_UNIT: usize = 16;
/// States whose probabilities differ by less than this are tied, since rounding alone may cause such a difference. The
/// earlier state wins a tie.
const TIE_TOLERANCE: f64 = 1e-12;

/// The parts of the statement that a step needs.
#[derive(Clone, Copy)]
pub struct ModelContext<'a> {
    pub model: &'a Model,
    pub constants: &'a [Value],
    /// The min probability of a row.
    pub confidence: f64,
}

/// The state of one key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeyState {
    /// The key's belief, last predicted distribution and learned counts, arranged by the model's `Layout`.
    pub(crate) numbers: Box<[WideFloat]>,
    /// How many events the key has had.
    pub(crate) steps: u64,
    /// The time of the key's last event.
    pub(crate) time: Timestamp,
}

/// Runs one model. The engine starts from `default`, and calls `step` for each event in order, always with the same
/// model.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Predictor {
    pub(crate) keys: KeyedStore<Key, KeyState>,
    /// The counts of the `SHARED` tables. Empty until the first step.
    pub(crate) shared_counts: Vec<WideFloat>,
    /// The size of all keys' state, in budget units.
    size: usize,
    /// Compiled at the first step.
    #[serde(skip)]
    compiled: Option<Box<CompiledModel>>,
}

/// The model's compiled inference step, with the memory that the step works in.
#[derive(Debug)]
struct CompiledModel {
    layout: Layout,
    network: Network,
}

/// A clone has only what is stored.
impl Clone for Predictor {
    fn clone(&self) -> Self {
        Self { keys: self.keys.clone(), shared_counts: self.shared_counts.clone(), size: self.size, compiled: None }
    }
}

impl Predictor {
    /// Takes one step for an event that happened with the probability `event_probability`. Returns the probability and
    /// the values of the resulting row, or `None` if that probability is under the statement's confidence.
    pub fn step(
        &mut self,
        context: &ModelContext<'_>,
        key: &Key,
        time: Timestamp,
        event: &[Value],
        event_probability: f64,
    ) -> Option<(f64, Vec<Value>)> {
        let ModelContext { model, constants, confidence } = *context;
        let compiled = self.compiled.get_or_insert_with(|| Box::new(CompiledModel::of(model)));
        // Every learned count starts at 1.
        self.shared_counts.resize(compiled.layout.shared_len, WideFloat::ONE);
        let key_state = self.keys.get_or_insert_with(key, || {
            let mut numbers = tables::initial_belief(model);
            numbers.resize(compiled.layout.key_len, WideFloat::ONE);
            self.size += numbers.len().div_ceil(NUMBERS_PER_BUDGET_UNIT);
            KeyState { numbers: numbers.into(), steps: 0, time }
        });
        key_state.steps += 1;
        key_state.time = time;
        let scope = Scope::over(event, constants);
        compiled.step(model, &scope, event_probability, &mut key_state.numbers, &mut self.shared_counts);
        make_row(model, &scope, &key_state.numbers[compiled.layout.distribution.clone()], event_probability, confidence)
    }

    /// Makes this the state of `model`, which has the same variables as the model that it was learned with. If that
    /// predicted a variable with other states, each key's last prediction is uniform until its next step.
    pub fn adapt(&mut self, model: &Model) {
        let Layout { distribution, key_len, .. } = Layout::of(model);
        let counts = key_len - distribution.end;
        self.keys.retain(|_, key| {
            if key.numbers.len() != key_len {
                let uniform = vec![WideFloat::from(1.0 / distribution.len() as f64); distribution.len()];
                let old = &key.numbers;
                key.numbers = [&old[..distribution.start], &uniform, &old[old.len() - counts..]].concat().into();
            }
            true
        });
        self.size = self.keys.len() * key_len.div_ceil(NUMBERS_PER_BUDGET_UNIT);
        self.compiled = None;
    }

    /// Drops a key's belief and its own learned counts.
    pub fn forget(&mut self, key: &Key) {
        self.size -= self.keys.remove(key).map_or(0, |state| state.numbers.len().div_ceil(NUMBERS_PER_BUDGET_UNIT));
    }

    /// Each key with the time of its last event, in no particular order.
    pub fn last_events(&self) -> impl Iterator<Item = (&Key, Timestamp)> {
        self.keys.iter().map(|(key, state)| (key, state.time))
    }

    /// The size in budget units: one for each key, or several for a key with large tables.
    pub fn state_size(&self) -> usize {
        self.size
    }

    /// How many arithmetic operations one run of the circuit takes. `None` until the first step.
    pub fn operation_count(&self) -> Option<usize> {
        self.compiled.as_ref().map(|compiled| compiled.network.circuit.operation_count())
    }
}

/// Makes the probability and the values of a step's row from the predicted distribution. `None` if the probability is
/// under `confidence`.
fn make_row(
    model: &Model,
    scope: &Scope<'_>,
    distribution: &[WideFloat],
    event_probability: f64,
    confidence: f64,
) -> Option<(f64, Vec<Value>)> {
    let likelier = |best: usize, other: usize| {
        if distribution[other].to_f64() > distribution[best].to_f64() + TIE_TOLERANCE { other } else { best }
    };
    let state = model.prediction.state.unwrap_or_else(|| (1..distribution.len()).fold(0, likelier));
    let probability = round_probability(event_probability * distribution[state].to_f64());
    if probability < confidence {
        return None;
    }
    let states = &model.variables[model.prediction.variable].states;
    let named =
        states.iter().zip(distribution).map(|(name, weight)| (name.clone(), round_probability(weight.to_f64())));
    // The capacity covers the items, the state, the distribution, and the row's time, which the engine adds.
    let mut values = Vec::with_capacity(model.items.len() + 3);
    values.extend(model.items.iter().map(|item| item.value(scope)));
    values.extend([Value::Text(states[state].clone()), Value::Object(named.collect())]);
    Some((probability, values))
}

impl CompiledModel {
    fn of(model: &Model) -> Self {
        let layout = Layout::of(model);
        Self { network: Network::of(model, &layout), layout }
    }

    /// Updates a key's numbers and the shared counts for one event.
    fn step(
        &mut self,
        model: &Model,
        event: &Scope<'_>,
        event_probability: f64,
        key_numbers: &mut [WideFloat],
        shared_counts: &mut [WideFloat],
    ) {
        self.load_inputs(key_numbers, shared_counts);
        self.observe(model, event);
        self.network.circuit.run();
        let is_evidence_impossible =
            self.network.totals.iter().any(|&total| self.network.circuit.numbers[total].is_zero());
        if is_evidence_impossible {
            self.infer_without_evidence();
        }
        self.learn(event_probability, key_numbers, shared_counts);
        // `PREDICT NEXT` looks one step ahead of the updated belief, without storing that step.
        if model.prediction.is_next {
            self.load_inputs(key_numbers, shared_counts);
            self.infer_without_evidence();
        }
        let predicted = self.network.predicted.clone();
        key_numbers[self.layout.distribution.clone()].copy_from_slice(posterior(&mut self.network, predicted));
    }

    /// Writes the key's belief and the learned tables, which are the normalised counts, into the circuit's inputs.
    fn load_inputs(&mut self, key_numbers: &[WideFloat], shared_counts: &[WideFloat]) {
        let Network { circuit, belief_before, learned, .. } = &mut self.network;
        circuit.numbers[belief_before.clone()].copy_from_slice(&key_numbers[self.layout.belief.clone()]);
        for (learned, ranges) in self.layout.learned.iter().zip(learned) {
            let table = &mut circuit.numbers[ranges.table.clone()];
            let numbers = if learned.is_shared { shared_counts } else { key_numbers };
            table.copy_from_slice(&numbers[learned.counts.clone()]);
            for counts in table.chunks_exact_mut(learned.states) {
                normalise(counts);
            }
        }
    }

    /// Writes the event's evidence into the circuit's inputs.
    fn observe(&mut self, model: &Model, event: &Scope<'_>) {
        let mut used = self.network.evidence.start;
        for variable in &model.variables {
            let Some(observation) = &variable.observation else { continue };
            let weights = &mut self.network.circuit.numbers[next_range(&mut used, variable.states.len())];
            evidence::weigh(variable, &observation.memberships, &observation.value.operand(event), weights);
        }
    }

    fn infer_without_evidence(&mut self) {
        self.network.circuit.numbers[self.network.evidence.clone()].fill(WideFloat::ONE);
        self.network.circuit.run();
    }

    /// Blends the posterior into the belief and the learned counts, weighted by the probability that the event
    /// happened.
    fn learn(&mut self, event_probability: f64, key_numbers: &mut [WideFloat], shared_counts: &mut [WideFloat]) {
        let blend = |old: &mut [WideFloat], old_weight: f64, new: &[WideFloat]| {
            let old_weight = WideFloat::from(old_weight);
            let event_probability = WideFloat::from(event_probability);
            for (old, &new) in old.iter_mut().zip(new) {
                *old = old_weight * *old + event_probability * new;
            }
        };
        let after = self.network.belief_after.clone();
        blend(
            &mut key_numbers[self.layout.belief.clone()],
            1.0 - event_probability,
            posterior(&mut self.network, after),
        );
        for (index, learned) in self.layout.learned.iter().enumerate() {
            let numbers = if learned.is_shared { &mut *shared_counts } else { &mut *key_numbers };
            let counts = &mut numbers[learned.counts.clone()];
            let family = self.network.learned[index].posterior.clone();
            blend(counts, learned.decay, posterior(&mut self.network, family));
        }
    }
}

/// Normalises one of the circuit's outputs in place, and returns it.
#[inline]
fn posterior(network: &mut Network, output: Range<usize>) -> &[WideFloat] {
    let numbers = &mut network.circuit.numbers[output];
    normalise(numbers);
    numbers
}

impl Divisible for Predictor {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        for (key, state) in self.keys.into_entries() {
            let share = &mut *shares[share_of(&key)];
            share.size += state.numbers.len().div_ceil(NUMBERS_PER_BUDGET_UNIT);
            share.keys.adopt(&key, state);
        }
        // A model with shared counts lives in one cell, so it has one share.
        shares[0].shared_counts = self.shared_counts;
    }
}
