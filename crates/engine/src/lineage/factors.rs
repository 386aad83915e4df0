//! Takes a row's probability apart. The factors multiply to it, and those that are 1 are left out.

use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::{Output, Query};
use surmise_prob::{Formula, reported};

use super::{Clue, Lineage};

pub(super) struct Factor {
    pub(super) kind: &'static str,
    /// A place among the lineage's events.
    pub(super) event: Option<usize>,
    pub(super) probability: f64,
}

pub(super) fn of(lineage: &Lineage, query: &Query, probability: f64) -> Vec<Factor> {
    let (clues, last) = (&lineage.clues[..], lineage.clues.len().saturating_sub(1));
    let (multiplied, rest) = match query.template.output {
        Output::Matches(_) if lineage.is_partial => (0..last, "unlisted"),
        Output::Matches(_) => (0..clues.len(), "passed_over"),
        Output::Join(_) => (0..clues.len(), "in_time"),
        Output::Model(_) => (last..clues.len(), "predicted"),
        Output::Windows(_) => (0..0, "window"),
        Output::Episode(_) => (0..0, "lasted"),
        Output::Timing(_) | Output::Monitor(_) | Output::Recovery(_) => return Vec::new(),
    };
    let mut factors = Vec::new();
    for place in multiplied {
        let own = [("happened", clues[place].event.probability()), ("satisfied", satisfied(query, &clues[..=place]))];
        factors.extend(own.map(|(kind, probability)| Factor { kind, event: Some(place), probability }));
    }
    let explained: f64 = factors.iter().map(|factor| factor.probability).product();
    // The row's own is rounded, which must not pass for a factor.
    if explained - probability > 1e-12 {
        factors.push(Factor { kind: rest, event: None, probability: probability / explained });
    }
    factors.iter_mut().for_each(|factor| factor.probability = reported(factor.probability));
    factors.retain(|factor| factor.probability < 1.0);
    factors
}

/// The chance that the last event's true values satisfy its member, and no open member of its group before that.
fn satisfied(query: &Query, clues: &[Clue]) -> f64 {
    let Some((clue, before)) = clues.split_last() else { return 1.0 };
    let (pattern, own) = (&query.template.patterns[usize::from(clue.pattern)], usize::from(clue.member));
    let first = pattern.steps.iter().find(|step| step.members.contains(&own)).map_or(own, |step| step.members.start);
    if !pattern.members[first..=own].iter().flat_map(|member| &member.conjuncts).any(Expr::is_noisy) {
        return 1.0;
    }
    let earlier = before.iter().filter(|other| other.pattern == clue.pattern);
    let (bound, mut slots): (Vec<_>, _) =
        (earlier.map(|it| (usize::from(it.member), it.event.clone())).collect(), vec![]);
    pattern.readings.over(&bound, &query.constants, &mut slots);
    let scope = Scope { slots: &slots, ..Scope::of(&clue.event, &query.constants) };
    let holds = |place: usize| {
        let member = &pattern.members[place];
        Formula::all(member.conjuncts.iter().map(|part| part.formula(&member.input.schema, &scope)))
    };
    let is_rival = |&place: &usize| {
        let (member, values) = (&pattern.members[place], clue.event.values());
        member.input.id == clue.event.stream()
            && member.key_of(values) == pattern.members[own].key_of(values)
            && bound.iter().all(|(filled, _)| *filled != place)
    };
    Formula::all((first..own).filter(is_rival).map(|rival| holds(rival).negated()).chain([holds(own)])).chance()
}
