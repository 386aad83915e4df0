//! The junction tree that plans exact inference for one step of a model.
//!
//! Variables are eliminated one at a time, the cheapest first, and each leaves a clique: itself and its neighbours.
//! Inference works on the cliques' tables, never on the whole joint distribution.
//!
//! A node is a variable at this step or the previous one, and is written as a [`Parent`]. A carried variable is one
//! that some `PREV` reads.

use std::collections::BTreeSet;

use super::{Parent, Variable};

/// The cliques, with children before their parents. Each variable lies in some clique together with its parents. Some
/// clique has all carried variables at the previous step, some has them all at this step, and some has the interface
/// of `EACH`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct JunctionTree(pub Vec<Clique>);

/// A set of nodes whose joint distribution is one table during inference.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Clique {
    pub members: Vec<Parent>,
    /// The members that the parent clique has too.
    pub separator: Vec<Parent>,
    /// The index of the parent clique, or `None` for a root.
    pub parent: Option<usize>,
}

impl Variable {
    /// The variable's parents, and then the variable itself. `index` is its position among the model's variables.
    pub fn family(&self, index: usize) -> Vec<Parent> {
        self.parents.iter().copied().chain([Parent { variable: index, is_previous: false }]).collect()
    }
}

/// The nodes of the carried variables, at the previous step or at this one.
pub fn carried_nodes(carried: &[usize], is_previous: bool) -> Vec<Parent> {
    carried.iter().map(|&variable| Parent { variable, is_previous }).collect()
}

/// The number of entries in a table over these nodes: the product of their numbers of states.
pub(crate) fn table_size(variables: &[Variable], members: &[Parent]) -> f64 {
    members.iter().map(|member| variables[member.variable].states.len() as f64).product()
}

/// The families of the inner variables, or of the outer ones.
pub(crate) fn families(variables: &[Variable], is_inner: bool) -> impl Iterator<Item = Vec<Parent>> {
    let layer = variables.iter().enumerate().filter(move |(_, variable)| variable.is_inner == is_inner);
    layer.map(|(index, variable)| variable.family(index))
}

/// Makes every two of these nodes adjacent, and each adjacent to itself.
fn connect_all(adjacent: &mut [Vec<bool>], nodes: &[usize]) {
    for &a in nodes {
        for &b in nodes {
            adjacent[a][b] = true;
        }
    }
}

/// Gives each clique that has a separator its parent: the first later clique that contains the separator.
fn link_parents(cliques: &mut [Clique]) {
    for child in 0..cliques.len() {
        let separator = &cliques[child].separator;
        let parent = (child + 1..cliques.len()).find(|&other| cliques[other].has(separator));
        cliques[child].parent = parent.filter(|_| !separator.is_empty());
    }
}

impl JunctionTree {
    /// Builds the tree by greedy variable elimination. Each of the `scopes` will lie within one clique.
    pub(crate) fn of(variables: &[Variable], scopes: &[Vec<Parent>]) -> Self {
        let nodes = Vec::from_iter(BTreeSet::from_iter(scopes.iter().flatten().copied()));
        if nodes.is_empty() {
            return Self(vec![Clique { members: Vec::new(), separator: Vec::new(), parent: None }]);
        }
        let index_of = |node: &Parent| nodes.partition_point(|other| other < node);
        let mut adjacent = vec![vec![false; nodes.len()]; nodes.len()];
        for scope in scopes {
            connect_all(&mut adjacent, &scope.iter().map(index_of).collect::<Vec<_>>());
        }
        let mut remaining: Vec<_> = (0..nodes.len()).collect();
        let mut cliques = Vec::<Clique>::new();
        while !remaining.is_empty() {
            // Every node is adjacent to itself, so it is among its own neighbours.
            let neighbours = |node: usize| {
                let is_adjacent = &adjacent[node];
                remaining.iter().copied().filter(move |&other| is_adjacent[other])
            };
            let weight =
                |node| neighbours(node).map(|other| variables[nodes[other].variable].states.len() as f64).product();
            let weights = remaining.iter().map(|&node| (weight(node), node));
            let (_, cheapest) = weights.min_by(|a: &(f64, _), b| a.0.total_cmp(&b.0)).unwrap_or_default();
            let indices: Vec<_> = neighbours(cheapest).collect();
            connect_all(&mut adjacent, &indices);
            remaining.retain(|&node| node != cheapest);
            let mut members: Vec<_> = indices.iter().map(|&index| nodes[index]).collect();
            let separator = members.iter().copied().filter(|&member| member != nodes[cheapest]).collect();
            // A clique that lies within one of its children is merged with that child.
            if let Some(child) = cliques.iter().position(|clique| clique.separator == members) {
                members = cliques.remove(child).members;
            }
            cliques.push(Clique { members, separator, parent: None });
        }
        link_parents(&mut cliques);
        Self(cliques)
    }

    /// The index of the clique with the smallest table among those that contain every node of `scope`.
    pub fn smallest_clique_with(&self, variables: &[Variable], scope: &[Parent]) -> usize {
        let containing = self.0.iter().enumerate().rev().filter(|(_, clique)| clique.has(scope));
        let sized = containing.map(|(index, clique)| (table_size(variables, &clique.members), index));
        sized.min_by(|a, b| a.0.total_cmp(&b.0)).expect("every scope lies within a clique").1
    }

    /// About how many products and sums a step takes. Each use of a clique goes through its table once in each
    /// direction.
    pub(crate) fn cost(&self, variables: &[Variable], scopes: &[Vec<Parent>]) -> f64 {
        let containing = scopes.iter().map(|scope| self.smallest_clique_with(variables, scope));
        let uses = (0..self.0.len()).chain(self.0.iter().filter_map(|clique| clique.parent)).chain(containing);
        uses.map(|clique| 2.0 * table_size(variables, &self.0[clique].members)).sum()
    }
}

impl Clique {
    /// Whether every node of `scope` is a member.
    pub fn has(&self, scope: &[Parent]) -> bool {
        scope.len() <= self.members.len() && scope.iter().all(|node| self.members.contains(node))
    }
}
