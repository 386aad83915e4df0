//! Uncertain time: the deadlines of a `TIMING`, and the pairs of a `JOIN`.
//! Each type here is the state of one statement, and must be given its events in order. It is stored as it is in a
//! snapshot, so a change to its fields needs a new snapshot format.

mod instance;
mod join;
mod monitor;
mod ranges;
mod register;

pub use instance::Verdict;
pub use join::{Joiner, Pair, Tally};
pub use monitor::{Judgement, Monitor};

use foldhash::HashMap;
use surmise_event::Key;

/// Gives back the memory of a burst of keys.
fn shrink_if_sparse<T>(by_key: &mut HashMap<Key, T>) {
    if surmise_event::is_sparse(by_key.len(), by_key.capacity()) {
        by_key.shrink_to_fit();
    }
}
