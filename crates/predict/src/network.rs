//! Compiles one inference step of a model into an arithmetic circuit, using Hugin propagation on the model's junction
//! tree. Tables that come from `RULES` are multiplied in at compile time. Messages go back down the tree only as far as
//! the cliques that are queried.
//!
//! A **scope** is the list of variables that a table is over. A variable's **family** is its parents and itself.

use std::iter::repeat_n;
use std::ops::Range;

use surmise_event::Value;
use surmise_lang::plan::tables::{self, projection, size};
use surmise_lang::plan::{JunctionTree, Model, Parent, Table, carried_nodes};

use crate::circuit::{Circuit, Operation};
use crate::evidence::{self, LeftOut, Omission};
use crate::layout::{Layout, LearnedLayout, Owner, next_range};
use crate::wide_float::{WideFloat, normalise};

/// What a circuit is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A step of the outer variables, from the previous belief to the next.
    Outer,
    /// The same step with the later evidence, which it passes back to the previous belief.
    Hindsight,
    /// One member's inner variables, given the interface.
    Inner,
}

/// A compiled step: the circuit, and the ranges of its inputs and outputs in `circuit.numbers`. The outputs are not
/// normalised.
#[derive(Debug)]
pub(crate) struct Network {
    pub(crate) circuit: Circuit,
    /// Input: the belief after the previous step, or for a member the weights of the interface.
    pub(crate) prior: Range<usize>,
    /// Input: the weights of the observed variables' states, one variable after another.
    pub(crate) evidence: Range<usize>,
    /// The indexes of the observed variables, in ascending order.
    pub(crate) observed: Vec<usize>,
    learned: Vec<LearnedRanges>,
    /// Input: the likelihood of all members' evidence, over the interface. It is empty without `EACH`.
    pub(crate) members: Range<usize>,
    /// Input, with hindsight: the likelihood of the later steps' evidence, over the next belief.
    pub(crate) later: Range<usize>,
    /// Output: the next belief, with hindsight the previous one, or for a member the interface.
    pub(crate) carried: Range<usize>,
    /// Output: the distribution of each predicted variable, if those are in this circuit.
    pub(crate) targets: Vec<Range<usize>>,
    /// Output: the joint distribution of the interface. It is empty without `EACH`.
    pub(crate) interface: Range<usize>,
    /// Output: the index of one sum for each connected component.
    totals: Vec<usize>,
}

/// The input and the output that a circuit has for one learned variable.
#[derive(Debug)]
struct LearnedRanges {
    layout: LearnedLayout,
    /// Input: the variable's distribution for each combination of its parents' states.
    table: Range<usize>,
    /// Output: the joint distribution of the variable's family, which is added to the counts.
    posterior: Range<usize>,
}

/// The scope of one variable in the current step.
fn single_scope(variable: usize) -> Vec<Parent> {
    vec![Parent { variable, is_previous: false }]
}

/// Appends the operations of a propagation to a circuit.
struct NetworkBuilder<'a> {
    model: &'a Model,
    tree: &'a JunctionTree,
    circuit: Circuit,
    /// The range of each clique's table in the circuit.
    cliques: Vec<Range<usize>>,
}

