//! The thread that measures the node's memory, and samples what each engine is working on.

use std::sync::Arc;
use std::time::Duration;

use surmise_dataflow::{NodeError, Resources};

const ACTIVE_INTERVAL: Duration = Duration::from_millis(4);
const IDLE_INTERVAL: Duration = Duration::from_millis(20);

/// The process's resident memory.
pub fn resident_bytes() -> u64 {
    memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem as u64)
}

/// Starts the thread, which ends once the resources are dropped.
pub(crate) fn start(resources: &Arc<Resources>) -> Result<(), NodeError> {
    let resources = Arc::downgrade(resources);
    let watch = move || {
        // A sample counts for the interval, and not for the time that has passed, so a frozen node blames nobody.
        while let Some(is_active) = resources.upgrade().map(|resources| resources.sample(ACTIVE_INTERVAL)) {
            std::thread::sleep(if is_active { ACTIVE_INTERVAL } else { IDLE_INTERVAL });
        }
    };
    let started = std::thread::Builder::new().name("watchdog".to_owned()).spawn(watch);
    started.map(drop).map_err(|error| NodeError::Unavailable(format!("cannot start a thread: {error}")))
}
