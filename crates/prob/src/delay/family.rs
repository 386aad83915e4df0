//! Families of delays, and how long to wait for an event that has not been detected yet.
//!
//! A **family** is the set of delay distributions that a stream's `DELAY` allows. The **violation time** of a known
//! event is the max gap after its detection at which a missing event can still be detected and satisfy a constraint.
//! The missing event's delay is unknown, so the most favourable one of its families is assumed. Lengths are
//! microseconds.

use statrs::function::erf::erfc_inv;

use super::distribution::DelayDistribution;
use super::histogram::MAX_BUCKETS;
use super::search::{argmax, piecewise_argmax};

/// The step by which a list of families is shuffled. It is a prime, so it visits every index of a list whose length is
/// not a multiple of it.
const STRIDE: usize = 619;
/// About how many spreads the search for the most favourable spread evaluates.
const SPREADS_TRIED: u64 = 100;

/// A kind of delay distribution with one free parameter, the **spread**: a standard deviation or a width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScalableDelay {
    /// The mean is `kappa` times the standard deviation.
    Gaussian { kappa: f64 },
    /// The max delay is `tau` times the width.
    Uniform { tau: f64 },
}

impl ScalableDelay {
    /// The distribution with this standard deviation or width.
    pub fn with_spread(self, spread: i64) -> DelayDistribution {
        let spread = spread as f64;
        match self {
            _ if spread == 0.0 => DelayDistribution::Exact(0.0),
            Self::Gaussian { kappa } => DelayDistribution::Gaussian { mean: kappa * spread, sd: spread },
            Self::Uniform { tau } => {
                // A bound that should be whole is made exactly so. Otherwise rounding would decide on which side a
                // detection at that bound falls.
                let end = tau * spread;
                let to = if (end - end.round()).abs() > 1e-6 { end } else { end.round() };
                DelayDistribution::Uniform { from: to - spread, to }
            }
        }
    }

    /// The spread in the range `spreads` at which `probability` is greatest. `probability` must compare its argument
    /// with the delay `other`, moved by `shift`. `hint` is a spread that is worth trying.
    fn best_spread(
        self,
        spreads: [i64; 2],
        hint: i64,
        other: &DelayDistribution,
        shift: i64,
        probability: impl Fn(DelayDistribution) -> f64,
    ) -> i64 {
        let height = |spread| probability(self.with_spread(spread));
        match (self, other) {
            // The probability has a breakpoint wherever an end of this delay meets a knot of the other.
            (Self::Uniform { tau }, DelayDistribution::Uniform { .. } | DelayDistribution::Histogram(_)) => other
                .with_knots(|knots| {
                    let breakpoints =
                        knots.iter().flat_map(|knot| [tau, tau - 1.0].map(|end| (knot.at + shift as f64) / end));
                    piecewise_argmax(spreads, breakpoints.filter(|spread| spread.is_finite()), height)
                }),
            _ => argmax(spreads, hint, height),
        }
    }

    /// Whether a greater spread can only make the delay longer, so that the extreme spreads are the extreme cases.
    fn is_monotonic_in_spread(self) -> bool {
        self == Self::Uniform { tau: 1.0 }
    }
}

/// The set of delay distributions that the events of one stream, or of one sensor of it, may have.
#[derive(Clone, Debug, PartialEq)]
pub enum DelayFamily {
    /// Every event has this distribution.
    Fixed(DelayDistribution),
    /// Each event gives its own spread, between this min and max.
    Scaled(ScalableDelay, [i64; 2]),
    /// Each event gives its own histogram, which lies between this min and max delay.
    Bounded([i64; 2]),
}

/// The min and the max violation time that the events of a family can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ViolationWindow {
    pub min: i64,
    pub max: i64,
}

impl ViolationWindow {
    /// The window moved later by `length`.
    #[must_use]
    pub fn plus(self, length: i64) -> Self {
        Self { min: self.min.saturating_add(length), max: self.max.saturating_add(length) }
    }
}

impl DelayDistribution {
    /// The max gap after this event's detection at which a missing event can be detected, and still have occurred no
    /// later than this event with the given confidence. The missing event may have any delay of the families in
    /// `missing`, which must not be empty.
    pub fn violation_time(&self, missing: &[DelayFamily], confidence: f64) -> i64 {
        // Each family that beats the best gap so far costs a search. Shuffling keeps a sorted list from costing one for
        // every family.
        let stride = if missing.len().is_multiple_of(STRIDE) { 1 } else { STRIDE };
        let families = (0..missing.len()).map(|index| &missing[index * stride % missing.len()]);
        families.fold(i64::MIN, |best, family| match *family {
            DelayFamily::Fixed(ref delay) => self.improve_gap(best, delay, confidence),
            DelayFamily::Bounded([_, max_delay]) => self.improve_gap(best, &Self::Exact(max_delay as f64), confidence),
            DelayFamily::Scaled(kind, spreads) => self.improve_gap_over_spreads(best, kind, spreads, confidence),
        })
    }

    /// The greater of `best` and the max gap for the delay `other`. The search is skipped if it cannot beat `best`.
    fn improve_gap(&self, best: i64, other: &Self, confidence: f64) -> i64 {
        if best == i64::MIN || self.is_no_earlier(other, best + 1, confidence) {
            self.max_gap(other, confidence).max(best)
        } else {
            best
        }
    }

