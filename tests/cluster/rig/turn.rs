//! Limits how many tests run at once. Each has several processes, and a starved node misses its heartbeats.

use std::sync::{Condvar, Mutex};

const AT_ONCE: usize = 3;
static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

pub(crate) struct Turn(());

impl Turn {
    pub(crate) fn wait() -> Self {
        *ENDED.wait_while(RUNNING.lock().unwrap(), |running| *running == AT_ONCE).unwrap() += 1;
        Self(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.lock().unwrap() -= 1;
        ENDED.notify_one();
    }
}
