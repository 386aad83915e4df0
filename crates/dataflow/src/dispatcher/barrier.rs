//! Decides when a partition has reached a catalog barrier: once it has been read up to an end offset that the log gave
//! after the change was noticed.

use std::time::{Duration, Instant};

use surmise_event::Version;

use crate::io::{Now, SharedAnswer};

/// A barrier waits this long for the events that were published before its change. After that, the partition stops
/// where it is, and the events not yet read come after the barrier.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);

/// A catalog barrier that a partition is reading up to.
pub(super) struct Barrier {
    pub(super) version: Version,
    noticed_at: Instant,
    /// The offset to read up to, once it has been asked for.
    end: Option<SharedAnswer<u64>>,
    is_overdue: bool,
}

impl Barrier {
    pub(super) fn new(version: Version, now: Now) -> Self {
        Self { version, noticed_at: now.steady, end: None, is_overdue: false }
    }

    pub(super) fn needs_end(&self) -> bool {
        self.end.as_ref().is_none_or(SharedAnswer::has_failed)
    }

    pub(super) fn set_end(&mut self, end: SharedAnswer<u64>) {
        self.end = Some(end);
    }

    /// Returns true the first time that it is called after the timeout.
    pub(super) fn becomes_overdue(&mut self, now: Now) -> bool {
        now.since(self.noticed_at) > BARRIER_TIMEOUT && !std::mem::replace(&mut self.is_overdue, true)
    }

    pub(super) fn is_reached(&self, offset: u64, now: Now) -> bool {
        self.end.as_ref().is_some_and(|end| end.is_reached_by(offset)) || now.since(self.noticed_at) > BARRIER_TIMEOUT
    }
}
