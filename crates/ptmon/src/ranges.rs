//! At which gaps an arriving event of a `JOIN` can pair with those that the other side holds.
//! All of this follows from the statement, so it is worked out once and never stored.

use std::ops::RangeInclusive;

use surmise_event::{Delay, EventDelay};
use surmise_prob::{Family, Shape};

/// Gaps are the arriving event's detection less the held one's. Outside `possible`, every pair is violated.
pub(crate) struct Ranges<'a> {
    pub(crate) possible: RangeInclusive<i64>,
    /// The two certainly occurred within the window. What is possible but not here must be probed.
    pub(crate) satisfied: RangeInclusive<i64>,
    window: i64,
    by_held_family: &'a [i64],
}

impl Ranges<'_> {
    /// False if the pair of families alone rules the gap out.
    #[inline]
    pub(crate) fn admits(&self, held: &EventDelay, gap: i64) -> bool {
        gap - self.window <= self.by_held_family[held.family]
    }
}

#[derive(Debug)]
struct Row {
    /// The longest gap past the window, for each family of the other side.
    by_held_family: Box<[i64]>,
    longest: i64,
}

/// What is known of one side's delays against the other's.
#[derive(Debug)]
pub(crate) struct Prospects {
    window: i64,
    confidence: f64,
    /// For each family: how long past the window an event of the other side can come after one of it.
    waits: Vec<i64>,
    /// The shortest and the longest of the other side's delays.
    others_support: [f64; 2],
    /// For each family, made when its first event arrives. All at once could hold a cell up for seconds.
    rows: Vec<Option<Row>>,
}

impl Prospects {
    pub(crate) fn new(own: &Delay, other: &Delay, window: i64, confidence: f64) -> Self {
        let waits: Vec<_> =
            own.families.iter().map(|own| own.violation_window(&other.families, confidence).most).collect();
        let supports = other.families.iter().map(Family::support);
        Self {
            window,
            confidence,
            waits,
            others_support: supports.fold([f64::MAX, f64::MIN], |all, one| [all[0].min(one[0]), all[1].max(one[1])]),
            rows: own.families.iter().map(|_| None).collect(),
        }
    }

    /// How long after its detection an event of this side is obsolete. It may be less than nothing.
    pub(crate) fn retention(&self, delay: &EventDelay) -> i64 {
        let (of_family, slowest_partner) = (self.waits[delay.family], Shape::Exact(self.others_support[1]));
        let own = |shape: &Shape| shape.longest_gap(&slowest_partner, self.confidence).min(of_family);
        self.window + delay.own.as_ref().map_or(of_family, own)
    }

    pub(crate) fn ranges(&mut self, own: &Delay, other: &Delay, arriving: &EventDelay) -> Ranges<'_> {
        let Self { window, confidence, others_support: [others_shortest, others_longest], .. } = *self;
        let row = self.rows[arriving.family].get_or_insert_with(|| {
            let family = std::slice::from_ref(&own.families[arriving.family]);
            let by_held_family: Box<[_]> =
                other.families.iter().map(|held| held.violation_window(family, confidence).most).collect();
            Row { longest: by_held_family.iter().copied().max().unwrap_or(0), by_held_family }
        });
        // An event's own delay narrows the range of its family: no held event occurred later than this one.
        let latest_held = Shape::Exact(others_shortest);
        let longest = arriving
            .own
            .as_ref()
            .map_or(row.longest, |shape| latest_held.longest_gap(shape, confidence).min(row.longest));
        let [own_shortest, own_longest] = own.shape(arriving).support();
        Ranges {
            possible: -window - self.waits[arriving.family]..=window + longest,
            satisfied: (own_longest - others_shortest).ceil() as i64 - window
                ..=(own_shortest - others_longest).floor() as i64 + window,
            window,
            by_held_family: &row.by_held_family,
        }
    }
}
