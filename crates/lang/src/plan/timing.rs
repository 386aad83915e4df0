//! Checked statements over uncertain time: `TIMING` and `JOIN`. Lengths are microseconds.

use std::hash::{Hash, Hasher};

use surmise_event::Text;
use surmise_prob::ViolationWindow;

use super::{Projection, Readings};
use crate::expr::Expr;

/// Its roles are the members of the statement's one pattern, which finds the first that an event satisfies.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Timing {
    pub constraints: Vec<Constraint>,
    /// In the order of their first constraints.
    pub edges: Vec<Edge>,
    /// The most pairs of shapes of delay that the searches for one event's violation times look at.
    pub pairs_for_an_event: u64,
}

/// The role `to` occurs at most `slack` after the role `from`, with that confidence.
#[derive(Debug, PartialEq)]
pub struct Constraint {
    pub name: Text,
    pub from: usize,
    pub to: usize,
    pub slack: i64,
    pub confidence: f64,
    /// For each family of delays that `from` may have, without the slack.
    pub windows: Vec<ViolationWindow>,
}

impl Constraint {
    /// How long after `from` is detected `to` can still be.
    pub fn window(&self) -> ViolationWindow {
        let widened = |so_far: ViolationWindow, own: &ViolationWindow| ViolationWindow {
            least: so_far.least.min(own.least),
            most: so_far.most.max(own.most),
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

/// A bound on how long after the role `from` the role `to` can be detected.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// The constraints that it follows from: one if it is derived, and more if it is implied.
    pub path: Vec<usize>,
    /// What those after the first add to the first's violation time.
    pub rest: i64,
    pub window: ViolationWindow,
    pub pruned: Option<Pruned>,
}

/// Why an edge need not be watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pruned {
    /// Another between the same roles is never longer.
    Longer,
    /// A part of its path is always violated no later.
    Preempted,
}

/// Each side is a pattern of one step. In the readings, the sides are the members 0 and 1.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Join {
    /// The parts of the second side's condition that need the first side's event, and what they read of it.
    pub condition: Vec<Expr>,
    pub readings: Readings,
    pub projection: Projection,
}
