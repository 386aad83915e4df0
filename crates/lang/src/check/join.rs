//! Checks a subscription with `JOIN`. It is checked as a pattern of two steps, and then split into a one-step pattern
//! for each side and a condition on their pairs.

use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, QueryParts, assemble};
use super::select::SelectOptions;
use super::{Streams, delay, lints, pattern, select};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::Expr;
use crate::plan::{Emit, Join, Member, Output, Pattern, Query};
use crate::syntax::ast::{EmitPolicy, Name, SubscriptionDecl};

/// `join_span` is the span of the word `JOIN`.
pub(super) fn check(
    decl: &SubscriptionDecl,
    join_span: Span,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Query> {
    check_structure(decl, join_span)?;
    let [first, second] = [0, 1].map(|side| &decl.steps[side].members[0]);
    // `LEFT JOIN` parses as an alias and a `JOIN`, which is rarely what the author meant.
    let is_outer_join_word = |alias: &&Name| {
        !alias.is_quoted() && ["LEFT", "RIGHT", "FULL", "OUTER"].iter().any(|join_span| alias.is(join_span))
    };
    if let Some(alias) = first.alias.as_ref().filter(is_outer_join_word).filter(|_| first.condition.is_none())
        && second.alias.as_ref().filter(is_outer_join_word).is_none()
    {
        let warning = Diagnostic::warning(alias.span, format!("{alias} is an alias here, and a JOIN gives only pairs"));
        checker.warnings.push(warning.help("for an event with no partner, use THEN NOT or a TIMING"));
    }
    let both = pattern::check(&decl.steps, decl.clauses.key(), Emit::All, streams, checker)?;
    let (projection, schema) = select::check(&decl.items, &both, SelectOptions::default(), checker)?;
    let is_uncertain = |member: &Member| member.is_uncertain() || member.input.schema.delay.is_some();
    let uncertain = both.members.iter().any(is_uncertain);
    lints::check_subscription(decl, &both, uncertain, checker);
    let mut members = both.members;
    if let Some(first) = &first.condition
        && members[0].conjuncts.iter().any(Expr::reads_slots)
    {
        return Err(Diagnostic::error(first.span, "the first condition of a JOIN reads only its own event"));
    }
    delay::check_pairs([[&members[0], &members[1]]], join_span)?;
    // Tests of noisy values are not independent, so if one can be made only on the pair, they all are.
    let second = &mut members[1].conjuncts;
    let noise_needs_pair = second.iter().any(|part| part.is_noisy() && part.reads_slots());
    let condition = second.extract_if(.., |part| part.reads_slots() || noise_needs_pair && part.is_noisy()).collect();
    let parts = QueryParts {
        patterns: members.into_iter().map(Pattern::of_one).collect(),
        output: Output::Join(Box::new(Join { condition, registers: both.registers, projection })),
        schema,
        uncertain,
        default_confidence: DEFAULT_CONFIDENCE,
    };
    assemble(parts, &decl.clauses, checker)
}

/// Refuses the clauses that a `JOIN` cannot have, and requires `WITHIN`.
fn check_structure(decl: &SubscriptionDecl, join_span: Span) -> Result<()> {
    let refuse = |span, message: &str| {
        Err(Diagnostic::error(span, message).help("a later statement can read the rows of this one"))
    };
    if let Some(span) = super::regular::first_regular_part(decl) {
        return refuse(span, "a JOIN takes no sequence, NEXT NOT or GAP");
    }
    let mut steps = decl.steps.iter().enumerate();
    if let Some((_, step)) = steps.find(|(index, step)| *index > 1 || step.group.is_some() || step.repeat.is_some()) {
        return refuse(step.span, "a JOIN is of two streams, with no quantifier, group or further step");
    }
    if let Some(span) =
        decl.window.as_ref().map(|window| window.span).or(decl.having.as_ref().map(|having| having.span))
    {
        return refuse(span, "a JOIN takes no WINDOW or HAVING");
    }
    let for_clauses = decl.steps.iter().flat_map(|step| &step.for_duration).chain(&decl.emit_empty);
    if let Some(span) =
        for_clauses.map(|length| length.span).chain(decl.unless.as_ref().map(|unless| unless.span)).next()
    {
        return refuse(span, "a JOIN takes no FOR or UNLESS");
    }
    if let Some(emit) = decl.emit.as_ref().filter(|emit| emit.value != EmitPolicy::All) {
        return refuse(emit.span, "a JOIN emits all its pairs");
    }
    match decl.clauses.within {
        Some(_) => Ok(()),
        None => Err(Diagnostic::error(join_span, "a JOIN needs WITHIN")
            .help("say how far apart the two events may have occurred, as in WITHIN 2s")),
    }
}
