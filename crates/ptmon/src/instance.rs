//! One key's events in their roles, and how long each missing role may still take.

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use surmise_event::{Event, EventDelay, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Constraint, Member, Timing};
use surmise_prob::reported;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Satisfied,
    /// `constraint` is the first that is violated on its own, and `satisfaction` its chance if both events are known.
    Violated {
        constraint: Option<usize>,
        satisfaction: Option<f64>,
    },
    Unknown,
}

/// The statement that an instance belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub(crate) timing: &'a Timing,
    pub(crate) roles: &'a [Member],
    pub(crate) constants: &'a [Value],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Detection {
    time: i64,
    delay: EventDelay,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Role {
    Missing { deadline: i64 },
    Filled(Detection),
}

impl Rules<'_> {
    /// The last instant at which the constraint's other event can be detected.
    fn deadline(&self, constraint: &Constraint, from: &Detection) -> i64 {
        let violation_time = match &from.delay.own {
            Some(shape) => shape.violation_time(&self.roles[constraint.to].delay().families, constraint.confidence),
            None => constraint.windows[from.delay.family].most,
        };
        from.time + constraint.slack + violation_time
    }

    /// The constraint's chance, if that falls short.
    fn shortfall(&self, constraint: &Constraint, from: &Detection, to: &Detection) -> Option<f64> {
        let earlier = self.roles[constraint.from].delay().shape(&from.delay);
        let later = self.roles[constraint.to].delay().shape(&to.delay);
        let gap = to.time - from.time - constraint.slack;
        (!earlier.holds(later, gap, constraint.confidence)).then(|| reported(earlier.ge(later, gap)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Instance(SmallVec<[Role; 2]>);

impl Instance {
    pub(crate) fn new(rules: Rules<'_>) -> Self {
        Self(smallvec![Role::Missing { deadline: i64::MAX }; rules.roles.len()])
    }

    /// Gives the event the first unfilled role that it satisfies, if any. It satisfies `first`, and none before.
    pub(crate) fn fill(&mut self, rules: Rules<'_>, first: usize, event: &Event, delay: EventDelay) -> Option<usize> {
        let scope = Scope::of(event, rules.constants);
        let satisfies = |role: &Member| {
            role.input.id == event.stream()
                && role.has_key(event.values(), &rules.roles[first].key_of(event.values()))
                && role.conjuncts.iter().all(|part| part.holds(&scope))
        };
        let role = (first..self.0.len())
            .find(|&role| self.filled(role).is_none() && (role == first || satisfies(&rules.roles[role])))?;
        self.0[role] = Role::Filled(Detection { time: event.time().micros(), delay });
        Some(role)
    }

    /// Draws what follows from the role that was just filled. Returns the verdict, if that settles it.
    pub(crate) fn judge(&mut self, rules: Rules<'_>, role: usize) -> Option<Verdict> {
        let now = self.filled(role)?.time;
        let mut own =
            rules.timing.constraints.iter().filter(|constraint| constraint.from == role || constraint.to == role);
        let falls_short = own.any(|constraint| match (self.filled(constraint.from), self.filled(constraint.to)) {
            (Some(from), Some(to)) => rules.shortfall(constraint, from, to).is_some(),
            _ => false,
        });
        if !falls_short && self.is_full() {
            return Some(Verdict::Satisfied);
        }
        (falls_short || !self.set_deadlines(rules, role) || self.deadline() < now)
            .then(|| self.violation(rules, now - 1))
    }

    /// Follows the edges from a role. Returns whether the events that they lead to, where known, were in time.
    fn set_deadlines(&mut self, rules: Rules<'_>, role: usize) -> bool {
        let mut worked_out = None;
        for edge in rules.timing.edges.iter().filter(|edge| edge.from == role && edge.pruned.is_none()) {
            let first = edge.path[0];
            // Between known events, a derived edge says no more than its constraint did.
            let Some(from) = self.filled(role).filter(|_| edge.path.len() > 1 || self.filled(edge.to).is_none()) else {
                continue;
            };
            let start = match worked_out {
                Some((constraint, start)) if constraint == first => start,
                _ => worked_out.insert((first, rules.deadline(&rules.timing.constraints[first], from))).1,
            };
            let bound = start.saturating_add(edge.rest);
            match &mut self.0[edge.to] {
                Role::Missing { deadline } => *deadline = bound.min(*deadline),
                Role::Filled(to) if to.time > bound => return false,
                Role::Filled(_) => {}
            }
        }
        true
    }

    /// The verdict of an instance that cannot be satisfied. No more events can come at `passed` or before.
    pub(crate) fn violation(&self, rules: Rules<'_>, passed: i64) -> Verdict {
        let violated_alone = |(index, constraint): (usize, &Constraint)| match (
            self.filled(constraint.from)?,
            self.filled(constraint.to),
        ) {
            (from, Some(to)) => rules.shortfall(constraint, from, to).map(|chance| (Some(index), Some(chance))),
            (from, None) => (rules.deadline(constraint, from) <= passed).then_some((Some(index), None)),
        };
        let (constraint, satisfaction) =
            rules.timing.constraints.iter().enumerate().find_map(violated_alone).unwrap_or_default();
        Verdict::Violated { constraint, satisfaction }
    }

    /// The last instant at which every missing role can still be filled.
    pub(crate) fn deadline(&self) -> i64 {
        self.0.iter().fold(i64::MAX, |earliest, role| match role {
            Role::Missing { deadline } => earliest.min(*deadline),
            Role::Filled(_) => earliest,
        })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.iter().all(|role| matches!(role, Role::Filled(_)))
    }

    fn filled(&self, role: usize) -> Option<&Detection> {
        match &self.0[role] {
            Role::Filled(detection) => Some(detection),
            Role::Missing { .. } => None,
        }
    }
}
