//! The latest measures and verdicts of one `MONITOR`. It is stored as it is in a snapshot.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Key, Timestamp, Value};
use surmise_lang::plan::{Band, Query};

use crate::chance::{Gauge, Measure, Test};

/// A constraint's first verdict, or a change.
#[derive(Debug)]
pub struct Verdict<'a> {
    pub key: &'a Key,
    pub time: Timestamp,
    pub band: &'a Band,
    /// For `EACH`.
    pub object: Option<&'a Value>,
    pub is_satisfied: bool,
    pub satisfaction: f64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Object {
    measure: Measure,
    /// For each `EACH`.
    verdicts: Vec<Option<bool>>,
    is_fresh: bool,
}

/// Those of one key.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Objects {
    by_name: HashMap<Value, Object>,
    /// By the place of their constraints, for those that name objects.
    verdicts: HashMap<usize, bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Watcher {
    by_key: HashMap<Key, Objects>,
    /// The objects that were measured at the time `due`, and are yet to be judged.
    fresh: Vec<(Key, Value)>,
    due: i64,
    held: usize,
}

impl Watcher {
    /// All that was due before the event has been done.
    pub fn take(&mut self, query: &Query, key: Key, event: &Event) {
        let Some(monitor) = query.template.monitor() else { return };
        let (name, gauge) = (&event.values()[monitor.per], Gauge::of(query, monitor.value));
        let matters = !name.is_null() && (!monitor.each.is_empty() || monitor.naming(name).next().is_some());
        let Some(measure) = gauge.read(event.values()).filter(|_| matters) else { return };
        let object = self.by_key.entry(key.clone()).or_default().by_name.entry(name.clone()).or_insert_with(|| {
            self.held += 1;
            Object { verdicts: vec![None; monitor.each.len()], ..Object::default() }
        });
        (object.measure, self.due) = (measure, event.time().micros());
        if !std::mem::replace(&mut object.is_fresh, true) {
            self.fresh.push((key, name.clone()));
        }
    }

    /// Says that every event before `mark` has been given.
    pub fn advance(&mut self, query: &Query, mark: Timestamp, verdicts: &mut dyn FnMut(Verdict<'_>)) {
        let Some(monitor) = query.template.monitor().filter(|_| self.due < mark.micros()) else { return };
        let (gauge, time) = (Gauge::of(query, monitor.value), Timestamp::clamped(self.due));
        for (key, name) in self.fresh.drain(..) {
            let Some(objects) = self.by_key.get_mut(&key) else { continue };
            let mut judge = |place: usize, object, measures, before: Option<bool>| {
                let band = &monitor.bands[place];
                let satisfaction = Test::of(band, &gauge).satisfaction(measures);
                let is_satisfied = satisfaction >= band.confidence.0;
                if before != Some(is_satisfied) {
                    verdicts(Verdict { key: &key, time, band, object, is_satisfied, satisfaction });
                }
                is_satisfied
            };
            if let Some(object) = objects.by_name.get_mut(&name) {
                object.is_fresh = false;
                for (&place, verdict) in monitor.each.iter().zip(&mut object.verdicts) {
                    *verdict = Some(judge(place, Some(&name), [object.measure, Measure::default()], *verdict));
                }
            }
            for place in monitor.naming(&name) {
                let measure = |side: usize| match monitor.bands[place].objects.get(side) {
                    Some(name) => objects.by_name.get(name).map(|object| object.measure),
                    None => Some(Measure::default()),
                };
                if let Some(measures) = measure(0).zip(measure(1)) {
                    let verdict = judge(place, None, measures.into(), objects.verdicts.get(&place).copied());
                    objects.verdicts.insert(place, verdict);
                }
            }
        }
    }

    /// `advance` has nothing to do until its mark is past this many microseconds from the epoch.
    pub fn next_due(&self) -> Option<i64> {
        (!self.fresh.is_empty()).then_some(self.due)
    }

    /// How many objects it knows.
    pub fn held(&self) -> usize {
        self.held
    }
}
