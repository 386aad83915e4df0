//! The arithmetic of episodes over the events of one instant, where some are alternatives and so not independent.

use crate::episodes::NEGLIGIBLE;

/// A product from which a factor can be taken out again, even if that is zero.
#[derive(Clone, Copy)]
struct Product {
    zeros: usize,
    log_of_others: f64,
}

impl Product {
    /// The product with one factor changed.
    fn replacing(self, old: f64, new: f64) -> Self {
        let log = |factor: f64| if factor > 0.0 { factor.ln() } else { 0.0 };
        let zeros = self.zeros + usize::from(new <= 0.0) - usize::from(old <= 0.0);
        Self { zeros, log_of_others: self.log_of_others + log(new) - log(old) }
    }

    fn value(self) -> f64 {
        if self.zeros > 0 { 0.0 } else { self.log_of_others.exp() }
    }
}

/// For each set of alternatives, the probability that it does none of the things that have been ruled out so far.
#[derive(Clone)]
pub(crate) struct Worlds {
    by_set: Vec<f64>,
    product: Product,
}

impl Worlds {
    pub(crate) fn all(sets: usize) -> Self {
        Self { by_set: vec![1.0; sets], product: Product { zeros: 0, log_of_others: 0.0 } }
    }

    pub(crate) fn rule_out(&mut self, set: usize, probability: f64) {
        let left = (self.by_set[set] - probability).max(0.0);
        self.product = self.product.replacing(std::mem::replace(&mut self.by_set[set], left), left);
    }

    /// The probability for all sets but these, which are known to have done something else.
    pub(crate) fn apart_from(&self, sets: &[usize]) -> f64 {
        sets.iter().fold(self.product, |product, &set| product.replacing(self.by_set[set], 1.0)).value()
    }
}

/// An event of an instant: its set of alternatives, and the probabilities that it happened and holds, or fails.
pub(crate) struct Outcome {
    pub(crate) set: usize,
    pub(crate) holds: f64,
    pub(crate) fails: f64,
}

/// The probability that the last event to happen among `before` fails, or that none does and the key `was_out` of an
/// episode. It is over these `worlds`, in which the set `known` has done something else.
pub(crate) fn ends_outside(before: &[Outcome], mut worlds: Worlds, known: Option<usize>, was_out: f64) -> f64 {
    let mut probability = 0.0;
    for outcome in before.iter().rev().filter(|outcome| Some(outcome.set) != known) {
        let sets = Vec::from_iter(known.into_iter().chain([outcome.set]));
        probability += outcome.fails * worlds.apart_from(&sets);
        worlds.rule_out(outcome.set, outcome.holds + outcome.fails);
        if worlds.apart_from(known.as_slice()) < NEGLIGIBLE {
            break;
        }
    }
    (probability + was_out * worlds.apart_from(known.as_slice())).min(1.0)
}
