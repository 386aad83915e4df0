//! A pane sums up neighbouring events that enter and leave a window together, and a queue sums up its panes.
//! The queue is two stacks of summaries, so entering, leaving and reading are O(1) amortised at any length.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{Event, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Aggregate, Aggregation, Window};
use surmise_prob::CountDistribution;

use crate::partial::Partial;
use crate::ranks::Ranks;
use crate::windows::Context;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pane {
    pub(crate) first: Timestamp,
    pub(crate) last: Timestamp,
    /// One for each aggregate, and then the chances of each count where `HAVING` needs them.
    partials: Vec<Partial>,
}

impl Pane {
    pub(crate) fn of(event: &Event, chance: f64, context: &Context<'_>) -> Self {
        let (window, scope, time) = (context.window, Scope::of(event, context.constants), event.time());
        let weight = window.uncertain.then_some(chance);
        let partials = window.aggregates.iter().map(|aggregate| match &aggregate.filter {
            Some(filter) if !filter.holds(&scope) => Partial::Empty,
            _ => Partial::of(aggregate.function, aggregate.argument.value(&scope), time, weight),
        });
        let chances = context.count_ceiling().map(|ceiling| {
            let mut count = CountDistribution::none(ceiling);
            count.add_event(chance);
            Partial::Chances(Box::new(count))
        });
        Self { first: time, last: time, partials: partials.chain(chances).collect() }
    }

    /// What it counts for in a budget: the values of its longest list or set, and at least 1.
    pub(crate) fn held(&self) -> usize {
        self.partials.iter().map(Partial::bulk).fold(1, usize::max)
    }

    pub(crate) fn extend(&mut self, later: &Self) {
        self.last = later.last;
        self.partials.iter_mut().zip(&later.partials).for_each(|(partial, more)| partial.merge(more));
    }
}

/// Adds to a pane that may not have begun.
pub(crate) fn extend(pane: &mut Option<Pane>, later: &Pane) {
    match pane {
        Some(pane) => pane.extend(later),
        None => *pane = Some(later.clone()),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Summary(Vec<Partial>);

impl Summary {
    fn append(&mut self, later: &[Partial]) {
        self.0.resize(later.len().max(self.0.len()), Partial::Empty);
        self.0
            .iter_mut()
            .zip(later)
            .filter(|(_, more)| !more.is_bulky())
            .for_each(|(partial, more)| partial.merge(more));
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    panes: VecDeque<Pane>,
    /// For the oldest panes, each with all of them that follow it. The oldest is last.
    leaving: Vec<Summary>,
    /// The other panes together.
    entered: Summary,
    /// For each `COUNT(DISTINCT)`, how many panes hold each value.
    distinct: Vec<HashMap<Value, u32>>,
    /// For each `PERCENTILE`.
    ranks: Vec<Ranks>,
    /// Of all its panes.
    pub(crate) held: usize,
}

impl Queue {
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
        self.entered.append(&pane.partials);
        for (index, value) in distinct_values(&pane) {
            self.distinct.resize_with(self.distinct.len().max(index + 1), HashMap::default);
            *self.distinct[index].entry(value.clone()).or_default() += 1;
        }
        for (index, (share, values)) in ranked_values(&pane) {
            self.ranks.resize_with(self.ranks.len().max(index + 1), Ranks::default);
            self.ranks[index].add(values, *share);
        }
        self.held += pane.held();
        self.panes.push_back(pane);
    }

    pub(crate) fn pop(&mut self) {
        let Some(pane) = self.panes.pop_front() else { return };
        self.held -= pane.held();
        ranked_values(&pane).for_each(|(index, (share, values))| self.ranks[index].remove(values, *share));
        if self.leaving.pop().is_none() {
            self.entered = Summary::default();
            for pane in self.panes.iter().rev() {
                let mut summary = Summary::default();
                summary.append(&pane.partials);
                self.leaving.last().into_iter().for_each(|later| summary.append(&later.0));
                self.leaving.push(summary);
            }
        }
        for (index, value) in distinct_values(&pane) {
            if let Entry::Occupied(mut holders) = self.distinct[index].entry(value.clone()) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                }
            }
        }
    }

    pub(crate) fn drop_before(&mut self, start: i64) {
        while self.oldest().is_some_and(|pane| pane.first.micros() < start) {
            self.pop();
        }
    }

    /// The aggregates, and the chances of each count if they are kept.
    pub(crate) fn results(&self, window: &Window, end: Timestamp) -> (Vec<Value>, Option<Box<CountDistribution>>) {
        let mut total = self.leaving.last().cloned().unwrap_or_default();
        total.append(&self.entered.0);
        let result = |(index, aggregate): (usize, &Aggregate)| match aggregate.function {
            Aggregation::CountDistinct => Value::Int(self.distinct.get(index).map_or(0, HashMap::len) as i64),
            Aggregation::List => {
                let listed = self.panes.iter().flat_map(|pane| match &pane.partials[index] {
                    Partial::Values(values) => &values[..],
                    _ => &[],
                });
                Value::List(listed.cloned().collect())
            }
            Aggregation::Percentile(_) => self.ranks.get(index).map_or(Value::Null, Ranks::value),
            _ => total.0.get(index).unwrap_or(&Partial::Empty).result(aggregate, window.uncertain, end),
        };
        let results = window.aggregates.iter().enumerate().map(result).collect();
        match total.0.pop() {
            Some(Partial::Chances(chances)) => (results, Some(chances)),
            _ => (results, None),
        }
    }
}

fn distinct_values(pane: &Pane) -> impl Iterator<Item = (usize, &Value)> {
    let sets = pane.partials.iter().enumerate().filter_map(|(index, partial)| match partial {
        Partial::Distinct(values) => Some((index, values)),
        _ => None,
    });
    sets.flat_map(|(index, values)| values.iter().map(move |value| (index, value)))
}

fn ranked_values(pane: &Pane) -> impl Iterator<Item = (usize, &(f64, Vec<Value>))> {
    pane.partials.iter().enumerate().filter_map(|(index, partial)| match partial {
        Partial::Ranked(ranked) => Some((index, &**ranked)),
        _ => None,
    })
}
