//! The operator of a `FORECAST`. The matcher moves the runs and says how far each has come. This gives a row at each
//! checkpoint of an open run, and learns from the runs whose deadlines have passed how often such a run matches.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_event::{Duration, Event, Key, Order, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_prob::round_probability;

/// This many counts of outcomes take about the memory of one partial match.
const COUNTS_PER_BUDGET_UNIT: usize = 16;

/// The `EVERY` and the `WITHIN` of the statement.
#[derive(Clone, Copy)]
pub struct ForecastContext {
    pub every: Duration,
    pub within: Duration,
}

/// An open run at one of its checkpoints.
pub struct Checkpoint<'a> {
    /// The events that the run has bound, each with the index of its member.
    pub events: &'a [(usize, Event)],
    pub time: Timestamp,
    pub elapsed: Duration,
    /// How many earlier starts were open with as many events, as long after their start.
    pub support: u64,
    pub probability: f64,
}

/// A start whose deadline has not passed.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Start {
    time: Timestamp,
    /// Its run's events. There are none once the run has matched or been broken.
    events: Vec<(usize, Event)>,
    has_matched: bool,
    /// How many events it had at each checkpoint at which it was open.
    progress: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Outcomes {
    support: u64,
    matched: u64,
}

/// The state of one statement, for all its keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Forecaster {
    /// By the identity of their first events.
    starts: KeyedStore<Key, Start>,
    checkpoints: Timers<Key>,
    deadlines: Timers<Key>,
    /// By the number of a checkpoint, and the progress there.
    outcomes: BTreeMap<(u16, u8), Outcomes>,
}

fn identity(first: &Event) -> Key {
    let Order { time, origin, tie, .. } = *first.order();
    [time.micros() as u64, origin.source.0, origin.partition.into(), origin.offset, tie]
        .map(|part| Value::Int(part as i64))
        .into_iter()
        .collect()
}

impl Forecaster {
    /// Takes a run that has just bound the last of these events, and is open.
    pub fn open(&mut self, context: ForecastContext, events: &[(usize, Event)]) {
        let Some((_, first)) = events.first() else { return };
        let (id, time) = (identity(first), first.time());
        if events.len() == 1 && context.within > Duration::ZERO {
            self.starts.insert(&id, Start { time, events: events.to_vec(), has_matched: false, progress: Vec::new() });
            self.checkpoints.set(time.micros(), id.clone());
            self.deadlines.set(time.plus(context.within).micros(), id);
        } else if let Some(start) = self.starts.get_mut(&id) {
            start.events = events.to_vec();
        }
    }

    /// Takes a run that has matched, or been broken.
    pub fn close(&mut self, events: &[(usize, Event)], has_matched: bool) {
        if let Some(start) = events.first().and_then(|(_, first)| self.starts.get_mut(&identity(first))) {
            (start.events, start.has_matched) = (Vec::new(), has_matched);
        }
    }

    /// Passes the checkpoints and the deadlines before the watermark, which the matcher must have passed already.
    pub fn advance(&mut self, context: ForecastContext, watermark: Timestamp, rows: &mut dyn FnMut(Checkpoint<'_>)) {
        while let Some((due, id)) = self.checkpoints.pop_before(watermark.micros()) {
            self.learn_until(due);
            let Some(start) = self.starts.get_mut(&id).filter(|start| !start.events.is_empty()) else { continue };
            let place = (start.progress.len() as u16, start.events.len() as u8);
            start.progress.push(place.1);
            let Outcomes { support, matched } = self.outcomes.get(&place).copied().unwrap_or_default();
            let probability = round_probability((matched + 1) as f64 / (support + 2) as f64);
            let time = Timestamp::clamped(due);
            rows(Checkpoint { events: &start.events, time, elapsed: time.since(start.time), support, probability });
            if time.plus(context.every) < start.time.plus(context.within) {
                self.checkpoints.set(time.plus(context.every).micros(), id);
            }
        }
        self.learn_until(watermark.micros());
    }

    /// Counts the outcomes of the starts whose deadlines are before this time.
    fn learn_until(&mut self, time: i64) {
        while let Some((_, id)) = self.deadlines.pop_before(time) {
            let Some(start) = self.starts.remove(&id) else { continue };
            for place in (0..).zip(start.progress) {
                let outcomes = self.outcomes.entry(place).or_default();
                outcomes.support += 1;
                outcomes.matched += u64::from(start.has_matched);
            }
        }
    }

    /// The time, in microseconds since the epoch, that the watermark must pass before `advance` has work to do.
    pub fn next_due(&self) -> Option<i64> {
        self.checkpoints.next_due().into_iter().chain(self.deadlines.next_due()).min()
    }

    /// The size in budget units.
    pub fn state_size(&self) -> usize {
        self.starts.len() + self.outcomes.len().div_ceil(COUNTS_PER_BUDGET_UNIT)
    }
}

impl Divisible for Forecaster {
    /// A forecast lives in one cell, so it has one share.
    fn divide(self, shares: &mut [&mut Self], _: ShareOf<'_>) {
        *shares[0] = self;
    }
}
