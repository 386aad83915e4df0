//! The mean value of each of a variable's states, from which `VALUE OF` makes a number of a distribution.

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Value};
use surmise_lang::plan::{Number, Variable};

use crate::wide_float::WideFloat;

/// What one key or member has seen of one variable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Means {
    /// The latest value that was evidence.
    latest: Option<f64>,
    /// For each state, the weight of its values and their mean.
    by_state: Vec<(WideFloat, f64)>,
}

impl Means {
    /// Takes a value that was evidence, with the step's posterior and the probability of its event.
    pub(crate) fn add(&mut self, value: f64, posterior: &[WideFloat], event_probability: f64) {
        self.latest = Some(value);
        self.by_state.resize(posterior.len(), (WideFloat::ZERO, 0.0));
        for ((weight, mean), &chance) in self.by_state.iter_mut().zip(posterior) {
            let added = chance * event_probability.into();
            *weight = *weight + added;
            // The difference of two large values could overflow, which their weighted sum cannot.
            let share = (added / *weight).to_f64();
            *mean = *mean * (1.0 - share) + value * share;
        }
    }

    /// The expected value under a distribution. It is null before any value.
    pub(crate) fn expected(&self, variable: &Variable, distribution: &[WideFloat]) -> Value {
        let Some((latest, observation)) = self.latest.zip(variable.observation.as_ref()) else { return Value::Null };
        let mean =
            |(&(weight, mean), &[_, Number(top_start), Number(top_end), _]): (&(WideFloat, f64), &[Number; 4])| {
                if weight.is_zero() { latest.max(top_start).min(top_end) } else { mean }
            };
        let means = self.by_state.iter().zip(&observation.memberships).map(mean);
        let expected = means.zip(distribution).map(|(mean, chance)| mean * chance.to_f64()).sum();
        match observation.is_duration {
            true => Duration::from_fractional_micros(expected).map_or(Value::Null, Value::Duration),
            false => Value::float(expected),
        }
    }
}
