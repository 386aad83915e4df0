//! Checks a subscription with `FORECAST`, whose pattern must give each start exactly one run.

use surmise_event::{Duration, Type};

use super::expression::Checker;
use super::query::QueryParts;
use super::select::{self, SelectOptions};
use super::{lints, pattern};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;
use crate::plan::{Connector, Forecast, Output, Pattern};
use crate::syntax::ast::{Spanned, SubscriptionDecl};

const OWN_COLUMNS: [(&str, Type); 3] = [("progress", Type::Int), ("elapsed", Type::Duration), ("support", Type::Int)];

/// Refuses the forms that a forecast cannot have, and requires a `WITHIN` that suits `every`.
pub(super) fn check_structure(decl: &SubscriptionDecl, every: &Spanned<Duration>) -> Result<()> {
    let refuse = |span: Span, what: &str| {
        Err(Diagnostic::error(span, format!("a FORECAST takes no {what}"))
            .help("each start must have one run; a subscription before this one can find what is more involved"))
    };
    if let Some(span) = decl.join {
        return refuse(span, "JOIN");
    }
    if let Some(span) = super::regular::first_regular_part(decl) {
        return refuse(span, "sequence, NEXT NOT or GAP");
    }
    for step in &decl.steps {
        match (&step.repeat, &step.for_duration) {
            (Some(repeat), _) => return refuse(repeat.span, "quantifier to repeat a step"),
            (_, Some(length)) => return refuse(length.span, "FOR"),
            _ if step.group.is_some() => return refuse(step.span, "group, such as ONE OF or ALL OF"),
            _ if step.connector == Connector::ThenAny => return refuse(step.span, "THEN ANY"),
            _ => {}
        }
    }
    if let Some(span) = decl.emit.as_ref().map(|it| it.span).or(decl.emit_empty.as_ref().map(|it| it.span)) {
        return refuse(span, "EMIT");
    }
    let window_clauses = [decl.window.as_ref().map(|it| it.span), decl.having.as_ref().map(|it| it.span)];
    if let Some(span) = window_clauses.into_iter().flatten().next() {
        return refuse(span, "WINDOW or HAVING");
    }
    let error = |message: String| Err(Diagnostic::error(every.span, message));
    match decl.clauses.within.as_ref().map(|within| within.value.micros()) {
        _ if decl.steps.len() < 2 => error("a FORECAST needs a pattern of two or more steps".into()),
        _ if every.value == Duration::ZERO => error("FORECAST EVERY must be above zero".into()),
        None => error("a FORECAST needs WITHIN, the deadline that it forecasts for".into()),
        Some(within) if within > every.value.micros().saturating_mul(limits::MAX_CHECKPOINTS) => {
            error(format!("WITHIN is too many times this EVERY: the limit is {}", limits::MAX_CHECKPOINTS))
        }
        Some(_) => Ok(()),
    }
}

pub(super) fn parts(
    decl: &SubscriptionDecl,
    every: Duration,
    mut pattern: Pattern,
    checker: &mut Checker,
) -> Result<QueryParts> {
    for (member, step) in pattern.members.iter().zip(&decl.steps) {
        pattern::refuse_doubt(member, &step.members[0], "a FORECAST's")?;
    }
    if let Some(unless) = decl.unless.as_ref().filter(|_| pattern.is_uncertain()) {
        return Err(Diagnostic::error(unless.span, "these events are uncertain, but a FORECAST's must be certain"));
    }
    let options = SelectOptions { own_columns: &OWN_COLUMNS, ..SelectOptions::default() };
    let (projection, schema) = select::check(&decl.items, &pattern, options, checker)?;
    lints::check_subscription(decl, &pattern, false, checker);
    pattern.reports_progress = true;
    let output = Output::Forecast(Box::new(Forecast { every, projection }));
    Ok(QueryParts { patterns: vec![pattern], output, schema, uncertain: true, default_confidence: 0.0 })
}
