//! Makes a model's rows from the distributions that a circuit has just computed.

use surmise_event::{Event, Key, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_prob::round_probability;

use crate::evidence::LeftOut;
use crate::means::Means;
use crate::network::Network;
use crate::predictor::ModelContext;

/// States whose probabilities differ by less than this are tied, since rounding alone may cause such a difference. The
/// earlier state wins a tie.
const TIE_TOLERANCE: f64 = 1e-12;

/// A row names at most this many of the values that its step left out.
const MAX_LEFT_OUT: usize = 20;

/// One row of a model.
#[derive(Debug)]
pub struct ModelRow<'a> {
    pub key: &'a Key,
    pub time: Timestamp,
    pub probability: f64,
    pub data: Vec<Value>,
    /// The values that the row's step did without.
    pub left_out: &'a [LeftOut],
}

/// Where the rows of one step go.
pub(crate) struct Rows<'a> {
    pub(crate) context: &'a ModelContext<'a>,
    pub(crate) key: &'a Key,
    pub(crate) time: Timestamp,
    /// The probability that the step's event happened.
    pub(crate) probability: f64,
    pub(crate) sink: &'a mut dyn FnMut(ModelRow<'_>),
}

impl Rows<'_> {
    /// Gives the row for the network's targets, if it reaches the confidence. It selects from `event`. `at` is the time
    /// of its step, if that is an earlier one.
    #[inline]
    pub(crate) fn emit(
        &mut self,
        network: &mut Network,
        event: &Event,
        means: &[Means],
        at: Option<Timestamp>,
        left_out: &[LeftOut],
    ) {
        let ModelContext { model, constants, confidence } = *self.context;
        let prediction = &model.prediction;
        let distribution = network.posterior(network.targets[0].clone());
        let likelier = |best: usize, other: usize| {
            if distribution[other].to_f64() > distribution[best].to_f64() + TIE_TOLERANCE { other } else { best }
        };
        let state = prediction.state.unwrap_or_else(|| (1..distribution.len()).fold(0, likelier));
        let chance = if prediction.is_of_values { 1.0 } else { distribution[state].to_f64() };
        let probability = round_probability(self.probability * chance);
        if probability < confidence {
            return;
        }
        // The capacity covers `at`, the prediction's columns, and the row's time, which the engine adds.
        let mut data = Vec::with_capacity(model.items.len() + prediction.variables.len() + 3);
        let scope = Scope::of(event, constants);
        data.extend(model.items.iter().map(|item| item.value(&scope)));
        data.extend(at.map(Value::Timestamp));
        if prediction.is_of_values {
            data.extend(prediction.variables.iter().enumerate().map(|(index, &variable)| {
                let distribution = network.posterior(network.targets[index].clone());
                means.get(index).map_or(Value::Null, |means| means.expected(&model.variables[variable], distribution))
            }));
        } else {
            let states = &model.target().states;
            let named =
                states.iter().zip(distribution).map(|(name, it)| (name.clone(), round_probability(it.to_f64())));
            data.extend([Value::Text(states[state].clone()), Value::Object(named.collect())]);
        }
        let left_out = &left_out[..left_out.len().min(MAX_LEFT_OUT)];
        (self.sink)(ModelRow { key: self.key, time: self.time, probability, data, left_out });
    }

    /// As `emit`, for a member. `left_out` is sorted by member, and the row has the outer ones and its own.
    pub(crate) fn emit_for_member(
        &mut self,
        network: &mut Network,
        event: &Event,
        means: &[Means],
        at: Option<Timestamp>,
        left_out: &[LeftOut],
    ) {
        let member = self.context.model.each.as_ref().map_or(&Value::Null, |each| &event.values()[each.column]);
        let (outer, inner) = left_out.split_at(left_out.partition_point(|it| it.member.is_null()));
        let first = inner.partition_point(|it| it.member.compare(member).is_some_and(|order| order.is_lt()));
        let own = inner[first..].iter().take_while(|it| it.member == *member);
        self.emit(network, event, means, at, &Vec::from_iter(outer.iter().chain(own).cloned()));
    }
}
