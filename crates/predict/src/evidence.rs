//! How much an observed value speaks for each state.

use surmise_event::{Value, same_name};
use surmise_lang::plan::{Number, Variable};

use crate::wide::Wide;

/// With no evidence, every state weighs 1.
#[inline]
pub(crate) fn weigh(variable: &Variable, memberships: &[[Number; 4]], value: &Value, weights: &mut [Wide]) {
    let mut is_evidence = false;
    let mut set = |weight: &mut Wide, to: f64| {
        *weight = to.into();
        is_evidence |= to > 0.0;
    };
    if let Value::Text(text) = value {
        weights.iter_mut().zip(&variable.states).for_each(|(weight, state)| set(weight, same_name(state, text).into()));
    } else if let Some(number) = value.position() {
        weights.iter_mut().zip(memberships).for_each(|(weight, corners)| set(weight, membership(corners, number)));
    }
    if !is_evidence {
        weights.fill(Wide::ONE);
    }
}

#[inline]
fn membership(corners: &[Number; 4], number: f64) -> f64 {
    let [start, top_start, top_end, end] = corners.map(|corner| corner.0);
    // Halves, because the distance between two floats may not be one.
    let climbed = |foot: f64, top: f64| (number / 2.0 - foot / 2.0) / (top / 2.0 - foot / 2.0).abs();
    // With no branch, which would be taken at random. On a vertical edge, `min` passes over the 0 / 0.
    let height = climbed(start, top_start).min(1.0).min(-climbed(end, top_end));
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
