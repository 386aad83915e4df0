//! How many of some independent events happened (the Poisson binomial distribution).
//! Counts from a ceiling up are kept as one, and ends too light to change any sum are dropped,
//! so the size follows the spread of the count and not the number of events.

use serde::{Deserialize, Serialize};

const NEGLIGIBLE: f64 = 1e-30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountDistribution {
    ceiling: u64,
    least: u64,
    chances: Vec<f64>,
}

impl CountDistribution {
    /// The count of no events.
    pub fn none(ceiling: u64) -> Self {
        Self { ceiling, least: 0, chances: vec![1.0] }
    }

    pub fn add_event(&mut self, probability: f64) {
        self.convolve(0, &[1.0 - probability, probability]);
    }

    pub fn merge(&mut self, other: &Self) {
        self.convolve(other.least, &other.chances);
    }

    fn convolve(&mut self, other_least: u64, other: &[f64]) {
        let least = (self.least + other_least).min(self.ceiling);
        let last = ((self.chances.len() + other.len() - 2) as u64).min(self.ceiling - least) as usize;
        let mut sums = vec![0.0; last + 1];
        for (i, ours) in self.chances.iter().enumerate() {
            for (j, theirs) in other.iter().enumerate() {
                sums[(i + j).min(last)] += ours * theirs;
            }
        }
        let start = sums.iter().position(|&chance| chance > NEGLIGIBLE).unwrap_or(0);
        let end = sums.iter().rposition(|&chance| chance > NEGLIGIBLE).unwrap_or(last);
        sums.truncate(end + 1);
        sums.drain(..start);
        (self.least, self.chances) = (least + start as u64, sums);
    }

    /// The chance that the count passes a test that treats all counts from the ceiling up alike.
    pub fn chance(&self, mut passes: impl FnMut(u64) -> bool) -> f64 {
        (self.least..).zip(&self.chances).filter(|(count, _)| passes(*count)).map(|(_, chance)| chance).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_coins() {
        let (mut two, mut one) = (CountDistribution::none(2), CountDistribution::none(2));
        two.add_event(0.5);
        two.add_event(0.5);
        one.add_event(0.5);
        two.merge(&one);
        assert_eq!([0, 1, 2].map(|wanted| two.chance(|count| count == wanted)), [0.125, 0.375, 0.5]);
    }

    #[test]
    fn size_follows_the_spread() {
        let mut count = CountDistribution::none(u64::MAX);
        (0..10_001).for_each(|_| count.add_event(0.5));
        assert!(count.chances.len() < 1_300, "{}", count.chances.len());
        assert!((count.chance(|count| count <= 5_000) - 0.5).abs() < 1e-9);
    }
}
