//! How often, and how soon, the modes that were found are the true ones.

use surmise_event::Timestamp;

/// The place of a signature, or `None` for `unknown`.
pub(super) type Mode = Option<usize>;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Score {
    pub(super) ticks: usize,
    right: usize,
    pub(super) changes: usize,
    seconds: f64,
}

impl Score {
    /// Takes one key's ticks, and the times at which its true mode changes. Both are in order.
    pub(super) fn add(&mut self, found: &[(Timestamp, Mode)], changes: &[(Timestamp, Mode)]) {
        let ticks_before = |time| found.partition_point(|&(tick, _)| tick < time);
        for (place, &(start, mode)) in changes.iter().enumerate() {
            let next = changes.get(place + 1).map(|&(time, _)| time);
            let ticks = &found[ticks_before(start)..next.map_or(found.len(), ticks_before)];
            // A mode that lasted for no tick could not be found.
            let (Some(&(first, _)), Some(&(last, _))) = (ticks.first(), ticks.last()) else { continue };
            let mut right = ticks.iter().filter(|(_, found)| *found == mode).map(|&(time, _)| time).peekable();
            let end = next.filter(|_| last < found[found.len() - 1].0).unwrap_or(last);
            let since = if first == found[0].0 { first } else { start };
            self.seconds += right.peek().unwrap_or(&end).since(since).seconds();
            (self.ticks, self.right, self.changes) =
                (self.ticks + ticks.len(), self.right + right.count(), self.changes + 1);
        }
    }

    pub(super) fn accuracy(&self) -> f64 {
        self.right as f64 / self.ticks as f64
    }

    pub(super) fn response_seconds(&self) -> f64 {
        self.seconds / self.changes as f64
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
        assert_eq!(score, Score { ticks: 10, right: 6, changes: 4, seconds: 0.0 + 3.0 + 0.0 + 1.0 });
    }
}
