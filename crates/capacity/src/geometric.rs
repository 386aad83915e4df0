//! The truncated geometric distribution, which the number of events in an M/M/1/B queue follows.

use statrs::function::gamma::ln_gamma;

/// A random count from 0 to `max`, whose probability changes by the same ratio from each count to the next.
#[derive(Clone, Copy)]
pub(crate) struct Geometric {
    /// The natural logarithm of the ratio.
    pub(crate) log_ratio: f64,
    pub(crate) max: f64,
}

impl Geometric {
    /// The probability of `count` or more.
    pub(crate) fn at_least(self, count: f64) -> f64 {
        let outcomes = self.max + 1.0;
        let tail_outcomes = (self.max + 1.0 - count).max(0.0);
        let decay = -self.log_ratio.abs();
        match self.log_ratio {
            0.0 => tail_outcomes / outcomes,
            log_ratio => {
                (log_ratio.min(0.0) * count).exp() * (decay * tail_outcomes).exp_m1() / (decay * outcomes).exp_m1()
            }
        }
    }

    pub(crate) fn mean(self) -> f64 {
        let outcomes = self.max + 1.0;
        // 1 / (eˣ − 1) has a pole at 0, which cancels between the two terms. Near the pole, the series is used without
        // its leading 1 / x, so that no digits are lost.
        let is_near_pole = (self.log_ratio * outcomes).abs() < 0.05;
        let term = |x: f64| {
            if is_near_pole { -0.5 + x / 12.0 - x.powi(3) / 720.0 + x.powi(5) / 30_240.0 } else { 1.0 / x.exp_m1() }
        };
        term(-self.log_ratio) - outcomes * term(-self.log_ratio * outcomes)
    }

    /// The probability that the count is at least an independent Poisson count with this mean. A wide Poisson
    /// distribution is sampled at even strides.
    pub(crate) fn at_least_poisson(self, mean: f64) -> f64 {
        let half_width = 9.0 * mean.sqrt() + 30.0;
        let stride = (mean.sqrt() / 200.0).floor().max(1.0);
        let first = (mean - half_width).floor().max(0.0);
        let mut sum = 0.0;
        let mut total_weight = 0.0;
        if first > self.max {
            return 0.0;
        }
        for count in (0..=(2.0 * half_width / stride) as u32).map(|step| first + stride * f64::from(step)) {
            // The logarithm of the Poisson probability, up to a constant. A large mean uses Stirling's formula, whose
            // terms stay small.
            let log_weight = match count - mean {
                _ if mean < 1e6 => count * mean.ln() - mean - ln_gamma(count + 1.0),
                deviation => deviation - (count + 0.5) * (deviation / mean).ln_1p(),
            };
            sum += log_weight.exp() * self.at_least(count);
            total_weight += log_weight.exp();
        }
        sum / total_weight
    }
}
