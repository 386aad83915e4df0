//! `RECOVERY`: brings inputs to common ticks, finds the signature that their error follows, and repairs them.

mod diagnosis;
mod lane;
mod repairer;
mod selection;

pub use diagnosis::{Residuals, Status, mode};
pub use lane::Tick;
pub use repairer::Repairer;
