//! A region agreement: the regions that one constraint allows its one or two objects, which are its **sides**.
//!
//! Each side's edge may hold readings back while both sides stay in their regions. When one side leaves its region, the
//! agreement is **broken**. The other side must then send what it held back from that time on, and only after that can
//! the agreement be renewed. Times are event times in microseconds.

use crate::constraint::Measurement;
use crate::policy::{ConstraintId, FilterPolicy};
use crate::region::{ObjectRegion, RegionWeights, similarity_regions};

/// The factor by which the counts of breaks decay at each break, so that they cover about the last twenty.
const BREAK_DECAY: f64 = 0.95;

/// A region for each side, within which the constraint's verdict cannot change.
#[derive(Clone, Copy, Debug)]
pub(super) struct AgreedRegions {
    /// The time of the later of the two measurements that the regions were computed around.
    pub(super) since: i64,
    pub(super) regions: [ObjectRegion; 2],
}

/// The controller passes each reading of a side to `observe`. To give a filter, it uses `valid_regions`, or it calls
/// `propose` and then `renew` if neither side holds anything back.
#[derive(Debug)]
pub(super) struct RegionAgreement {
    pub(super) constraint_id: ConstraintId,
    /// The indexes of the one or two objects in the controller's list.
    pub(super) sides: Vec<usize>,
    /// Each side's latest measurement that the monitor is known to have, with its time.
    latest: [Option<(i64, Measurement)>; 2],
    /// The regions of the last renewal, even if they have since been broken.
    agreed: Option<AgreedRegions>,
    /// The earliest time of a reading that the agreed regions do not cover. `None` while the agreement is unbroken.
    broken_at: Option<i64>,
    /// The regions before the last renewal. They still matter to a side whose clock lags behind its partner's.
    previous: Option<AgreedRegions>,
    /// For each side, the time from which it had sent every reading at the last renewal.
    complete_from: [i64; 2],
    /// Whether the constraint was satisfied at its last evaluation.
    verdict: Option<bool>,
    /// For each side, decaying counts of the breaks by its value and by its spread. What breaks often gets more room.
    breaks: [[f64; 2]; 2],
}

impl RegionAgreement {
    pub(super) fn new(constraint_id: ConstraintId, sides: Vec<usize>) -> Self {
        Self {
            constraint_id,
            sides,
            latest: [None; 2],
            agreed: None,
            broken_at: None,
            previous: None,
            complete_from: [i64::MIN; 2],
            verdict: None,
            breaks: [[0.0; 2]; 2],
        }
    }

    /// The agreed regions, provided that they are unbroken and the monitor has a measurement of each side.
    pub(super) fn valid_regions(&self) -> Option<AgreedRegions> {
        let has_all_measurements = self.latest[..self.sides.len()].iter().all(Option::is_some);
        if self.broken_at.is_none() && has_all_measurements { self.agreed } else { None }
    }

    /// The time from which both sides must send what they held back. `None` if the agreement is unbroken, or has only
    /// one side and so needs no probe.
    pub(super) fn probe_from(&self) -> Option<i64> {
        if self.sides.len() == 2 { self.broken_at } else { None }
    }

    /// Forgets the side's measurement unless it is later than `time`, because the monitor may have missed the reading
    /// of that time. No regions are valid until the side sends another reading.
    pub(super) fn forget_measurement(&mut self, side: usize, time: i64) {
        if self.latest[side].is_some_and(|(known, _)| known <= time) {
            self.latest[side] = None;
        }
    }

    /// Records a side's reading, and breaks the agreement if the regions do not cover that reading.
    pub(super) fn observe(&mut self, side: usize, time: i64, measurement: Measurement) {
        if self.latest[side].is_none_or(|(known, _)| known <= time) {
            self.latest[side] = Some((time, measurement));
        }
        let inside = self.agreed.map_or([false; 2], |agreed| agreed.regions[side].contains(measurement));
        let was_covered = |previous: AgreedRegions| {
            time >= previous.since && previous.regions[side].contains(measurement) == [true; 2]
        };
        // Before the partner's `complete_from`, its readings are known only to lie in its previous region.
        let is_covered =
            inside == [true; 2] && (time >= self.complete_from[1 - side] || self.previous.is_some_and(was_covered));
        if is_covered {
            return;
        }
        if self.valid_regions().is_some() {
            for count in self.breaks.as_flattened_mut() {
                *count *= BREAK_DECAY;
            }
            for (count, is_inside) in self.breaks[side].iter_mut().zip(inside) {
                *count += f64::from(!is_inside);
            }
        }
        self.broken_at = Some(self.broken_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Evaluates the constraint on the latest measurements. Returns whether the verdict is new, so that the monitor
    /// will emit a row. The verdict of an unbroken agreement cannot have changed.
    pub(super) fn update_verdict(&mut self, policy: &FilterPolicy) -> bool {
        let measurement = |side: usize| {
            if side < self.sides.len() { Some(self.latest[side]?.1) } else { Some(Measurement::default()) }
        };
        if self.broken_at.is_none() {
            return false;
        }
        let Some(constraint) = policy.constraint(self.constraint_id) else { return false };
        let Some(measurements) = measurement(0).zip(measurement(1)) else { return false };
        let verdict = constraint.satisfaction(measurements.into()) >= constraint.confidence;
        self.verdict.replace(verdict) != Some(verdict)
    }

    /// Computes new regions around the latest measurements. `None` if a side has no measurement, or the measurements
    /// are too near to a change of verdict.
    pub(super) fn propose(&self, policy: &FilterPolicy) -> Option<AgreedRegions> {
        let has_spread = f64::from(policy.measurement_source(self.constraint_id).spread_column().is_some());
        // A constraint on one object has an exact zero as its second side, which needs no room.
        let mut measurements = [Measurement::default(); 2];
        let mut weights = [RegionWeights::default(); 2];
        let mut since = i64::MIN;
        for side in 0..self.sides.len() {
            let (time, measurement) = self.latest[side]?;
            let [value_breaks, spread_breaks] = self.breaks[side];
            measurements[side] = measurement;
            weights[side] = RegionWeights { value: 1.0 + value_breaks, spread: has_spread * (1.0 + spread_breaks) };
            since = since.max(time);
        }
        let regions = similarity_regions(policy.constraint(self.constraint_id)?, measurements, weights)?;
        Some(AgreedRegions { since, regions })
    }

    /// Replaces the regions. No side may be holding anything back, and each must have sent every reading from its time
    /// in `complete_from`.
    pub(super) fn renew(&mut self, agreed: AgreedRegions, complete_from: [i64; 2]) {
        self.previous = self.agreed.replace(agreed);
        self.complete_from = complete_from;
        self.broken_at = None;
    }
}
