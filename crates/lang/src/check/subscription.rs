//! Checks that a subscription's clauses go together.

use surmise_event::Schema;

use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, Parts, assemble};
use super::{Streams, join, pattern, select, window};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Emit, Member, Output, Pattern, Query};
use crate::syntax::ast::{self, Name, Policy, Spanned};

pub(super) fn check(subscription: &ast::Subscription, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    if let Some(word) = subscription.join {
        return join::check(subscription, word, streams, checker);
    }
    let key = subscription.clauses.key();
    let emit = match subscription.emit.as_ref().map(|emit| emit.value) {
        Some(Policy::First) => Emit::First,
        Some(Policy::Latest) => Emit::Latest,
        Some(Policy::Disjoint) => Emit::Disjoint,
        Some(Policy::All | Policy::Changes) | None => Emit::All,
    };
    let mut patterns = vec![pattern::check(&subscription.steps, key, emit, streams, checker)?];
    let (output, schema, uncertain) = match &subscription.window {
        Some(window) => windowed(subscription, window, &mut patterns, key, streams, checker)?,
        None => projected(subscription, &patterns[0], checker)?,
    };
    let parts = Parts { patterns, output, schema, uncertain, default_confidence: DEFAULT_CONFIDENCE };
    assemble(parts, &subscription.clauses, checker)
}

fn projected(
    subscription: &ast::Subscription,
    pattern: &Pattern,
    checker: &mut Checker,
) -> Result<(Output, Schema, bool)> {
    if let Some(having) = &subscription.having {
        return Err(
            Diagnostic::error(having.span, "HAVING needs a WINDOW").help("a step's condition goes in its WHERE")
        );
    }
    let changes = subscription.emit.as_ref().filter(|emit| emit.value == Policy::Changes);
    if let Some(changes) = changes.filter(|_| !pattern.is_filter()) {
        return Err(Diagnostic::error(changes.span, "EMIT CHANGES is for a filter or a window")
            .help("read this pattern's rows in a second subscription, and emit the changes there"));
    }
    let (projection, schema) = select::check(&subscription.items, pattern, changes.is_some(), checker)?;
    if !pattern.is_filter() && subscription.clauses.within.is_none() {
        let last_step = &subscription.steps[subscription.steps.len() - 1];
        return Err(Diagnostic::error(
            last_step.span,
            "a pattern that can bind or await more than one event needs WITHIN",
        )
        .help("add a deadline, such as WITHIN 5m"));
    }
    let is_uncertain = |member: &Member| member.input.uncertain || member.conjuncts.iter().any(Expr::is_noisy);
    Ok((Output::Matches(projection), schema, pattern.members.iter().any(is_uncertain)))
}

fn windowed(
    subscription: &ast::Subscription,
    written: &Spanned<ast::Window>,
    patterns: &mut Vec<Pattern>,
    key: &[Name],
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<(Output, Schema, bool)> {
    if !patterns[0].is_filter() || subscription.steps[0].group.is_some() {
        return Err(Diagnostic::error(written.span, "a WINDOW follows a FROM of one plain step")
            .help("make the pattern a subscription of its own, and put the window over its rows"));
    }
    if let Some(emit) = subscription.emit.as_ref().filter(|_| patterns[0].emit != Emit::All) {
        return Err(Diagnostic::error(emit.span, "with a WINDOW, EMIT is ALL or CHANGES"));
    }
    if let Some(within) = &subscription.clauses.within {
        checker.warnings.push(Diagnostic::warning(within.span, "WITHIN has no effect on a WINDOW"));
    }
    let mut opener_is_uncertain = false;
    if let ast::Window::During(stream, _) = &written.value {
        let opener = pattern::unconditional(stream, None, key, patterns[0].members.first(), streams, checker)?;
        opener_is_uncertain = opener.input.uncertain;
        patterns.push(Pattern::of_one(opener));
    }
    let (content, opener) = (&patterns[0].members[0], &patterns[patterns.len() - 1].members[0]);
    let (window, schema) = window::check(subscription, written, content, opener, checker)?;
    let uncertain = opener_is_uncertain || window.uncertain && window.having.is_some();
    Ok((Output::Windows(window), schema, uncertain))
}
