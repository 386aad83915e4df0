//! What one constraint allows its one or two objects. Each may hold readings back while both stay in their patches.
//! Once one leaves, the other must give up what it held from that time on, and only then can a new pact be made.

use crate::chance::Measure;
use crate::charter::{Charter, Rule};
use crate::region::{Patch, Weights, similar};

/// A side's weight counts about its share of the last twenty breaks.
const FADING: f64 = 0.95;

#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) since: i64,
    pub(super) patches: [Patch; 2],
}

#[derive(Debug)]
pub(super) struct Pact {
    pub(super) rule: Rule,
    /// The places of the objects.
    pub(super) sides: Vec<usize>,
    /// What the monitor has of each, and its time.
    latest: [Option<(i64, Measure)>; 2],
    terms: Option<Terms>,
    /// The earliest time of a reading that the terms do not cover.
    pub(super) broken_at: Option<i64>,
    /// For a sensor that lags behind its partner: the terms before, and from when each side had sent all under them.
    former: Option<Terms>,
    complete_from: [i64; 2],
    /// On the latest measures.
    verdict: Option<bool>,
    /// How often each side's value and spread have lately left their patch.
    breaks: [[f64; 2]; 2],
}

impl Pact {
    pub(super) fn new(rule: Rule, sides: Vec<usize>) -> Self {
        let (latest, terms, broken_at, former, verdict, breaks) = Default::default();
        Self { rule, sides, latest, terms, broken_at, former, complete_from: [i64::MIN; 2], verdict, breaks }
    }

    /// The terms, while they hold.
    pub(super) fn terms(&self) -> Option<Terms> {
        self.terms.filter(|_| self.broken_at.is_none() && self.latest[..self.sides.len()].iter().all(Option::is_some))
    }

    /// For a reading that the monitor may not have got. No terms can rest on this side until it sends another.
    pub(super) fn doubt(&mut self, side: usize, time: i64) {
        self.latest[side].take_if(|(known, _)| *known <= time);
    }

    pub(super) fn hear(&mut self, side: usize, time: i64, measure: Measure) {
        if self.latest[side].is_none_or(|(known, _)| known <= time) {
            self.latest[side] = Some((time, measure));
        }
        let inside = self.terms.map_or([false; 2], |terms| terms.patches[side].holds(measure));
        let was_covered = |former: Terms| time >= former.since && former.patches[side].holds(measure) == [true; 2];
        if inside == [true; 2] && (time >= self.complete_from[1 - side] || self.former.is_some_and(was_covered)) {
            return;
        }
        if self.terms().is_some() {
            self.breaks.as_flattened_mut().iter_mut().for_each(|count| *count *= FADING);
            self.breaks[side].iter_mut().zip(inside).for_each(|(count, is_inside)| *count += f64::from(!is_inside));
        }
        self.broken_at = Some(self.broken_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Whether the latest measures give the monitor a row.
    pub(super) fn has_new_verdict(&mut self, charter: &Charter) -> bool {
        let measure =
            |side: usize| if side < self.sides.len() { Some(self.latest[side]?.1) } else { Some(Measure::default()) };
        let test = charter.test(self.rule).filter(|_| self.broken_at.is_some());
        let Some((test, measures)) = test.zip(measure(0).zip(measure(1))) else { return false };
        let verdict = test.satisfaction(measures.into()) >= test.confidence;
        self.verdict.replace(verdict) != Some(verdict)
    }

    /// New terms around the latest measures.
    pub(super) fn propose(&self, charter: &Charter) -> Option<Terms> {
        let has_spread = f64::from(charter.gauge(self.rule).spread_column().is_some());
        let side = |side: usize| match self.breaks[side] {
            _ if side >= self.sides.len() => Some(((i64::MIN, Measure::default()), Weights::default())),
            [value, spread] => {
                Some((self.latest[side]?, Weights { value: 1.0 + value, spread: has_spread * (1.0 + spread) }))
            }
        };
        let [((first_time, first), first_weights), ((second_time, second), second_weights)] = [side(0)?, side(1)?];
        let patches = similar(charter.test(self.rule)?, [first, second], [first_weights, second_weights])?;
        Some(Terms { since: first_time.max(second_time), patches })
    }

    /// No side holds anything back now, and each has sent all from its time in `complete_from`.
    pub(super) fn renew(&mut self, terms: Terms, complete_from: [i64; 2]) {
        (self.former, self.complete_from, self.broken_at) = (self.terms.replace(terms), complete_from, None);
    }
}
