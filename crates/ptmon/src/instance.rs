//! One **instance** of a `TIMING`: the events of one key that fill the statement's roles, and a deadline for each role
//! that is still missing. Times are microseconds since the epoch.
//!
//! The checker turns the constraints into **edges**. An edge bounds how long after one role's detection another role
//! can be detected, and follows from one constraint or from a path of several. Each new event follows the edges from
//! its role.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use surmise_event::{Event, EventDelay, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Constraint, Member, Timing};
use surmise_prob::round_probability;

/// The outcome of an instance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Every role was filled, and every constraint holds.
    Satisfied,
    /// The constraints cannot all hold, whatever events follow.
    Violated {
        /// The index of the first constraint that is violated on its own. `None` if only a combination of them is.
        constraint: Option<usize>,
        /// That constraint's probability, if both of its events are known.
        satisfaction: Option<f64>,
    },
    /// `WITHIN` ended with a role missing and no deadline passed.
    Unknown,
}

/// The parts of the statement that an instance needs.
#[derive(Clone, Copy)]
pub(crate) struct TimingContext<'a> {
    pub(crate) timing: &'a Timing,
    pub(crate) roles: &'a [Member],
    pub(crate) constants: &'a [Value],
}

/// What an instance keeps of an event: when it was detected, and its delay.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Detection {
    time: i64,
    delay: EventDelay,
}

/// The state of one role. A missing role's `deadline` is the last time at which its event can be detected.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum RoleState {
    Missing { deadline: i64 },
    Filled(Detection),
}

impl TimingContext<'_> {
    /// The last time at which the constraint's `to` event can be detected, given its `from` event.
    fn deadline(&self, constraint: &Constraint, from: &Detection) -> i64 {
        let violation_time = match &from.delay.own_shape {
            Some(delay) => delay.violation_time(&self.roles[constraint.to].delay().families, constraint.confidence),
            None => constraint.windows[from.delay.family].max,
        };
        from.time + constraint.slack + violation_time
    }

    /// The constraint's probability if that is under its confidence, and `None` if the constraint holds.
    fn probability_if_violated(&self, constraint: &Constraint, from: &Detection, to: &Detection) -> Option<f64> {
        let from_delay = self.roles[constraint.from].delay().shape(&from.delay);
        let to_delay = self.roles[constraint.to].delay().shape(&to.delay);
        let gap = to.time - from.time - constraint.slack;
        (!from_delay.is_no_earlier(to_delay, gap, constraint.confidence))
            .then(|| round_probability(from_delay.probability_no_earlier(to_delay, gap)))
    }
}

/// The state of each role, in the statement's order. The monitor calls `fill` for each event, and then `evaluate` until
/// there is a verdict. It calls `violation` if `deadline` passes first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Instance(SmallVec<[RoleState; 2]>);

impl Instance {
    pub(crate) fn new(context: TimingContext<'_>) -> Self {
        Self(smallvec![RoleState::Missing { deadline: i64::MAX }; context.roles.len()])
    }

    /// Puts the event in the first missing role that it satisfies, and returns that role. `None` if there is no such
    /// role. `first` is the first role, missing or not, that the event satisfies.
    pub(crate) fn fill(
        &mut self,
        context: TimingContext<'_>,
        first: usize,
        event: &Event,
        delay: EventDelay,
    ) -> Option<usize> {
        let scope = Scope::of(event, context.constants);
        let satisfies = |role: &Member| {
            role.input.id == event.stream()
                && role.has_key(event.values(), &context.roles[first].key_of(event.values()))
                && role.conjuncts.iter().all(|part| part.holds(&scope))
        };
        let role = (first..self.0.len())
            .find(|&role| self.filled(role).is_none() && (role == first || satisfies(&context.roles[role])))?;
        self.0[role] = RoleState::Filled(Detection { time: event.time().micros(), delay });
        Some(role)
    }

    /// Checks the constraints of the role that was just filled, and tightens the other roles' deadlines. Returns the
    /// verdict, or `None` if the instance is still undecided.
    pub(crate) fn evaluate(&mut self, context: TimingContext<'_>, role: usize) -> Option<Verdict> {
        let now = self.filled(role)?.time;
        let mut role_constraints =
            context.timing.constraints.iter().filter(|constraint| constraint.from == role || constraint.to == role);
        let breaks_a_constraint =
            role_constraints.any(|constraint| match (self.filled(constraint.from), self.filled(constraint.to)) {
                (Some(from), Some(to)) => context.probability_if_violated(constraint, from, to).is_some(),
                _ => false,
            });
        if !breaks_a_constraint && self.is_full() {
            return Some(Verdict::Satisfied);
        }
        let is_violated = breaks_a_constraint || !self.tighten_deadlines(context, role) || self.deadline() < now;
        // More events may still come with the time `now`.
        is_violated.then(|| self.violation(context, now - 1))
    }

    /// Follows the edges from a filled role, and tightens the deadline of each missing role that they lead to. Returns
    /// false if an edge leads to a filled role whose event was detected too late.
    fn tighten_deadlines(&mut self, context: TimingContext<'_>, role: usize) -> bool {
        // Edges are sorted by their first constraint, so remembering the last deadline saves searching for it again.
        let mut cached = None;
        for edge in context.timing.edges.iter().filter(|edge| edge.from == role && edge.pruned.is_none()) {
            let first = edge.path[0];
            // Between two known events, an edge of one constraint adds nothing to the check of that constraint.
            if edge.path.len() <= 1 && self.filled(edge.to).is_some() {
                continue;
            }
            let Some(from) = self.filled(role) else { continue };
            let first_deadline = match cached {
                Some((constraint, deadline)) if constraint == first => deadline,
                _ => context.deadline(&context.timing.constraints[first], from),
            };
            cached = Some((first, first_deadline));
            let bound = first_deadline.saturating_add(edge.tail_length);
            match &mut self.0[edge.to] {
                RoleState::Missing { deadline } => *deadline = bound.min(*deadline),
                RoleState::Filled(to) if to.time > bound => return false,
                RoleState::Filled(_) => {}
            }
        }
        true
    }

    /// The verdict of an instance that can no longer be satisfied, which names the constraint to blame. No more events
    /// can come at or before the time `passed`.
    pub(crate) fn violation(&self, context: TimingContext<'_>, passed: i64) -> Verdict {
        for (index, constraint) in context.timing.constraints.iter().enumerate() {
            let Some(from) = self.filled(constraint.from) else { continue };
            if let Some(to) = self.filled(constraint.to) {
                if let Some(probability) = context.probability_if_violated(constraint, from, to) {
                    return Verdict::Violated { constraint: Some(index), satisfaction: Some(probability) };
                }
            } else if context.deadline(constraint, from) <= passed {
                return Verdict::Violated { constraint: Some(index), satisfaction: None };
            }
        }
        Verdict::Violated { constraint: None, satisfaction: None }
    }

    /// The earliest deadline of a missing role, or `i64::MAX` if none has one.
    pub(crate) fn deadline(&self) -> i64 {
        self.0.iter().fold(i64::MAX, |earliest, role| match role {
            RoleState::Missing { deadline } => earliest.min(*deadline),
            RoleState::Filled(_) => earliest,
        })
    }

    /// Whether every role is filled.
    pub(crate) fn is_full(&self) -> bool {
        self.0.iter().all(|role| matches!(role, RoleState::Filled(_)))
    }

    fn filled(&self, role: usize) -> Option<&Detection> {
        match &self.0[role] {
            RoleState::Filled(detection) => Some(detection),
            RoleState::Missing { .. } => None,
        }
    }
}
