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
        let window = context.window;
        let scope = Scope::of(event, context.constants);
        let time = event.time();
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
pub(crate) struct Summary(Vec<Partial>);

impl Summary {
    pub(crate) fn of(pane: &Pane) -> Self {
        let mut summary = Self::default();
        summary.merge(&pane.partials);
        summary
    }

    pub(crate) fn append(&mut self, later: &Self) {
        self.merge(&later.0);
    }

    fn merge(&mut self, later: &[Partial]) {
        self.0.resize(later.len().max(self.0.len()), Partial::Empty);
        self.0
            .iter_mut()
            .zip(later)
            .filter(|(_, more)| !more.is_bulky())
            .for_each(|(partial, more)| partial.merge(more));
    }
}

/// What a summary leaves out of some panes. A pane's values can be taken out of it again.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tallies {
    /// For each `COUNT(DISTINCT)`, how many panes hold each value.
    distinct: Vec<HashMap<Value, u32>>,
    /// For each `PERCENTILE`.
    ranks: Vec<Ranks>,
}

impl Tallies {
    /// Whether no pane has ever had a value for it.
    pub(crate) fn is_unused(&self) -> bool {
        self.distinct.is_empty() && self.ranks.is_empty()
    }

    pub(crate) fn add(&mut self, pane: &Pane) {
        for (index, value) in distinct_values(pane) {
            self.distinct.resize_with(self.distinct.len().max(index + 1), HashMap::default);
            *self.distinct[index].entry(value.clone()).or_default() += 1;
        }
        for (index, (share, values)) in ranked_values(pane) {
            self.ranks.resize_with(self.ranks.len().max(index + 1), Ranks::default);
            self.ranks[index].add(values, *share);
        }
    }

    pub(crate) fn remove(&mut self, pane: &Pane) {
        ranked_values(pane).for_each(|(index, (share, values))| self.ranks[index].remove(values, *share));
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

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    panes: VecDeque<Pane>,
    /// For the oldest panes, each with all of them that follow it. The oldest is last.
    leaving: Vec<Summary>,
    /// The other panes together.
    entered: Summary,
    tallies: Tallies,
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
        self.entered.merge(&pane.partials);
        self.tallies.add(&pane);
        self.held += pane.held();
        self.panes.push_back(pane);
    }

    pub(crate) fn pop(&mut self) {
        let Some(pane) = self.panes.pop_front() else { return };
        self.held -= pane.held();
        self.tallies.remove(&pane);
        if self.leaving.pop().is_none() {
            self.entered = Summary::default();
            for pane in self.panes.iter().rev() {
                let mut summary = Summary::of(pane);
                self.leaving.last().into_iter().for_each(|later| summary.append(later));
                self.leaving.push(summary);
            }
        }
    }

    pub(crate) fn drop_before(&mut self, start: i64) {
        while self.oldest().is_some_and(|pane| pane.first.micros() < start) {
            self.pop();
        }
    }

    pub(crate) fn contents(&self) -> Contents<'_> {
        let mut summary = self.leaving.last().cloned().unwrap_or_default();
        summary.append(&self.entered);
        Contents { summary, tallies: &self.tallies, panes: self }
    }
}

/// A window's panes in order, which only `LIST` reads.
pub(crate) trait Panes {
    fn each(&self, visit: &mut dyn FnMut(&Pane));
}

impl Panes for Queue {
    fn each(&self, visit: &mut dyn FnMut(&Pane)) {
        self.panes.iter().for_each(visit);
    }
}

/// All that a window's aggregates are read from.
pub(crate) struct Contents<'a> {
    pub(crate) summary: Summary,
    pub(crate) tallies: &'a Tallies,
    pub(crate) panes: &'a dyn Panes,
}

impl Contents<'_> {
    /// The aggregates, and the chances of each count if they are kept.
    pub(crate) fn results(self, window: &Window, end: Timestamp) -> (Vec<Value>, Option<Box<CountDistribution>>) {
        let Self { summary: mut total, tallies, panes } = self;
        let result = |(index, aggregate): (usize, &Aggregate)| match aggregate.function {
            Aggregation::CountDistinct => Value::Int(tallies.distinct.get(index).map_or(0, HashMap::len) as i64),
            Aggregation::List => {
                let mut listed = Vec::new();
                panes.each(&mut |pane| {
                    if let Partial::Values(values) = &pane.partials[index] {
                        listed.extend_from_slice(values);
                    }
                });
                Value::List(listed.into())
            }
            Aggregation::Percentile(_) => tallies.ranks.get(index).map_or(Value::Null, Ranks::value),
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
