//! Panes, and the queue from which a window's aggregates are read.
//!
//! A pane aggregates consecutive events that enter and leave a window together. The queue aggregates its panes with two
//! stacks of summaries, so pushing, popping and reading are O(1) amortised at any window length.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::OnceLock;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Aggregate, Aggregation, Window};
use surmise_prob::CountDistribution;

use crate::alternatives::AlternativesCount;
use crate::partial::Partial;
use crate::percentile::Percentile;
use crate::ranking::{Candidates, Standings};
use crate::windows::WindowContext;

/// The partial aggregates of one or more consecutive events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pane {
    /// The times of its first and last events.
    pub(crate) first: Timestamp,
    pub(crate) last: Timestamp,
    /// One for each aggregate, and then the distribution of the count if `HAVING` tests an uncertain count.
    /// Under `TOP`, there are only the candidates.
    partials: Vec<Partial>,
}

impl Pane {
    /// The pane of one event that is in the window with this probability.
    pub(crate) fn of(event: &Event, probability: f64, context: &WindowContext<'_>) -> Self {
        let window = context.window;
        let scope = Scope::of(event, context.constants);
        let time = event.time();
        let weight = window.uncertain.then_some(probability);
        let partials = window.aggregates.iter().map(|aggregate| match &aggregate.filter {
            Some(filter) if !filter.holds(&scope) => Partial::Empty,
            _ => Partial::of(aggregate.function, aggregate.argument.value(&scope), time, weight),
        });
        let candidates = window.ranking.as_ref().map(|ranking| {
            Partial::Candidates(Box::new(Candidates::of(event, probability, ranking, context.constants)))
        });
        let count_distribution = context.count_ceiling().map(|ceiling| {
            if context.has_alternatives() {
                let shared = context.input.alternatives(event.values());
                return Partial::AlternativesCount(Box::new(AlternativesCount::of(ceiling, time, shared, probability)));
            }
            let mut count = CountDistribution::empty(ceiling);
            count.add_event(probability);
            Partial::CountDistribution(Box::new(count))
        });
        Self { first: time, last: time, partials: partials.chain(count_distribution).chain(candidates).collect() }
    }

    /// What the pane counts for in a budget: the length of its longest collection, and at least 1.
    pub(crate) fn state_size(&self) -> usize {
        self.partials.iter().map(Partial::collection_len).fold(1, usize::max)
    }

    fn candidates(&self) -> Option<&Candidates> {
        if let [Partial::Candidates(candidates)] = &self.partials[..] { Some(candidates) } else { None }
    }

    pub(crate) fn extend(&mut self, later: &Self) {
        self.last = later.last;
        for (partial, more) in self.partials.iter_mut().zip(&later.partials) {
            partial.merge(more);
        }
    }
}

/// Extends `pane` with a later one, or begins it with a copy of that.
pub(crate) fn extend_pane(pane: &mut Option<Pane>, later: &Pane) {
    match pane {
        Some(pane) => pane.extend(later),
        None => *pane = Some(later.clone()),
    }
}

/// The fixed-size partial aggregates of consecutive panes. Collections are left out, so a summary is cheap to copy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary(Vec<Partial>);

impl Summary {
    /// The summary of a pane that has all the events of its times.
    pub(crate) fn of(pane: &Pane) -> Self {
        let mut summary = Self::default();
        summary.merge(&pane.partials);
        if let Some(Partial::AlternativesCount(count)) = summary.0.last_mut() {
            count.settle();
        }
        summary
    }

    pub(crate) fn append(&mut self, later: &Self) {
        self.merge(&later.0);
    }

    fn merge(&mut self, later: &[Partial]) {
        self.0.resize(later.len().max(self.0.len()), Partial::Empty);
        for (partial, more) in self.0.iter_mut().zip(later) {
            if !more.is_collection() {
                partial.merge(more);
            }
        }
    }
}

/// The aggregates over collections that a `Summary` leaves out. A pane's values can be added and removed again. Both
/// fields are indexed by the aggregate's position in the statement.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ValueCounts {
    /// For each `COUNT(DISTINCT)`, how many panes hold each value.
    distinct: Vec<HashMap<Value, u32>>,
    /// For each `PERCENTILE`.
    percentiles: Vec<Percentile>,
}

