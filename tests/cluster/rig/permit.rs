//! Limits how many tests run at once. Each has several processes, and a starved node misses its heartbeats.

use std::sync::{Condvar, Mutex};

const MAX_CONCURRENT_TESTS: usize = 3;
static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

/// Permission for one test to run, until it is dropped.
pub(crate) struct TestPermit(());

impl TestPermit {
    /// Blocks until fewer than `MAX_CONCURRENT_TESTS` tests are running.
    pub(crate) fn wait() -> Self {
        let mut running =
            ENDED.wait_while(RUNNING.lock().unwrap(), |running| *running == MAX_CONCURRENT_TESTS).unwrap();
        *running += 1;
        Self(())
    }
}

impl Drop for TestPermit {
    fn drop(&mut self) {
        *RUNNING.lock().unwrap() -= 1;
        ENDED.notify_one();
    }
}
