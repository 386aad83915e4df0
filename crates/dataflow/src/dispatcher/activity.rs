//! Decides when a partition is idle, and when it has reached a catalog barrier. Both wait until the partition has been
//! read up to an end offset that the log gave after the wait began.

use std::time::{Duration, Instant};

use surmise_engine::PartitionWatermark;
use surmise_event::Version;
use surmise_lang::plan::Source;

use crate::io::{Now, SharedAnswer};

/// A barrier waits this long for the events that were published before its change. After that, the partition stops
/// where it is, and the events not yet read come after the barrier.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);
/// Events that the API has spread keep their partition active only for this long, which spares a busy partition from
/// becoming idle between any two of them.
const SPREAD_HOLD: Duration = Duration::from_millis(100);

fn is_read_to(end: &SharedAnswer<u64>, offset: u64) -> bool {
    matches!(end.get(), Some(Ok(end)) if end <= offset)
}

fn has_failed(end: &SharedAnswer<u64>) -> bool {
    matches!(end.get(), Some(Err(_)))
}

/// Watches one partition for idleness.
pub(super) struct Activity {
    /// When the idle timer was last reset.
    last_activity: Instant,
    last_spread_event: Option<Instant>,
    /// Whether the stream is thinned, so that its edges may suppress readings. The idle timeout is then longer by one
    /// heartbeat.
    is_suppressed: bool,
    /// The end offset that was asked for once the idle timeout had expired, and the watermark that the coordinator
    /// wanted by then.
    check: Option<(SharedAnswer<u64>, PartitionWatermark)>,
}

impl Activity {
    pub(super) fn new(now: Now) -> Self {
        Self { last_activity: now.steady, last_spread_event: None, is_suppressed: false, check: None }
    }

    pub(super) fn reset(&mut self, now: Now) {
        self.last_activity = now.steady;
        self.check = None;
    }

    /// Notes a batch of events. The edges of a thinned stream must be waited for, however their records came.
    pub(super) fn note_events(&mut self, is_all_spread: bool, now: Now) {
        if is_all_spread && !self.is_suppressed {
            self.last_spread_event = Some(now.steady);
            self.check = None;
        } else {
            self.reset(now);
        }
    }

    pub(super) fn cancel_check(&mut self) {
        self.check = None;
    }

    /// Returns whether this is a change.
    pub(super) fn set_suppressed(&mut self, is_suppressed: bool) -> bool {
        std::mem::replace(&mut self.is_suppressed, is_suppressed) != is_suppressed
    }

    /// Whether the idle timeout has expired, and no check is under way.
    pub(super) fn may_check(&self, source: &Source, now: Now) -> bool {
        let heartbeat_seconds = if self.is_suppressed { source.heartbeat.seconds() } else { 0.0 };
        let idle_seconds = now.since(self.last_activity).as_secs_f64();
        self.check.is_none()
            && now.is_past(self.last_spread_event, SPREAD_HOLD)
            && source.idle.is_some_and(|idle| idle_seconds >= idle.seconds() + heartbeat_seconds)
    }

    pub(super) fn begin_check(&mut self, end: SharedAnswer<u64>, wanted: PartitionWatermark) {
        self.check = Some((end, wanted));
    }

    /// If the partition proves idle at this offset, returns the watermark for it to adopt. That was wanted before the
    /// end offset was asked for, so every event published before the watermark moved has been read.
    pub(super) fn finish_check(&mut self, offset: u64) -> Option<PartitionWatermark> {
        self.check.take_if(|(end, _)| has_failed(end));
        self.check.take_if(|(end, _)| is_read_to(end, offset)).map(|(_, wanted)| wanted)
    }
}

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
        self.end.as_ref().is_none_or(has_failed)
    }

    pub(super) fn set_end(&mut self, end: SharedAnswer<u64>) {
        self.end = Some(end);
    }

    /// Returns true the first time that it is called after the timeout.
    pub(super) fn becomes_overdue(&mut self, now: Now) -> bool {
        now.since(self.noticed_at) > BARRIER_TIMEOUT && !std::mem::replace(&mut self.is_overdue, true)
    }

    pub(super) fn is_reached(&self, offset: u64, now: Now) -> bool {
        self.end.as_ref().is_some_and(|end| is_read_to(end, offset)) || now.since(self.noticed_at) > BARRIER_TIMEOUT
    }
}