impl ValueCounts {
    /// Whether no pane has ever added a value.
    pub(crate) fn is_unused(&self) -> bool {
        self.distinct.is_empty() && self.percentiles.is_empty()
    }

    pub(crate) fn add(&mut self, pane: &Pane) {
        for (index, value) in distinct_values(pane) {
            self.distinct.resize_with(self.distinct.len().max(index + 1), HashMap::default);
            *self.distinct[index].entry(value.clone()).or_default() += 1;
        }
        for (index, (quantile, values)) in percentile_values(pane) {
            self.percentiles.resize_with(self.percentiles.len().max(index + 1), Percentile::default);
            self.percentiles[index].add(values, *quantile);
        }
    }

    pub(crate) fn remove(&mut self, pane: &Pane) {
        for (index, (quantile, values)) in percentile_values(pane) {
            self.percentiles[index].remove(values, *quantile);
        }
        for (index, value) in distinct_values(pane) {
            if let Entry::Occupied(mut holders) = self.distinct[index].entry(value.clone()) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                }
            }
        }
    }
}

/// The panes of a window, with the oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PaneQueue {
    panes: VecDeque<Pane>,
    /// For each of the oldest panes, the summary of it and the later panes on this stack. The oldest pane's is last.
    /// When `pop` finds this stack empty, it refills it from all the panes.
    front_summaries: Vec<Summary>,
    /// The summary of the panes that `front_summaries` does not cover.
    back_summary: Summary,
    value_counts: ValueCounts,
    /// Made when `TOP` first reads the panes, and kept current from then on.
    #[serde(skip)]
    standings: OnceLock<Standings>,
    /// The sum of the panes' state sizes.
    pub(crate) state_size: usize,
}

impl PaneQueue {
    pub(crate) fn of(pane: Pane) -> Self {
        let mut queue = Self::default();
        queue.push(pane);
        queue
    }

    pub(crate) fn len(&self) -> usize {
        self.panes.len()
    }

    pub(crate) fn oldest(&self) -> Option<&Pane> {
        self.panes.front()
    }

    pub(crate) fn newest(&self) -> Option<&Pane> {
        self.panes.back()
    }

    pub(crate) fn push(&mut self, pane: Pane) {
        self.back_summary.merge(&pane.partials);
        self.value_counts.add(&pane);
        if let Some((standings, candidates)) = self.standings.get_mut().zip(pane.candidates()) {
            standings.add(candidates);
        }
        self.state_size += pane.state_size();
        self.panes.push_back(pane);
    }

    /// Adds an event's pane, as part of the newest if that has the same time. No pane may have been popped since that
    /// one was pushed, and neither may have a collection.
    pub(crate) fn push_to_instant(&mut self, pane: Pane) {
        match self.panes.back_mut().filter(|newest| newest.last == pane.first) {
            Some(newest) => {
                newest.extend(&pane);
                self.back_summary.merge(&pane.partials);
            }
            None => self.push(pane),
        }
    }

    pub(crate) fn pop(&mut self) {
        let Some(pane) = self.panes.pop_front() else { return };
        self.state_size -= pane.state_size();
        self.value_counts.remove(&pane);
        if let Some((standings, candidates)) = self.standings.get_mut().zip(pane.candidates()) {
            standings.remove(candidates);
        }
        if self.front_summaries.pop().is_none() {
            self.back_summary = Summary::default();
            for pane in self.panes.iter().rev() {
                let mut summary = Summary::of(pane);
                if let Some(later) = self.front_summaries.last() {
                    summary.append(later);
                }
                self.front_summaries.push(summary);
            }
        }
    }

    /// Pops the panes that begin before `start`, in microseconds.
    pub(crate) fn drop_before(&mut self, start: i64) {
        while self.oldest().is_some_and(|pane| pane.first.micros() < start) {
            self.pop();
        }
    }

