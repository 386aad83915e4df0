//! Checks a stream's `DELAY`, and what comparing delays will cost a statement.

use surmise_event::{Delay, Type, Value};
use surmise_prob::{Family, Histogram, Shape};

use super::stream::find;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;
use crate::plan::Member;
use crate::syntax::ast::{self, Name, Spanned};
use crate::syntax::delay::{self, Model};

/// `time` is the stream's time column.
pub(super) fn check(stream: &ast::Stream, time: Option<usize>) -> Result<Option<Delay>> {
    let mut columns = stream.columns.iter().enumerate();
    if let Some((_, other)) = columns.find(|(index, column)| column.delay.is_some() && Some(*index) != time) {
        let message = format!("DELAY is for the column that holds the event's time, and {} does not", other.name);
        return Err(Diagnostic::error(other.name.span, message));
    }
    let (sensors, models) = match time.and_then(|time| stream.columns[time].delay.as_ref()) {
        None => return Ok(None),
        Some(delay::Delay::Same(model)) => (None, vec![model]),
        Some(delay::Delay::By(name, listed)) => {
            let column = column_of(name, stream, &[Type::Text, Type::Int], "a sensor is a TEXT or an INT")?;
            let mut places = foldhash::HashMap::default();
            for (place, (Spanned { value, span }, _)) in listed.iter().enumerate() {
                let kind = stream.columns[column].kind;
                if !matches!((kind, value), (Type::Text, Value::Text(_)) | (Type::Int, Value::Int(_))) {
                    return Err(Diagnostic::error(*span, format!("this does not have the type of {name}, {kind}")));
                }
                if places.insert(value.clone(), place).is_some() {
                    return Err(Diagnostic::error(*span, "this sensor is listed twice"));
                }
            }
            (Some((column, places)), listed.iter().map(|(_, model)| model).collect())
        }
    };
    let (families, columns) = models.into_iter().map(|model| family(model, stream)).collect::<Result<_>>()?;
    Ok(Some(Delay { sensors, families, columns }))
}

fn family(model: &Spanned<Model>, stream: &ast::Stream) -> Result<(Family, Option<usize>)> {
    Ok(match &model.value {
        Model::Constant(kind, spread) => (Family::Fixed(kind.at(spread.micros())), None),
        Model::Buckets(buckets) => {
            let histogram = Histogram::new(buckets.clone())
                .map_err(|cause| Diagnostic::error(model.span, format!("this is not a histogram: {cause}")))?;
            (Family::Fixed(Shape::Histogram(histogram)), None)
        }
        Model::Scaled(kind, spread) => {
            let column = column_of(&spread.column, stream, &[Type::Duration], "the spread of a DELAY is a DURATION")?;
            (Family::Scaled(*kind, spread.bounds), Some(column))
        }
        Model::Carried(text) if text.bounds[0] == text.bounds[1] => {
            return Err(Diagnostic::error(model.span, "no bucket fits between these bounds"));
        }
        Model::Carried(text) => {
            let column = column_of(&text.column, stream, &[Type::Text], "an event's own histogram is a TEXT")?;
            (Family::Bounded(text.bounds), Some(column))
        }
    })
}

fn column_of(name: &Name, stream: &ast::Stream, kinds: &[Type], rule: &str) -> Result<usize> {
    let index = find(name, stream)?;
    match stream.columns[index].kind {
        kind if kinds.contains(&kind) => Ok(index),
        kind => Err(Diagnostic::error(name.span, format!("{rule}, but the type of {name} is {kind}"))),
    }
}

/// Refuses a statement before the work of comparing the delays of these pairs is done.
pub(super) fn check_pairs<'a>(pairs: impl IntoIterator<Item = [&'a Member; 2]>, span: Span) -> Result<()> {
    let count = |[one, other]: [&Member; 2]| Family::pairs(&one.delay().families, &other.delay().families);
    match pairs.into_iter().map(count).sum::<u64>() {
        count if count > limits::DELAY_PAIRS => Err(Diagnostic::error(
            span,
            format!("this statement compares {count} pairs of delays: the limit is {}", limits::DELAY_PAIRS),
        )
        .help("let sensors that are alike share a value in the column of DELAY BY")),
        _ => Ok(()),
    }
}

/// Refuses a `TIMING` whose events would each take too long. Each pair is a known role and a missing one.
pub(super) fn pairs_for_an_event<'a>(pairs: impl Iterator<Item = [&'a Member; 2]>, span: Span) -> Result<u64> {
    let count =
        pairs.map(|[known, missing]| Family::pairs_for_an_event(&known.delay().families, &missing.delay().families));
    match count.sum() {
        count @ ..=limits::DELAY_PAIRS_FOR_AN_EVENT => Ok(count),
        count => {
            let limit = limits::DELAY_PAIRS_FOR_AN_EVENT;
            let message =
                format!("this statement compares {count} pairs of delays for each event: the limit is {limit}");
            Err(Diagnostic::error(span, message).help("declare the delays, or let sensors that are alike share one"))
        }
    }
}
