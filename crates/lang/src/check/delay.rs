//! Checks a stream's `DELAY`, and limits the work that comparing delays will cost a `TIMING` or a `JOIN`.

use surmise_event::{Delay, Type, Value};
use surmise_prob::{DelayDistribution, DelayFamily, Histogram};

use super::literal::value_beside;
use super::stream::find;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;
use crate::plan::Member;
use crate::syntax::ast::{self, Name, Spanned};
use crate::syntax::delay::{DelayDecl, DelayModel};

/// Checks the stream's `DELAY`, if it has one. `time` is the index of the stream's time column.
pub(super) fn check(stream: &ast::StreamDecl, time: Option<usize>) -> Result<Option<Delay>> {
    let mut columns = stream.columns.iter().enumerate();
    if let Some((_, other)) = columns.find(|(index, column)| column.delay.is_some() && Some(*index) != time) {
        let message = format!("DELAY is for the column that holds the event's time, and {} does not", other.name);
        return Err(Diagnostic::error(other.name.span, message));
    }
    let (sensors, models) = match time.and_then(|time| stream.columns[time].delay.as_ref()) {
        None => return Ok(None),
        Some(DelayDecl::Same(model)) => (None, vec![model]),
        Some(DelayDecl::By(name, listed)) => {
            let column =
                column_of(name, stream, &[Type::Text, Type::Int, Type::Inet], "a sensor is a TEXT, an INT or an INET")?;
            let mut sensor_indices = foldhash::HashMap::default();
            for (index, (Spanned { value, span }, _)) in listed.iter().enumerate() {
                let kind = stream.columns[column].kind;
                if !matches!((kind, value), (Type::Text | Type::Inet, Value::Text(_)) | (Type::Int, Value::Int(_))) {
                    return Err(Diagnostic::error(*span, format!("this does not have the type of {name}, {kind}")));
                }
                if sensor_indices.insert(value_beside(value, kind, *span)?, index).is_some() {
                    return Err(Diagnostic::error(*span, "this sensor is listed twice"));
                }
            }
            (Some((column, sensor_indices)), listed.iter().map(|(_, model)| model).collect())
        }
    };
    let (families, columns) = models.into_iter().map(|model| family(model, stream)).collect::<Result<_>>()?;
    Ok(Some(Delay { sensors, families, columns }))
}

/// The family of delays that a model describes, and the column that gives each event's own delay, if any.
fn family(model: &Spanned<DelayModel>, stream: &ast::StreamDecl) -> Result<(DelayFamily, Option<usize>)> {
    Ok(match &model.value {
        DelayModel::Constant(kind, spread) => (DelayFamily::Fixed(kind.with_spread(spread.micros())), None),
        DelayModel::Buckets(buckets) => {
            let histogram = Histogram::new(buckets.clone())
                .map_err(|cause| Diagnostic::error(model.span, format!("this is not a histogram: {cause}")))?;
            (DelayFamily::Fixed(DelayDistribution::Histogram(histogram)), None)
        }
        DelayModel::Scaled(kind, spread) => {
            let column = column_of(&spread.column, stream, &[Type::Duration], "the spread of a DELAY is a DURATION")?;
            (DelayFamily::Scaled(*kind, spread.bounds), Some(column))
        }
        DelayModel::Carried(text) if text.bounds[0] == text.bounds[1] => {
            return Err(Diagnostic::error(model.span, "no bucket fits between these bounds"));
        }
        DelayModel::Carried(text) => {
            let column = column_of(&text.column, stream, &[Type::Text], "an event's own histogram is a TEXT")?;
            (DelayFamily::Bounded(text.bounds), Some(column))
        }
    })
}

/// The index of a column that must have one of `kinds`. `rule` says so in an error.
fn column_of(name: &Name, stream: &ast::StreamDecl, kinds: &[Type], rule: &str) -> Result<usize> {
    let index = find(name, stream)?;
    match stream.columns[index].kind {
        kind if kinds.contains(&kind) => Ok(index),
        kind => Err(Diagnostic::error(name.span, format!("{rule}, but the type of {name} is {kind}"))),
    }
}

/// Refuses a statement if comparing the delays of these pairs of members would take too long.
pub(super) fn check_pairs<'a>(pairs: impl IntoIterator<Item = [&'a Member; 2]>, span: Span) -> Result<()> {
    let count =
        |[one, other]: [&Member; 2]| DelayFamily::comparison_cost(&one.delay().families, &other.delay().families);
    match pairs.into_iter().map(count).sum::<u64>() {
        count if count > limits::MAX_DELAY_PAIRS => Err(Diagnostic::error(
            span,
            format!("this statement compares {count} pairs of delays: the limit is {}", limits::MAX_DELAY_PAIRS),
        )
        .help("let sensors that are alike share a value in the column of DELAY BY")),
        _ => Ok(()),
    }
}

/// How many pairs of delays a `TIMING` may compare for one event. Fails if that is over the limit. Each pair of members
/// is a role whose event is known and one whose event is missing.
pub(super) fn pairs_per_event<'a>(pairs: impl Iterator<Item = [&'a Member; 2]>, span: Span) -> Result<u64> {
    let count =
        pairs.map(|[known, missing]| DelayFamily::cost_per_event(&known.delay().families, &missing.delay().families));
    match count.sum() {
        count @ ..=limits::MAX_DELAY_PAIRS_PER_EVENT => Ok(count),
        count => {
            let limit = limits::MAX_DELAY_PAIRS_PER_EVENT;
            let message =
                format!("this statement compares {count} pairs of delays for each event: the limit is {limit}");
            Err(Diagnostic::error(span, message).help("declare the delays, or let sensors that are alike share one"))
        }
    }
}
