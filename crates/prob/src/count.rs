//! The distribution of how many of some independent events happened (the Poisson binomial distribution). Windows use it
//! to test a count of uncertain events.
//!
//! All counts from a ceiling up share one entry, and negligible entries at both ends are dropped. So the size follows
//! the spread of the count, and not the number of events.

use serde::{Deserialize, Serialize};

/// A probability that is too small to change any sum.
const NEGLIGIBLE: f64 = 1e-30;

/// The probability of each count. Start from `empty`, call `add_event` or `merge`, and then ask `probability_that`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountDistribution {
    /// The entry for this count stands for all greater counts too.
    ceiling: u64,
    /// The count that the first of `probabilities` is for.
    min_count: u64,
    probabilities: Vec<f64>,
}

impl CountDistribution {
    /// The distribution of no events, whose count is certainly 0.
    pub fn empty(ceiling: u64) -> Self {
        Self { ceiling, min_count: 0, probabilities: vec![1.0] }
    }

    pub fn add_event(&mut self, probability: f64) {
        self.convolve(0, &[1.0 - probability, probability]);
    }

    /// Adds the events of `other`, which must be independent of this distribution's.
    pub fn merge(&mut self, other: &Self) {
        self.convolve(other.min_count, &other.probabilities);
    }

    /// Adds an independent count, which is `other_min_count + i` with the probability `other[i]`.
    fn convolve(&mut self, other_min_count: u64, other: &[f64]) {
        let min_count = (self.min_count + other_min_count).min(self.ceiling);
        let last = ((self.probabilities.len() + other.len() - 2) as u64).min(self.ceiling - min_count) as usize;
        let mut sums = vec![0.0; last + 1];
        for (i, ours) in self.probabilities.iter().enumerate() {
            for (j, theirs) in other.iter().enumerate() {
                sums[(i + j).min(last)] += ours * theirs;
            }
        }
        let start = sums.iter().position(|&probability| probability > NEGLIGIBLE).unwrap_or(0);
        let end = sums.iter().rposition(|&probability| probability > NEGLIGIBLE).unwrap_or(last);
        sums.truncate(end + 1);
        sums.drain(..start);
        self.min_count = min_count + start as u64;
        self.probabilities = sums;
    }

    /// The probability that the count passes a test. The test must treat all counts from the ceiling up alike.
    pub fn probability_that(&self, mut passes: impl FnMut(u64) -> bool) -> f64 {
        (self.min_count..)
            .zip(&self.probabilities)
            .filter(|(count, _)| passes(*count))
            .map(|(_, probability)| probability)
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_from_the_ceiling_up_share_one_entry() {
        let mut two = CountDistribution::empty(2);
        let mut one = CountDistribution::empty(2);
        two.add_event(0.5);
        two.add_event(0.5);
        one.add_event(0.5);
        two.merge(&one);
        assert_eq!([0, 1, 2].map(|wanted| two.probability_that(|count| count == wanted)), [0.125, 0.375, 0.5]);
    }

    #[test]
    fn size_follows_the_spread() {
        let mut count = CountDistribution::empty(u64::MAX);
        for _ in 0..10_001 {
            count.add_event(0.5);
        }
        assert!(count.probabilities.len() < 1_300, "{}", count.probabilities.len());
        assert!((count.probability_that(|count| count <= 5_000) - 0.5).abs() < 1e-9);
    }
}
