//! Checks a subscription with `MATCH_RECOGNIZE`.

mod feed;
mod output;
mod positions;
mod readings;
mod variables;

use surmise_event::{Duration, Value};

use super::expression::Checker;
use super::query::{DEFAULT_CONFIDENCE, QueryParts, assemble};
use super::{Streams, pattern, regular};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Input, KeyPart, Member, Output, Query, Recognition, RowVariable, RowsPerMatch};
use crate::syntax::ast::{Name, SubscriptionDecl};
use crate::syntax::recognition::{RecognitionDecl, RowPattern};
use output::MatchTable;
use readings::Readings;
use variables::Variables;

pub(super) fn check(
    subscription: &SubscriptionDecl,
    decl: &RecognitionDecl,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Query> {
    let clauses = &subscription.clauses;
    let stream = &subscription.steps[0].members[0].stream;
    let member = pattern::resolve_member(stream, None, clauses.key(), None, streams, checker)?;
    check_input(stream, decl, &member.input, checker)?;
    check_pattern(decl, streams)?;
    if let Some(within) = clauses.within.as_ref().filter(|within| within.value == Duration::ZERO) {
        return Err(Diagnostic::error(within.span, "this WITHIN excludes its end, so it must be longer than zero"));
    }
    let names = Variables::of(decl)?;
    let automaton = positions::compile(&decl.pattern.value, &|name| names.index(name).unwrap_or_default())
        .map_err(|_| regular::too_large(decl.pattern.span))?;
    let mut conditions = Readings::new(&member.input, &names);
    let variables = define(decl, &names, &mut conditions, checker)?;
    let mut readings = Readings::new(&member.input, &names);
    let (measures, kinds): (_, Vec<_>) =
        decl.measures.iter().map(|(node, _)| readings.measure(checker, node)).collect::<Result<_>>()?;
    let mut table = MatchTable::new(decl, &member.input, &key_columns(subscription, &member)?, &kinds)?;
    let (items, schema) = table.select(&subscription.items, checker)?;
    let mut recognition = Recognition {
        remembers_partitions: automaton.first_targets != automaton.start_targets
            || conditions.reads_match_number
            || readings.reads_match_number,
        reads_classifier: conditions.reads_classifier || readings.reads_classifier,
        automaton,
        variables,
        remembered: conditions.trackers,
        reads_whole_path: conditions.reads_whole_path,
        measures,
        measured: readings.trackers,
        rows_per_match: decl.rows_per_match,
        skip: decl.skip.try_map(|name| names.set(name))?,
        items,
        filter: decl.filter.as_ref().map(|node| checker.condition(node, &mut table)).transpose()?,
        lookbehind: 0,
    };
    recognition.lookbehind = feed::lookbehind(&recognition);
    // `FORGET AFTER` counts from a key's last event, which a gate might hide.
    let patterns = feed::patterns(&recognition, &member, clauses.within.is_some() && clauses.forget_after.is_none());
    let output = Output::Recognition(Box::new(recognition));
    let parts = QueryParts { patterns, output, schema, uncertain: false, default_confidence: DEFAULT_CONFIDENCE };
    assemble(parts, clauses, checker)
}

/// Refuses an uncertain stream, and an order other than that of its event times.
fn check_input(stream: &Name, decl: &RecognitionDecl, input: &Input, checker: &Checker) -> Result<()> {
    if input.uncertain {
        let message = format!(
            "the events of {stream} are uncertain, but MATCH_RECOGNIZE needs certain ones: which rows are adjacent, and \
             which match is preferred, would depend on which events happened"
        );
        return Err(
            Diagnostic::error(stream.span, message).help("a pattern with NEXT or THEN gives exact probabilities")
        );
    }
    let Some(order_by) = &decl.order_by else { return Ok(()) };
    if Some(checker.columns.find(order_by, input)?) == input.schema.time {
        return Ok(());
    }
    let error = Diagnostic::error(order_by.span, format!("{order_by} is not the event time of {stream}"));
    Err(error.help(match input.schema.time {
        Some(time) => {
            format!("events are matched in order of time: write ORDER BY {}", input.schema.columns[time].name)
        }
        None => "events are matched in order of time: leave out ORDER BY".to_owned(),
    }))
}

/// Refuses the parts of a pattern that have no meaning in this statement.
fn check_pattern(decl: &RecognitionDecl, streams: &dyn Streams) -> Result<()> {
    let mut error = None;
    decl.pattern.value.walk(&mut |part| match part {
        RowPattern::End(span) if !streams.have_an_end() => {
            let refusal = Diagnostic::error(*span, "`$` is the end of a partition, and a live stream has no end");
            error.get_or_insert(refusal.help("end the pattern with a variable that the next row must satisfy"));
        }
        RowPattern::Excluded(inner) if decl.rows_per_match == RowsPerMatch::AllAndUnmatched => {
            error.get_or_insert(Diagnostic::error(
                inner.span,
                "WITH UNMATCHED ROWS gives every row, so none is excluded",
            ));
        }
        _ => {}
    });
    error.map_or(Ok(()), Err)
}

/// Checks `DEFINE`. A variable that it leaves out takes any row.
fn define(
    decl: &RecognitionDecl,
    names: &Variables<'_>,
    conditions: &mut Readings<'_>,
    checker: &mut Checker,
) -> Result<Vec<RowVariable>> {
    let undefined = |name: &&Name| RowVariable {
        name: if name.is_quoted() { name.text.clone() } else { name.text.to_uppercase().as_str().into() },
        conjuncts: Vec::new(),
        text: None,
    };
    let mut variables = Vec::from_iter(names.primary.iter().map(undefined));
    for (name, condition, text) in &decl.definitions {
        let index = names.index(name)?;
        if variables[index].text.replace(checker.constant(Value::Text(text.clone()))).is_some() {
            return Err(Diagnostic::error(name.span, format!("{name} is defined twice")));
        }
        conditions.condition(checker, (index, condition), &mut variables[index].conjuncts)?;
    }
    Ok(variables)
}

/// The indexes of the columns in `PARTITION BY`.
fn key_columns(subscription: &SubscriptionDecl, member: &Member) -> Result<Vec<usize>> {
    let parts = subscription.clauses.key().iter().zip(&member.key);
    let columns = parts.map(|(decl, part)| match part {
        KeyPart::Column(column) if decl.given_name.is_none() && decl.forms.len() == 1 => Ok(*column),
        _ => Err(Diagnostic::error(decl.forms[0].node.span, "MATCH_RECOGNIZE is partitioned by plain columns")
            .help("compute the column in the stream, or in a subscription that this one reads")),
    });
    columns.collect()
}
