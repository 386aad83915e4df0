//! What one model remembers, and its step: weigh the evidence, infer, learn, predict.

use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Key, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Model;
use surmise_prob::reported;

use crate::layout::{Layout, take};
use crate::network::Network;
use crate::wide::{Wide, normalise};
use crate::{evidence, tables};

/// So many numbers take about the memory of one partial match, which is the unit of a budget.
const NUMBERS_IN_A_UNIT: usize = 16;
/// States whose chances are nearer than this tie, since rounding alone may part them.
const TIE: f64 = 1e-12;

/// The statement that the model belongs to.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub model: &'a Model,
    pub constants: &'a [Value],
    pub confidence: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Keyed {
    pub(crate) numbers: Box<[Wide]>,
    pub(crate) steps: u64,
    pub(crate) time: Timestamp,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Predictor {
    pub(crate) keys: HashMap<Key, Keyed>,
    /// Empty until the first step.
    pub(crate) shared: Vec<Wide>,
    held: usize,
    #[serde(skip)]
    stepper: Option<Box<Stepper>>,
}

/// What is compiled from the model, and space to work in.
#[derive(Debug)]
struct Stepper {
    layout: Layout,
    network: Network,
}

impl Predictor {
    /// Takes an event that happened with this chance. Returns the row's probability and data, if it has a row.
    pub fn step(
        &mut self,
        context: &Context<'_>,
        key: &Key,
        (time, event): (Timestamp, &[Value]),
        chance: f64,
    ) -> Option<(f64, Vec<Value>)> {
        let Context { model, constants, confidence } = *context;
        let stepper = self.stepper.get_or_insert_with(|| Box::new(Stepper::of(model)));
        self.shared.resize(stepper.layout.shared_numbers, Wide::ONE);
        let keyed = match self.keys.get_mut(key) {
            Some(keyed) => keyed,
            None => {
                let mut numbers = tables::initial_belief(model);
                numbers.resize(stepper.layout.own_numbers, Wide::ONE);
                self.held += numbers.len().div_ceil(NUMBERS_IN_A_UNIT);
                self.keys.entry(key.clone()).or_insert(Keyed { numbers: numbers.into(), steps: 0, time })
            }
        };
        (keyed.steps, keyed.time) = (keyed.steps + 1, time);
        let scope = Scope::over(event, constants);
        stepper.step(model, &scope, chance, &mut keyed.numbers, &mut self.shared);
        row(model, &scope, &keyed.numbers[stepper.layout.distribution.clone()], chance, confidence)
    }

    /// Keys. One with large tables counts as several.
    pub fn held(&self) -> usize {
        self.held
    }

    /// How many sums and products a step takes, once one has been taken.
    pub fn operations(&self) -> Option<usize> {
        self.stepper.as_ref().map(|stepper| stepper.network.circuit.operations())
    }
}

fn row(
    model: &Model,
    scope: &Scope<'_>,
    distribution: &[Wide],
    chance: f64,
    confidence: f64,
) -> Option<(f64, Vec<Value>)> {
    let likelier = |best: usize, own: usize| {
        if distribution[own].narrow() > distribution[best].narrow() + TIE { own } else { best }
    };
    let state = model.prediction.state.unwrap_or_else(|| (1..distribution.len()).fold(0, likelier));
    let probability = reported(chance * distribution[state].narrow());
    if probability < confidence {
        return None;
    }
    let states = &model.variables[model.prediction.variable].states;
    let named = states.iter().zip(distribution).map(|(name, chance)| (name.clone(), reported(chance.narrow())));
    // One more, for the row's time.
    let mut data = Vec::with_capacity(model.items.len() + 3);
    data.extend(model.items.iter().map(|item| item.value(scope)));
    data.extend([Value::Text(states[state].clone()), Value::Object(named.collect())]);
    Some((probability, data))
}

impl Stepper {
    fn of(model: &Model) -> Self {
        let layout = Layout::of(model);
        Self { network: Network::of(model, &layout), layout }
    }

    fn step(&mut self, model: &Model, event: &Scope<'_>, chance: f64, own: &mut [Wide], shared: &mut [Wide]) {
        self.recall(own, shared);
        self.observe(model, event);
        self.network.circuit.run();
        if self.network.totals.iter().any(|&total| self.network.circuit.numbers[total].is_zero()) {
            self.infer_without_evidence();
        }
        self.learn(chance, own, shared);
        if model.prediction.is_next {
            self.recall(own, shared);
            self.infer_without_evidence();
        }
        let predicted = self.network.predicted.clone();
        own[self.layout.distribution.clone()].copy_from_slice(posterior(&mut self.network, predicted));
    }

    /// Gives the circuit the key's belief and its learned tables.
    fn recall(&mut self, own: &[Wide], shared: &[Wide]) {
        let Network { circuit, belief_before, learned, .. } = &mut self.network;
        circuit.numbers[belief_before.clone()].copy_from_slice(&own[self.layout.belief.clone()]);
        for (learned, [table, _]) in self.layout.learned.iter().zip(learned) {
            let table = &mut circuit.numbers[table.clone()];
            table.copy_from_slice(&if learned.is_shared { shared } else { own }[learned.counts.clone()]);
            table.chunks_exact_mut(learned.states).for_each(normalise);
        }
    }

    fn observe(&mut self, model: &Model, event: &Scope<'_>) {
        let mut used = self.network.evidence.start;
        for variable in &model.variables {
            let Some(observation) = &variable.observation else { continue };
            let weights = &mut self.network.circuit.numbers[take(&mut used, variable.states.len())];
            evidence::weigh(variable, &observation.memberships, &observation.value.operand(event), weights);
        }
    }

    fn infer_without_evidence(&mut self) {
        self.network.circuit.numbers[self.network.evidence.clone()].fill(Wide::ONE);
        self.network.circuit.run();
    }

    /// Moves the belief and the counts towards the posterior, as far as the event is certain.
    fn learn(&mut self, chance: f64, own: &mut [Wide], shared: &mut [Wide]) {
        let blend = |old: &mut [Wide], kept: f64, new: &[Wide]| {
            let (kept, chance) = (Wide::from(kept), Wide::from(chance));
            old.iter_mut().zip(new).for_each(|(old, &new)| *old = kept * *old + chance * new);
        };
        let after = self.network.belief_after.clone();
        blend(&mut own[self.layout.belief.clone()], 1.0 - chance, posterior(&mut self.network, after));
        for (place, learned) in self.layout.learned.iter().enumerate() {
            let counts = &mut if learned.is_shared { &mut *shared } else { &mut *own }[learned.counts.clone()];
            let family = self.network.learned[place][1].clone();
            blend(counts, learned.kept, posterior(&mut self.network, family));
        }
    }
}

#[inline]
fn posterior(network: &mut Network, answer: Range<usize>) -> &[Wide] {
    let numbers = &mut network.circuit.numbers[answer];
    normalise(numbers);
    numbers
}
