//! Probabilistic similarity regions: how far two measurements can move, each on its own, with no change of a
//! constraint's verdict. The edge controller makes filters of them. A **spread** is the standard deviation or width of
//! a measurement's noise.
//!
//! Whatever the spreads, the probability falls as the difference of the values moves away from the middle of the
//! bounds. So a region is a box of spreads, and the furthest difference at which the verdict is proved for all of that
//! box. The searches keep only what is proved, so a region is never too large.

use crate::constraint::{Measurement, RangeConstraint};

/// A safety margin for rounding: absolute for a probability, and relative to its terms for a difference.
const MARGIN: f64 = 1e-9;
/// How many times one proof may split a box of spreads in two.
const MAX_SPLITS: u32 = 24;
/// The steps of bisection for the boundary of a region's values.
const FINE_STEPS: u32 = 24;
/// The steps of bisection for the size of a box of spreads, which need only be roughly right.
const COARSE_STEPS: u32 = 6;

/// One object's part of a similarity region: the closed intervals that its value and its spread may lie in. Their ends
/// may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObjectRegion {
    pub value: [f64; 2],
    pub spread: [f64; 2],
}

impl ObjectRegion {
    /// Whether the measurement's value is inside, and whether its spread is.
    pub(crate) fn contains(&self, measurement: Measurement) -> [bool; 2] {
        [(self.value, measurement.value), (self.spread, measurement.spread)]
            .map(|([low, high], at)| low <= at && at <= high)
    }
}

/// The relative shares of the available room that one object's value and spread get. A quantity that never changes has
/// the weight 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct RegionWeights {
    pub value: f64,
    pub spread: f64,
}

/// The min and the max spread of each of the two objects.
type SpreadBox = [[f64; 2]; 2];

/// Proves that a constraint keeps its current verdict when the difference moves and the spreads change.
struct VerdictProver {
    constraint: RangeConstraint,
    /// The current verdict.
    is_satisfied: bool,
    /// The current difference of the two values.
    difference: f64,
    /// The middle of the constraint's bounds, where its probability is greatest.
    middle: f64,
}

impl VerdictProver {
    /// The difference after it moves by `distance` towards a change of verdict. That is away from the middle for a
    /// satisfied constraint. For a violated one it is towards the middle, and no further than that.
    fn moved_difference(&self, distance: f64) -> f64 {
        let outwards = if self.difference < self.middle { -1.0 } else { 1.0 };
        if self.is_satisfied {
            self.difference + outwards * distance
        } else if distance >= (self.difference - self.middle).abs() {
            self.middle
        } else {
            self.difference - outwards * distance
        }
    }

    /// Whether the verdict is proved to stay the same after a move of `distance`, for every pair of spreads in the box.
    fn is_proved(&self, distance: f64, spreads: SpreadBox) -> bool {
        let mut splits_left = MAX_SPLITS;
        self.prove(self.moved_difference(distance), spreads, &mut splits_left)
    }

    /// Proves the verdict at this difference for a box of spreads, by branch and bound. If the bound on the probability
    /// over the whole box is too loose, the box is split, and each half is proved.
    fn prove(&self, difference: f64, spreads: SpreadBox, splits_left: &mut u32) -> bool {
        let [min, max] = [0, 1].map(|end| spreads.map(|ends| ends[end]));
        let keeps_verdict = |probability: f64| {
            if self.is_satisfied {
                probability >= 1.0 || probability - MARGIN >= self.constraint.confidence
            } else {
                probability <= 0.0 || probability + MARGIN < self.constraint.confidence
            }
        };
        let (lowering, raising) = if self.is_satisfied { (max, min) } else { (min, max) };
        if keeps_verdict(self.constraint.probability(difference, lowering, raising)) {
            return true;
        }
        // No split can help if the verdict really changes at a corner.
        let holds_at = |corner| keeps_verdict(self.constraint.probability(difference, corner, corner));
        if *splits_left == 0 || !holds_at(min) || !holds_at(max) {
            return false;
        }
        *splits_left -= 1;
        // Split the spreads of the object whose interval is wider.
        let side = usize::from(max[1] - min[1] > max[0] - min[0]);
        let split_at = match max[side] {
            f64::INFINITY => 2.0 * min[side] + (difference - self.middle).abs(),
            max => min[side].midpoint(max),
        };
        [0, 1].into_iter().all(|end| {
            let mut half = spreads;
            half[side][end] = split_at;
            self.prove(difference, half, splits_left)
        })
    }

