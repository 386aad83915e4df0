//! The delays that an event may have before it is seen, and the latest that it can then be detected.

use statrs::function::erf::erfc_inv;

use super::histogram::MOST_BUCKETS;
use super::search::{highest, highest_in_pieces};
use super::shape::Shape;

/// A prime, so that steps of this length visit all of a list.
const STRIDE: usize = 619;
/// About how many the search for the most favourable one takes.
const SPREADS_TRIED: u64 = 100;

/// A kind of delay whose spread each event may give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalable {
    /// Its mean is `kappa` deviations.
    Gaussian { kappa: f64 },
    /// It ends at `tau` widths.
    Uniform { tau: f64 },
}

impl Scalable {
    /// With this deviation or width.
    pub fn at(self, spread: i64) -> Shape {
        let spread = spread as f64;
        match self {
            _ if spread == 0.0 => Shape::Exact(0.0),
            Self::Gaussian { kappa } => Shape::Gaussian { mean: kappa * spread, sd: spread },
            Self::Uniform { tau } => {
                // An edge that should be whole must be so, or a detection on it would fall to either side.
                let to =
                    Some(tau * spread).filter(|to| (to - to.round()).abs() > 1e-6).unwrap_or((tau * spread).round());
                Shape::Uniform { from: to - spread, to }
            }
        }
    }

    /// The spread at which `chance` is greatest. That compares this delay with `other` and `shift`.
    fn likeliest(
        self,
        spreads: [i64; 2],
        hint: i64,
        (other, shift): (&Shape, i64),
        chance: impl Fn(Shape) -> f64,
    ) -> i64 {
        let height = |spread| chance(self.at(spread));
        match (self, other) {
            // The chance has a joint wherever an end of this delay meets a knot.
            (Self::Uniform { tau }, Shape::Uniform { .. } | Shape::Histogram(_)) => other.with_knots(|knots| {
                let meetings = knots.iter().flat_map(|knot| [tau, tau - 1.0].map(|end| (knot.at + shift as f64) / end));
                highest_in_pieces(spreads, meetings.filter(|spread| spread.is_finite()), height)
            }),
            _ => highest(spreads, hint, height),
        }
    }

