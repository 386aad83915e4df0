//! The shape of exact inference in one step of a model. Variables are eliminated one at a time, the cheapest first,
//! and each leaves a clique: itself and its neighbours. The work is in the cliques' tables, never in the whole joint.

use super::{Parent, Variable};

/// Children come before their parents. Each variable with its parents lies within some clique, and so do the
/// carried variables, both as they were and as they are.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct JunctionTree(pub Vec<Clique>);

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Clique {
    pub members: Vec<Parent>,
    /// Those that its parent has too.
    pub separator: Vec<Parent>,
    pub parent: Option<usize>,
}

impl Variable {
    /// Its parents and then itself, which is `own`.
    pub fn family(&self, own: usize) -> Vec<Parent> {
        self.parents.iter().copied().chain([Parent { variable: own, is_previous: false }]).collect()
    }
}

/// The carried variables, as they were or as they are.
pub fn joint(carried: &[usize], is_previous: bool) -> Vec<Parent> {
    carried.iter().map(|&variable| Parent { variable, is_previous }).collect()
}

/// How many combinations of states these have.
pub(crate) fn entries(variables: &[Variable], members: &[Parent]) -> f64 {
    members.iter().map(|member| variables[member.variable].states.len() as f64).product()
}

/// What must each be within one clique.
fn scopes(variables: &[Variable], carried: &[usize]) -> impl Iterator<Item = Vec<Parent>> {
    let families = variables.iter().enumerate().map(|(own, variable)| variable.family(own));
    families.chain([joint(carried, true), joint(carried, false)])
}

impl JunctionTree {
    pub(crate) fn of(variables: &[Variable], carried: &[usize]) -> Self {
        let now = (0..variables.len()).map(|variable| Parent { variable, is_previous: false });
        let nodes: Vec<_> = now.chain(joint(carried, true)).collect();
        let place = |node: &Parent| match node.is_previous {
            true => variables.len() + carried.partition_point(|&other| other < node.variable),
            false => node.variable,
        };
        let mut joined = vec![vec![false; nodes.len()]; nodes.len()];
        let join = |joined: &mut [Vec<bool>], places: &[usize]| {
            places.iter().for_each(|&a| places.iter().for_each(|&b| joined[a][b] = true));
        };
        for scope in scopes(variables, carried) {
            join(&mut joined, &scope.iter().map(place).collect::<Vec<_>>());
        }
        let mut left: Vec<_> = (0..nodes.len()).collect();
        let mut cliques = Vec::<Clique>::new();
        while !left.is_empty() {
            let near = |node: usize| {
                let row = &joined[node];
                left.iter().copied().filter(move |&other| row[other])
            };
            let weight = |node| near(node).map(|other| variables[nodes[other].variable].states.len() as f64).product();
            let weights = left.iter().map(|&node| (weight(node), node));
            let (_, cheapest) = weights.min_by(|a: &(f64, _), b| a.0.total_cmp(&b.0)).unwrap_or_default();
            let places: Vec<_> = near(cheapest).collect();
            join(&mut joined, &places);
            left.retain(|&node| node != cheapest);
            let mut members: Vec<_> = places.iter().map(|&place| nodes[place]).collect();
            let separator = members.iter().copied().filter(|&member| member != nodes[cheapest]).collect();
            // A clique that lies within one of its children need not be a clique of its own.
            if let Some(child) = cliques.iter().position(|clique| clique.separator == members) {
                members = cliques.remove(child).members;
            }
            cliques.push(Clique { members, separator, parent: None });
        }
        let mut tree = Self(cliques);
        for own in 0..tree.0.len() {
            let separator = &tree.0[own].separator;
            let parent = (own + 1..tree.0.len()).find(|&other| tree.0[other].has(separator));
            tree.0[own].parent = parent.filter(|_| !separator.is_empty());
        }
        tree
    }

    /// The smallest clique that has all of these.
    pub fn home(&self, variables: &[Variable], scope: &[Parent]) -> usize {
        let homes = self.0.iter().enumerate().rev().filter(|(_, clique)| clique.has(scope));
        let sized = homes.map(|(place, clique)| (entries(variables, &clique.members), place));
        sized.min_by(|a, b| a.0.total_cmp(&b.0)).expect("every scope lies within a clique").1
    }

    /// About how many products and sums a step takes: each use of a clique goes through its table once each way.
    pub(crate) fn cost(&self, variables: &[Variable], carried: &[usize]) -> f64 {
        let homes = scopes(variables, carried).map(|scope| self.home(variables, &scope));
        let uses = (0..self.0.len()).chain(self.0.iter().filter_map(|clique| clique.parent)).chain(homes);
        uses.map(|clique| 2.0 * entries(variables, &self.0[clique].members)).sum()
    }
}

impl Clique {
    pub fn has(&self, scope: &[Parent]) -> bool {
        scope.len() <= self.members.len() && scope.iter().all(|node| self.members.contains(node))
    }
}
