//! Warnings for subscriptions that are valid, but where a default is likely to surprise the author.

use surmise_event::Value;

use super::expression::Checker;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Comparison, Expr, Prefilter, Tails};
use crate::plan::{Connector, Member, Pattern};
use crate::syntax::ast::{Clauses, StepDecl, SubscriptionDecl, WindowDecl};

/// Among fewer statements than this, testing every event against each costs too little for a warning.
const MANY_STATEMENTS: usize = 100;

/// Gives `checker` all the warnings for a subscription. `pattern` is its checked `FROM` clause.
pub(super) fn check_subscription(
    decl: &SubscriptionDecl,
    pattern: &Pattern,
    is_uncertain: bool,
    checker: &mut Checker,
) {
    let second_step = decl.steps.get(1).map(|step| step.span).or(decl.unless.as_ref().map(|unless| unless.span));
    let warnings = [
        empty_windows_never_come(decl),
        missing_emit(decl),
        second_step.and_then(|span| missing_key(&decl.clauses, span)),
        missing_confidence(decl, is_uncertain),
        dependent_predictions(decl, pattern),
        (checker.statements >= MANY_STATEMENTS)
            .then(|| unindexed_condition(decl, pattern, &checker.constants))
            .flatten(),
    ];
    checker.warnings.extend(warnings.into_iter().flatten());
}

/// Warns of an `EMIT EMPTY FOR` that ends before the first empty window does.
fn empty_windows_never_come(decl: &SubscriptionDecl) -> Option<Diagnostic> {
    let length = decl.emit_empty.as_ref()?;
    let WindowDecl::Hop { size, .. } = decl.window.as_ref()?.value else { return None };
    (length.value <= size).then(|| {
        Diagnostic::warning(length.span, "no empty window ends this soon after an event")
            .help("make it at least twice the window's size")
    })
}

/// Warns of a step whose matches can overlap, where no `EMIT` chooses among them.
fn missing_emit(decl: &SubscriptionDecl) -> Option<Diagnostic> {
    let can_overlap = |step: &&StepDecl| {
        step.connector == Connector::ThenAny && decl.join.is_none()
            || step.repeat.as_ref().is_some_and(|repeat| repeat.value.max != Some(1))
    };
    let repeated = decl.sequences.iter().find(|sequence| sequence.repeat.max != Some(1));
    let step = decl.steps.iter().find(can_overlap).or(repeated.map(|sequence| &decl.steps[sequence.steps.start]))?;
    decl.emit.is_none().then(|| {
        Diagnostic::warning(step.span, "with no EMIT, every match of this step has a row, though they share events")
            .help("EMIT DISJOINT gives one row for each burst; EMIT ALL says that all are wanted")
    })
}

/// Warns of uncertain input where the default confidence decides which rows are dropped.
fn missing_confidence(decl: &SubscriptionDecl, is_uncertain: bool) -> Option<Diagnostic> {
    (is_uncertain && decl.clauses.confidence.is_none()).then(|| {
        let span = decl.steps[0].span;
        Diagnostic::warning(span, "the input is uncertain, and rows with a probability under 0.5 are dropped")
            .help("choose the threshold, as in CONFIDENCE 0.5")
    })
}

/// Warns of a statement whose probability is over several rows of one model, which all rest on the same belief.
fn dependent_predictions(decl: &SubscriptionDecl, pattern: &Pattern) -> Option<Diagnostic> {
    let counts_rows = decl.having.is_some() || decl.steps.len() == 1 && decl.steps[0].for_duration.is_some();
    let member_decls = decl.steps.iter().flat_map(|step| step.members.iter().map(move |member| (step, member)));
    let (_, ((_, member), _)) =
        member_decls.zip(&pattern.members).enumerate().find(|(index, ((step, _), member))| {
            let is_of_same_model = |earlier: &Member| earlier.input.source() == member.input.source();
            let meets_several = counts_rows
                || step.repeat.is_some()
                || step.connector == Connector::ThenNot
                || !pattern.is_filter() && pattern.members[..*index].iter().any(is_of_same_model);
            member.input.is_prediction && member.input.uncertain && meets_several
        })?;
    let message = "this takes the rows of one model as independent, though they rest on the same belief";
    let warning = Diagnostic::warning(member.stream.span, format!("{message}, so its probability can be far off"));
    Some(warning.help("ask inside the model, with a variable whose RULES read the state and its PREV"))
}

/// Warns of the first condition that the matcher must test every event against.
fn unindexed_condition(decl: &SubscriptionDecl, pattern: &Pattern, constants: &[Value]) -> Option<Diagnostic> {
    let steps = &decl.steps;
    let member_decls = steps.iter().flat_map(|step| step.members.iter().map(move |member| (step, member)));
    member_decls.zip(&pattern.members).enumerate().find_map(|(index, ((step, member_decl), member))| {
        let is_found_by_key =
            index >= steps[0].members.len() && (!member.key.is_empty() || step.connector == Connector::Next);
        let condition = member_decl.condition.as_ref().filter(|_| !is_found_by_key)?;
        (!member.conjuncts.iter().any(|part| can_be_indexed(part, member, constants))).then(|| {
            Diagnostic::warning(
                condition.span,
                "no index can serve this condition, so every event is tested against it",
            )
            .help("with this many statements, add a test of a column against a constant, such as = or LIKE")
        })
    })
}

/// Warns of a statement that combines events but has no `PARTITION BY`. `second_step` is the span to point at.
pub(super) fn missing_key(clauses: &Clauses, second_step: Span) -> Option<Diagnostic> {
    clauses.key.is_none().then(|| {
        Diagnostic::warning(second_step, "with no PARTITION BY, any events can go together, whoever they are about")
            .help("name what the events must share, as in PARTITION BY account")
    })
}

/// Whether the matcher can index this conjunct of the member's condition.
fn can_be_indexed(conjunct: &Expr, member: &Member, constants: &[Value]) -> bool {
    if member.reads_lookup(conjunct) {
        return false;
    }
    if conjunct.is_noisy() {
        let bounds = conjunct.plausible_when(member, Tails::Near);
        return bounds.is_some_and(|bounds| can_be_indexed(&bounds, member, constants));
    }
    match (conjunct, conjunct.as_column_comparison()) {
        (Expr::In { subject, .. }, _) if let Expr::Column(_) = **subject => true,
        // The other side may read earlier events.
        (_, Some((_, Comparison::Equal, _))) => true,
        (_, Some((column, comparison, _))) => {
            comparison != Comparison::NotEqual && member.input.schema.columns[column].kind.converts_to_f64()
        }
        _ => !conjunct.reads_slots() && Prefilter::of([conjunct], constants).needs_a_hit(),
    }
}
