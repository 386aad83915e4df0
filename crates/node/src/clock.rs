//! The node's clocks. The engine and the workers read none, so callers pass these in.

use std::time::{Instant, SystemTime};

use surmise_dataflow::Now;
use surmise_event::Timestamp;

/// The wall-clock time.
pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub(crate) fn step_time() -> Now {
    Now { wall: now(), steady: Instant::now() }
}
