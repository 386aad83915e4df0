//! Turns an observed value into evidence: a weight for each state of a model's variable. A text selects the state of
//! that name. A number gives each state its membership in the state's fuzzy set, which is a trapezoid.

use serde::{Deserialize, Serialize};
use surmise_event::{Value, same_name};
use surmise_lang::plan::{Number, Variable};

use crate::wide_float::WideFloat;

/// Why a step did without a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Omission {
    /// The value names no state, or lies in no state's shape.
    Unknown,
    /// The step's values cannot occur together under the model, so all of them were dropped.
    Impossible,
}

impl Omission {
    pub const ALL: [Self; 2] = [Self::Unknown, Self::Impossible];

    pub fn label(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Impossible => "impossible",
        }
    }
}

/// A value that was left out of a step's evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    /// The variable's index in the model.
    pub variable: usize,
    /// It is null for an outer variable.
    pub member: Value,
    pub value: Value,
    pub cause: Omission,
}

/// Writes the weight of each state into `weights`, and returns whether the value is evidence. One that is null or fits
/// no state is not, and gives every state the weight 1.
#[inline]
pub(crate) fn weigh(variable: &Variable, value: &Value, weights: &mut [WideFloat]) -> bool {
    let memberships = variable.observation.as_ref().map_or(&[][..], |observation| &observation.memberships);
    let mut is_evidence = false;
    let mut set = |weight: &mut WideFloat, to: f64| {
        *weight = to.into();
        is_evidence |= to > 0.0;
    };
    if let Value::Text(text) = value {
        let named = state_named(variable, text);
        for (state, weight) in weights.iter_mut().enumerate() {
            set(weight, (named == Some(state)).into());
        }
    } else if let Some(number) = value.as_f64() {
        for (weight, corners) in weights.iter_mut().zip(memberships) {
            set(weight, membership(corners, number));
        }
    }
    if !is_evidence {
        weights.fill(WideFloat::ONE);
    }
    is_evidence
}

/// A text is usually spelt as its state is, which is much quicker to test.
#[inline]
fn state_named(variable: &Variable, text: &str) -> Option<usize> {
    let states = || variable.states.iter();
    states().position(|state| state == text).or_else(|| states().position(|state| same_name(state, text)))
}

/// The state that a value fits best, which is the first of those that it fits equally. `None` if it is no evidence.
pub fn state_of(variable: &Variable, value: &Value) -> Option<usize> {
    if let Value::Text(text) = value {
        return state_named(variable, text);
    }
    let (number, shapes) = value.as_f64().zip(variable.observation.as_ref())?;
    let heights = shapes.memberships.iter().map(|corners| membership(corners, number)).enumerate();
    heights.rev().filter(|(_, height)| *height > 0.0).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(state, _)| state)
}

/// The height, from 0 to 1, of the trapezoid with these corners at `number`.
#[inline]
fn membership(corners: &[Number; 4], number: f64) -> f64 {
    let [start, top_start, top_end, end] = corners.map(|corner| corner.0);
    // The numbers are halved first, because the difference of two large floats can overflow.
    let ramp = |foot: f64, top: f64| (number / 2.0 - foot / 2.0) / (top / 2.0 - foot / 2.0).abs();
    // `min` avoids a branch that could not be predicted. It also ignores the NaN that a vertical side gives.
    let height = ramp(start, top_start).min(1.0).min(-ramp(end, top_end));
    if height > 0.0 { height } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vertical_edge_is_inside_and_a_foot_is_not() {
        let at = |corners: [f64; 4], numbers: [f64; 5]| numbers.map(|number| membership(&corners.map(Number), number));
        assert_eq!(at([0.0, 0.0, 1.0, 3.0], [-0.1, 0.0, 1.0, 2.5, 3.0]), [0.0, 1.0, 1.0, 0.25, 0.0]);
        assert_eq!(at([0.0, 2.0, 2.0, 2.0], [0.0, 0.5, 2.0, 2.1, 9.0]), [0.0, 0.25, 1.0, 0.0, 0.0]);
        assert_eq!(at([f64::MIN, f64::MAX, f64::MAX, f64::MAX], [0.0; 5]), [0.5; 5]);
    }
}
