//! Starts the Kafka log's background threads.

use crate::LogError;

/// Starts a named thread.
pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<std::thread::JoinHandle<()>, LogError> {
    let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    spawned.map_err(|error| LogError::Store(format!("cannot start a thread: {error}")))
}
