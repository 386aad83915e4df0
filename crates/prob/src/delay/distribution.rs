//! The distribution of one event's delay, and the probability that the event occurred after another or near it.
//!
//! Lengths are microseconds. A `gap` is the other event's detection time minus this event's.

use std::f64::consts::SQRT_2;

use serde::{Deserialize, Serialize};
use statrs::consts::SQRT_2PI;
use statrs::function::erf::erfc;

use super::histogram::{Histogram, Knot, probability_below, probability_of_excess};
use super::search::last_holding;
use crate::{min_probability_reaching, round_probability};

/// A Gaussian delay is taken to lie within this many standard deviations of its mean. That leaves out about 1e-19.
const MAX_DEVIATIONS: f64 = 9.0;

/// The distribution of an event's delay, which is its detection time minus the time at which it occurred. A width or
/// standard deviation is above 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DelayDistribution {
    Exact(f64),
    Gaussian { mean: f64, sd: f64 },
    Uniform { from: f64, to: f64 },
    Histogram(Histogram),
}

impl DelayDistribution {
    /// The min and the max possible delay.
    pub fn support(&self) -> [f64; 2] {
        match *self {
            Self::Exact(delay) => [delay, delay],
            Self::Gaussian { mean, sd } => [mean - MAX_DEVIATIONS * sd, mean + MAX_DEVIATIONS * sd],
            Self::Uniform { from, to } => [from, to],
            Self::Histogram(Histogram(ref knots)) => [knots[0].at, knots[knots.len() - 1].at],
        }
    }

    /// The probability that this event occurred no earlier than the other, which was detected `gap` after it. The
    /// thesis on Ptmon calls this function `ge`.
    pub fn probability_no_earlier(&self, other: &Self, gap: i64) -> f64 {
        self.no_earlier_with_cutoff(other, gap as f64, 0.0)
    }

    /// Whether [`Self::probability_no_earlier`] reaches the confidence.
    pub fn is_no_earlier(&self, other: &Self, gap: i64, confidence: f64) -> bool {
        let probability = self.no_earlier_with_cutoff(other, gap as f64, min_probability_reaching(confidence));
        self.reaches(other, gap, probability, confidence)
    }

    /// The probability that the two events occurred at most `window` apart. Returns `None` as soon as that is known to
    /// be under `needed`.
    pub fn probability_within(&self, other: &Self, gap: i64, window: i64, needed: f64) -> Option<f64> {
        let gap = gap as f64;
        let window = window as f64;
        // The other event must have occurred neither more than `window` after this one, nor more than that before it.
        let not_too_late = self.no_earlier_with_cutoff(other, gap - window, needed);
        if not_too_late >= needed {
            let too_early = 1.0 - other.no_earlier_with_cutoff(self, -gap - window, 1.0 + needed - not_too_late);
            let probability = not_too_late - too_early;
            (probability >= needed).then_some(probability)
        } else {
            None
        }
    }

    /// The max gap at which [`Self::is_no_earlier`] is true.
    pub fn max_gap(&self, other: &Self, confidence: f64) -> i64 {
        let [min_delay, max_delay] = self.support();
        let [other_min_delay, other_max_delay] = other.support();
        let certain_gap = (other_min_delay - max_delay).floor();
        let possible_gap = (other_max_delay - min_delay).floor();
        last_holding([certain_gap as i64, possible_gap as i64 + 1], confidence, |gap| {
            let probability = self.probability_no_earlier(other, gap);
            (probability, self.reaches(other, gap, probability, confidence))
        })
    }

    /// Whether `probability`, which was computed for this gap, reaches the confidence.
    ///
    /// Between bounded delays, a confidence of 1 is tested on the supports. Rounding the probability would move the
    /// boundary by a millionth of their width.
    fn reaches(&self, other: &Self, gap: i64, probability: f64, confidence: f64) -> bool {
        let is_gaussian = |delay: &Self| matches!(delay, Self::Gaussian { .. });
        if confidence < 1.0 || is_gaussian(self) || is_gaussian(other) {
            round_probability(probability) >= confidence
        } else {
            gap as f64 <= other.support()[0] - self.support()[1]
        }
    }

