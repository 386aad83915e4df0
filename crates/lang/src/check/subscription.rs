//! Checks `CREATE SUBSCRIPTION`. It is a join, a window, a forecast, an episode (a condition with `FOR`), or a plain
//! pattern with a row for each match, and each of these allows different clauses.

use surmise_event::Duration;

use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, QueryParts, assemble};
use super::select::SelectOptions;
use super::{Streams, alerting, forecast, join, lints, pattern, regular, select, window};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Emit, Episode, Output, Pattern, Query};
use crate::syntax::ast::{self, EmitPolicy, Spanned};

pub(super) fn check(
    subscription: &ast::SubscriptionDecl,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Query> {
    if let Some(top) = subscription.top.as_ref().filter(|_| subscription.window.is_none()) {
        return Err(Diagnostic::error(top.span, "TOP needs a WINDOW, whose events it ranks"));
    }
    if let Some(every) = &subscription.forecast_every {
        forecast::check_structure(subscription, every)?;
    }
    if let Some(join_span) = subscription.join {
        return join::check(subscription, join_span, streams, checker);
    }
    let emit = match subscription.emit.as_ref().map(|emit| emit.value) {
        Some(EmitPolicy::First | EmitPolicy::Skip) => Emit::First,
        Some(EmitPolicy::Latest) => Emit::Latest,
        Some(EmitPolicy::Disjoint) => Emit::Disjoint,
        Some(EmitPolicy::All | EmitPolicy::Changes) | None => Emit::All,
    };
    let episode = alerting::episode_length(subscription)?;
    let steps = (&subscription.steps[..], &subscription.sequences[..]);
    let mut main = pattern::check_with_sequences(steps, subscription.clauses.key(), emit, streams, checker)?;
    let unless = subscription.unless.as_ref();
    let unless_pattern =
        unless.map(|unless| alerting::add_unless(&mut main, subscription, unless, streams, checker)).transpose()?;
    regular::check(&mut main, subscription)?;
    let mut parts = match (&subscription.window, episode) {
        _ if let Some(every) = &subscription.forecast_every => {
            forecast::parts(subscription, every.value, main, checker)?
        }
        (Some(window), _) => window_parts(subscription, window, main, streams, checker)?,
        (None, Some(length)) => episode_parts(subscription, length, main, checker)?,
        (None, None) => match_parts(subscription, main, checker)?,
    };
    if let Some(unless_pattern) = unless_pattern {
        parts.patterns.push(unless_pattern);
    }
    let query = assemble(parts, &subscription.clauses, checker)?;
    // The run that watches for an episode's end must never expire.
    Ok(Query { within: episode.map_or(query.within, |_| Duration::MAX), ..query })
}

/// Refuses `HAVING` and `EMIT EMPTY` in a subscription that has no window.
fn refuse_window_clauses(subscription: &ast::SubscriptionDecl) -> Result<()> {
    match (&subscription.having, &subscription.emit_empty) {
        (Some(having), _) => {
            Err(Diagnostic::error(having.span, "HAVING needs a WINDOW").help("a step's condition goes in its WHERE"))
        }
        (_, Some(length)) => Err(Diagnostic::error(length.span, window::EMPTY_NEEDS_HOP)),
        (None, None) => Ok(()),
    }
}

/// Warns if the subscription has a `WITHIN`, which has no effect on `what`.
fn warn_of_within(subscription: &ast::SubscriptionDecl, what: &str, checker: &mut Checker) {
    if let Some(within) = &subscription.clauses.within {
        checker.warnings.push(Diagnostic::warning(within.span, format!("WITHIN has no effect on {what}")));
    }
}

/// Checks a subscription that gives a row for each match.
fn match_parts(subscription: &ast::SubscriptionDecl, pattern: Pattern, checker: &mut Checker) -> Result<QueryParts> {
    refuse_window_clauses(subscription)?;
    let changes = subscription.emit.as_ref().filter(|emit| emit.value == EmitPolicy::Changes);
    if let Some(changes) = changes.filter(|_| !pattern.is_filter()) {
        return Err(Diagnostic::error(changes.span, "EMIT CHANGES is for a filter or a window")
            .help("read this pattern's rows in a second subscription, and emit the changes there"));
    }
    let is_filter = pattern.is_filter();
    let stands_for_source = is_filter && subscription.steps[0].group.is_none() && subscription.unless.is_none();
    let options = SelectOptions { is_filter, only_changes: changes.is_some(), stands_for_source, ..Default::default() };
    let (projection, schema) = select::check(&subscription.items, &pattern, options, checker)?;
    // A final `THEN NOT` with a `FOR` has its own timeout, so `WITHIN` covers only the steps before it.
    let timed_by_within = &pattern.steps[..pattern.steps.len() - usize::from(pattern.absence_timeout.is_some())];
    let needs_within =
        !pattern.sequences.is_empty() || !matches!(timed_by_within, [step] if !step.all_of && step.repeat.is_none());
    if needs_within && subscription.clauses.within.is_none() {
        let last_step = &subscription.steps[timed_by_within.len() - 1];
        return Err(Diagnostic::error(
            last_step.span,
            "a pattern that can bind or await more than one event needs WITHIN",
        )
        .help("add a deadline, such as WITHIN 5m"));
    }
    if !needs_within && pattern.absence_timeout.is_some() {
        warn_of_within(subscription, "a THEN NOT that has a FOR", checker);
    }
    let uncertain = pattern.is_uncertain();
    lints::check_subscription(subscription, &pattern, uncertain, checker);
    let patterns = vec![pattern];
    let output = Output::Matches(projection);
    Ok(QueryParts { patterns, output, schema, uncertain, default_confidence: DEFAULT_CONFIDENCE })
}

/// Checks a subscription whose condition must hold for `length`.
fn episode_parts(
    subscription: &ast::SubscriptionDecl,
    length: Duration,
    mut pattern: Pattern,
    checker: &mut Checker,
) -> Result<QueryParts> {
    refuse_window_clauses(subscription)?;
    warn_of_within(subscription, "a condition with FOR", checker);
    if let Some(condition) = &subscription.steps[0].members[0].condition
        && pattern.members[0].conjuncts.iter().any(Expr::reads_slots)
    {
        return Err(Diagnostic::error(condition.span, "a condition with FOR reads only its own event"));
    }
    let (projection, schema) = select::check(&subscription.items, &pattern, SelectOptions::default(), checker)?;
    let uncertain = pattern.is_uncertain();
    lints::check_subscription(subscription, &pattern, uncertain, checker);
    let (condition, patterns) = alerting::episode_patterns(pattern.members.remove(0));
    let output = Output::Episode(Box::new(Episode { condition, length, projection }));
    Ok(QueryParts { patterns, output, schema, uncertain, default_confidence: DEFAULT_CONFIDENCE })
}

/// Checks a subscription with a `WINDOW`. A `DURING` window gets a second pattern, for the events that open it.
fn window_parts(
    subscription: &ast::SubscriptionDecl,
    decl: &Spanned<ast::WindowDecl>,
    pattern: Pattern,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<QueryParts> {
    if !pattern.is_filter() || subscription.steps[0].group.is_some() {
        return Err(Diagnostic::error(decl.span, "a WINDOW follows a FROM of one plain step")
            .help("make the pattern a subscription of its own, and put the window over its rows"));
    }
    if let Some(emit) = subscription.emit.as_ref().filter(|_| pattern.emit != Emit::All) {
        return Err(Diagnostic::error(emit.span, "with a WINDOW, EMIT is ALL or CHANGES"));
    }
    warn_of_within(subscription, "a WINDOW", checker);
    let content = &pattern.members[0];
    let mut opener = None;
    if let ast::WindowDecl::During(stream, _) = &decl.value {
        opener =
            Some(pattern::resolve_member(stream, None, subscription.clauses.key(), Some(content), streams, checker)?);
    }
    let (window, schema) = window::check(subscription, decl, &pattern, opener.as_ref(), checker)?;
    let uncertain = opener.as_ref().is_some_and(|opener| opener.input.uncertain)
        || pattern.is_uncertain() && (window.having.is_some() || window.ranking.is_some());
    lints::check_subscription(subscription, &pattern, uncertain, checker);
    let patterns = [pattern].into_iter().chain(opener.map(Pattern::of_one)).collect();
    Ok(QueryParts {
        patterns,
        output: Output::Windows(window),
        schema,
        uncertain,
        default_confidence: DEFAULT_CONFIDENCE,
    })
}
