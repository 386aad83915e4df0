//! Detects that event time runs far faster than the clock, as when a recording is played back. The answer to a probe
//! would then be late, so the edge must not hold readings back.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// About how long it takes from sending a reading until a resulting probe arrives.
const ROUND_TRIP: Duration = Duration::from_millis(250);

/// Tracks the minimum event time of the readings that arrived within the last round trip.
#[derive(Default)]
pub(super) struct ReplayDetector {
    /// The arrival and the event time of each reading that may yet become the minimum. Both increase along the queue.
    candidates: VecDeque<(Instant, i64)>,
}

impl ReplayDetector {
    /// Records a reading's event time. If that is more than `max_advance` past the minimum event time of the last round
    /// trip, returns that minimum. Times are in microseconds.
    pub(super) fn observe(&mut self, now: Instant, time: i64, max_advance: i64) -> Option<i64> {
        while self.candidates.pop_front_if(|(arrival, _)| now.duration_since(*arrival) > ROUND_TRIP).is_some() {}
        while self.candidates.pop_back_if(|(_, candidate)| *candidate >= time).is_some() {}
        self.candidates.push_back((now, time));
        self.candidates.front().map(|(_, min_time)| *min_time).filter(|min_time| time - min_time > max_advance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_is_detected_and_a_slow_sensor_is_not() {
        let mut replay_detector = ReplayDetector::default();
        let start = Instant::now();
        let mut at = |millis, time| replay_detector.observe(start + Duration::from_millis(millis), time, 500);
        assert_eq!(
            [at(0, 0), at(1_000, 60_000), at(1_100, 60_400), at(1_200, 60_800)],
            [None, None, None, Some(60_000)]
        );
        assert_eq!(at(1_400, 61_000), None);
    }
}
