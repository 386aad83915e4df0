//! Checks the three forms that have a `FOR`: a condition that lasts, an absence with its own deadline, and
//! `UNLESS PRECEDED BY`.

use surmise_event::Duration;

use super::expression::Checker;
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Connector, Emit, Member, Pattern, Purpose, Unless};
use crate::syntax::ast::{self, Spanned, Subscription};

/// The `FOR` of a statement's only step. Any other must be that of a last `THEN NOT`.
pub(super) fn episode_length(subscription: &Subscription) -> Result<Option<Duration>> {
    let steps = &subscription.steps;
    let Some((place, lasts)) = steps.iter().enumerate().find_map(|(place, step)| Some((place, step.lasts.as_ref()?)))
    else {
        return Ok(None);
    };
    if place + 1 == steps.len() && steps[place].connector == Connector::ThenNot {
        return Ok(None);
    }
    let refuse = |span, message: &str| {
        Err(Diagnostic::error(span, message).help("a later statement can read the rows of this one"))
    };
    if steps.len() > 1 || steps[0].group.is_some() || steps[0].repeat.is_some() {
        return refuse(lasts.span, "FOR follows a FROM of one plain step, or a THEN NOT that is the last step");
    }
    if steps[0].members[0].condition.is_none() {
        return Err(Diagnostic::error(lasts.span, "FOR needs a WHERE, which says what must hold for that long"));
    }
    let others = [
        subscription.window.as_ref().map(|window| window.span),
        subscription.unless.as_ref().map(|unless| unless.span),
        subscription.emit.as_ref().filter(|emit| emit.value != ast::Policy::All).map(|emit| emit.span),
    ];
    match others.into_iter().flatten().next() {
        Some(span) => refuse(span, "a condition with FOR has one row for each episode, and no WINDOW, UNLESS or EMIT"),
        None => Ok(Some(lasts.value)),
    }
}

/// The condition, and patterns that find every event which can begin or end an episode.
pub(super) fn episode_patterns(member: Member) -> (Expr, Vec<Pattern>) {
    let condition = Expr::And(member.conjuncts.clone());
    if member.input.uncertain || condition.is_noisy() {
        return (condition, vec![Pattern::of_one(Member { conjuncts: Vec::new(), ..member })]);
    }
    // A failing event matters only right after one that holds, so the other keys' events cost nothing.
    let fails =
        Member { conjuncts: vec![Expr::Case(vec![condition.clone(), Expr::Null, Expr::True])], ..member.clone() };
    (condition, vec![Pattern::of_one(member.clone()), Pattern::of_each(Connector::Next, vec![member, fails])])
}

/// Gives the pattern its `UNLESS PRECEDED BY`, and returns the one that finds the earlier events.
pub(super) fn add_unless(
    main: &mut Pattern,
    subscription: &Subscription,
    Spanned { value: (written, within), span }: &Spanned<(ast::Member, Duration)>,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Pattern> {
    // Its names mean what they would in a step after the first, whose own conditions are already checked.
    let first = subscription.steps[0].members.iter().map(|member| ast::Member { condition: None, ..member.clone() });
    let later = ast::Step { span: *span, ..ast::Step::any_of(vec![written.clone()]) };
    let steps = [ast::Step::any_of(first.collect()), later];
    let Pattern { mut members, readings, .. } =
        pattern::check(&steps, subscription.clauses.key(), Emit::All, streams, checker)?;
    let mut earlier = members.swap_remove(members.len() - 1);
    let condition: Vec<_> = earlier.conjuncts.extract_if(.., |part| part.is_noisy() || part.reads_slots()).collect();
    let purpose = Purpose::Precedent { kept: *within, is_correlated: !condition.is_empty() };
    main.unless = Some(Box::new(Unless { within: *within, input: earlier.input.clone(), condition, readings }));
    Ok(Pattern { purpose, ..Pattern::of_one(earlier) })
}
