//! The gaps at which an arriving event of a `JOIN` can pair with the buffered events of the other side, and how long
//! the event must itself be buffered. A **gap** is the arriving event's detection time minus the buffered event's, in
//! microseconds. A **family** is the set of delay distributions that one sensor's events may have.
//!
//! The tables here follow from the statement alone, so they are computed once and left out of snapshots.

use std::ops::RangeInclusive;

use surmise_event::{Delay, EventDelay};
use surmise_prob::{DelayDistribution, DelayFamily};

/// The ranges of gaps for one arriving event.
pub(crate) struct GapRanges<'a> {
    /// Outside this range, no pair reaches the confidence.
    pub(crate) possible: RangeInclusive<i64>,
    /// In this range, the two events certainly occurred within the window. A pair that is possible but not in this
    /// range must be probed, by comparing its delays.
    pub(crate) satisfied: RangeInclusive<i64>,
    /// The join's `WITHIN`.
    window: i64,
    /// For each family of the other side, the max gap beyond the window.
    max_gap_by_other_family: &'a [i64],
}

impl GapRanges<'_> {
    /// False if the two events' families alone rule the gap out, so that their delays need not be compared.
    #[inline]
    pub(crate) fn families_allow(&self, buffered: &EventDelay, gap: i64) -> bool {
        gap - self.window <= self.max_gap_by_other_family[buffered.family]
    }
}

/// The max gaps for the arriving events of one family.
#[derive(Debug)]
struct FamilyGaps {
    /// For each family of the other side, the max gap beyond the window.
    max_gap_by_other_family: Box<[i64]>,
    /// The greatest of those gaps.
    max_gap: i64,
}

/// The precomputed gaps for the events that arrive on one side. The joiner asks it for each event's `ranges` and
/// `retention`.
#[derive(Debug)]
pub(crate) struct GapTable {
    window: i64,
    confidence: f64,
    /// For each family of this side, how long beyond the window a partner can be detected after an event of that
    /// family.
    max_waits: Vec<i64>,
    /// The min and the max delay of the other side.
    other_support: [f64; 2],
    /// For each family of this side, computed when its first event arrives. Computing all at once could stall a cell
    /// for seconds.
    by_family: Vec<Option<FamilyGaps>>,
}

impl GapTable {
    /// `own` is the `DELAY` of the arriving side, and `other` that of the buffered side.
    pub(crate) fn new(own: &Delay, other: &Delay, window: i64, confidence: f64) -> Self {
        let max_waits: Vec<_> =
            own.families.iter().map(|own| own.violation_window(&other.families, confidence).max).collect();
        let supports = other.families.iter().map(DelayFamily::support);
        Self {
            window,
            confidence,
            max_waits,
            other_support: supports.fold([f64::MAX, f64::MIN], |all, one| [all[0].min(one[0]), all[1].max(one[1])]),
            by_family: own.families.iter().map(|_| None).collect(),
        }
    }

    /// For how long after its detection an event of this side can still find a partner. If the result is negative, the
    /// event need not be buffered.
    pub(crate) fn retention(&self, delay: &EventDelay) -> i64 {
        let of_family = self.max_waits[delay.family];
        let slowest_partner = DelayDistribution::Exact(self.other_support[1]);
        let of_event = |own: &DelayDistribution| own.max_gap(&slowest_partner, self.confidence).min(of_family);
        self.window + delay.own_shape.as_ref().map_or(of_family, of_event)
    }

    /// The ranges for an event with the delay `arriving`. `own` and `other` must be those that `new` was given.
    pub(crate) fn ranges(&mut self, own: &Delay, other: &Delay, arriving: &EventDelay) -> GapRanges<'_> {
        let Self { window, confidence, other_support: [other_min_delay, other_max_delay], .. } = *self;
        let gaps = self.by_family[arriving.family].get_or_insert_with(|| {
            let family = std::slice::from_ref(&own.families[arriving.family]);
            let max_gap_by_other_family: Box<[_]> =
                other.families.iter().map(|buffered| buffered.violation_window(family, confidence).max).collect();
            FamilyGaps { max_gap: max_gap_by_other_family.iter().copied().max().unwrap_or(0), max_gap_by_other_family }
        });
        // An event that brings its own delay has a narrower range than its family. The best case for the pair is that
        // the buffered event had the min delay.
        let fastest_partner = DelayDistribution::Exact(other_min_delay);
        let max_gap = arriving
            .own_shape
            .as_ref()
            .map_or(gaps.max_gap, |delay| fastest_partner.max_gap(delay, confidence).min(gaps.max_gap));
        let [own_min_delay, own_max_delay] = own.shape(arriving).support();
        GapRanges {
            possible: -window - self.max_waits[arriving.family]..=window + max_gap,
            satisfied: (own_max_delay - other_min_delay).ceil() as i64 - window
                ..=(own_min_delay - other_max_delay).floor() as i64 + window,
            window,
            max_gap_by_other_family: &gaps.max_gap_by_other_family,
        }
    }
}
