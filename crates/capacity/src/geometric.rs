//! A count from 0 to some most, whose chance changes by the same factor at each step.

use statrs::function::gamma::ln_gamma;

#[derive(Clone, Copy)]
pub(crate) struct Geometric {
    /// The logarithm of that factor.
    pub(crate) slope: f64,
    pub(crate) most: f64,
}

impl Geometric {
    pub(crate) fn at_least(self, count: f64) -> f64 {
        let (all, those, fall) = (self.most + 1.0, (self.most + 1.0 - count).max(0.0), -self.slope.abs());
        match self.slope {
            0.0 => those / all,
            slope => (slope.min(0.0) * count).exp() * (fall * those).exp_m1() / (fall * all).exp_m1(),
        }
    }

    pub(crate) fn mean(self) -> f64 {
        let all = self.most + 1.0;
        // 1 / (eˣ − 1) has a pole at 0, which cancels between the two terms. Near it, only the rest is used.
        let term = |x: f64| match (self.slope * all).abs() < 0.05 {
            true => -0.5 + x / 12.0 - x.powi(3) / 720.0 + x.powi(5) / 30_240.0,
            false => 1.0 / x.exp_m1(),
        };
        term(-self.slope) - all * term(-self.slope * all)
    }

    /// The chance that it is at least an independent Poisson count of this mean. A wide one is sampled evenly.
    pub(crate) fn at_least_a_poisson(self, mean: f64) -> f64 {
        let (reach, stride) = (9.0 * mean.sqrt() + 30.0, (mean.sqrt() / 200.0).floor().max(1.0));
        let (first, mut sum, mut weights) = ((mean - reach).floor().max(0.0), 0.0, 0.0);
        if first > self.most {
            return 0.0;
        }
        for count in (0..=(2.0 * reach / stride) as u32).map(|step| first + stride * f64::from(step)) {
            // Up to a common factor. For a large mean it is Stirling's formula, whose terms stay small.
            let log_weight = match count - mean {
                _ if mean < 1e6 => count * mean.ln() - mean - ln_gamma(count + 1.0),
                off => off - (count + 0.5) * (off / mean).ln_1p(),
            };
            (sum, weights) = (sum + log_weight.exp() * self.at_least(count), weights + log_weight.exp());
        }
        sum / weights
    }
}
