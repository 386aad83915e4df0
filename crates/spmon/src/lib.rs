//! Uncertain values: the verdicts of a `MONITOR`, and the filters with which sensors keep those verdicts and send less.

mod chance;
mod charter;
mod region;
mod thinner;
mod watcher;

pub use chance::{Measure, Test};
pub use charter::{Charter, Unthinned};
pub use region::{Patch, Weights, similar};
pub use thinner::{Directive, Thinner};
pub use watcher::{Verdict, Watcher};