    /// Chooses the box of spreads. It first grows around the current spreads, by their weights' share of the room. Then
    /// each end is opened to 0 or infinity where that takes no room from the values. `scale` is a first guess of the
    /// room.
    fn choose_spreads(&self, measurements: [Measurement; 2], weights: [RegionWeights; 2], scale: f64) -> SpreadBox {
        let grown = |room: f64| {
            [0, 1].map(|side| {
                let spread = measurements[side].spread;
                let room = room * weights[side].spread;
                [(spread - room).max(0.0), spread + room]
            })
        };
        if weights.iter().all(|weights| weights.spread == 0.0) {
            return grown(0.0);
        }
        let value_weight = weights[0].value + weights[1].value;
        let room = max_distance(scale, COARSE_STEPS, |room| self.is_proved(room * value_weight, grown(room)));
        let mut spreads = grown(room);
        for (end, limit) in [(0, 0.0), (1, f64::INFINITY)] {
            for side in (0..2).filter(|&side| weights[side].spread > 0.0) {
                let mut wider = spreads;
                wider[side][end] = limit;
                if self.is_proved(room * value_weight, wider) {
                    spreads = wider;
                }
            }
        }
        spreads
    }
}

/// Roughly the greatest distance at which `holds` is true, or 0 if none is found. It brackets the distance in factors
/// of 4 from the guess `scale`, and then bisects `steps` times.
fn max_distance(scale: f64, steps: u32, holds: impl Fn(f64) -> bool) -> f64 {
    const MAX_BRACKET_STEPS: usize = 16;
    let mut good = 0.0;
    let mut bad = f64::INFINITY;
    let mut guess = scale;
    for _ in 0..MAX_BRACKET_STEPS {
        if holds(guess) {
            good = guess;
            guess *= 4.0;
        } else {
            bad = guess;
            guess /= 4.0;
        }
        if good > 0.0 && bad < f64::INFINITY {
            for _ in 0..steps {
                let middle = good.midpoint(bad);
                if holds(middle) {
                    good = middle;
                } else {
                    bad = middle;
                }
            }
            break;
        }
    }
    good
}

/// A region around each of the two measurements, such that any point of the first and any point of the second give the
/// current verdict. `None` if the measurements are too near to a change of verdict.
pub fn similarity_regions(
    constraint: RangeConstraint,
    measurements: [Measurement; 2],
    weights: [RegionWeights; 2],
) -> Option<[ObjectRegion; 2]> {
    let difference = measurements[0].value - measurements[1].value;
    let middle = constraint.low.midpoint(constraint.high);
    let prover = VerdictProver {
        constraint,
        is_satisfied: constraint.satisfaction(measurements) >= constraint.confidence,
        difference,
        middle,
    };
    let off_middle = (difference - middle).abs();
    let scale = off_middle + (constraint.high - constraint.low) + measurements[0].spread + measurements[1].spread;
    let spreads = prover.choose_spreads(measurements, weights, scale / 4.0);
    if !scale.is_finite() || !prover.is_proved(0.0, spreads) {
        return None;
    }
    let slack = MARGIN * (scale + middle.abs() + measurements[0].value.abs() + measurements[1].value.abs());
    // How far the difference can move towards a change of verdict.
    let can_never_be_satisfied = !prover.is_satisfied && prover.is_proved(f64::INFINITY, spreads);
    let room = if can_never_be_satisfied {
        f64::INFINITY
    } else {
        max_distance(scale / 4.0, FINE_STEPS, |distance| prover.is_proved(distance, spreads)) - slack
    };
    // How far the difference may move towards the middle, and away from it.
    let [inwards, outwards] = if prover.is_satisfied { [2.0 * off_middle + room, room] } else { [room, f64::INFINITY] };
    let [down, up] = if difference < middle { [outwards, inwards] } else { [inwards, outwards] };
    let region = |side: usize, [down, up]: [f64; 2]| {
        let share = weights[side].value / (weights[0].value + weights[1].value);
        let reach = |room: f64| if share > 0.0 { share * room } else { 0.0 };
        ObjectRegion {
            value: [measurements[side].value - reach(down), measurements[side].value + reach(up)],
            spread: spreads[side],
        }
    };
    // The second value is subtracted, so its directions are swapped.
    (room >= 0.0).then(|| [region(0, [down, up]), region(1, [up, down])])
}