    /// Whether a greater spread only ever makes it longer.
    fn only_grows(self) -> bool {
        self == Self::Uniform { tau: 1.0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Family {
    Fixed(Shape),
    /// With any spread between these two.
    Scaled(Scalable, [i64; 2]),
    /// Any delay at all that lies between these two.
    Bounded([i64; 2]),
}

/// The least and the greatest violation time that the events of a family can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ViolationWindow {
    pub least: i64,
    pub most: i64,
}

impl ViolationWindow {
    #[must_use]
    pub fn plus(self, length: i64) -> Self {
        Self { least: self.least.saturating_add(length), most: self.most.saturating_add(length) }
    }
}

impl Shape {
    /// The longest gap at which an event with some delay of these families can still be detected, and have occurred
    /// no later than this one with that confidence. There is at least one family.
    pub fn violation_time(&self, missing: &[Family], confidence: f64) -> i64 {
        // A family that beats the best so far costs a search, so a list that ascends is not taken in its order.
        let stride = if missing.len().is_multiple_of(STRIDE) { 1 } else { STRIDE };
        let families = (0..missing.len()).map(|index| &missing[index * stride % missing.len()]);
        families.fold(i64::MIN, |best, family| match *family {
            Family::Fixed(ref shape) => self.outdo(best, shape, confidence),
            Family::Bounded([_, longest]) => self.outdo(best, &Self::Exact(longest as f64), confidence),
            Family::Scaled(kind, spreads) => self.outdo_at_any_spread(best, kind, spreads, confidence),
        })
    }

    fn outdo(&self, best: i64, other: &Self, confidence: f64) -> i64 {
        match best == i64::MIN || self.holds(other, best + 1, confidence) {
            true => self.longest_gap(other, confidence).max(best),
            false => best,
        }
    }

    fn outdo_at_any_spread(
        &self,
        best: i64,
        kind: Scalable,
        spreads @ [least, most]: [i64; 2],
        confidence: f64,
    ) -> i64 {
        let outdo = |best, spread| self.outdo(best, &kind.at(spread), confidence);
        let widest = outdo(best, most);
        let mut best = outdo(widest, least);
        match (self, kind) {
            (Self::Exact(_), _) => best,
            _ if kind.only_grows() => best,
            // The gap is kappa s − z √(sd² + s²) and a constant, which has a peak only if z is over kappa.
            (Self::Gaussian { sd, .. }, Scalable::Gaussian { kappa }) if confidence < 1.0 => {
                let z = -std::f64::consts::SQRT_2 * erfc_inv(2.0 * confidence);
                let peak = if z > kappa { sd * kappa / (z * z - kappa * kappa).sqrt() } else { 0.0 };
                [peak.floor(), peak.ceil()]
                    .into_iter()
                    .fold(best, |best, peak| outdo(best, (peak as i64).clamp(least, most)))
            }
            // Each round moves to the spread that is likeliest to hold just past the best, until none does.
            _ => {
                let mut spread = if best == widest { most } else { least };
                loop {
                    spread = kind.likeliest(spreads, spread, (self, best + 1), |missing| self.ge(&missing, best + 1));
                    match outdo(best, spread) {
                        better if better > best => best = better,
                        _ => return best,
                    }
                }
            }
        }
    }
}

impl Family {
    /// How many delays it counts as when it is compared with these.
    fn weight(&self, facing: &[Self]) -> u64 {
        // Against those, each bucket is a comparison of its own.
        let is_dear = |family: &Self| matches!(family, Self::Fixed(Shape::Gaussian { .. }) | Self::Scaled(..));
        match self {
            Self::Fixed(Shape::Histogram(histogram)) if facing.iter().any(is_dear) => histogram.0.len() as u64 - 1,
            Self::Fixed(_) | Self::Bounded(_) => 1,
            Self::Scaled(..) => SPREADS_TRIED,
        }
    }

    fn weights(all: &[Self], facing: &[Self]) -> u64 {
        all.iter().map(|family| family.weight(facing)).sum()
    }

    /// How many pairs of delays two lists make, weighted by what comparing them costs.
    pub fn pairs(one: &[Self], other: &[Self]) -> u64 {
        Self::weights(one, other) * Self::weights(other, one)
    }

    /// The same for the search that one known event needs, if it brings its own delay.
    pub fn pairs_for_an_event(known: &[Self], missing: &[Self]) -> u64 {
        let buckets = known.iter().map(|family| match family {
            Self::Fixed(_) => 0,
            Self::Scaled(..) => 1,
            Self::Bounded(_) => MOST_BUCKETS as u64,
        });
        buckets.max().unwrap_or(0) * Self::weights(missing, known)
    }

    /// The shortest and the longest that any of its delays can be.
    pub fn support(&self) -> [f64; 2] {
        match *self {
            Self::Fixed(ref shape) => shape.support(),
            Self::Bounded(ends) => ends.map(|end| end as f64),
            Self::Scaled(kind, spreads) => {
                let [narrow, wide] = spreads.map(|spread| kind.at(spread).support());
                [narrow[0].min(wide[0]), narrow[1].max(wide[1])]
            }
        }
    }

    /// The range of [`Shape::violation_time`] over this family.
    pub fn violation_window(&self, missing: &[Family], confidence: f64) -> ViolationWindow {
        let time = |shape: &Shape| shape.violation_time(missing, confidence);
        match *self {
            Self::Fixed(ref shape) => {
                let only = time(shape);
                ViolationWindow { least: only, most: only }
            }
            Self::Bounded([shortest, longest]) => ViolationWindow {
                least: time(&Shape::Exact(longest as f64)),
                most: time(&Shape::Exact(shortest as f64)),
            },
            Self::Scaled(kind, [least, most]) if kind.only_grows() => {
                ViolationWindow { least: time(&kind.at(most)), most: time(&kind.at(least)) }
            }
            Self::Scaled(kind, spreads) => {
                let extreme = |sign: f64| {
                    let spread = highest(spreads, spreads[0], |spread| sign * time(&kind.at(spread)) as f64);
                    time(&kind.at(spread))
                };
                // A histogram may have peaks between the points of that search, so each is asked for a better one.
                let mut most = extreme(1.0);
                for family in missing {
                    while let Self::Fixed(shape @ Shape::Histogram(_)) = family
                        && let gap = most + 1
                        && let spread = kind.likeliest(spreads, spreads[0], (shape, -gap), |known| known.ge(shape, gap))
                        && kind.at(spread).holds(shape, gap, confidence)
                    {
                        most = kind.at(spread).longest_gap(shape, confidence).max(gap);
                    }
                }
                // Times are whole, so the search can stop on the step next to the top.
                ViolationWindow { least: extreme(-1.0) - 1, most: most + 1 }
            }
        }
    }
}
