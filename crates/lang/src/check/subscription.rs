//! Checks that a subscription's clauses go together.

use surmise_event::Duration;

use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, Parts, assemble};
use super::{Streams, advice, alerting, join, pattern, select, window};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Emit, Episode, Output, Pattern, Query};
use crate::syntax::ast::{self, Policy, Spanned};

pub(super) fn check(subscription: &ast::Subscription, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    if let Some(word) = subscription.join {
        return join::check(subscription, word, streams, checker);
    }
    let emit = match subscription.emit.as_ref().map(|emit| emit.value) {
        Some(Policy::First) => Emit::First,
        Some(Policy::Latest) => Emit::Latest,
        Some(Policy::Disjoint) => Emit::Disjoint,
        Some(Policy::All | Policy::Changes) | None => Emit::All,
    };
    let episode = alerting::episode_length(subscription)?;
    let mut main = pattern::check(&subscription.steps, subscription.clauses.key(), emit, streams, checker)?;
    let unless = subscription.unless.as_ref();
    let earlier =
        unless.map(|unless| alerting::add_unless(&mut main, subscription, unless, streams, checker)).transpose()?;
    let mut parts = match (&subscription.window, episode) {
        (Some(window), _) => windowed(subscription, window, main, streams, checker)?,
        (None, Some(length)) => lasting(subscription, length, main, checker)?,
        (None, None) => projected(subscription, main, checker)?,
    };
    parts.patterns.extend(earlier);
    let query = assemble(parts, &subscription.clauses, checker)?;
    // The run that watches for an episode's end waits for as long as it must.
    Ok(Query { within: episode.map_or(query.within, |_| Duration::LONGEST), ..query })
}

fn refuse_window_clauses(subscription: &ast::Subscription) -> Result<()> {
    match (&subscription.having, &subscription.emit_empty) {
        (Some(having), _) => {
            Err(Diagnostic::error(having.span, "HAVING needs a WINDOW").help("a step's condition goes in its WHERE"))
        }
        (_, Some(length)) => Err(Diagnostic::error(length.span, window::EMPTY_NEEDS_HOP)),
        (None, None) => Ok(()),
    }
}

fn warn_of_within(subscription: &ast::Subscription, what: &str, checker: &mut Checker) {
    let within = subscription.clauses.within.iter();
    checker
        .warnings
        .extend(within.map(|within| Diagnostic::warning(within.span, format!("WITHIN has no effect on {what}"))));
}

fn projected(subscription: &ast::Subscription, pattern: Pattern, checker: &mut Checker) -> Result<Parts> {
    refuse_window_clauses(subscription)?;
    let changes = subscription.emit.as_ref().filter(|emit| emit.value == Policy::Changes);
    if let Some(changes) = changes.filter(|_| !pattern.is_filter()) {
        return Err(Diagnostic::error(changes.span, "EMIT CHANGES is for a filter or a window")
            .help("read this pattern's rows in a second subscription, and emit the changes there"));
    }
    let (projection, schema) =
        select::check(&subscription.items, &pattern, pattern.is_filter(), changes.is_some(), checker)?;
    let timed_by_within = &pattern.steps[..pattern.steps.len() - usize::from(pattern.quiet_for.is_some())];
    let needs_within = !matches!(timed_by_within, [step] if !step.all_of && step.repeat.is_none());
    if needs_within && subscription.clauses.within.is_none() {
        let last_step = &subscription.steps[timed_by_within.len() - 1];
        return Err(Diagnostic::error(
            last_step.span,
            "a pattern that can bind or await more than one event needs WITHIN",
        )
        .help("add a deadline, such as WITHIN 5m"));
    }
    if !needs_within && pattern.quiet_for.is_some() {
        warn_of_within(subscription, "a THEN NOT that has a FOR", checker);
    }
    let uncertain = pattern.is_uncertain();
    checker.warnings.extend(advice::on_subscription(subscription, &pattern, uncertain));
    let patterns = vec![pattern];
    let output = Output::Matches(projection);
    Ok(Parts { patterns, output, schema, uncertain, default_confidence: DEFAULT_CONFIDENCE })
}

fn lasting(
    subscription: &ast::Subscription,
    length: Duration,
    mut pattern: Pattern,
    checker: &mut Checker,
) -> Result<Parts> {
    refuse_window_clauses(subscription)?;
    warn_of_within(subscription, "a condition with FOR", checker);
    if let Some(condition) = &subscription.steps[0].members[0].condition
        && pattern.members[0].conjuncts.iter().any(Expr::reads_slots)
    {
        return Err(Diagnostic::error(condition.span, "a condition with FOR reads only its own event"));
    }
    let (projection, schema) = select::check(&subscription.items, &pattern, false, false, checker)?;
    let uncertain = pattern.is_uncertain();
    checker.warnings.extend(advice::on_subscription(subscription, &pattern, uncertain));
    let (condition, patterns) = alerting::episode_patterns(pattern.members.remove(0));
    let output = Output::Episode(Box::new(Episode { condition, length, projection }));
    Ok(Parts { patterns, output, schema, uncertain, default_confidence: DEFAULT_CONFIDENCE })
}

fn windowed(
    subscription: &ast::Subscription,
    written: &Spanned<ast::Window>,
    pattern: Pattern,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Parts> {
    if !pattern.is_filter() || subscription.steps[0].group.is_some() {
        return Err(Diagnostic::error(written.span, "a WINDOW follows a FROM of one plain step")
            .help("make the pattern a subscription of its own, and put the window over its rows"));
    }
    if let Some(emit) = subscription.emit.as_ref().filter(|_| pattern.emit != Emit::All) {
        return Err(Diagnostic::error(emit.span, "with a WINDOW, EMIT is ALL or CHANGES"));
    }
    warn_of_within(subscription, "a WINDOW", checker);
    let content = &pattern.members[0];
    let mut opener = None;
    if let ast::Window::During(stream, _) = &written.value {
        opener =
            Some(pattern::unconditional(stream, None, subscription.clauses.key(), Some(content), streams, checker)?);
    }
    let members = [content, opener.as_ref().unwrap_or(content)];
    let (window, schema) = window::check(subscription, written, members, pattern.is_uncertain(), checker)?;
    let uncertain =
        opener.as_ref().is_some_and(|opener| opener.input.uncertain) || window.uncertain && window.having.is_some();
    checker.warnings.extend(advice::on_subscription(subscription, &pattern, uncertain));
    let patterns = [pattern].into_iter().chain(opener.map(Pattern::of_one)).collect();
    Ok(Parts { patterns, output: Output::Windows(window), schema, uncertain, default_confidence: DEFAULT_CONFIDENCE })
}
