//! Uncertain time: how long before its detection an event occurred (its **delay**), and what follows for the order of
//! two events. All lengths are microseconds. A **gap** is the other event's detection time minus this event's.
//!
//! Every kind of delay is used through three functions: [`DelayDistribution::probability_no_earlier`],
//! [`DelayDistribution::violation_time`] and [`DelayFamily::violation_window`]. The last two are computed by searching
//! the first, so different kinds can be mixed.

mod distribution;
mod family;
mod histogram;
mod search;

pub use distribution::DelayDistribution;
pub use family::{DelayFamily, ScalableDelay, ViolationWindow};
pub use histogram::{Bucket, Histogram, HistogramError, MAX_BUCKETS};
