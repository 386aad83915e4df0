//! The probability that a condition on independent noisy values holds.
//!
//! Two comparisons of the same value are not independent. So that value's axis is split at their thresholds, and the
//! condition is evaluated once for each interval. Parts that share no value are multiplied, which keeps the cost of the
//! usual conditions linear.

use statrs::function::erf::erfc;

/// The distribution of the true value behind a noisy reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    Gaussian { mean: f64, sd: f64 },
    Uniform { centre: f64, width: f64 },
}

impl Distribution {
    /// The probability that the value is under `threshold`.
    fn cdf(self, threshold: f64) -> f64 {
        match self {
            Self::Gaussian { mean, sd } => erfc((mean - threshold) / sd / std::f64::consts::SQRT_2) / 2.0,
            Self::Uniform { centre, width } => ((threshold - centre) / width + 0.5).clamp(0.0, 1.0),
        }
    }
}

/// A condition whose certain parts have been evaluated, so that only comparisons of noisy values with constants remain.
/// Build it with `all`, `any` and `negated`, and then ask for its `probability`.
#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    /// A condition that is certainly true or certainly false.
    Known(bool),
    /// `variable < threshold` if `below` is true, and `variable > threshold` otherwise. Equality has probability 0.
    Comparison {
        /// Identifies the noisy value. Comparisons with the same `variable` read the same value.
        variable: usize,
        distribution: Distribution,
        threshold: f64,
        below: bool,
    },
    All(Vec<Formula>),
    Any(Vec<Formula>),
}

impl Formula {
    pub fn all(parts: impl IntoIterator<Item = Formula>) -> Self {
        Self::join(parts, true)
    }

    pub fn any(parts: impl IntoIterator<Item = Formula>) -> Self {
        Self::join(parts, false)
    }

    /// Builds an `All` if `is_conjunction`, and an `Any` otherwise. Folds known parts and flattens nested ones.
    fn join(parts: impl IntoIterator<Item = Formula>, is_conjunction: bool) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::Known(truth) if truth == is_conjunction => {}
                Self::Known(truth) => return Self::Known(truth),
                Self::All(inner) if is_conjunction => kept.extend(inner),
                Self::Any(inner) if !is_conjunction => kept.extend(inner),
                other => kept.push(other),
            }
        }
        match kept.len() {
            0 | 1 => kept.pop().unwrap_or(Self::Known(is_conjunction)),
            _ if is_conjunction => Self::All(kept),
            _ => Self::Any(kept),
        }
    }

    #[must_use]
    pub fn negated(&self) -> Self {
        match *self {
            Self::Known(truth) => Self::Known(!truth),
            Self::Comparison { variable, distribution, threshold, below } => {
                Self::Comparison { variable, distribution, threshold, below: !below }
            }
            Self::All(ref parts) => Self::Any(parts.iter().map(Self::negated).collect()),
            Self::Any(ref parts) => Self::All(parts.iter().map(Self::negated).collect()),
        }
    }

    pub fn probability(&self) -> f64 {
        match self {
            Self::Known(truth) => f64::from(u8::from(*truth)),
            Self::Comparison { distribution, threshold, below: true, .. } => distribution.cdf(*threshold),
            Self::Comparison { distribution, threshold, below: false, .. } => 1.0 - distribution.cdf(*threshold),
            Self::All(parts) | Self::Any(parts) => match (shared_variable(parts), self) {
                (Some((variable, distribution)), _) => self.probability_by_intervals(variable, distribution),
                (None, Self::All(_)) => parts.iter().map(Self::probability).product(),
                (None, _) => 1.0 - parts.iter().map(|part| 1.0 - part.probability()).product::<f64>(),
            },
        }
    }

    /// Splits a variable's axis at its thresholds, and sums the formula's probability over the intervals.
    fn probability_by_intervals(&self, split_variable: usize, distribution: Distribution) -> f64 {
        let mut thresholds = Vec::new();
        self.visit_comparisons(&mut |variable, _, threshold| {
            if variable == split_variable {
                thresholds.push(threshold);
            }
        });
        thresholds.sort_by(f64::total_cmp);
        thresholds.dedup();
        let intervals = thresholds.iter().map(|&end| (end, distribution.cdf(end))).chain([(f64::INFINITY, 1.0)]);
        let mut total = 0.0;
        let mut cdf_at_start = 0.0;
        for (end, cdf_at_end) in intervals {
            if cdf_at_end > cdf_at_start {
                total += (cdf_at_end - cdf_at_start) * self.given(split_variable, end).probability();
            }
            cdf_at_start = cdf_at_end;
        }
        total
    }

    /// The formula that remains once `split_variable` is known to lie in the interval that ends at `end`.
    fn given(&self, split_variable: usize, end: f64) -> Self {
        match self {
            Self::Comparison { variable, threshold, below, .. } if *variable == split_variable => {
                Self::Known((end <= *threshold) == *below)
            }
            Self::All(parts) => Self::all(parts.iter().map(|part| part.given(split_variable, end))),
            Self::Any(parts) => Self::any(parts.iter().map(|part| part.given(split_variable, end))),
            other => other.clone(),
        }
    }

    /// Calls `visit` with the variable, distribution and threshold of each comparison.
    fn visit_comparisons(&self, visit: &mut impl FnMut(usize, Distribution, f64)) {
        match self {
            Self::Known(_) => {}
            Self::Comparison { variable, distribution, threshold, .. } => visit(*variable, *distribution, *threshold),
            Self::All(parts) | Self::Any(parts) => {
                for part in parts {
                    part.visit_comparisons(visit);
                }
            }
        }
    }
}

/// Finds a variable that two of the parts read. `None` means that the parts are independent.
fn shared_variable(parts: &[Formula]) -> Option<(usize, Distribution)> {
    // Each variable seen so far, with the index of the first part that reads it.
    let mut first_readers: Vec<(usize, usize)> = Vec::new();
    let mut shared = None;
    for (index, part) in parts.iter().enumerate() {
        part.visit_comparisons(&mut |variable, distribution, _| {
            let first_reader = first_readers.iter().find(|(seen, _)| *seen == variable);
            match first_reader {
                Some((_, reader)) if *reader != index => shared = shared.or(Some((variable, distribution))),
                Some(_) => {}
                None => first_readers.push((variable, index)),
            }
        });
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A comparison of a variable that is uniform from 0 to 10.
    fn comparison(variable: usize, below: bool, threshold: f64) -> Formula {
        Formula::Comparison {
            variable,
            distribution: Distribution::Uniform { centre: 5.0, width: 10.0 },
            threshold,
            below,
        }
    }

    #[test]
    fn comparisons_of_one_value_are_one_interval() {
        let band = Formula::all([comparison(0, false, 1.0), comparison(0, true, 4.0)]);
        assert!((band.probability() - 0.3).abs() < 1e-12);
        assert!((band.negated().probability() - 0.7).abs() < 1e-12);
    }

    #[test]
    fn variables_shared_between_parts_give_the_exact_probability() {
        let low_corner = Formula::all([comparison(0, true, 5.0), comparison(1, true, 4.0)]);
        let overlapping = Formula::all([comparison(0, true, 8.0), comparison(1, true, 2.0)]);
        assert!((Formula::any([low_corner, overlapping]).probability() - (0.2 + 0.16 - 0.1)).abs() < 1e-12);
    }

    #[test]
    fn one_deviation_above_the_mean() {
        assert!((Distribution::Gaussian { mean: 3.0, sd: 2.0 }.cdf(5.0) - 0.841_344_746).abs() < 1e-9);
    }
}
