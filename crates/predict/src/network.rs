//! Compiles one step of a model into a circuit: Hugin's propagation on its junction tree. Tables from rules are
//! multiplied in beforehand, and messages go back down only as far as a clique that is asked something.

use std::iter::repeat_n;
use std::ops::Range;

use surmise_lang::plan::{Model, Parent, Table, joint};

use crate::circuit::{Circuit, Operation};
use crate::layout::{Layout, take};
use crate::tables::{self, projection, size};
use crate::wide::Wide;

/// A circuit, and the places in it of what a step gives it and gets from it. What it gets is not yet scaled.
#[derive(Debug)]
pub(crate) struct Network {
    pub(crate) circuit: Circuit,
    pub(crate) belief_before: Range<usize>,
    /// The weights of all observed variables' states, one variable after another.
    pub(crate) evidence: Range<usize>,
    /// For each learned variable: its table, and its posterior with its parents.
    pub(crate) learned: Vec<[Range<usize>; 2]>,
    pub(crate) belief_after: Range<usize>,
    pub(crate) predicted: Range<usize>,
    /// One sum for each unconnected part. The evidence is impossible if one of them is zero.
    pub(crate) totals: Vec<usize>,
}

fn alone(variable: usize) -> Vec<Parent> {
    vec![Parent { variable, is_previous: false }]
}

struct Builder<'a> {
    model: &'a Model,
    circuit: Circuit,
    cliques: Vec<Range<usize>>,
}

impl Builder<'_> {
    fn home(&self, scope: &[Parent]) -> usize {
        self.model.tree.home(&self.model.variables, scope)
    }

    /// Each place of a clique, with its place in a table over some of its members.
    fn pairs(&self, clique: usize, scope: &[Parent], table: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
        let entries = projection(self.model, &self.model.tree.0[clique].members, scope);
        self.cliques[clique].clone().zip(entries).map(move |(own, entry)| [own, table + entry])
    }

    fn multiply(&mut self, clique: usize, scope: &[Parent], table: &Range<usize>) {
        self.circuit.then(Operation::Multiply, self.pairs(clique, scope, table.start));
    }

    fn sum(&mut self, clique: usize, scope: &[Parent]) -> Range<usize> {
        let table = self.circuit.add_table(repeat_n(Wide::ZERO, size(self.model, scope)));
        self.circuit.then(Operation::Add, self.pairs(clique, scope, table.start).map(|[own, sum]| [sum, own]));
        table
    }

    fn add_cliques(&mut self) {
        let model = self.model;
        let ones = model.tree.0.iter().map(|clique| vec![Wide::ONE; size(model, &clique.members)]);
        let mut products: Vec<_> = ones.collect();
        for (own, variable) in model.variables.iter().enumerate() {
            let Table::Rules(rules) = &variable.table else { continue };
            let (family, table) = (variable.family(own), tables::of_rules(model, variable, rules));
            let home = self.home(&family);
            let entries = projection(model, &model.tree.0[home].members, &family);
            products[home]
                .iter_mut()
                .zip(entries)
                .for_each(|(product, entry)| *product = *product * table[entry].into());
        }
        self.cliques = products.into_iter().map(|product| self.circuit.add_table(product)).collect();
    }

    /// Returns each clique's message to its parent. A root's is empty.
    fn collect(&mut self) -> Vec<Range<usize>> {
        let cliques = &self.model.tree.0;
        let (mut heights, mut messages) = (vec![0; cliques.len()], vec![0..0; cliques.len()]);
        let mut links = Vec::new();
        for (child, clique) in cliques.iter().enumerate() {
            let Some(parent) = clique.parent else { continue };
            heights[parent] = heights[parent].max(heights[child] + 1);
            links.push((heights[child], child, parent));
        }
        // A level at a time makes few and long passes.
        links.sort_unstable();
        for level in links.chunk_by(|a, b| a.0 == b.0) {
            level.iter().for_each(|&(_, child, _)| messages[child] = self.sum(child, &cliques[child].separator));
            level
                .iter()
                .for_each(|&(_, child, parent)| self.multiply(parent, &cliques[child].separator, &messages[child]));
        }
        messages
    }

    /// Brings all evidence to the cliques that are asked.
    fn distribute(&mut self, asked: &[usize], messages: &[Range<usize>]) {
        let cliques = &self.model.tree.0;
        let mut is_needed = vec![false; cliques.len()];
        for &clique in asked {
            std::iter::successors(Some(clique), |&own| cliques[own].parent).for_each(|own| is_needed[own] = true);
        }
        for (child, clique) in cliques.iter().enumerate().rev().filter(|(own, _)| is_needed[*own]) {
            let Some(parent) = clique.parent else { continue };
            let news = self.sum(parent, &clique.separator);
            self.circuit.then(Operation::Divide, news.clone().zip(messages[child].clone()).map(Into::into));
            self.multiply(child, &clique.separator, &news);
        }
    }
}

impl Network {
    pub(crate) fn of(model: &Model, layout: &Layout) -> Self {
        let observed = (0..model.variables.len()).filter(|&own| model.variables[own].observation.is_some());
        let families = layout.learned.iter().map(|learned| model.variables[learned.variable].family(learned.variable));
        let (observed, families): (Vec<_>, Vec<_>) = (observed.map(alone).collect(), families.collect());
        let (before, after) = (joint(&model.carried, true), joint(&model.carried, false));
        let mut used = 0;
        let inputs: Vec<_> = [&before].into_iter().chain(&observed).chain(&families).collect();
        let places: Vec<_> = inputs.iter().map(|scope| take(&mut used, size(model, scope))).collect();

        let mut builder = Builder { model, circuit: Circuit::with_inputs(used), cliques: Vec::new() };
        builder.add_cliques();
        inputs.iter().zip(&places).for_each(|(scope, table)| builder.multiply(builder.home(scope), scope, table));
        let messages = builder.collect();
        let predicted = alone(model.prediction.variable);
        let questions: Vec<_> = [&after, &predicted].into_iter().chain(&families).collect();
        // The last clique that can answer is the nearest to a root.
        let nearest = |scope: &&Vec<_>| model.tree.0.iter().rposition(|clique| clique.has(scope)).unwrap_or_default();
        let asked: Vec<_> = questions.iter().map(nearest).collect();
        builder.distribute(&asked, &messages);
        let answers: Vec<_> = asked.iter().zip(questions).map(|(&clique, scope)| builder.sum(clique, scope)).collect();
        let roots = (0..model.tree.0.len()).filter(|&own| model.tree.0[own].parent.is_none());
        let totals = roots.map(|root| builder.sum(root, &[]).start).collect();

        let tables = &places[1 + observed.len()..];
        Self {
            circuit: builder.circuit,
            belief_before: places[0].clone(),
            evidence: places[0].end..places[observed.len()].end,
            learned: tables
                .iter()
                .zip(&answers[2..])
                .map(|(table, posterior)| [table.clone(), posterior.clone()])
                .collect(),
            belief_after: answers[0].clone(),
            predicted: answers[1].clone(),
            totals,
        }
    }
}
