//! Compiles one inference step of a model into an arithmetic circuit, using Hugin propagation on the model's junction
//! tree. Tables that come from `RULES` are multiplied in at compile time. Messages go back down the tree only as far as
//! the cliques that are queried.
//!
//! A **scope** is the list of variables that a table is over. A variable's **family** is its parents and itself.

use std::iter::repeat_n;
use std::ops::Range;

use surmise_lang::plan::{Model, Parent, Table, carried_nodes};

use crate::circuit::{Circuit, Operation};
use crate::layout::{Layout, next_range};
use crate::tables::{self, projection, size};
use crate::wide_float::WideFloat;

/// A compiled step: the circuit, and the ranges of its inputs and outputs in `circuit.numbers`. The outputs are not
/// normalised.
#[derive(Debug)]
pub(crate) struct Network {
    pub(crate) circuit: Circuit,
    /// Input: the joint distribution of the carried variables after the previous step.
    pub(crate) belief_before: Range<usize>,
    /// Input: the weights of the observed variables' states, one variable after another.
    pub(crate) evidence: Range<usize>,
    /// One entry for each learned variable, in the order of the layout.
    pub(crate) learned: Vec<LearnedRanges>,
    /// Output: the joint distribution of the carried variables after this step.
    pub(crate) belief_after: Range<usize>,
    /// Output: the distribution of the predicted variable.
    pub(crate) predicted: Range<usize>,
    /// Output: the index of one sum for each connected component. The evidence is impossible if one of the sums is
    /// zero.
    pub(crate) totals: Vec<usize>,
}

/// The input and the output that a circuit has for one learned variable.
#[derive(Debug)]
pub(crate) struct LearnedRanges {
    /// Input: the variable's distribution for each combination of its parents' states.
    pub(crate) table: Range<usize>,
    /// Output: the joint distribution of the variable's family, which is added to the counts.
    pub(crate) posterior: Range<usize>,
}

/// The scope of one variable in the current step.
fn single_scope(variable: usize) -> Vec<Parent> {
    vec![Parent { variable, is_previous: false }]
}

/// Appends the operations of a propagation to a circuit.
struct NetworkBuilder<'a> {
    model: &'a Model,
    circuit: Circuit,
    /// The range of each clique's table in the circuit.
    cliques: Vec<Range<usize>>,
}

impl NetworkBuilder<'_> {
    /// The clique that a table over `scope` is multiplied into.
    fn clique_for(&self, scope: &[Parent]) -> usize {
        self.model.tree.smallest_clique_with(&self.model.variables, scope)
    }

    /// Pairs the index of each entry of a clique with the index of the matching entry of a table. The table is over
    /// `scope`, which is a subset of the clique, and starts at `table_start`.
    fn pairs(&self, clique: usize, scope: &[Parent], table_start: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
        let entries = projection(self.model, &self.model.tree.0[clique].members, scope);
        self.cliques[clique].clone().zip(entries).map(move |(in_clique, entry)| [in_clique, table_start + entry])
    }

    /// Multiplies a table over `scope` into a clique.
    fn multiply(&mut self, clique: usize, scope: &[Parent], table: &Range<usize>) {
        self.circuit.push_operations(Operation::Multiply, self.pairs(clique, scope, table.start));
    }

    /// Sums a clique down to a new table over `scope`, and returns that table's range.
    fn marginalise(&mut self, clique: usize, scope: &[Parent]) -> Range<usize> {
        let table = self.circuit.add_table(repeat_n(WideFloat::ZERO, size(self.model, scope)));
        self.circuit.push_operations(
            Operation::Add,
            self.pairs(clique, scope, table.start).map(|[in_clique, sum]| [sum, in_clique]),
        );
        table
    }

    /// Adds a table for each clique, which starts as the product of the clique's tables from `RULES`.
    fn add_cliques(&mut self) {
        let model = self.model;
        let ones = model.tree.0.iter().map(|clique| vec![WideFloat::ONE; size(model, &clique.members)]);
        let mut products: Vec<_> = ones.collect();
        for (index, variable) in model.variables.iter().enumerate() {
            let Table::Rules(rules) = &variable.table else { continue };
            let family = variable.family(index);
            let table = tables::from_rules(model, variable, rules);
            let home = self.clique_for(&family);
            let entries = projection(model, &model.tree.0[home].members, &family);
            for (product, entry) in products[home].iter_mut().zip(entries) {
                *product = *product * table[entry].into();
            }
        }
        self.cliques = products.into_iter().map(|product| self.circuit.add_table(product)).collect();
    }

    /// Passes messages from the leaves up to the roots. Returns each clique's message to its parent, which is empty for
    /// a root.
    fn collect_evidence(&mut self) -> Vec<Range<usize>> {
        let cliques = &self.model.tree.0;
        let mut heights = vec![0; cliques.len()];
        let mut messages = vec![0..0; cliques.len()];
        let mut links = Vec::new();
        for (child, clique) in cliques.iter().enumerate() {
            let Some(parent) = clique.parent else { continue };
            heights[parent] = heights[parent].max(heights[child] + 1);
            links.push((heights[child], child, parent));
        }
        // Handling a whole level at a time gives the circuit a few long passes in place of many short ones.
        links.sort_unstable();
        for level in links.chunk_by(|a, b| a.0 == b.0) {
            for &(_, child, _) in level {
                messages[child] = self.marginalise(child, &cliques[child].separator);
            }
            for &(_, child, parent) in level {
                self.multiply(parent, &cliques[child].separator, &messages[child]);
            }
        }
        messages
    }

    /// Passes messages from the roots down to the `queried` cliques, so that those reflect all the evidence. `messages`
    /// are the ones that went up.
    fn distribute_evidence(&mut self, queried: &[usize], messages: &[Range<usize>]) {
        let cliques = &self.model.tree.0;
        let mut is_needed = vec![false; cliques.len()];
        for &clique in queried {
            for on_path in std::iter::successors(Some(clique), |&index| cliques[index].parent) {
                is_needed[on_path] = true;
            }
        }
        for (child, clique) in cliques.iter().enumerate().rev().filter(|(index, _)| is_needed[*index]) {
            let Some(parent) = clique.parent else { continue };
            let update = self.marginalise(parent, &clique.separator);
            self.circuit
                .push_operations(Operation::Divide, update.clone().zip(messages[child].clone()).map(Into::into));
            self.multiply(child, &clique.separator, &update);
        }
    }
}

