//! The delay of one event, and the chance that it occurred after another, or near it.

use std::f64::consts::SQRT_2;

use serde::{Deserialize, Serialize};
use statrs::consts::SQRT_2PI;
use statrs::function::erf::erfc;

use super::histogram::{Histogram, Knot, chance_below, chance_of_excess};
use super::search::last_holding;
use crate::{least_reaching, reported};

/// A normal delay is taken to lie within this many deviations. What is left out is about 1e-19.
const DEVIATIONS: f64 = 9.0;

/// Detection less occurrence. A width or deviation is above 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Exact(f64),
    Gaussian { mean: f64, sd: f64 },
    Uniform { from: f64, to: f64 },
    Histogram(Histogram),
}

impl Shape {
    /// The shortest and the longest that it can be.
    pub fn support(&self) -> [f64; 2] {
        match *self {
            Self::Exact(delay) => [delay, delay],
            Self::Gaussian { mean, sd } => [mean - DEVIATIONS * sd, mean + DEVIATIONS * sd],
            Self::Uniform { from, to } => [from, to],
            Self::Histogram(Histogram(ref knots)) => [knots[0].at, knots[knots.len() - 1].at],
        }
    }

    /// The chance that this event occurred no earlier than the other, which was detected `gap` after it.
    pub fn ge(&self, other: &Self, gap: i64) -> f64 {
        self.ge_or_under(other, gap as f64, 0.0)
    }

    /// Whether [`Self::ge`] reaches the confidence.
    pub fn holds(&self, other: &Self, gap: i64, confidence: f64) -> bool {
        self.reaches(other, gap, self.ge_or_under(other, gap as f64, least_reaching(confidence)), confidence)
    }

    /// The chance that the two occurred at most `window` apart, if that reaches `needed`. It stops as soon as it
    /// is known not to.
    pub fn within(&self, other: &Self, gap: i64, window: i64, needed: f64) -> Option<f64> {
        let (gap, window) = (gap as f64, window as f64);
        let not_too_late = Some(self.ge_or_under(other, gap - window, needed)).filter(|&chance| chance >= needed)?;
        let too_early = 1.0 - other.ge_or_under(self, -gap - window, 1.0 + needed - not_too_late);
        Some(not_too_late - too_early).filter(|&chance| chance >= needed)
    }

    /// The longest gap at which [`Self::holds`] is true.
    pub fn longest_gap(&self, other: &Self, confidence: f64) -> i64 {
        let ([shortest, longest], [others_shortest, others_longest]) = (self.support(), other.support());
        let (certain, possible) = ((others_shortest - longest).floor(), (others_longest - shortest).floor());
        last_holding([certain as i64, possible as i64 + 1], confidence, |gap| {
            let chance = self.ge(other, gap);
            (chance, self.reaches(other, gap, chance, confidence))
        })
    }

    /// Between bounded delays, only certainty reaches 1: rounding would move the edge by a millionth of their width.
    fn reaches(&self, other: &Self, gap: i64, chance: f64, confidence: f64) -> bool {
        let is_normal = |shape: &Self| matches!(shape, Self::Gaussian { .. });
        match confidence < 1.0 || is_normal(self) || is_normal(other) {
            true => reported(chance) >= confidence,
            false => gap as f64 <= other.support()[0] - self.support()[1],
        }
    }

    /// Exact, or else some number under `needed`.
    fn ge_or_under(&self, other: &Self, gap: f64, needed: f64) -> f64 {
        let ([shortest, longest], [others_shortest, others_longest]) = (self.support(), other.support());
        if gap <= others_shortest - longest {
            return 1.0;
        }
        if gap >= others_longest - shortest {
            return 0.0;
        }
        let chance = match (self, other) {
            (_, Self::Exact(delay)) => self.chance_below(delay - gap),
            (Self::Exact(delay), _) => 1.0 - other.chance_below(delay + gap),
            (Self::Gaussian { mean, sd }, Self::Gaussian { mean: others_mean, sd: others_sd }) => {
                normal_below((others_mean - mean - gap) / sd.hypot(*others_sd))
            }
            (Self::Gaussian { mean, sd }, _) => other.with_knots(|knots| mean_normal(knots, mean + gap, *sd)),
            (_, Self::Gaussian { mean, sd }) => self.with_knots(|knots| mean_normal(knots, mean - gap, -sd)),
            _ => other.with_knots(|long| self.with_knots(|short| chance_of_excess(long, short, gap, needed))),
        };
        chance.clamp(0.0, 1.0)
    }

    fn chance_below(&self, point: f64) -> f64 {
        match *self {
            Self::Exact(delay) => f64::from(u8::from(delay <= point)),
            Self::Gaussian { mean, sd } => normal_below((point - mean) / sd),
            _ => self.with_knots(|knots| chance_below(knots, point)),
        }
    }

    /// For a histogram, or a uniform delay as one of a single bucket.
    #[inline]
    pub(super) fn with_knots<T>(&self, read: impl FnOnce(&[Knot]) -> T) -> T {
        match (self, self.support()) {
            (Self::Histogram(Histogram(knots)), _) => read(knots),
            (_, [from, to]) => read(&Knot::uniform(from, to)),
        }
    }
}

fn normal_below(z: f64) -> f64 {
    erfc(-z / SQRT_2) / 2.0
}

/// The mean of Φ((x − centre) / scale), where x has these knots.
fn mean_normal(knots: &[Knot], centre: f64, scale: f64) -> f64 {
    let score = |knot: &Knot| (knot.at - centre) / scale;
    let over_bucket =
        |ends: &[Knot]| (ends[1].below - ends[0].below) * normal_between(score(&ends[0]), score(&ends[1]));
    knots.windows(2).map(over_bucket).sum()
}

/// The mean of Φ from `a` to `b`.
fn normal_between(a: f64, b: f64) -> f64 {
    // The closed form cancels over a narrow range, where three Gauss-Legendre points are exact to 1e-12.
    if (b - a).abs() < 0.1 {
        let (middle, reach) = (a.midpoint(b), (b - a) * 0.15_f64.sqrt());
        return (8.0 * normal_below(middle) + 5.0 * (normal_below(middle - reach) + normal_below(middle + reach)))
            / 18.0;
    }
    // The integral of Φ up to z is max(z, 0) and this, which is small on both sides.
    let rest = |z: f64| (-z * z / 2.0).exp() / SQRT_2PI - z.abs() * normal_below(-z.abs());
    (b.max(0.0) - a.max(0.0) + (rest(b) - rest(a))) / (b - a)
}
