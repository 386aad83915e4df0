//! Exact probabilities: of conditions on noisy values, of counts of events that may not have happened, and of the
//! order of events whose times are uncertain.

mod count;
mod delay;
mod formula;
mod likelihood;

pub use count::CountDistribution;
pub use delay::{Bucket, Family, Histogram, HistogramError, MOST_BUCKETS, Scalable, Shape, ViolationWindow};
pub use formula::{Distribution, Formula};
pub use likelihood::{Likelihood, least_reaching, reported};
