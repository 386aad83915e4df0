//! Decides how long a cell's output waits for more before it is committed.

use std::time::{Duration, Instant};

use crate::io::Now;

/// Output waits at least this long, so that the dispatchers' batches of one burst share a transaction.
const MIN_LINGER: Duration = Duration::from_millis(3);
/// A cell that keeps up pauses between commits. Kafka refuses a transaction while it writes the markers of the last one,
/// and librdkafka then waits for 20 ms.
const COMMIT_PAUSE: Duration = Duration::from_millis(6);
/// Output waits this long for more while records keep coming, or while dispatchers have a backlog.
const MAX_LINGER: Duration = Duration::from_millis(100);
/// A record that takes longer than this has its rows committed in several transactions.
const MAX_RECORD_DURATION: Duration = Duration::from_millis(500);

/// Why a step's matching has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// More can be done at once.
    Busy,
    /// There is no record to take.
    Drained,
    /// No more can be done until the output is committed.
    Blocked,
}

#[derive(Default)]
pub(super) struct Pacer {
    /// Whether the latest record's dispatcher had a backlog.
    pub(super) is_behind: bool,
    /// When the last commit ended.
    pub(super) committed_at: Option<Instant>,
}

impl Pacer {
    /// How much longer output may wait that has been waiting since this time.
    pub(super) fn time_left(&self, since: Instant, pace: Pace, is_within_record: bool, now: Now) -> Duration {
        let linger = match pace {
            Pace::Blocked => Duration::ZERO,
            Pace::Busy if is_within_record => MAX_RECORD_DURATION,
            Pace::Drained if !self.is_behind => MIN_LINGER,
            Pace::Busy | Pace::Drained => MAX_LINGER,
        };
        let pause_end = self.committed_at.filter(|_| pace == Pace::Drained).map(|ended| ended + COMMIT_PAUSE);
        (since + linger).max(pause_end.unwrap_or(since)).saturating_duration_since(now.steady)
    }
}