    pub(crate) fn contents(&self) -> WindowContents<'_> {
        let mut summary = self.front_summaries.last().cloned().unwrap_or_default();
        summary.append(&self.back_summary);
        WindowContents { summary, value_counts: &self.value_counts, panes: self }
    }
}

/// A window's panes in order, which only `LIST` and `TOP` read.
pub(crate) trait PaneSequence {
    fn for_each_pane(&self, visit: &mut dyn FnMut(&Pane));

    /// The best of the panes' candidates, if they are known without a pass over the panes.
    fn best_candidates(&self) -> Option<Candidates> {
        None
    }
}

impl PaneSequence for PaneQueue {
    fn for_each_pane(&self, visit: &mut dyn FnMut(&Pane)) {
        self.panes.iter().for_each(visit);
    }

    fn best_candidates(&self) -> Option<Candidates> {
        let count = self.oldest()?.candidates()?.limit()?;
        let standings = self.standings.get_or_init(|| {
            let mut standings = Standings::default();
            self.panes.iter().filter_map(Pane::candidates).for_each(|candidates| standings.add(candidates));
            standings
        });
        Some(standings.best(count))
    }
}

/// All that a window's aggregates are read from.
pub(crate) struct WindowContents<'a> {
    pub(crate) summary: Summary,
    pub(crate) value_counts: &'a ValueCounts,
    pub(crate) panes: &'a dyn PaneSequence,
}

impl WindowContents<'_> {
    /// The value of each aggregate for a window that ends at `end`, and the distribution of the count if that is kept.
    pub(crate) fn results(self, window: &Window, end: Timestamp) -> (Vec<Value>, Option<Box<CountDistribution>>) {
        let Self { summary: mut total, value_counts, panes } = self;
        let result = |(index, aggregate): (usize, &Aggregate)| match aggregate.function {
            Aggregation::CountDistinct => Value::Int(value_counts.distinct.get(index).map_or(0, HashMap::len) as i64),
            Aggregation::List => {
                let mut listed = Vec::new();
                panes.for_each_pane(&mut |pane| {
                    if let Partial::Values(values) = &pane.partials[index] {
                        listed.extend_from_slice(values);
                    }
                });
                Value::List(listed.into())
            }
            Aggregation::Percentile(_) => value_counts.percentiles.get(index).map_or(Value::Null, Percentile::value),
            _ => total.0.get(index).unwrap_or(&Partial::Empty).result(aggregate, window.uncertain, end),
        };
        let results = window.aggregates.iter().enumerate().map(result).collect();
        match total.0.pop() {
            Some(Partial::CountDistribution(count_distribution)) => (results, Some(count_distribution)),
            Some(Partial::AlternativesCount(count)) => (results, Some(Box::new(count.into_distribution()))),
            _ => (results, None),
        }
    }

    /// The events that `TOP` chooses among.
    pub(crate) fn candidates(mut self) -> Candidates {
        if let Some(Partial::Candidates(summarised)) = self.summary.0.pop() {
            return *summarised;
        }
        self.panes.best_candidates().unwrap_or_else(|| {
            let mut all = Candidates::default();
            self.panes.for_each_pane(&mut |pane| pane.candidates().into_iter().for_each(|more| all.merge(more)));
            all
        })
    }
}

/// Each value in the pane's `COUNT(DISTINCT)` sets, with the index of its aggregate.
fn distinct_values(pane: &Pane) -> impl Iterator<Item = (usize, &Value)> {
    let sets = pane.partials.iter().enumerate().filter_map(|(index, partial)| match partial {
        Partial::Distinct(values) => Some((index, values)),
        _ => None,
    });
    sets.flat_map(|(index, values)| values.iter().map(move |value| (index, value)))
}

/// The quantile and values of each `PERCENTILE` in the pane, with the index of its aggregate.
fn percentile_values(pane: &Pane) -> impl Iterator<Item = (usize, &(f64, Vec<Value>))> {
    pane.partials.iter().enumerate().filter_map(|(index, partial)| match partial {
        Partial::Percentile(ranked) => Some((index, &**ranked)),
        _ => None,
    })
}
