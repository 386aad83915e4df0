//! The operator of one `MONITOR` statement. It keeps each object's latest measurement, and emits a verdict when a
//! constraint is first evaluated or changes. Snapshots store it as it is.
//!
//! Constraints are evaluated only once the watermark has passed a time, so that all measurements of that time count
//! together.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf};
use surmise_lang::plan::{Band, Query};

use crate::constraint::{Measurement, MeasurementSource, RangeConstraint};

/// A constraint's first verdict or a change of verdict, of which the engine makes a row.
#[derive(Debug)]
pub struct Verdict<'a> {
    pub key: &'a Key,
    pub time: Timestamp,
    /// The constraint.
    pub band: &'a Band,
    /// For an `EACH` constraint, the name of the object that the verdict is about.
    pub object: Option<&'a Value>,
    pub is_satisfied: bool,
    /// The probability that the constraint's bounds are met.
    pub satisfaction: f64,
}

/// The state of one object, which is one value of the `PER` column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct MonitoredObject {
    measurement: Measurement,
    /// Whether the object last satisfied each `EACH` constraint. `None` before the first evaluation.
    verdicts: Vec<Option<bool>>,
    /// Whether the object is in the monitor's `pending` list.
    is_pending: bool,
}

/// The objects and verdicts of one `PARTITION BY` key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct KeyState {
    by_name: KeyedStore<Value, MonitoredObject>,
    /// Whether each constraint that names its objects was last satisfied, by the constraint's index.
    verdicts: HashMap<usize, bool>,
}

/// Runs one `MONITOR`. The engine passes events to `process` in order of time, and calls `advance` up to an event's
/// time before that event, and whenever the watermark moves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ValueMonitor {
    by_key: KeyedStore<Key, KeyState>,
    /// The key and name of each object that was measured at `pending_time`, and whose constraints have not been
    /// evaluated since.
    pending: Vec<(Key, Value)>,
    pending_time: i64,
    /// How many objects there are, over all keys.
    object_count: usize,
}

impl ValueMonitor {
    /// Records the event's measurement, if a constraint applies to its object. `advance` must have been called up to
    /// the event's time.
    pub fn process(&mut self, query: &Query, key: Key, event: &Event) {
        let Some(monitor) = query.template.monitor() else { return };
        let name = &event.values()[monitor.per];
        let source = MeasurementSource::of(query, monitor.value);
        let is_constrained =
            !name.is_null() && (!monitor.each_bands.is_empty() || monitor.bands_naming(name).next().is_some());
        if !is_constrained {
            return;
        }
        let Some(measurement) = source.read(event.values()) else { return };
        let objects = self.by_key.get_or_insert_with(&key, KeyState::default);
        let object = objects.by_name.get_or_insert_with(name, || {
            self.object_count += 1;
            MonitoredObject { verdicts: vec![None; monitor.each_bands.len()], ..MonitoredObject::default() }
        });
        object.measurement = measurement;
        self.pending_time = event.time().micros();
        if !object.is_pending {
            object.is_pending = true;
            self.pending.push((key, name.clone()));
        }
    }

    /// Evaluates the constraints of the objects that were measured before `watermark`. Every event before `watermark`
    /// must have been processed.
    pub fn advance(&mut self, query: &Query, watermark: Timestamp, emit: &mut dyn FnMut(Verdict<'_>)) {
        if self.pending_time >= watermark.micros() {
            return;
        }
        let Some(monitor) = query.template.monitor() else { return };
        let source = MeasurementSource::of(query, monitor.value);
        let time = Timestamp::clamped(self.pending_time);
        for (key, name) in self.pending.drain(..) {
            let Some(objects) = self.by_key.get_mut(&key) else { continue };
            // Evaluates one constraint, emits its verdict if that differs from the previous one, and returns the
            // verdict.
            let mut evaluate = |index: usize, object, measurements, previous: Option<bool>| {
                let band = &monitor.bands[index];
                let satisfaction = RangeConstraint::of(band, &source).satisfaction(measurements);
                let is_satisfied = satisfaction >= band.confidence.0;
                if previous != Some(is_satisfied) {
                    emit(Verdict { key: &key, time, band, object, is_satisfied, satisfaction });
                }
                is_satisfied
            };
            if let Some(object) = objects.by_name.get_mut(&name) {
                object.is_pending = false;
                for (&index, verdict) in monitor.each_bands.iter().zip(&mut object.verdicts) {
                    *verdict =
                        Some(evaluate(index, Some(&name), [object.measurement, Measurement::default()], *verdict));
                }
            }
            for index in monitor.bands_naming(&name) {
                let measurement = |side: usize| match monitor.bands[index].objects.get(side) {
                    Some(name) => objects.by_name.get(name).map(|object| object.measurement),
                    None => Some(Measurement::default()),
                };
                if let Some(measurements) = measurement(0).zip(measurement(1)) {
                    let verdict = evaluate(index, None, measurements.into(), objects.verdicts.get(&index).copied());
                    objects.verdicts.insert(index, verdict);
                }
            }
        }
    }

    /// The time, in microseconds since the epoch, that the watermark must pass before `advance` has work to do.
    pub fn next_due(&self) -> Option<i64> {
        (!self.pending.is_empty()).then_some(self.pending_time)
    }

    /// How many objects the monitor keeps.
    pub fn state_size(&self) -> usize {
        self.object_count
    }
}

impl Divisible for ValueMonitor {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        for (key, objects) in self.by_key.into_entries() {
            let share = &mut *shares[share_of(&key)];
            share.object_count += objects.by_name.len();
            share.by_key.adopt(&key, objects);
        }
        for (key, name) in self.pending {
            let share = &mut *shares[share_of(&key)];
            share.pending_time = self.pending_time;
            share.pending.push((key, name));
        }
    }
}
