//! Exact probabilities: of conditions on noisy values, and of counts of events that may not have happened.

mod count;
mod formula;
mod likelihood;

pub use count::CountDistribution;
pub use formula::{Distribution, Formula};
pub use likelihood::{Likelihood, reported};
