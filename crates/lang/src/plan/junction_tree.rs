//! The junction tree that plans exact inference for one step of a model.
//!
//! Variables are eliminated one at a time, the cheapest first, and each leaves a clique: itself and its neighbours.
//! Inference works on the cliques' tables, never on the whole joint distribution.
//!
//! A node is a variable at this step or the previous one, and is written as a [`Parent`]. A carried variable is one
//! that some `PREV` reads.

use super::{Parent, Variable};

/// The cliques, with children before their parents. Each variable lies in some clique together with its parents. Some
/// clique has all carried variables at the previous step, and some clique has them all at this step.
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

/// The sets of nodes that must each lie within one clique.
fn scopes(variables: &[Variable], carried: &[usize]) -> impl Iterator<Item = Vec<Parent>> {
    let families = variables.iter().enumerate().map(|(index, variable)| variable.family(index));
    families.chain([carried_nodes(carried, true), carried_nodes(carried, false)])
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
    /// Builds the tree by greedy variable elimination. `carried` must be sorted.
    pub(crate) fn of(variables: &[Variable], carried: &[usize]) -> Self {
        let current = (0..variables.len()).map(|variable| Parent { variable, is_previous: false });
        let nodes: Vec<_> = current.chain(carried_nodes(carried, true)).collect();
        let index_of = |node: &Parent| {
            if node.is_previous {
                variables.len() + carried.partition_point(|&other| other < node.variable)
            } else {
                node.variable
            }
        };
        let mut adjacent = vec![vec![false; nodes.len()]; nodes.len()];
        for scope in scopes(variables, carried) {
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
    pub(crate) fn cost(&self, variables: &[Variable], carried: &[usize]) -> f64 {
        let containing = scopes(variables, carried).map(|scope| self.smallest_clique_with(variables, &scope));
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
