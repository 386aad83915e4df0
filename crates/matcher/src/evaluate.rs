//! Evaluates one event for one run: the probability that each member binds the event, and that the run skips it.

use smallvec::SmallVec;
use surmise_event::EventRef;
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Connector, Input};
use surmise_prob::Formula;

use crate::automaton::{Automaton, MemberSet, State, each_bit};
use crate::related::Related;

/// What an event means to a run.
pub(crate) struct Evaluation {
    /// Each member that may bind the event, with the probability that it does.
    pub(crate) bindings: SmallVec<[(usize, f64); 1]>,
    /// The forbidden members that the event may satisfy.
    pub(crate) violations: MemberSet,
    /// The probability that the run survives: the event did not happen, or the run may skip it.
    pub(crate) skip_probability: f64,
}

/// Gives the probabilities of what one event may do to one run.
pub(crate) trait Odds {
    /// The probability that the event exists and satisfies a member, but none of its `rivals`. `None` if its values
    /// rule that out.
    fn of_binding(&mut self, satisfied: &Truth, rivals: &Truth) -> Option<f64>;

    /// The probability that the event is absent, or is not one that `ends_run`.
    fn of_skipping(&mut self, ends_run: &Truth) -> f64;
}

/// The odds of an event that is independent of all others that the run has met.
struct Independent<'a>(&'a Automaton, &'a EventRef<'a>);

impl Independent<'_> {
    /// The probability that `truth` holds and `rivals` does not, given that the event exists.
    #[inline(always)]
    fn given_existence(&self, truth: &Truth, rivals: &Truth) -> f64 {
        match (truth, rivals) {
            (Truth::No, _) | (_, Truth::Yes) => 0.0,
            (Truth::Yes, Truth::No) => 1.0,
            _ => self.0.input_of(self.1).probability_of(self.1.values(), truth.without(rivals)),
        }
    }
}

impl Odds for Independent<'_> {
    #[inline(always)]
    fn of_binding(&mut self, satisfied: &Truth, rivals: &Truth) -> Option<f64> {
        let probability = self.given_existence(satisfied, rivals);
        (probability > 0.0).then(|| self.1.probability() * probability)
    }

    #[inline(always)]
    fn of_skipping(&mut self, ends_run: &Truth) -> f64 {
        1.0 - self.1.probability() * self.given_existence(ends_run, &Truth::No)
    }
}

impl Automaton {
    /// The stream of an event that the pattern reads.
    fn input_of(&self, event: &EventRef<'_>) -> &Input {
        let members = &self.pattern.members;
        &members.iter().find(|member| member.input.id == event.stream()).unwrap_or(&members[0]).input
    }

    /// The state in which a run evaluates the event. It is the run's own, unless the event ends a step's greed.
    pub(crate) fn released_state(
        &self,
        state: u32,
        eligible: MemberSet,
        event: &EventRef<'_>,
        scope: &Scope<'_>,
    ) -> u32 {
        let ends_greed = |(until, _): &&(usize, usize)| {
            eligible >> until & 1 == 1 && matches!(self.satisfies(*until, true, event, scope), Truth::Yes)
        };
        let release = self.states[state as usize].releases.iter().find(ends_greed);
        release.map_or(state, |&(_, next)| self.released_state(next as u32, eligible, event, scope))
    }

    /// As `evaluate`, with the odds that the pattern needs. Those of related events are returned too.
    #[inline(always)]
    pub(crate) fn evaluate_any<const HAS_FAST_PATH: bool>(
        &self,
        position: (&State, u32),
        reached: MemberSet,
        eligible: MemberSet,
        event: &EventRef<'_>,
        scope: &Scope<'_>,
    ) -> (Evaluation, Option<Related>) {
        // The index does not say which of an event's members hold for a run that sees every event.
        let reached =
            Some(reached).filter(|_| position.0.connector != Connector::Next && (HAS_FAST_PATH || self.is_flat));
        match scope.slots.last().filter(|_| !HAS_FAST_PATH && self.has_related_events) {
            Some(assumed) => {
                let mut odds = Related::new(self.input_of(event), event, assumed);
                (self.evaluate(position, reached, eligible, event, scope, &mut odds), Some(odds))
            }
            None => (self.evaluate(position, reached, eligible, event, scope, &mut Independent(self, event)), None),
        }
    }

    /// Evaluates the event for a run with this state and progress. `scope` has the event, the constants and the
    /// registers.
    ///
    /// `reached` are the members whose guards the event is known to pass, and it is taken to fail the others. With
    /// `None`, the guards are checked here. `eligible` are the members for which
    /// the event has the run's key and is in time.
    #[inline(always)]
    fn evaluate(
        &self,
        (state, progress): (&State, u32),
        reached: Option<MemberSet>,
        eligible: MemberSet,
        event: &EventRef<'_>,
        scope: &Scope<'_>,
        odds: &mut impl Odds,
    ) -> Evaluation {
        let (check_guard, reached) = (reached.is_none(), reached.unwrap_or(MemberSet::MAX));
        let open = self.open_members(state, progress) & eligible;
        let mut evaluation = Evaluation { bindings: SmallVec::new(), violations: 0, skip_probability: 1.0 };
        let mut any_bound = Truth::No;
        let mut forbidden = Truth::No;
        let mut vetoes = Truth::No;
        for member in each_bit(state.vetoed & eligible) {
            vetoes = vetoes.or(self.satisfies(member, true, event, scope));
        }
        for member in each_bit(open & reached) {
            let satisfied = self.satisfies(member, check_guard, event, scope);
            // An event fills the first member that it satisfies.
            let with_vetoes = (state.vetoed != 0).then(|| vetoes.clone().or(any_bound.clone()));
            if let Some(probability) = odds.of_binding(&satisfied, with_vetoes.as_ref().unwrap_or(&any_bound)) {
                evaluation.bindings.push((member, probability));
            }
            any_bound = any_bound.or(satisfied);
            if matches!(any_bound, Truth::Yes) {
                break;
            }
        }
        for member in each_bit(state.forbidden & reached & eligible) {
            let satisfied = self.satisfies(member, check_guard, event, scope);
            evaluation.violations |= MemberSet::from(!matches!(satisfied, Truth::No)) << member;
            forbidden = forbidden.or(satisfied);
        }
        let ends_run = match state.connector {
            Connector::Next => Truth::Yes,
            _ if state.first_binding_suffices && matches!(evaluation.bindings[..], [(_, 1.0)]) => Truth::Yes,
            Connector::Then => any_bound.or(forbidden),
            _ => forbidden,
        };
        evaluation.skip_probability = odds.of_skipping(&ends_run);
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
#[derive(Clone)]
pub(crate) enum Truth {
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

    /// The condition that `self` holds and `other` does not.
    #[inline(never)]
    pub(crate) fn without(&self, other: &Self) -> Formula {
        match (self, other) {
            (Self::No, _) | (_, Self::Yes) => Formula::Known(false),
            (Self::Yes, Self::No) => Formula::Known(true),
            (Self::Yes, Self::Depends(other)) => other.negated(),
            (Self::Depends(own), Self::No) => (**own).clone(),
            (Self::Depends(own), Self::Depends(other)) => Formula::all([(**own).clone(), other.negated()]),
        }
    }
}
