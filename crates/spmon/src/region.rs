//! Probabilistic similarity regions: how far two measures can move, each on its own, with no change of verdict.
//!
//! Whatever the spreads, the chance falls as the difference of the values leaves the middle of the bounds. So a
//! region is a box of spreads, and the furthest difference at which the verdict is proved for all of that box. The
//! searches keep only what is proved, so every bound errs inwards.

use crate::chance::{Measure, Test};

/// Covers the rounding of a chance, and of a difference in proportion to its terms.
const MARGIN: f64 = 1e-9;
/// How often one proof may halve a box of spreads.
const MOST_SPLITS: u32 = 24;
/// For the edge of a region, and for the size of a box of spreads, which need only be about right.
const FINE_STEPS: u32 = 24;
const COARSE_STEPS: u32 = 6;

/// The closed intervals that one object's measure may lie in. Their ends may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Patch {
    pub value: [f64; 2],
    pub spread: [f64; 2],
}

impl Patch {
    /// Whether the measure's value, and its spread, are inside.
    pub(crate) fn holds(&self, measure: Measure) -> [bool; 2] {
        [(self.value, measure.value), (self.spread, measure.spread)].map(|([low, high], at)| low <= at && at <= high)
    }
}

/// The shares of the room that one object's value and spread get. What never changes needs none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weights {
    pub value: f64,
    pub spread: f64,
}

/// The least and the greatest spread of each object.
type Spreads = [[f64; 2]; 2];

/// The verdict that is to be kept, at distances from where the difference is now towards where it would change.
struct Claim {
    test: Test,
    is_satisfied: bool,
    difference: f64,
    middle: f64,
}

impl Claim {
    fn moved(&self, distance: f64) -> f64 {
        let outwards = if self.difference < self.middle { -1.0 } else { 1.0 };
        match self.is_satisfied {
            true => self.difference + outwards * distance,
            false if distance >= (self.difference - self.middle).abs() => self.middle,
            false => self.difference - outwards * distance,
        }
    }

    fn is_proved(&self, distance: f64, spreads: Spreads) -> bool {
        self.prove(self.moved(distance), spreads, &mut { MOST_SPLITS })
    }

    fn prove(&self, difference: f64, spreads: Spreads, splits: &mut u32) -> bool {
        let [least, most] = [0, 1].map(|end| spreads.map(|ends| ends[end]));
        let keeps = |chance: f64| match self.is_satisfied {
            true => chance >= 1.0 || chance - MARGIN >= self.test.confidence,
            false => chance <= 0.0 || chance + MARGIN < self.test.confidence,
        };
        let (lowering, raising) = if self.is_satisfied { (most, least) } else { (least, most) };
        if keeps(self.test.chance(difference, lowering, raising)) {
            return true;
        }
        if *splits == 0 || ![least, most].into_iter().all(|corner| keeps(self.test.chance(difference, corner, corner)))
        {
            return false;
        }
        *splits -= 1;
        let side = usize::from(most[1] - least[1] > most[0] - least[0]);
        let cut = match most[side] {
            f64::INFINITY => 2.0 * least[side] + (difference - self.middle).abs(),
            most => least[side].midpoint(most),
        };
        [0, 1].into_iter().all(|end| {
            let mut half = spreads;
            half[side][end] = cut;
            self.prove(difference, half, splits)
        })
    }

    /// Gives the spreads their shares of the room, and then whatever costs the values nothing.
    fn spreads(&self, measures: [Measure; 2], weights: [Weights; 2], scale: f64) -> Spreads {
        let grown = |room: f64| {
            [0, 1].map(|side| {
                let (spread, room) = (measures[side].spread, room * weights[side].spread);
                [(spread - room).max(0.0), spread + room]
            })
        };
        if weights.iter().all(|weights| weights.spread == 0.0) {
            return grown(0.0);
        }
        let for_values = weights[0].value + weights[1].value;
        let room = furthest(scale, COARSE_STEPS, |room| self.is_proved(room * for_values, grown(room)));
        let mut spreads = grown(room);
        for (end, limit) in [(0, 0.0), (1, f64::INFINITY)] {
            for side in (0..2).filter(|&side| weights[side].spread > 0.0) {
                let mut wider = spreads;
                wider[side][end] = limit;
                spreads = if self.is_proved(room * for_values, wider) { wider } else { spreads };
            }
        }
        spreads
    }
}

/// A distance that is found to hold, or else 0, and about the greatest such. `scale` is a first guess.
fn furthest(scale: f64, steps: u32, holds: impl Fn(f64) -> bool) -> f64 {
    const MOST_LEAPS: usize = 16;
    let (mut good, mut bad) = (0.0, f64::INFINITY);
    let mut guess = scale;
    for _ in 0..MOST_LEAPS {
        (good, bad, guess) = if holds(guess) { (guess, bad, guess * 4.0) } else { (good, guess, guess / 4.0) };
        if good > 0.0 && bad < f64::INFINITY {
            for _ in 0..steps {
                let middle = good.midpoint(bad);
                *if holds(middle) { &mut good } else { &mut bad } = middle;
            }
            break;
        }
    }
    good
}

/// A patch around each measure, such that any two points of them have the present verdict.
/// `None` if the measures are too near to where it changes.
pub fn similar(test: Test, measures: [Measure; 2], weights: [Weights; 2]) -> Option<[Patch; 2]> {
    let (difference, middle) = (measures[0].value - measures[1].value, test.low.midpoint(test.high));
    let claim = Claim { test, is_satisfied: test.satisfaction(measures) >= test.confidence, difference, middle };
    let off_middle = (difference - middle).abs();
    let scale = off_middle + (test.high - test.low) + measures[0].spread + measures[1].spread;
    let spreads = claim.spreads(measures, weights, scale / 4.0);
    if !scale.is_finite() || !claim.is_proved(0.0, spreads) {
        return None;
    }
    let slack = MARGIN * (scale + middle.abs() + measures[0].value.abs() + measures[1].value.abs());
    let room = match !claim.is_satisfied && claim.is_proved(f64::INFINITY, spreads) {
        true => f64::INFINITY,
        false => furthest(scale / 4.0, FINE_STEPS, |distance| claim.is_proved(distance, spreads)) - slack,
    };
    // How far the difference may move towards the middle, and away from it.
    let [inwards, outwards] = if claim.is_satisfied { [2.0 * off_middle + room, room] } else { [room, f64::INFINITY] };
    let [down, up] = if difference < middle { [outwards, inwards] } else { [inwards, outwards] };
    let patch = |side: usize, [down, up]: [f64; 2]| {
        let share = weights[side].value / (weights[0].value + weights[1].value);
        let reach = |room: f64| if share > 0.0 { share * room } else { 0.0 };
        Patch { value: [measures[side].value - reach(down), measures[side].value + reach(up)], spread: spreads[side] }
    };
    (room >= 0.0).then(|| [patch(0, [down, up]), patch(1, [up, down])])
}