    /// Like [`Self::probability_no_earlier`], but a result under `needed` may be only an upper bound, which saves work.
    fn no_earlier_with_cutoff(&self, other: &Self, gap: f64, needed: f64) -> f64 {
        let [min_delay, max_delay] = self.support();
        let [other_min_delay, other_max_delay] = other.support();
        if gap <= other_min_delay - max_delay {
            return 1.0;
        }
        if gap >= other_max_delay - min_delay {
            return 0.0;
        }
        let probability = match (self, other) {
            (_, Self::Exact(delay)) => self.probability_below(delay - gap),
            (Self::Exact(delay), _) => 1.0 - other.probability_below(delay + gap),
            (Self::Gaussian { mean, sd }, Self::Gaussian { mean: other_mean, sd: other_sd }) => {
                normal_cdf((other_mean - mean - gap) / sd.hypot(*other_sd))
            }
            (Self::Gaussian { mean, sd }, _) => other.with_knots(|knots| mean_normal_cdf(knots, mean + gap, *sd)),
            (_, Self::Gaussian { mean, sd }) => self.with_knots(|knots| mean_normal_cdf(knots, mean - gap, -sd)),
            _ => other.with_knots(|long| self.with_knots(|short| probability_of_excess(long, short, gap, needed))),
        };
        probability.clamp(0.0, 1.0)
    }

    /// The probability of a delay of at most `point`.
    fn probability_below(&self, point: f64) -> f64 {
        match *self {
            Self::Exact(delay) => f64::from(u8::from(delay <= point)),
            Self::Gaussian { mean, sd } => normal_cdf((point - mean) / sd),
            _ => self.with_knots(|knots| probability_below(knots, point)),
        }
    }

    /// Calls `read` with the knots of the CDF. The delay must be a histogram or uniform, which counts as one bucket.
    #[inline]
    pub(super) fn with_knots<T>(&self, read: impl FnOnce(&[Knot]) -> T) -> T {
        match (self, self.support()) {
            (Self::Histogram(Histogram(knots)), _) => read(knots),
            (_, [from, to]) => read(&Knot::uniform(from, to)),
        }
    }
}

/// Φ, the CDF of the standard normal distribution.
fn normal_cdf(z: f64) -> f64 {
    erfc(-z / SQRT_2) / 2.0
}

/// The mean of Φ((x − centre) / scale), where x is distributed as the knots say.
fn mean_normal_cdf(knots: &[Knot], centre: f64, scale: f64) -> f64 {
    let score = |knot: &Knot| (knot.at - centre) / scale;
    let over_bucket =
        |ends: &[Knot]| (ends[1].cdf - ends[0].cdf) * mean_normal_cdf_between(score(&ends[0]), score(&ends[1]));
    knots.windows(2).map(over_bucket).sum()
}

/// The mean of Φ from `a` to `b`.
fn mean_normal_cdf_between(a: f64, b: f64) -> f64 {
    // The closed form cancels over a narrow range, where three Gauss-Legendre points are exact to 1e-12.
    if (b - a).abs() < 0.1 {
        let middle = a.midpoint(b);
        let offset = (b - a) * 0.15_f64.sqrt();
        return (8.0 * normal_cdf(middle) + 5.0 * (normal_cdf(middle - offset) + normal_cdf(middle + offset))) / 18.0;
    }
    // The integral of Φ up to z is `max(z, 0) + remainder(z)`. The remainder is small in both tails.
    let remainder = |z: f64| (-z * z / 2.0).exp() / SQRT_2PI - z.abs() * normal_cdf(-z.abs());
    (b.max(0.0) - a.max(0.0) + (remainder(b) - remainder(a))) / (b - a)
}
