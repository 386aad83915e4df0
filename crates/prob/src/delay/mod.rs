//! Uncertain time: how long before its detection an event occurred, and what follows for two events.
//! All lengths are microseconds. A **gap** is the other event's detection less this one's.
//!
//! Every kind of delay is behind three functions: [`Shape::ge`], [`Shape::violation_time`] and
//! [`Family::violation_window`]. The last two are found by searching the first, so kinds mix freely.

mod family;
mod histogram;
mod search;
mod shape;

pub use family::{Family, Scalable, ViolationWindow};
pub use histogram::{Bucket, Histogram, HistogramError, MOST_BUCKETS};
pub use shape::Shape;
