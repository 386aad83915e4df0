//! Checks what makes a pattern more than a flat list of steps: sequences, `GREEDY`, `UNTIL`, `NEXT NOT`, an optional
//! first step and `EMIT SKIP`.

use super::bound_events::BoundEvents;
use super::numbering::Numbering;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;
use crate::plan::{Connector, Fault, MemberSet, Pattern, Skip};
use crate::syntax::ast::{Name, SubscriptionDecl};

/// Gives the pattern the subscription's `EMIT SKIP`, and refuses a pattern that cannot be run exactly.
pub(super) fn check(pattern: &mut Pattern, decl: &SubscriptionDecl) -> Result<()> {
    pattern.skip = decl.skip.as_ref().map(|skip| resolve(skip, pattern)).transpose()?.filter(|_| !pattern.is_filter());
    if pattern.is_flat() {
        return Ok(());
    }
    let whole = decl.steps[0].span.to(decl.steps[decl.steps.len() - 1].span);
    let graph = pattern.state_graph().map_err(|_| too_large(whole))?;
    let span_of = |member: usize| decl.steps[pattern.steps.partition_point(|step| step.members.end <= member)].span;
    let refuse = |span, message: &str, help: &str| Err(Diagnostic::error(span, message).help(help));
    match graph.fault {
        None => {}
        Some(Fault::Empty) => {
            let help = "its first event starts the run, and the time that WITHIN counts";
            return refuse(whole, "a pattern must bind at least one event", help);
        }
        Some(Fault::Ambiguous(step)) => {
            let message = "this pattern is ambiguous: an event can reach this step in two ways, as in (s a+)+";
            return refuse(
                decl.steps[step].span,
                message,
                "give each repeat a step that marks where it begins or ends",
            );
        }
        Some(Fault::Unfollowed(member)) => {
            let is_greedy = pattern.steps.iter().any(|step| step.members.start == member && step.binds());
            let (what, help) = if is_greedy {
                ("a GREEDY step", "leave out GREEDY, or follow the step with one that its events do not satisfy")
            } else {
                ("a NEXT NOT", "to end with an event that fails a test, write NEXT s WHERE NOT (...)")
            };
            return refuse(span_of(member), &format!("{what} must be followed by a step that binds an event"), help);
        }
    }
    if let Some(unless) = decl.unless.as_ref().filter(|_| graph.starts > 1) {
        return Err(Diagnostic::error(unless.span, "UNLESS PRECEDED BY follows a first step that must bind an event"));
    }
    // Such a state would split into one for an event that happened and one for an event that did not, and a match
    // could then be reached through both.
    let changing = graph.states.iter().find(|state| state.after_next.is_some() || !state.releases.is_empty());
    match changing.filter(|_| pattern.is_uncertain()) {
        Some(state) => refuse(
            span_of(state.vetoed.trailing_zeros() as usize),
            "this needs certain events: over uncertain ones, its probability would not be exact",
            "NEXT NOT, and GREEDY with repeats that NEXT joins, are exact before a NEXT step. GREEDY with UNTIL never is",
        ),
        None => Ok(()),
    }
}

pub(super) fn too_large(span: Span) -> Diagnostic {
    let limit = format!("{} steps, and fewer if most are optional", limits::MAX_POSITIONS);
    Diagnostic::error(
        span,
        format!("this pattern is too large with its counts and PERMUTEs written out: the limit is {limit}"),
    )
    .help("repeat with + or *, and bound the count in a condition with COUNT; a PERMUTE can have six variables")
}

fn resolve(skip: &Skip<Name>, pattern: &Pattern) -> Result<Skip<MemberSet>> {
    let mut registers = Numbering::default();
    let bound = BoundEvents::new(&pattern.steps, &pattern.members, None, &mut registers);
    skip.try_map(|alias| Ok(1 << bound.member(alias)?))
}

/// The span of the first part that a statement with a flat pattern cannot have.
pub(super) fn first_regular_part(decl: &SubscriptionDecl) -> Option<Span> {
    let step = decl.steps.iter().find(|step| step.connector == Connector::NextNot || step.gap.is_some());
    step.or(decl.sequences.first().map(|sequence| &decl.steps[sequence.steps.start])).map(|step| step.span)
}