impl NetworkBuilder<'_> {
    /// The clique that a table over `scope` is multiplied into.
    fn clique_for(&self, scope: &[Parent]) -> usize {
        self.tree.smallest_clique_with(&self.model.variables, scope)
    }

    /// Pairs the index of each entry of a clique with the index of the matching entry of a table. The table is over
    /// `scope`, which is a subset of the clique, and starts at `table_start`.
    fn pairs(&self, clique: usize, scope: &[Parent], table_start: usize) -> impl Iterator<Item = [usize; 2]> + use<> {
        let entries = projection(self.model, &self.tree.0[clique].members, scope);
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
    fn add_cliques(&mut self, variables: &[usize]) {
        let model = self.model;
        let ones = self.tree.0.iter().map(|clique| vec![WideFloat::ONE; size(model, &clique.members)]);
        let mut products: Vec<_> = ones.collect();
        for &index in variables.iter().filter(|&&index| matches!(model.variables[index].table, Table::Rules(_))) {
            let variable = &model.variables[index];
            let family = variable.family(index);
            let table = tables::from_rules(model, variable);
            let home = self.clique_for(&family);
            let entries = projection(model, &self.tree.0[home].members, &family);
            for (product, entry) in products[home].iter_mut().zip(entries) {
                *product = *product * table[entry].into();
            }
        }
        self.cliques = products.into_iter().map(|product| self.circuit.add_table(product)).collect();
    }

    /// Passes messages from the leaves up to the roots. Returns each clique's message to its parent, which is empty for
    /// a root.
    fn collect_evidence(&mut self) -> Vec<Range<usize>> {
        let cliques = &self.tree.0;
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
        let cliques = &self.tree.0;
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
    pub(crate) fn of(model: &Model, layout: &Layout, role: Role) -> Self {
        let each = model.each.as_ref();
        let tree = each.filter(|_| role == Role::Inner).map_or(&model.tree, |each| &each.tree);
        let is_own = |index: &usize| model.variables[*index].is_inner == (role == Role::Inner);
        let variables = Vec::from_iter((0..model.variables.len()).filter(is_own));
        let observed =
            Vec::from_iter(variables.iter().copied().filter(|&it| model.variables[it].observation.is_some()));
        let learned = Vec::from_iter(layout.learned.iter().filter(|learned| is_own(&learned.variable)));
        let family = |learned: &LearnedLayout| model.variables[learned.variable].family(learned.variable);
        let [before, after] = [true, false].map(|is_previous| carried_nodes(&model.carried, is_previous));
        let interface = each.map(|each| each.interface.clone());
        let (prior, carried, interface, later) = match role {
            Role::Outer => (before, after, interface, None),
            Role::Hindsight => (before.clone(), before, interface, Some(after)),
            Role::Inner => (interface.clone().unwrap_or_default(), interface.unwrap_or_default(), None, None),
        };

        // The inputs are in this order whatever the role, so those of a past step fit the circuit for hindsight.
        let (mut used, mut inputs) = (0, Vec::new());
        let mut input = |scope: Option<Vec<Parent>>| {
            let range = next_range(&mut used, scope.as_ref().map_or(0, |scope| size(model, scope)));
            inputs.extend(scope.map(|scope| (scope, range.clone())));
            range
        };
        let prior = input(Some(prior));
        let evidence = prior.end..observed.iter().fold(prior.end, |_, &it| input(Some(single_scope(it))).end);
        let tables = Vec::from_iter(learned.iter().map(|learned| input(Some(family(learned)))));
        let (members, later) = (input(interface.clone()), input(later));

        let mut builder = NetworkBuilder { model, tree, circuit: Circuit::with_inputs(used), cliques: Vec::new() };
        builder.add_cliques(&variables);
        for (scope, table) in &inputs {
            builder.multiply(builder.clique_for(scope), scope, table);
        }
        let messages = builder.collect_evidence();
        let targets = Vec::from_iter(model.prediction.variables.iter().copied().filter(is_own).map(single_scope));
        let families = learned.iter().map(|learned| family(learned));
        let outputs = Vec::from_iter([carried].into_iter().chain(targets.clone()).chain(families).chain(interface));
        // Of the cliques that contain a scope, the last is the nearest to a root.
        let nearest = |scope: &Vec<_>| tree.0.iter().rposition(|clique| clique.has(scope)).unwrap_or_default();
        let queried = Vec::from_iter(outputs.iter().map(nearest));
        builder.distribute_evidence(&queried, &messages);
        let outputs = Vec::from_iter(queried.iter().zip(&outputs).map(|(&clique, it)| builder.marginalise(clique, it)));
        let roots = (0..tree.0.len()).filter(|&index| tree.0[index].parent.is_none());
        let totals = roots.map(|root| builder.marginalise(root, &[]).start).collect();

        let mut outputs = outputs.into_iter();
        let ranges =
            |((layout, table), posterior)| LearnedRanges { layout: LearnedLayout::clone(layout), table, posterior };
        Self {
            circuit: builder.circuit,
            prior,
            evidence,
            observed,
            members,
            later,
            carried: outputs.next().unwrap_or_default(),
            targets: outputs.by_ref().take(targets.len()).collect(),
            learned: learned.into_iter().zip(tables).zip(outputs.by_ref()).map(ranges).collect(),
            interface: outputs.next().unwrap_or_default(),
            totals,
        }
    }

    #[inline]
    pub(crate) fn numbers(&mut self, range: Range<usize>) -> &mut [WideFloat] {
        &mut self.circuit.numbers[range]
    }

    /// The inputs, without the one that only hindsight has.
    pub(crate) fn inputs(&mut self) -> &mut [WideFloat] {
        self.numbers(0..self.later.start)
    }

    /// Normalises one of the outputs in place, and returns it.
    #[inline]
    pub(crate) fn posterior(&mut self, output: Range<usize>) -> &[WideFloat] {
        let numbers = self.numbers(output);
        normalise(numbers);
        numbers
    }

    /// Writes the learned tables, which are the normalised counts. `own` is the array of the key or the member.
    #[inline]
    pub(crate) fn load_tables(&mut self, own: &[WideFloat], shared: &[WideFloat]) {
        for LearnedRanges { layout, table, .. } in &self.learned {
            let table = &mut self.circuit.numbers[table.clone()];
            table.copy_from_slice(&(if layout.owner == Owner::Shared { shared } else { own })[layout.counts.clone()]);
            table.chunks_exact_mut(layout.states).for_each(normalise);
        }
    }

    /// Writes the evidence of one value for each observed variable, and lists those that fit no state.
    #[inline]
    pub(crate) fn observe(&mut self, model: &Model, member: &Value, values: &[Value], left_out: &mut Vec<LeftOut>) {
        let mut used = self.evidence.start;
        for (index, value) in self.observed.iter().zip(values) {
            let variable = &model.variables[*index];
            let weights = &mut self.circuit.numbers[next_range(&mut used, variable.states.len())];
            if !evidence::weigh(variable, value, weights) && !value.is_null() {
                let (member, value) = (member.clone(), value.clone());
                left_out.push(LeftOut { variable: *index, member, value, cause: Omission::Unknown });
            }
        }
    }

    pub(crate) fn drop_evidence(&mut self) {
        self.numbers(self.evidence.clone()).fill(WideFloat::ONE);
        self.numbers(self.members.clone()).fill(WideFloat::ONE);
    }

    /// Runs the circuit, and returns whether the evidence is possible.
    #[inline]
    pub(crate) fn run(&mut self) -> bool {
        self.circuit.run();
        self.totals.iter().all(|&total| !self.circuit.numbers[total].is_zero())
    }

    pub(crate) fn learns(&self) -> bool {
        !self.learned.is_empty()
    }

    /// Applies `FORGET` to the counts of one owner.
    #[inline]
    pub(crate) fn decay(&self, owner: Owner, counts: &mut [WideFloat]) {
        for LearnedRanges { layout, .. } in self.learned.iter().filter(|it| it.layout.owner == owner) {
            counts[layout.counts.clone()].iter_mut().for_each(|count| *count = *count * layout.decay.into());
        }
    }

    /// Adds the posterior of each learned family to its counts, with this weight.
    #[inline]
    pub(crate) fn count(&mut self, weight: WideFloat, own: &mut [WideFloat], shared: &mut [WideFloat]) {
        for LearnedRanges { layout, posterior, .. } in &self.learned {
            let posterior = &mut self.circuit.numbers[posterior.clone()];
            normalise(posterior);
            let counts = if layout.owner == Owner::Shared { &mut *shared } else { &mut *own };
            for (count, &chance) in counts[layout.counts.clone()].iter_mut().zip(&*posterior) {
                *count = *count + weight * chance;
            }
        }
    }
}
