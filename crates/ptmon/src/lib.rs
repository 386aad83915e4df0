//! The operators over uncertain time: [`TimingMonitor`] finds the verdicts of a `TIMING`, and [`Joiner`] finds the
//! pairs of a `JOIN`. An event's timestamp is when it was **detected**. It **occurred** an uncertain delay earlier.
//!
//! Each operator is the state of one statement. The engine passes events to `process` in order, and calls `advance`
//! when the watermark passes `next_due`. Snapshots store the operators as they are, so a change to their fields needs a
//! new snapshot format.

mod format_1;
mod instance;
mod join;
mod monitor;
mod ranges;

pub use format_1::Format1TimingMonitor;
pub use instance::Verdict;
pub use join::{JoinCounts, Joiner, Pair};
pub use monitor::{InstanceVerdict, TimingMonitor};
