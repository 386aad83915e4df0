//! Compiles a conjunction of timing constraints into a graph over detection times.
//!
//! Each constraint gives a derived edge, and each shortest path that starts with it an implied one. An edge's first
//! step is measured from the event that is known, and the rest by the top of their violation windows. So an edge
//! never ends before a later event could still satisfy it, and is exact where no delay varies.

use crate::plan::{Constraint, Edge, Pruned};

#[derive(Clone, Debug, Default)]
pub(super) struct Path {
    pub(super) length: i64,
    pub(super) constraints: Vec<usize>,
}

impl Path {
    /// Of equal paths the one with fewer steps wins, which pruning relies on.
    fn rank(&self) -> (i64, usize) {
        (self.length, self.constraints.len())
    }

    fn then(&self, next: &Self) -> Self {
        Self {
            length: self.length.saturating_add(next.length),
            constraints: [&self.constraints[..], &next.constraints].concat(),
        }
    }
}

/// The edges in the order of their first constraints, or else a cycle that no detection times can satisfy.
pub(super) fn edges(constraints: &[Constraint], roles: usize) -> Result<Vec<Edge>, Path> {
    let shortest = shortest_paths(constraints.iter().map(|it| (it, it.window().most)).enumerate(), roles)?;
    refuse_contradictions(constraints, roles)?;
    let mut edges = Vec::new();
    for (index, first) in constraints.iter().enumerate() {
        let onward = shortest[first.to].iter().enumerate().filter_map(|(to, rest)| Some((to, rest.as_ref()?)));
        for (to, rest) in onward {
            let window = first.window().plus(rest.length);
            let passes_its_start = rest.constraints.iter().any(|&step| constraints[step].from == first.from);
            // A way back to its start matters only if some event of that role leaves no room for it.
            if !passes_its_start && (to != first.from || window.least < 0) {
                let path = [&[index], &rest.constraints[..]].concat();
                let pruned = is_preempted(&path, constraints).then_some(Pruned::Preempted);
                edges.push(Edge { from: first.from, to, path, rest: rest.length, window, pruned });
            }
        }
    }
    edges.sort_by_key(|edge| (edge.path[0], edge.path.len(), edge.to));
    for index in 0..edges.len() {
        if (0..edges.len()).any(|other| outruns(&edges, other, index)) {
            edges[index].pruned = Some(Pruned::Longer);
        }
    }
    Ok(edges)
}

/// Where delays vary, each edge has the ones that suit it best, which can hide a contradiction. But constraints that
/// no times of occurrence can meet leave no world in which all hold, so their chances of failing must add up to 1.
fn refuse_contradictions(constraints: &[Constraint], roles: usize) -> Result<(), Path> {
    let varies = constraints.iter().any(|constraint| constraint.window().least < constraint.window().most);
    for least in constraints.iter().filter(|_| varies).map(|constraint| constraint.confidence) {
        let sure =
            constraints.iter().map(|it| (it, it.slack)).enumerate().filter(|(_, (it, _))| it.confidence >= least);
        if let Err(cycle) = shortest_paths(sure, roles)
            && cycle.constraints.iter().map(|&step| 1.0 - constraints[step].confidence).sum::<f64>() < 1.0 - 1e-9
        {
            return Err(cycle);
        }
    }
    Ok(())
}

/// Floyd and Warshall's algorithm, over constraints with their places and lengths.
fn shortest_paths<'a>(
    steps: impl Iterator<Item = (usize, (&'a Constraint, i64))>,
    roles: usize,
) -> Result<Vec<Vec<Option<Path>>>, Path> {
    let offer = |best: &mut Option<Path>, path: Path| {
        if best.as_ref().is_none_or(|best| path.rank() < best.rank()) {
            *best = Some(path);
        }
    };
    let own = |from| (0..roles).map(|to| (from == to).then(Path::default)).collect();
    let mut shortest: Vec<Vec<_>> = (0..roles).map(own).collect();
    for (index, (constraint, length)) in steps {
        let step = Path { length, constraints: vec![index] };
        offer(&mut shortest[constraint.from][constraint.to], step);
    }
    for via in 0..roles {
        for (from, to) in (0..roles).flat_map(|from| (0..roles).map(move |to| (from, to))) {
            let (Some(there), Some(onward)) = (&shortest[from][via], &shortest[via][to]) else { continue };
            match there.then(onward) {
                cycle if from == to && cycle.length < 0 => return Err(cycle),
                path => offer(&mut shortest[from][to], path),
            }
        }
    }
    Ok(shortest)
}

/// Whether a role on the way is due before the path's start, or no later than its end. That role is then either
/// overdue first, or known and so gives an edge that is at least as tight.
fn is_preempted(path: &[usize], constraints: &[Constraint]) -> bool {
    let length =
        |steps: &[usize]| steps.iter().fold(0, |sum: i64, &step| sum.saturating_add(constraints[step].window().most));
    (1..path.len()).any(|cut| length(&path[..cut]) < 0 || length(&path[cut..]) >= 0)
}

/// Whether one edge is never longer than another between the same roles. A derived edge gives way only to one
/// that is watched, so that no constraint is ever caught later than it would be alone.
fn outruns(edges: &[Edge], winner: usize, loser: usize) -> bool {
    let rank = |index: usize| (edges[index].window.most, edges[index].path.len(), index);
    let short = &edges[winner];
    let long = &edges[loser];
    (short.from, short.to) == (long.from, long.to)
        && short.window.most <= long.window.least
        && rank(winner) < rank(loser)
        && (long.path.len() > 1 || short.path.len() == 1 || short.pruned.is_none())
}
