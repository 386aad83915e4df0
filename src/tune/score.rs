//! Scores the modes that a recovery found against the true ones: how often they are right, and how soon after a change.

use surmise_event::Timestamp;

/// The index of a signature, or `None` for `unknown`.
pub(super) type Mode = Option<usize>;

/// The totals for one window and threshold. `add` is called once for each key.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Score {
    /// The ticks that have a true mode.
    pub(super) ticks: usize,
    /// The ticks at which the true mode was found.
    correct: usize,
    /// The changes of the true mode after which there was a tick before the next change.
    pub(super) changes: usize,
    /// The sum, over those changes, of the time until the new mode was first found.
    total_response_seconds: f64,
}

impl Score {
    /// Adds one key. `found` has the mode that was found at each tick, and `changes` has each change of the true mode.
    /// Both are in order of time.
    pub(super) fn add(&mut self, found: &[(Timestamp, Mode)], changes: &[(Timestamp, Mode)]) {
        let ticks_before = |time| found.partition_point(|&(tick, _)| tick < time);
        for (index, &(start, mode)) in changes.iter().enumerate() {
            let next = changes.get(index + 1).map(|&(time, _)| time);
            let ticks = &found[ticks_before(start)..next.map_or(found.len(), ticks_before)];
            // A true mode with no tick in it cannot be found, so it is not scored.
            let (Some(&(first, _)), Some(&(last, _))) = (ticks.first(), ticks.last()) else { continue };
            let mut correct = ticks.iter().filter(|(_, found)| *found == mode).map(|&(time, _)| time).peekable();
            // A mode that is never found costs its whole length: until the next change, or else the recording's last
            // tick.
            let end = next.filter(|_| last < found[found.len() - 1].0).unwrap_or(last);
            // No time counts before the recording's first tick.
            let since = if first == found[0].0 { first } else { start };
            self.total_response_seconds += correct.peek().unwrap_or(&end).since(since).seconds();
            self.ticks += ticks.len();
            self.correct += correct.count();
            self.changes += 1;
        }
    }

    /// The share of ticks at which the true mode was found.
    pub(super) fn accuracy(&self) -> f64 {
        self.correct as f64 / self.ticks as f64
    }

    /// The mean time from a change of the true mode until it was found.
    pub(super) fn response_seconds(&self) -> f64 {
        self.total_response_seconds / self.changes as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_that_is_missed_costs_its_length_even_if_it_recurs() {
        let at = |(second, mode): (i64, usize)| (Timestamp::clamped(second * 1_000_000), Some(mode));
        let found: Vec<_> = (10..).zip([0, 0, 0, 0, 0, 0, 0, 0, 1, 1]).map(at).collect();
        let mut score = Score::default();
        score.add(&found, &[(0, 0), (12, 1), (15, 0), (17, 1), (40, 0)].map(at));
        assert_eq!(score, Score { ticks: 10, correct: 6, changes: 4, total_response_seconds: 0.0 + 3.0 + 0.0 + 1.0 });
    }
}
