//! Warns where a default is likely to surprise.

use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Comparison, Expr};
use crate::plan::{Connector, Member, Pattern};
use crate::syntax::ast::{Clauses, Step, Subscription, Window};

/// `pattern` has the members of the written steps.
pub(super) fn on_subscription(written: &Subscription, pattern: &Pattern, is_uncertain: bool) -> Vec<Diagnostic> {
    let steps = &written.steps;
    let clauses = &written.clauses;
    let multiplies = |step: &&Step| {
        step.connector == Connector::ThenAny && written.join.is_none()
            || step.repeat.as_ref().is_some_and(|repeat| repeat.value.most != Some(1))
    };
    let overlap = steps.iter().find(multiplies).filter(|_| written.emit.is_none()).map(|step| {
        Diagnostic::warning(step.span, "with no EMIT, every match of this step has a row, though they share events")
            .help("EMIT DISJOINT gives one row for each burst; EMIT ALL says that all are wanted")
    });
    let second = steps.get(1).map(|step| step.span).or(written.unless.as_ref().map(|unless| unless.span));
    let doubt = (is_uncertain && clauses.confidence.is_none()).then(|| {
        Diagnostic::warning(steps[0].span, "the input is uncertain, and rows with a probability under 0.5 are dropped")
            .help("choose the threshold, as in CONFIDENCE 0.5")
    });
    let conditions = steps.iter().flat_map(|step| step.members.iter().map(move |member| (step, member)));
    let unindexed = conditions.zip(&pattern.members).enumerate().find_map(|(place, ((step, written), member))| {
        let is_found_by_key =
            place >= steps[0].members.len() && (!member.key.is_empty() || step.connector == Connector::Next);
        let condition = written.condition.as_ref().filter(|_| !is_found_by_key)?;
        (!member.conjuncts.iter().any(|part| can_be_indexed(part, member))).then(|| {
            Diagnostic::warning(
                condition.span,
                "no index can serve this condition, so every event is tested against it",
            )
            .help("among many subscriptions, add a comparison of a plain column with a constant")
        })
    });
    let never_empty = written.emit_empty.as_ref().filter(|length| {
        matches!(written.window.as_ref().map(|it| &it.value), Some(Window::Hop { size, .. }) if length.value <= *size)
    });
    let never_empty = never_empty.map(|length| {
        Diagnostic::warning(length.span, "no empty window ends this soon after an event")
            .help("make it at least twice the window's size")
    });
    [never_empty, overlap, second.and_then(|span| on_key(clauses, span)), doubt, unindexed]
        .into_iter()
        .flatten()
        .collect()
}

/// For a statement that has a second step there.
pub(super) fn on_key(clauses: &Clauses, second: Span) -> Option<Diagnostic> {
    clauses.key.is_none().then(|| {
        Diagnostic::warning(second, "with no PARTITION BY, any events can go together, whoever they are about")
            .help("name what the events must share, as in PARTITION BY account")
    })
}

/// The forms that the matcher's access predicates are made of.
fn can_be_indexed(part: &Expr, member: &Member) -> bool {
    let is_own_column = |expr: &Expr| matches!(expr, Expr::Column(_)) && !member.is_looked_up(expr);
    match part {
        Expr::And(parts) => parts.iter().any(|part| can_be_indexed(part, member)),
        Expr::Or(parts) => parts.iter().all(|part| can_be_indexed(part, member)),
        Expr::Not(column) | Expr::In { subject: column, .. } => is_own_column(column),
        Expr::Column(_) => is_own_column(part),
        _ => part.against_column().filter(|_| !member.is_looked_up(part)).is_some_and(|(column, comparison, _)| {
            comparison == Comparison::Equal
                || comparison != Comparison::NotEqual && member.input.schema.columns[column].kind.has_position()
        }),
    }
}
