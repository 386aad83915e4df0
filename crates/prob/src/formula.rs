//! The chance that a condition on independent noisy values holds.
//! Comparisons of one value are not independent, so its axis is cut at their thresholds and each piece is
//! judged whole. Parts that share no value are multiplied, which keeps the usual conditions linear in cost.

use statrs::function::erf::erfc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    Gaussian { mean: f64, sd: f64 },
    Uniform { centre: f64, width: f64 },
}

impl Distribution {
    fn below(self, threshold: f64) -> f64 {
        match self {
            Self::Gaussian { mean, sd } => erfc((mean - threshold) / sd / std::f64::consts::SQRT_2) / 2.0,
            Self::Uniform { centre, width } => ((threshold - centre) / width + 0.5).clamp(0.0, 1.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    Known(bool),
    /// Holds when it is `below` that the variable lies under the threshold. Equality has no mass.
    Side {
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

    fn join(parts: impl IntoIterator<Item = Formula>, conjunction: bool) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::Known(truth) if truth == conjunction => {}
                Self::Known(truth) => return Self::Known(truth),
                Self::All(inner) if conjunction => kept.extend(inner),
                Self::Any(inner) if !conjunction => kept.extend(inner),
                other => kept.push(other),
            }
        }
        match kept.len() {
            0 | 1 => kept.pop().unwrap_or(Self::Known(conjunction)),
            _ if conjunction => Self::All(kept),
            _ => Self::Any(kept),
        }
    }

    #[must_use]
    pub fn negated(&self) -> Self {
        match *self {
            Self::Known(truth) => Self::Known(!truth),
            Self::Side { variable, distribution, threshold, below } => {
                Self::Side { variable, distribution, threshold, below: !below }
            }
            Self::All(ref parts) => Self::Any(parts.iter().map(Self::negated).collect()),
            Self::Any(ref parts) => Self::All(parts.iter().map(Self::negated).collect()),
        }
    }

    pub fn chance(&self) -> f64 {
        match self {
            Self::Known(truth) => f64::from(u8::from(*truth)),
            Self::Side { distribution, threshold, below: true, .. } => distribution.below(*threshold),
            Self::Side { distribution, threshold, below: false, .. } => 1.0 - distribution.below(*threshold),
            Self::All(parts) | Self::Any(parts) => match (shared_variable(parts), self) {
                (Some((variable, distribution)), _) => self.chance_by_pieces(variable, distribution),
                (None, Self::All(_)) => parts.iter().map(Self::chance).product(),
                (None, _) => 1.0 - parts.iter().map(|part| 1.0 - part.chance()).product::<f64>(),
            },
        }
    }

    fn chance_by_pieces(&self, cut: usize, distribution: Distribution) -> f64 {
        let mut ends = Vec::new();
        self.each_side(&mut |variable, _, threshold| ends.extend((variable == cut).then_some(threshold)));
        ends.sort_by(f64::total_cmp);
        ends.dedup();
        let pieces = ends.iter().map(|&end| (end, distribution.below(end))).chain([(f64::INFINITY, 1.0)]);
        let (mut total, mut before) = (0.0, 0.0);
        for (end, up_to) in pieces {
            if up_to > before {
                total += (up_to - before) * self.given(cut, end).chance();
            }
            before = up_to;
        }
        total
    }

    /// What is left once the variable is known to lie in the piece that ends at `end`.
    fn given(&self, cut: usize, end: f64) -> Self {
        match self {
            Self::Side { variable, threshold, below, .. } if *variable == cut => {
                Self::Known((end <= *threshold) == *below)
            }
            Self::All(parts) => Self::all(parts.iter().map(|part| part.given(cut, end))),
            Self::Any(parts) => Self::any(parts.iter().map(|part| part.given(cut, end))),
            other => other.clone(),
        }
    }

    fn each_side(&self, visit: &mut impl FnMut(usize, Distribution, f64)) {
        match self {
            Self::Known(_) => {}
            Self::Side { variable, distribution, threshold, .. } => visit(*variable, *distribution, *threshold),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.each_side(visit)),
        }
    }
}

/// A variable that two of the parts read.
fn shared_variable(parts: &[Formula]) -> Option<(usize, Distribution)> {
    let mut first_readers: Vec<(usize, usize)> = Vec::new();
    let mut shared = None;
    for (index, part) in parts.iter().enumerate() {
        part.each_side(
            &mut |variable, distribution, _| match first_readers.iter().find(|(seen, _)| *seen == variable) {
                Some((_, reader)) if *reader != index => shared = shared.or(Some((variable, distribution))),
                Some(_) => {}
                None => first_readers.push((variable, index)),
            },
        );
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every variable is uniform from 0 to 10.
    fn side(variable: usize, below: bool, threshold: f64) -> Formula {
        Formula::Side { variable, distribution: Distribution::Uniform { centre: 5.0, width: 10.0 }, threshold, below }
    }

    #[test]
    fn comparisons_of_one_value_are_one_interval() {
        let band = Formula::all([side(0, false, 1.0), side(0, true, 4.0)]);
        assert!((band.chance() - 0.3).abs() < 1e-12);
        assert!((band.negated().chance() - 0.7).abs() < 1e-12);
    }

    #[test]
    fn values_that_cross_between_parts_stay_exact() {
        let low_corner = Formula::all([side(0, true, 5.0), side(1, true, 4.0)]);
        let overlapping = Formula::all([side(0, true, 8.0), side(1, true, 2.0)]);
        assert!((Formula::any([low_corner, overlapping]).chance() - (0.2 + 0.16 - 0.1)).abs() < 1e-12);
    }

    #[test]
    fn one_deviation_above_the_mean() {
        assert!((Distribution::Gaussian { mean: 3.0, sd: 2.0 }.below(5.0) - 0.841_344_746).abs() < 1e-9);
    }
}
