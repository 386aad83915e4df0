//! What one event means to one run: the chance that each member binds it, and that the run passes it over.

use smallvec::SmallVec;
use surmise_event::EventRef;
use surmise_lang::expr::Scope;
use surmise_lang::plan::Connector;
use surmise_prob::Formula;

use crate::automaton::{Automaton, Members, State, each_bit};

pub(crate) struct Verdict {
    pub(crate) bindings: SmallVec<[(usize, f64); 1]>,
    /// The forbidden members that it may satisfy.
    pub(crate) offences: Members,
    /// The chance that the event is absent or harmless.
    pub(crate) passed_over: f64,
}

impl Automaton {
    /// `reached` are the members whose guards the event is known to pass; it fails the others.
    /// `NEXT` is told of every event, and ignores it. `eligible` are those that it can concern at all.
    #[inline(always)]
    pub(crate) fn judge(
        &self,
        state: &State,
        progress: u32,
        (reached, eligible): (Members, Members),
        event: &EventRef<'_>,
        scope: &Scope<'_>,
    ) -> Verdict {
        let is_next = state.connector == Connector::Next;
        let open = self.open_members(state, progress) & eligible;
        let mut verdict = Verdict { bindings: SmallVec::new(), offences: 0, passed_over: 1.0 };
        let mut taken = Truth::No;
        let mut forbidden = Truth::No;
        for member in each_bit(if is_next { open } else { open & reached }) {
            let satisfied = self.satisfies(member, is_next, event, scope);
            // An event fills the first member that it satisfies.
            let chance = satisfied.chance_without(&taken);
            if chance > 0.0 {
                verdict.bindings.push((member, event.probability() * chance));
            }
            taken = taken.or(satisfied);
            if matches!(taken, Truth::Yes) {
                break;
            }
        }
        for member in each_bit(state.forbidden & reached & eligible) {
            let satisfied = self.satisfies(member, false, event, scope);
            verdict.offences |= Members::from(!matches!(satisfied, Truth::No)) << member;
            forbidden = forbidden.or(satisfied);
        }
        let harmful = match state.connector {
            Connector::Next => Truth::Yes,
            _ if state.first_suffices && matches!(verdict.bindings[..], [(_, 1.0)]) => Truth::Yes,
            Connector::Then => taken.or(forbidden),
            Connector::ThenAny | Connector::ThenNot => forbidden,
        };
        verdict.passed_over = 1.0 - event.probability() * harmful.chance_without(&Truth::No);
        verdict
    }

    #[inline]
    fn satisfies(&self, member: usize, check_guard: bool, event: &EventRef<'_>, scope: &Scope<'_>) -> Truth {
        let test = &self.tests[member];
        if check_guard && !(test.stream == event.stream() && test.guard.iter().all(|part| part.holds(scope))) {
            return Truth::No;
        }
        if !test.correlated.iter().all(|part| part.holds(scope)) {
            return Truth::No;
        }
        if test.noisy.is_empty() {
            return Truth::Yes;
        }
        let schema = &self.pattern.members[member].input.schema;
        Truth::Depends(Box::new(Formula::all(test.noisy.iter().map(|part| part.formula(schema, scope)))))
    }
}

/// Keeps conditions with no noise clear of formulas.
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

    /// The chance that this holds and the other does not.
    #[inline]
    fn chance_without(&self, other: &Self) -> f64 {
        match (self, other) {
            (Self::No, _) | (_, Self::Yes) => 0.0,
            (Self::Yes, Self::No) => 1.0,
            (Self::Yes, Self::Depends(other)) => other.negated().chance(),
            (Self::Depends(own), Self::No) => own.chance(),
            (Self::Depends(own), Self::Depends(other)) => Formula::all([(**own).clone(), other.negated()]).chance(),
        }
    }
}
