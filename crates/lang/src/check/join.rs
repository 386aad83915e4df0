//! Checks a subscription with `JOIN`. Its names mean what they would in a pattern of two steps.

use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, Parts, assemble};
use super::{Streams, advice, delay, pattern, select};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::Expr;
use crate::plan::{Emit, Join, Member, Output, Pattern, Query};
use crate::syntax::ast::{Name, Policy, Subscription};

/// `word` is where `JOIN` stands.
pub(super) fn check(written: &Subscription, word: Span, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    check_form(written, word)?;
    let [first, second] = [0, 1].map(|side| &written.steps[side].members[0]);
    let is_sql =
        |alias: &&Name| !alias.is_quoted() && ["LEFT", "RIGHT", "FULL", "OUTER"].iter().any(|word| alias.is(word));
    if let Some(alias) = first.alias.as_ref().filter(is_sql).filter(|_| first.condition.is_none())
        && second.alias.as_ref().filter(is_sql).is_none()
    {
        let warning = Diagnostic::warning(alias.span, format!("{alias} is an alias here, and a JOIN gives only pairs"));
        checker.warnings.push(warning.help("for an event with no partner, use THEN NOT or a TIMING"));
    }
    let both = pattern::check(&written.steps, written.clauses.key(), Emit::All, streams, checker)?;
    let (projection, schema) = select::check(&written.items, &both, false, false, checker)?;
    let is_uncertain = |member: &Member| member.is_uncertain() || member.input.schema.delay.is_some();
    let uncertain = both.members.iter().any(is_uncertain);
    checker.warnings.extend(advice::on_subscription(written, &both, uncertain));
    let Pattern { mut members, readings, .. } = both;
    if let Some(first) = &first.condition
        && members[0].conjuncts.iter().any(Expr::reads_slots)
    {
        return Err(Diagnostic::error(first.span, "the first condition of a JOIN reads only its own event"));
    }
    delay::check_pairs([[&members[0], &members[1]]], word)?;
    // Tests of noisy values are not independent, so if one must wait for the pair, they all do.
    let second = &mut members[1].conjuncts;
    let noise_waits = second.iter().any(|part| part.is_noisy() && part.reads_slots());
    let condition = second.extract_if(.., |part| part.reads_slots() || noise_waits && part.is_noisy()).collect();
    let parts = Parts {
        patterns: members.into_iter().map(Pattern::of_one).collect(),
        output: Output::Join(Box::new(Join { condition, readings, projection })),
        schema,
        uncertain,
        default_confidence: DEFAULT_CONFIDENCE,
    };
    assemble(parts, &written.clauses, checker)
}

fn check_form(written: &Subscription, word: Span) -> Result<()> {
    let refuse = |span, message: &str| {
        Err(Diagnostic::error(span, message).help("a later statement can read the rows of this one"))
    };
    let mut steps = written.steps.iter().enumerate();
    if let Some((_, step)) = steps.find(|(index, step)| *index > 1 || step.group.is_some() || step.repeat.is_some()) {
        return refuse(step.span, "a JOIN is of two streams, with no quantifier, group or further step");
    }
    if let Some(span) = written.window.as_ref().map(|window| window.span).or(written.having.as_ref().map(|it| it.span))
    {
        return refuse(span, "a JOIN takes no WINDOW or HAVING");
    }
    let lengths = written.steps.iter().flat_map(|step| &step.lasts).chain(&written.emit_empty);
    if let Some(span) = lengths.map(|length| length.span).chain(written.unless.as_ref().map(|it| it.span)).next() {
        return refuse(span, "a JOIN takes no FOR or UNLESS");
    }
    if let Some(emit) = written.emit.as_ref().filter(|emit| emit.value != Policy::All) {
        return refuse(emit.span, "a JOIN emits all its pairs");
    }
    match written.clauses.within {
        Some(_) => Ok(()),
        None => Err(Diagnostic::error(word, "a JOIN needs WITHIN")
            .help("say how far apart the two events may have occurred, as in WITHIN 2s")),
    }
}
