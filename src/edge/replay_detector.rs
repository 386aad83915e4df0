//! Notices when event time runs so fast, as in a replay, that the answer to a probe would be late.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// About how long a probe takes to come.
const ROUND_TRIP: Duration = Duration::from_millis(250);

/// Of the readings that came within the last round trip, those that are earlier than all that came after them.
#[derive(Default)]
pub(super) struct Pace(VecDeque<(Instant, i64)>);

impl Pace {
    /// Takes a reading's time. Returns the earliest of the last round trip, if that is more than `most` before it.
    pub(super) fn outrun(&mut self, now: Instant, time: i64, most: i64) -> Option<i64> {
        while self.0.pop_front_if(|(came, _)| now.duration_since(*came) > ROUND_TRIP).is_some() {}
        while self.0.pop_back_if(|(_, later)| *later >= time).is_some() {}
        self.0.push_back((now, time));
        self.0.front().map(|(_, earliest)| *earliest).filter(|earliest| time - earliest > most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_sensor_is_not_too_fast_and_a_replay_is() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut at = |millis, time| pace.outrun(start + Duration::from_millis(millis), time, 500);
        assert_eq!(
            [at(0, 0), at(1_000, 60_000), at(1_100, 60_400), at(1_200, 60_800)],
            [None, None, None, Some(60_000)]
        );
        assert_eq!(at(1_400, 61_000), None);
    }
}
