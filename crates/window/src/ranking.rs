//! `TOP n BY x`: the events that may be among a window's greatest, and the rows that they give.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use surmise_event::{Event, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Ranking;
use surmise_prob::round_probability;

/// Up to this many candidates are cheap enough to copy into summaries. More are kept in [`Standings`].
const MAX_SUMMARISED: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Candidate {
    /// The event's `x`, or null while that waits for the window.
    by: Value,
    /// The probability that the event happened and passed `WHERE`.
    probability: f64,
    event: Event,
}

/// The better candidate is the lesser.
impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        let by = other.by.compare(&self.by).unwrap_or(Ordering::Equal);
        by.then_with(|| self.event.order().cmp(other.event.order()))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

/// All the candidates of a moving window with the best first, so that its rows need no pass over it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Standings(BTreeSet<Candidate>);

impl Standings {
    pub(crate) fn add(&mut self, candidates: &Candidates) {
        self.0.extend(candidates.all.iter().cloned());
    }

    pub(crate) fn remove(&mut self, candidates: &Candidates) {
        for candidate in &candidates.all {
            self.0.remove(candidate);
        }
    }

    pub(crate) fn best(&self, count: usize) -> Candidates {
        Candidates { limit: Some(count), all: self.0.iter().take(count).cloned().collect() }
    }
}

/// The candidates among some consecutive events. Of equal ones, the earlier comes first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Candidates {
    /// How many can get a row. `None` if `x` depends on the window, so that all must be kept.
    limit: Option<usize>,
    all: Vec<Candidate>,
}

/// Calls `read` with what `SELECT` and `x` may read of an event in a row with this probability.
fn with_scope<T>(
    ranking: &Ranking,
    constants: &[Value],
    (event, probability, bounds): (&Event, f64, Option<[Timestamp; 2]>),
    read: impl FnOnce(&Scope<'_>) -> T,
) -> T {
    let registers = &ranking.projection.registers;
    let mut slots = vec![Value::Null; registers.0.len()];
    registers.supply(probability, bounds, &mut slots);
    read(&Scope { slots: &slots, ..Scope::of(event, constants) })
}

impl Candidates {
    pub(crate) fn of(event: &Event, probability: f64, ranking: &Ranking, constants: &[Value]) -> Self {
        let limit = (!ranking.depends_on_window).then_some(ranking.count);
        let by = limit.map(|_| with_scope(ranking, constants, (event, probability, None), |it| ranking.by.value(it)));
        let candidate = by.as_ref().is_none_or(|by| !by.is_null());
        let candidate = candidate.then(|| Candidate { by: by.unwrap_or_default(), probability, event: event.clone() });
        Self { limit, all: Vec::from_iter(candidate) }
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Whether there may be too many for a summary.
    pub(crate) fn is_collection(&self) -> bool {
        self.limit.is_none_or(|limit| limit > MAX_SUMMARISED)
    }

    pub(crate) fn merge(&mut self, later: &Self) {
        self.limit = later.limit;
        self.all.extend_from_slice(&later.all);
        // Sorting only once there are twice too many keeps an event's share of it small.
        if let Some(limit) = self.limit.filter(|&limit| self.all.len() > 2 * limit) {
            self.keep_greatest(limit);
        }
    }

    fn keep_greatest(&mut self, count: usize) {
        self.all.sort_by(|a, b| b.by.compare(&a.by).unwrap_or(Ordering::Equal));
        self.all.truncate(count);
    }

    /// Gives `row` the probability and the data of each rank. `opener` is the probability that the window exists.
    pub(crate) fn rank(
        mut self,
        ranking: &Ranking,
        constants: &[Value],
        bounds: [Timestamp; 2],
        opener: f64,
        mut row: impl FnMut(f64, Vec<Value>),
    ) {
        for Candidate { by, probability, event } in &mut self.all {
            *probability = round_probability(*probability * opener);
            if ranking.depends_on_window {
                *by = with_scope(ranking, constants, (event, *probability, Some(bounds)), |it| ranking.by.value(it));
            }
        }
        self.all.retain(|candidate| !candidate.by.is_null());
        self.keep_greatest(ranking.count);
        for (rank, Candidate { probability, event, .. }) in (1..).zip(&self.all) {
            let select = |scope: &Scope<'_>| {
                ranking.projection.items.iter().map(|item| item.value(scope)).chain([Value::Int(rank)]).collect()
            };
            row(*probability, with_scope(ranking, constants, (event, *probability, Some(bounds)), select));
        }
    }
}