    /// The greater of `best` and the max gap for a delay of this kind with any spread in the range.
    fn improve_gap_over_spreads(
        &self,
        best: i64,
        kind: ScalableDelay,
        spreads @ [min_spread, max_spread]: [i64; 2],
        confidence: f64,
    ) -> i64 {
        let improve_gap = |best, spread| self.improve_gap(best, &kind.with_spread(spread), confidence);
        let at_max_spread = improve_gap(best, max_spread);
        let mut best = improve_gap(at_max_spread, min_spread);
        match (self, kind) {
            (Self::Exact(_), _) => best,
            _ if kind.is_monotonic_in_spread() => best,
            // At the spread s, the gap is kappa s − z √(sd² + s²) plus a constant. That has a peak only if z > kappa.
            (Self::Gaussian { sd, .. }, ScalableDelay::Gaussian { kappa }) if confidence < 1.0 => {
                let z = -std::f64::consts::SQRT_2 * erfc_inv(2.0 * confidence);
                let peak = if z > kappa { sd * kappa / (z * z - kappa * kappa).sqrt() } else { 0.0 };
                [peak.floor(), peak.ceil()]
                    .into_iter()
                    .fold(best, |best, peak| improve_gap(best, (peak as i64).clamp(min_spread, max_spread)))
            }
            // Each round tries the spread with the highest probability just past the best gap, until the gap stops
            // growing.
            _ => {
                let mut spread = if best == at_max_spread { max_spread } else { min_spread };
                loop {
                    spread = kind.best_spread(spreads, spread, self, best + 1, |missing| {
                        self.probability_no_earlier(&missing, best + 1)
                    });
                    match improve_gap(best, spread) {
                        better if better > best => best = better,
                        _ => return best,
                    }
                }
            }
        }
    }
}

impl DelayFamily {
    /// The factor that this family adds to the cost of a comparison with the families `others`.
    fn cost_factor(&self, others: &[Self]) -> u64 {
        // Against a Gaussian or scaled delay, each bucket of a histogram is a separate comparison.
        let is_costly =
            |family: &Self| matches!(family, Self::Fixed(DelayDistribution::Gaussian { .. }) | Self::Scaled(..));
        match self {
            Self::Fixed(DelayDistribution::Histogram(histogram)) if others.iter().any(is_costly) => {
                histogram.0.len() as u64 - 1
            }
            Self::Fixed(_) | Self::Bounded(_) => 1,
            Self::Scaled(..) => SPREADS_TRIED,
        }
    }

    fn total_cost_factor(all: &[Self], others: &[Self]) -> u64 {
        all.iter().map(|family| family.cost_factor(others)).sum()
    }

    /// Estimates the cost of comparing every family of one list with every family of the other, in pairs of
    /// distributions. The checker limits it.
    pub fn comparison_cost(one: &[Self], other: &[Self]) -> u64 {
        Self::total_cost_factor(one, other) * Self::total_cost_factor(other, one)
    }

    /// Estimates, in pairs of distributions, the cost of finding one known event's violation time. It is 0 if every
    /// `known` family is fixed, since those violation times are computed in advance.
    pub fn cost_per_event(known: &[Self], missing: &[Self]) -> u64 {
        let buckets = known.iter().map(|family| match family {
            Self::Fixed(_) => 0,
            Self::Scaled(..) => 1,
            Self::Bounded(_) => MAX_BUCKETS as u64,
        });
        buckets.max().unwrap_or(0) * Self::total_cost_factor(missing, known)
    }

    /// The min and the max delay that any distribution of the family allows.
    pub fn support(&self) -> [f64; 2] {
        match *self {
            Self::Fixed(ref delay) => delay.support(),
            Self::Bounded(ends) => ends.map(|end| end as f64),
            Self::Scaled(kind, spreads) => {
                let [narrow, wide] = spreads.map(|spread| kind.with_spread(spread).support());
                [narrow[0].min(wide[0]), narrow[1].max(wide[1])]
            }
        }
    }

    /// The range of [`DelayDistribution::violation_time`] over all distributions of this family.
    pub fn violation_window(&self, missing: &[DelayFamily], confidence: f64) -> ViolationWindow {
        let time = |delay: &DelayDistribution| delay.violation_time(missing, confidence);
        match *self {
            Self::Fixed(ref delay) => {
                let only = time(delay);
                ViolationWindow { min: only, max: only }
            }
            Self::Bounded([min_delay, max_delay]) => ViolationWindow {
                min: time(&DelayDistribution::Exact(max_delay as f64)),
                max: time(&DelayDistribution::Exact(min_delay as f64)),
            },
            Self::Scaled(kind, [min_spread, max_spread]) if kind.is_monotonic_in_spread() => {
                ViolationWindow { min: time(&kind.with_spread(max_spread)), max: time(&kind.with_spread(min_spread)) }
            }
            Self::Scaled(kind, spreads) => {
                // The max violation time for the sign 1, and the min for the sign -1.
                let extreme = |sign: f64| {
                    let spread = argmax(spreads, spreads[0], |spread| sign * time(&kind.with_spread(spread)) as f64);
                    time(&kind.with_spread(spread))
                };
                // A histogram can give peaks between the points that `argmax` samples, so each histogram is checked for
                // a spread that does better.
                let mut max_time = extreme(1.0);
                for family in missing {
                    while let Self::Fixed(delay @ DelayDistribution::Histogram(_)) = family
                        && let gap = max_time + 1
                        && let spread = kind.best_spread(spreads, spreads[0], delay, -gap, |known| {
                            known.probability_no_earlier(delay, gap)
                        })
                        && kind.with_spread(spread).is_no_earlier(delay, gap, confidence)
                    {
                        max_time = kind.with_spread(spread).max_gap(delay, confidence).max(gap);
                    }
                }
                // Violation times are whole numbers, so a search can stop one short of the true extreme.
                ViolationWindow { min: extreme(-1.0) - 1, max: max_time + 1 }
            }
        }
    }
}