impl Network {
    pub(crate) fn of(model: &Model, layout: &Layout) -> Self {
        let is_observed = |&index: &usize| model.variables[index].observation.is_some();
        let observed: Vec<_> = (0..model.variables.len()).filter(is_observed).map(single_scope).collect();
        let families: Vec<_> =
            layout.learned.iter().map(|learned| model.variables[learned.variable].family(learned.variable)).collect();
        let before = carried_nodes(&model.carried, true);
        let after = carried_nodes(&model.carried, false);
        // The inputs are the previous belief, each observed variable's weights, and each learned table, in that order.
        let mut used = 0;
        let input_scopes: Vec<_> = [&before].into_iter().chain(&observed).chain(&families).collect();
        let input_ranges: Vec<_> = input_scopes.iter().map(|scope| next_range(&mut used, size(model, scope))).collect();

        let mut builder = NetworkBuilder { model, circuit: Circuit::with_inputs(used), cliques: Vec::new() };
        builder.add_cliques();
        for (scope, table) in input_scopes.iter().zip(&input_ranges) {
            builder.multiply(builder.clique_for(scope), scope, table);
        }
        let messages = builder.collect_evidence();
        let predicted = single_scope(model.prediction.variable);
        // The outputs are the new belief, the predicted variable, and each learned variable's family, in that order.
        let output_scopes: Vec<_> = [&after, &predicted].into_iter().chain(&families).collect();
        // Of the cliques that contain a scope, the last is the nearest to a root.
        let nearest = |scope: &&Vec<_>| model.tree.0.iter().rposition(|clique| clique.has(scope)).unwrap_or_default();
        let queried: Vec<_> = output_scopes.iter().map(nearest).collect();
        builder.distribute_evidence(&queried, &messages);
        let outputs: Vec<_> =
            queried.iter().zip(output_scopes).map(|(&clique, scope)| builder.marginalise(clique, scope)).collect();
        let roots = (0..model.tree.0.len()).filter(|&index| model.tree.0[index].parent.is_none());
        let totals = roots.map(|root| builder.marginalise(root, &[]).start).collect();

        let learned_tables = &input_ranges[1 + observed.len()..];
        Self {
            circuit: builder.circuit,
            belief_before: input_ranges[0].clone(),
            evidence: input_ranges[0].end..input_ranges[observed.len()].end,
            learned: learned_tables
                .iter()
                .zip(&outputs[2..])
                .map(|(table, posterior)| LearnedRanges { table: table.clone(), posterior: posterior.clone() })
                .collect(),
            belief_after: outputs[0].clone(),
            predicted: outputs[1].clone(),
            totals,
        }
    }
}
