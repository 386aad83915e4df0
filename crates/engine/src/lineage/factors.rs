//! Splits a row's probability into factors for its lineage. The factors multiply to the probability, and those that are
//! 1 are left out.

use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::{Output, Query};
use surmise_prob::{Formula, round_probability};

use super::{Lineage, TracedEvent};

pub(super) struct Factor {
    /// The factor's name in the JSON, such as `happened`.
    pub(super) kind: &'static str,
    /// The index of the factor's event in the lineage, or `None` for a factor of the row as a whole.
    pub(super) event: Option<usize>,
    pub(super) probability: f64,
}

/// The factors of a row with this lineage and probability.
pub(super) fn of(lineage: &Lineage, query: &Query, probability: f64) -> Vec<Factor> {
    let events = &lineage.events[..];
    let last = lineage.events.len().saturating_sub(1);
    // The events in `multiplied` have factors of their own. One last factor covers whatever those leave unexplained,
    // and `docs/console.md` defines its kinds.
    let (multiplied, mut remainder_kind) = match query.template.output {
        // A partial lineage omits events before its last one, so that event's condition cannot be evaluated again.
        Output::Matches(_) if lineage.is_partial => (0..last, "unlisted"),
        Output::Matches(_) => (0..events.len(), "passed_over"),
        Output::Join(_) => (0..events.len(), "in_time"),
        Output::Model(_) => (last..events.len(), "predicted"),
        Output::Forecast(_) => (0..0, "predicted"),
        Output::Windows(_) => (0..0, "window"),
        Output::Episode(_) => (0..0, "lasted"),
        Output::Timing(_) | Output::Monitor(_) | Output::Recovery(_) | Output::Recognition(_) => return Vec::new(),
    };
    let mut factors = Vec::new();
    let source_event = |index: usize| events[index].event.order().source_event();
    for index in multiplied.clone() {
        // Rows of one source event are one random event, so only the first has factors of its own.
        if index > multiplied.start && source_event(index) == source_event(index - 1) {
            remainder_kind = if remainder_kind == "passed_over" { "related" } else { remainder_kind };
            continue;
        }
        let of_event =
            [("happened", events[index].event.probability()), ("satisfied", satisfied(query, &events[..=index]))];
        factors.extend(of_event.map(|(kind, probability)| Factor { kind, event: Some(index), probability }));
    }
    let explained: f64 = factors.iter().map(|factor| factor.probability).product();
    // The row's probability is rounded, and the rounding error must not appear as a factor.
    if explained - probability > 1e-12 {
        factors.push(Factor { kind: remainder_kind, event: None, probability: probability / explained });
    }
    for factor in &mut factors {
        factor.probability = round_probability(factor.probability);
    }
    factors.retain(|factor| factor.probability < 1.0);
    factors
}

/// The probability that the true values of the last event, which may be noisy, satisfy its member but no rival. A rival
/// is an earlier member of the same step that is still unbound, and so would have taken the event first.
fn satisfied(query: &Query, events: &[TracedEvent]) -> f64 {
    let Some((traced, before)) = events.split_last() else { return 1.0 };
    let pattern = &query.template.patterns[usize::from(traced.pattern)];
    let own_member = usize::from(traced.member);
    let first = pattern
        .steps
        .iter()
        .find(|step| step.members.contains(&own_member))
        .map_or(own_member, |step| step.members.start);
    if !pattern.members[first..=own_member].iter().flat_map(|member| &member.conjuncts).any(Expr::is_noisy) {
        return 1.0;
    }
    let earlier = before.iter().filter(|other| other.pattern == traced.pattern);
    let bound: Vec<_> = earlier.map(|traced| (usize::from(traced.member), traced.event.clone())).collect();
    let mut slots = Vec::new();
    pattern.registers.compute_all(&bound, &query.constants, &mut slots);
    let scope = Scope { slots: &slots, ..Scope::of(&traced.event, &query.constants) };
    let holds = |index: usize| {
        let member = &pattern.members[index];
        Formula::all(member.conjuncts.iter().map(|part| part.formula(&member.input.schema, &scope)))
    };
    let is_rival = |&index: &usize| {
        let member = &pattern.members[index];
        let values = traced.event.values();
        member.input.id == traced.event.stream()
            && member.key_of(values) == pattern.members[own_member].key_of(values)
            && bound.iter().all(|(filled, _)| *filled != index)
    };
    let rivals_fail = (first..own_member).filter(is_rival).map(|rival| holds(rival).negated());
    let input = &pattern.members[own_member].input;
    input.probability_of(traced.event.values(), Formula::all(rivals_fail.chain([holds(own_member)])))
}
