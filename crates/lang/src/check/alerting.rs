//! Checks the forms for alerting that have a `FOR`: a condition that must hold for some time (an episode), a final
//! `THEN NOT` with its own timeout, and `UNLESS PRECEDED BY`.

use surmise_event::Duration;

use super::expression::Checker;
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Connector, Emit, Member, Pattern, Purpose, Unless};
use crate::syntax::ast::{self, Spanned, SubscriptionDecl};

/// The `FOR` of a statement's only step, or `None` if the statement is no episode. The only other step that may have a
/// `FOR` is a final `THEN NOT`.
pub(super) fn episode_length(subscription: &SubscriptionDecl) -> Result<Option<Duration>> {
    let steps = &subscription.steps;
    let Some((index, for_duration)) =
        steps.iter().enumerate().find_map(|(index, step)| Some((index, step.for_duration.as_ref()?)))
    else {
        return Ok(None);
    };
    if index + 1 == steps.len() && steps[index].connector == Connector::ThenNot {
        return Ok(None);
    }
    let refuse = |span, message: &str| {
        Err(Diagnostic::error(span, message).help("a later statement can read the rows of this one"))
    };
    if steps.len() > 1 || steps[0].group.is_some() || steps[0].repeat.is_some() {
        return refuse(for_duration.span, "FOR follows a FROM of one plain step, or a THEN NOT that is the last step");
    }
    if steps[0].members[0].condition.is_none() {
        return Err(Diagnostic::error(for_duration.span, "FOR needs a WHERE, which says what must hold for that long"));
    }
    let conflicting_clauses = [
        subscription.window.as_ref().map(|window| window.span),
        subscription.unless.as_ref().map(|unless| unless.span),
        subscription.emit.as_ref().filter(|emit| emit.value != ast::EmitPolicy::All).map(|emit| emit.span),
    ];
    match conflicting_clauses.into_iter().flatten().next() {
        Some(span) => refuse(span, "a condition with FOR has one row for each episode, and no WINDOW, UNLESS or EMIT"),
        None => Ok(Some(for_duration.value)),
    }
}

/// An episode's condition, and the patterns that find every event which can begin or end an episode.
pub(super) fn episode_patterns(member: Member) -> (Expr, Vec<Pattern>) {
    let condition = Expr::And(member.conjuncts.clone());
    if member.input.uncertain || condition.is_noisy() {
        return (condition, vec![Pattern::of_one(Member { conjuncts: Vec::new(), ..member })]);
    }
    // A failing event matters only right after one that holds, so keys that are in no episode cost nothing. The `CASE`
    // is true where the condition is false or null.
    let fails =
        Member { conjuncts: vec![Expr::Case(vec![condition.clone(), Expr::Null, Expr::True])], ..member.clone() };
    (condition, vec![Pattern::of_one(member.clone()), Pattern::of_each(Connector::Next, vec![member, fails])])
}

/// Adds `UNLESS PRECEDED BY` to the `main` pattern, and returns a second pattern that finds the earlier events.
pub(super) fn add_unless(
    main: &mut Pattern,
    subscription: &SubscriptionDecl,
    unless: &Spanned<(ast::MemberDecl, Duration)>,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Pattern> {
    let (decl, within) = &unless.value;
    // The member is checked as if it were a second step, so that it can read the first. The first step's own conditions
    // are already checked, and are left out.
    let first =
        subscription.steps[0].members.iter().map(|member| ast::MemberDecl { condition: None, ..member.clone() });
    let second = ast::StepDecl { span: unless.span, ..ast::StepDecl::any_of(vec![decl.clone()]) };
    let steps = [ast::StepDecl::any_of(first.collect()), second];
    let mut both = pattern::check(&steps, subscription.clauses.key(), Emit::All, streams, checker)?;
    let mut earlier = both.members.swap_remove(both.members.len() - 1);
    let condition: Vec<_> = earlier.conjuncts.extract_if(.., |part| part.is_noisy() || part.reads_slots()).collect();
    let purpose = Purpose::Precedent { retention: *within, is_correlated: !condition.is_empty() };
    main.unless =
        Some(Box::new(Unless { within: *within, input: earlier.input.clone(), condition, registers: both.registers }));
    Ok(Pattern { purpose, ..Pattern::of_one(earlier) })
}
