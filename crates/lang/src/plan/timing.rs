//! Checked statements over uncertain time: `TIMING` and `JOIN`. Durations are in microseconds.

use std::hash::{Hash, Hasher};

use surmise_event::Text;
use surmise_prob::ViolationWindow;

use super::{Projection, Registers};
use crate::expr::Expr;

/// A checked `CREATE TIMING`. Its roles are the members of the statement's one pattern, and an event fills the first
/// role whose condition it satisfies.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Timing {
    pub constraints: Vec<Constraint>,
    /// The constraint graph, sorted by each edge's first constraint.
    pub edges: Vec<Edge>,
    /// The maximum number of pairs of delays that are compared to find one event's violation times.
    pub pairs_per_event: u64,
}

/// The role `to` must occur at most `slack` after the role `from`, with at least this confidence.
#[derive(Debug, PartialEq)]
pub struct Constraint {
    pub name: Text,
    pub from: usize,
    pub to: usize,
    pub slack: i64,
    pub confidence: f64,
    /// The violation window for each family of delays that `from` may have, without the slack.
    pub windows: Vec<ViolationWindow>,
}

impl Constraint {
    /// The violation window over all families of delays, with the slack: how long after `from` is detected `to` can
    /// still be detected.
    pub fn window(&self) -> ViolationWindow {
        let widened = |so_far: ViolationWindow, next: &ViolationWindow| ViolationWindow {
            min: so_far.min.min(next.min),
            max: so_far.max.max(next.max),
        };
        self.windows.iter().fold(self.windows[0], widened).plus(self.slack)
    }
}

/// A confidence is never NaN.
impl Eq for Constraint {}

impl Hash for Constraint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, self.from, self.to, self.slack, self.confidence.to_bits()).hash(state);
    }
}

/// An edge of the constraint graph: a bound on how long after the role `from` the role `to` can be detected.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// The indices of the constraints that give the bound: one for a derived edge, and more for an implied edge.
    pub path: Vec<usize>,
    /// What the constraints after the first add to the first's violation time.
    pub tail_length: i64,
    pub window: ViolationWindow,
    /// `None` if the edge must be watched.
    pub pruned: Option<Pruned>,
}

/// Why an edge need not be watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pruned {
    /// Another edge between the same roles is never longer.
    Longer,
    /// A part of the edge's path is always violated no later than the whole.
    Preempted,
}

/// A checked `JOIN`. Each side is a pattern of one step. In the registers, the sides are the members 0 and 1.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Join {
    /// The conjuncts of the second side's condition that can be tested only once there is a pair.
    pub condition: Vec<Expr>,
    /// What `condition` reads of the first side's event.
    pub registers: Registers,
    pub projection: Projection,
}
