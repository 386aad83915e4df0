//! Evaluates one event for one run: the probability that each member binds the event, and that the run skips it.

use smallvec::SmallVec;
use surmise_event::EventRef;
use surmise_lang::expr::Scope;
use surmise_lang::plan::Connector;
use surmise_prob::Formula;

use crate::automaton::{Automaton, MemberSet, State, each_bit};

/// What an event means to a run.
pub(crate) struct Evaluation {
    /// Each member that may bind the event, with the probability that it does.
    pub(crate) bindings: SmallVec<[(usize, f64); 1]>,
    /// The forbidden members that the event may satisfy.
    pub(crate) violations: MemberSet,
    /// The probability that the run survives: the event did not happen, or the run may skip it.
    pub(crate) skip_probability: f64,
}

impl Automaton {
    /// Evaluates the event for a run with this state and progress. `scope` has the event, the constants and the
    /// registers.
    ///
    /// `reached` are the members whose guards the event is known to pass, and it is taken to fail the others. A state
    /// under `NEXT` gets every event, so it ignores `reached` and checks the guards itself. `eligible` are the members
    /// for which the event has the run's key and is in time.
    #[inline(always)]
    pub(crate) fn evaluate(
        &self,
        state: &State,
        progress: u32,
        reached: MemberSet,
        eligible: MemberSet,
        event: &EventRef<'_>,
        scope: &Scope<'_>,
    ) -> Evaluation {
        let is_next = state.connector == Connector::Next;
        let open = self.open_members(state, progress) & eligible;
        let mut evaluation = Evaluation { bindings: SmallVec::new(), violations: 0, skip_probability: 1.0 };
        let mut any_bound = Truth::No;
        let mut forbidden = Truth::No;
        for member in each_bit(if is_next { open } else { open & reached }) {
            let satisfied = self.satisfies(member, is_next, event, scope);
            // An event fills the first member that it satisfies.
            let probability = satisfied.probability_without(&any_bound);
            if probability > 0.0 {
                evaluation.bindings.push((member, event.probability() * probability));
            }
            any_bound = any_bound.or(satisfied);
            if matches!(any_bound, Truth::Yes) {
                break;
            }
        }
        for member in each_bit(state.forbidden & reached & eligible) {
            let satisfied = self.satisfies(member, false, event, scope);
            evaluation.violations |= MemberSet::from(!matches!(satisfied, Truth::No)) << member;
            forbidden = forbidden.or(satisfied);
        }
        let ends_run = match state.connector {
            Connector::Next => Truth::Yes,
            _ if state.first_binding_suffices && matches!(evaluation.bindings[..], [(_, 1.0)]) => Truth::Yes,
            Connector::Then => any_bound.or(forbidden),
            Connector::ThenAny | Connector::ThenNot => forbidden,
        };
        evaluation.skip_probability = 1.0 - event.probability() * ends_run.probability_without(&Truth::No);
        evaluation
    }

    /// Whether the event satisfies the member's condition. The guard is taken as passed unless `check_guard` is set.
    #[inline]
    fn satisfies(&self, member: usize, check_guard: bool, event: &EventRef<'_>, scope: &Scope<'_>) -> Truth {
        let condition = &self.conditions[member];
        if check_guard && !(condition.stream == event.stream() && condition.guard.iter().all(|part| part.holds(scope)))
        {
            return Truth::No;
        }
        if !condition.correlated.iter().all(|part| part.holds(scope)) {
            return Truth::No;
        }
        if condition.noisy.is_empty() {
            return Truth::Yes;
        }
        let schema = &self.pattern.members[member].input.schema;
        Truth::Depends(Box::new(Formula::all(condition.noisy.iter().map(|part| part.formula(schema, scope)))))
    }
}

/// Whether a condition holds. Only a condition on noisy columns pays for a formula.
enum Truth {
    No,
    Yes,
    Depends(Box<Formula>),
}

impl Truth {
    #[inline]
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Yes, _) | (_, Self::Yes) => Self::Yes,
            (Self::No, only) | (only, Self::No) => only,
            (Self::Depends(a), Self::Depends(b)) => Self::Depends(Box::new(Formula::any([*a, *b]))),
        }
    }

    /// The probability that `self` holds and `other` does not.
    #[inline]
    fn probability_without(&self, other: &Self) -> f64 {
        match (self, other) {
            (Self::No, _) | (_, Self::Yes) => 0.0,
            (Self::Yes, Self::No) => 1.0,
            (Self::Yes, Self::Depends(other)) => other.negated().probability(),
            (Self::Depends(own), Self::No) => own.probability(),
            (Self::Depends(own), Self::Depends(other)) => {
                Formula::all([(**own).clone(), other.negated()]).probability()
            }
        }
    }
}
