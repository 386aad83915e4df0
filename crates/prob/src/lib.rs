//! Exact probabilities for the checker and the operators. Everything here is a pure function of its arguments.
//!
//! [`Formula`] gives the probability of a condition on noisy values. [`CountDistribution`] gives that of a count of
//! events that may not have happened. [`DelayDistribution`] and [`DelayFamily`] give that of the order of two events
//! whose times are uncertain. Callers pass a result through [`round_probability`] before they show it or compare it
//! with a confidence.

mod count;
mod delay;
mod formula;
mod likelihood;

pub use count::CountDistribution;
pub use delay::{
    Bucket, DelayDistribution, DelayFamily, Histogram, HistogramError, MAX_BUCKETS, ScalableDelay, ViolationWindow,
};
pub use formula::{Distribution, Formula};
pub use likelihood::{Likelihood, min_probability_reaching, round_probability};
