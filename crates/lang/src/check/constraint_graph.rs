//! Compiles a conjunction of timing constraints into a graph over detection times.
//!
//! Each constraint gives a derived edge, and each shortest path that starts with the constraint gives an implied edge.
//! An edge's first step is measured from the event that is known, and each further step by the maximum of its violation
//! window. So an edge never expires while a later event could still satisfy it, and it is exact where no delay varies.

use crate::plan::{Constraint, Edge, Pruned};

/// A path through the roles.
#[derive(Clone, Debug, Default)]
pub(super) struct Path {
    /// In microseconds.
    pub(super) length: i64,
    /// The indices of the constraints along the path.
    pub(super) constraints: Vec<usize>,
}

impl Path {
    /// The sort key for the shortest path. Of equally long paths the one with fewer steps wins, which pruning relies
    /// on.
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

/// The edges between `roles` roles, sorted by their first constraints. The error is a negative cycle, which no
/// detection times can satisfy.
pub(super) fn edges(constraints: &[Constraint], roles: usize) -> Result<Vec<Edge>, Path> {
    let steps = constraints.iter().enumerate().map(|(index, constraint)| (index, constraint, constraint.window().max));
    let shortest = shortest_paths(steps, roles)?;
    refuse_contradictions(constraints, roles)?;
    let mut edges = Vec::new();
    for (index, first) in constraints.iter().enumerate() {
        let onward = shortest[first.to].iter().enumerate().filter_map(|(to, rest)| Some((to, rest.as_ref()?)));
        for (to, rest) in onward {
            let window = first.window().plus(rest.length);
            let passes_its_start = rest.constraints.iter().any(|&step| constraints[step].from == first.from);
            // A path back to the first role matters only if some event of that role leaves no room for it.
            if !passes_its_start && (to != first.from || window.min < 0) {
                let path = [&[index], &rest.constraints[..]].concat();
                let pruned = is_preempted(&path, constraints).then_some(Pruned::Preempted);
                edges.push(Edge { from: first.from, to, path, tail_length: rest.length, window, pruned });
            }
        }
    }
    edges.sort_by_key(|edge| (edge.path[0], edge.path.len(), edge.to));
    for index in 0..edges.len() {
        if (0..edges.len()).any(|other| dominates(&edges, other, index)) {
            edges[index].pruned = Some(Pruned::Longer);
        }
    }
    Ok(edges)
}

/// Finds a contradiction that varying delays hide from the graph, where each edge has the delays that suit it best.
///
/// If no times of occurrence satisfy a cycle of constraints, one of them always fails. So their probabilities of
/// failing add up to at least 1, and confidences that allow less can never be met.
fn refuse_contradictions(constraints: &[Constraint], roles: usize) -> Result<(), Path> {
    let varies = constraints.iter().any(|constraint| constraint.window().min < constraint.window().max);
    if !varies {
        return Ok(());
    }
    for min_confidence in constraints.iter().map(|constraint| constraint.confidence) {
        let confident =
            constraints.iter().enumerate().filter(|(_, constraint)| constraint.confidence >= min_confidence);
        let steps = confident.map(|(index, constraint)| (index, constraint, constraint.slack));
        if let Err(cycle) = shortest_paths(steps, roles)
            && cycle.constraints.iter().map(|&step| 1.0 - constraints[step].confidence).sum::<f64>() < 1.0 - 1e-9
        {
            return Err(cycle);
        }
    }
    Ok(())
}

/// The shortest path between each two roles, by the Floyd-Warshall algorithm. Each step is a constraint's index, the
/// constraint, and its length. The error is a negative cycle.
fn shortest_paths<'a>(
    steps: impl Iterator<Item = (usize, &'a Constraint, i64)>,
    roles: usize,
) -> Result<Vec<Vec<Option<Path>>>, Path> {
    let keep_shorter = |best: &mut Option<Path>, path: Path| {
        if best.as_ref().is_none_or(|best| path.rank() < best.rank()) {
            *best = Some(path);
        }
    };
    let empty_paths_from = |from| (0..roles).map(|to| (from == to).then(Path::default)).collect();
    let mut shortest: Vec<Vec<_>> = (0..roles).map(empty_paths_from).collect();
    for (index, constraint, length) in steps {
        let step = Path { length, constraints: vec![index] };
        keep_shorter(&mut shortest[constraint.from][constraint.to], step);
    }
    for via in 0..roles {
        for (from, to) in (0..roles).flat_map(|from| (0..roles).map(move |to| (from, to))) {
            let (Some(there), Some(onward)) = (&shortest[from][via], &shortest[via][to]) else { continue };
            match there.then(onward) {
                cycle if from == to && cycle.length < 0 => return Err(cycle),
                path => keep_shorter(&mut shortest[from][to], path),
            }
        }
    }
    Ok(shortest)
}

/// Whether a role on the path is due before the path's start, or no later than its end. That role is then either
/// overdue first, or known, in which case it gives an edge that is at least as tight.
fn is_preempted(path: &[usize], constraints: &[Constraint]) -> bool {
    let length =
        |steps: &[usize]| steps.iter().fold(0, |sum: i64, &step| sum.saturating_add(constraints[step].window().max));
    (1..path.len()).any(|split| length(&path[..split]) < 0 || length(&path[split..]) >= 0)
}

/// Whether the edge `winner` makes `loser` redundant, by never being longer between the same roles. A derived edge
/// gives way to an implied one only if that is watched, so that no violation is ever found later than it would be for
/// the constraint alone.
fn dominates(edges: &[Edge], winner: usize, loser: usize) -> bool {
    let rank = |index: usize| (edges[index].window.max, edges[index].path.len(), index);
    let short = &edges[winner];
    let long = &edges[loser];
    (short.from, short.to) == (long.from, long.to)
        && short.window.max <= long.window.min
        && rank(winner) < rank(loser)
        && (long.path.len() > 1 || short.path.len() == 1 || short.pruned.is_none())
}
