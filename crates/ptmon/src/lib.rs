//! The operators over uncertain time: [`TimingMonitor`] finds the verdicts of a `TIMING`, and [`Joiner`] finds the
//! pairs of a `JOIN`. An event's timestamp is when it was **detected**. It **occurred** an uncertain delay earlier.
//!
//! Each operator is the state of one statement. The engine passes events to `process` in order, and calls `advance`
//! when the watermark passes `next_due`. Snapshots store the operators as they are, so a change to their fields needs a
//! new snapshot format.

mod instance;
mod join;
mod monitor;
mod open_instances;
mod ranges;

pub use instance::Verdict;
pub use join::{JoinCounts, Joiner, Pair};
pub use monitor::{InstanceVerdict, TimingMonitor};

use foldhash::HashMap;
use surmise_event::Key;

/// Frees a map's unused capacity after a burst of keys.
fn shrink_if_sparse<T>(by_key: &mut HashMap<Key, T>) {
    if surmise_event::is_sparse(by_key.len(), by_key.capacity()) {
        by_key.shrink_to_fit();
    }
}
