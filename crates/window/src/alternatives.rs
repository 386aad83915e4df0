//! The distribution of a count of events among which some are alternatives, so that at most one of them happened.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Value};
use surmise_prob::CountDistribution;

/// A set of alternatives counts as one event, with the sum of their probabilities. They have one time but need not come
/// together, so those of the latest time are kept apart until a later event comes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AlternativesCount {
    settled: CountDistribution,
    /// The time of the latest events.
    time: Timestamp,
    /// The probability of each set of that time, in order of arrival, so that no hash order rounds the result.
    open: Vec<f64>,
    /// The index in `open` for each value that alternatives share.
    indexes: HashMap<Value, usize>,
}

impl AlternativesCount {
    /// The count of one event. `shared` is what it has in common with its alternatives.
    pub(crate) fn of(ceiling: u64, time: Timestamp, shared: Option<&Value>, probability: f64) -> Self {
        let indexes = shared.map(|shared| (shared.clone(), 0)).into_iter().collect();
        Self { settled: CountDistribution::empty(ceiling), time, open: vec![probability], indexes }
    }

    /// Adds later events. If they have this count's latest time, they must be one event that has not been settled.
    pub(crate) fn merge(&mut self, later: &Self) {
        if later.time != self.time || later.open.len() != 1 {
            self.settle();
            self.settled.merge(&later.settled);
            (self.time, self.open, self.indexes) = (later.time, later.open.clone(), later.indexes.clone());
            return;
        }
        let next = self.open.len();
        let index = later.indexes.keys().next().map_or(next, |it| *self.indexes.entry(it.clone()).or_insert(next));
        self.open.resize(next.max(index + 1), 0.0);
        self.open[index] += later.open[0];
    }

    /// Declares that no more events of the latest time will come.
    pub(crate) fn settle(&mut self) {
        self.open.drain(..).for_each(|probability| self.settled.add_event(probability.min(1.0)));
        self.indexes = HashMap::default();
    }

    pub(crate) fn into_distribution(mut self) -> CountDistribution {
        self.settle();
        self.settled
    }
}
