//! Checks `CREATE STREAM`: its columns and its options, for which this file has the defaults.

use std::collections::HashSet;
use std::sync::Arc;

use surmise_event::{
    Column, Duration, Noise, Schema, Spread, Text, TimeFormat, Timestamp, Type, Unit, Value, fold_case,
};

use super::expression::Checker;
use super::records::{self, ColumnSourceResolver};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{EdgeFiltering, Idle, Source, TOPIC_NAME_RULE, is_topic_name};
use crate::syntax::ast::{self, ExprKind, Name, Spanned};

/// The `FORMAT`s of a TIMESTAMP that is written as a count since the Unix epoch.
const TIMESTAMP_UNITS: [(&str, Unit); 4] = [
    ("epoch_s", Unit::Seconds),
    ("epoch_ms", Unit::Milliseconds),
    ("epoch_us", Unit::Microseconds),
    ("epoch_ns", Unit::Nanoseconds),
];
/// The `FORMAT`s of a DURATION that is written as a count.
const DURATION_UNITS: [(&str, Unit); 4] =
    [("s", Unit::Seconds), ("ms", Unit::Milliseconds), ("us", Unit::Microseconds), ("ns", Unit::Nanoseconds)];

pub(super) fn check(name: &Name, stream: &ast::StreamDecl) -> Result<Source> {
    let mut schema = Schema::default();
    let mut names = HashSet::new();
    let mut sources = ColumnSourceResolver::of(stream);
    let mut checker = Checker::default();
    for (index, column) in stream.columns.iter().enumerate() {
        if !names.insert(fold_case(&column.name.text)) {
            return Err(Diagnostic::error(column.name.span, format!("there are two columns named {}", column.name)));
        }
        let (path, column_source) = sources.check(index, &mut checker)?;
        let is_lenient = column.format.as_ref().is_some_and(|format| format.value.eq_ignore_ascii_case("any"));
        let format = column.format.as_ref().filter(|_| !is_lenient);
        schema.columns.push(Column {
            name: column.name.text.clone(),
            kind: column.kind,
            path,
            source: column_source,
            time_format: format.map(|format| time_format(column.kind, format)).transpose()?,
            is_lenient,
            noise: noise(index, stream)?,
        });
    }
    schema.dialect = records::dialect(stream)?;
    schema.time = time_column(stream)?;
    schema.delay = super::delay::check(stream, schema.time)?.map(Arc::new);
    schema.probability =
        stream.probability.as_ref().map(|name| numeric_column(name, stream, "a probability")).transpose()?;
    schema.alternatives = stream.alternatives.as_ref().map(|name| alternatives_column(name, stream)).transpose()?;
    Ok(Source {
        schema: Arc::new(schema),
        topic: stream.topic.as_ref().map_or(Ok(name.text.clone()), topic)?,
        start: stream.start.unwrap_or_default(),
        lateness: stream.lateness,
        idle: stream.idle.map_or(Idle::Learned, |timeout| timeout.map_or(Idle::Never, Idle::After)),
        edge_filtering: stream.thinning.unwrap_or(EdgeFiltering::Auto),
        heartbeat: stream.heartbeat.as_ref().map_or(Ok(Duration::from_secs(60)), heartbeat)?,
        schema_file: records::schema_file(stream)?,
    })
}

fn alternatives_column(name: &Name, stream: &ast::StreamDecl) -> Result<usize> {
    let index = find(name, stream)?;
    if stream.probability.is_none() {
        return Err(Diagnostic::error(name.span, "the option `alternatives` needs the option `probability`")
            .help("name the column that has each one's chance, as in WITH (probability = p, ...)"));
    }
    if stream.columns[index].kind.is_compound() {
        return Err(Diagnostic::error(name.span, format!("{name} is a list, so it cannot name alternatives")));
    }
    Ok(index)
}

fn heartbeat(decl: &Spanned<Duration>) -> Result<Duration> {
    if decl.value < Duration::from_secs(1) {
        return Err(Diagnostic::error(decl.span, "a heartbeat is at least 1s"));
    }
    Ok(decl.value)
}

/// The index of the stream's column of this name.
pub(super) fn find(name: &Name, stream: &ast::StreamDecl) -> Result<usize> {
    stream.columns.iter().position(|column| column.name == *name).ok_or_else(|| {
        let known = stream.columns.iter().map(|column| column.name.text.as_str());
        Diagnostic::error(name.span, format!("this stream has no column {name}")).suggest(&name.text, known)
    })
}

/// The index of a column that must be a number. `purpose` says in an error what the number is for.
fn numeric_column(name: &Name, stream: &ast::StreamDecl, purpose: &str) -> Result<usize> {
    let index = find(name, stream)?;
    match stream.columns[index].kind {
        kind if kind.is_number() => Ok(index),
        kind => Err(Diagnostic::error(name.span, format!("{purpose} is a number, but the type of {name} is {kind}"))),
    }
}

/// The index of the column that holds the event's time: the one that the `time` option names, or else the only
/// TIMESTAMP. `None` if the stream has no TIMESTAMP.
fn time_column(stream: &ast::StreamDecl) -> Result<Option<usize>> {
    let is_time = |index: &usize| stream.columns[*index].kind == Type::Timestamp;
    if let Some(name) = &stream.time {
        let index = find(name, stream)?;
        if !is_time(&index) {
            return Err(Diagnostic::error(name.span, format!("the time column {name} must have the type TIMESTAMP")));
        }
        return Ok(Some(index));
    }
    let mut times = (0..stream.columns.len()).filter(is_time);
    match (times.next(), times.next()) {
        (Some(first), Some(second)) => Err(Diagnostic::error(
            stream.columns[second].name.span,
            "more than one TIMESTAMP column could hold the event's time",
        )
        .help(format!("choose one: WITH (time = {})", stream.columns[first].name.text))),
        (only, _) => Ok(only),
    }
}

/// Checks the `FORMAT` of a column of the type `kind`.
fn time_format(kind: Type, format: &Spanned<Text>) -> Result<TimeFormat> {
    let refuse = |message: String| Diagnostic::error(format.span, message);
    let units = match kind {
        Type::Timestamp => TIMESTAMP_UNITS,
        Type::Duration => DURATION_UNITS,
        _ => return Err(refuse(format!("FORMAT is for a TIMESTAMP or a DURATION, not for the type {kind}"))),
    };
    if let Some((_, unit)) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(&format.value)) {
        return Ok(TimeFormat::Count(*unit));
    }
    if kind == Type::Timestamp && format.value.contains('%') {
        let checked =
            Timestamp::check_pattern(&format.value).map(|()| TimeFormat::Strftime(format.value.as_str().into()));
        return checked.map_err(|cause| refuse(format!("this FORMAT cannot give a date: {cause}")));
    }
    let names = units.map(|(name, _)| name);
    let or_pattern = if kind == Type::Timestamp { ", or a strftime pattern such as '%d/%m/%Y %H:%M'" } else { "" };
    Err(refuse(format!("this is not a FORMAT for a {kind}"))
        .help(format!("use one of '{}'{or_pattern}", names.join("', '")))
        .suggest(&format.value, names))
}

/// Checks the `NOISE` of the column at `index`, if it has one.
fn noise(index: usize, stream: &ast::StreamDecl) -> Result<Option<Noise>> {
    let column = &stream.columns[index];
    let Some((shape, spread)) = &column.noise else { return Ok(None) };
    if !column.kind.is_number() {
        let message = format!("NOISE is for numbers, but the type of {} is {}", column.name, column.kind);
        return Err(Diagnostic::error(column.name.span, message));
    }
    let spread = match (&spread.kind, spread.number()) {
        (_, Some(constant @ 0.0..)) => Spread::Constant(Value::Float(constant)),
        (ExprKind::Column { alias: None, name }, _) if *name != column.name => {
            Spread::Column(numeric_column(name, stream, "the spread of NOISE")?)
        }
        _ => {
            return Err(Diagnostic::error(spread.span, "the spread of NOISE is a number from 0 up, or another column"));
        }
    };
    Ok(Some(Noise { shape: *shape, spread, measured: index }))
}

/// Checks a topic's name by Kafka's rule.
pub(super) fn topic(name: &Spanned<Text>) -> Result<Text> {
    is_topic_name(&name.value).then(|| name.value.clone()).ok_or_else(|| Diagnostic::error(name.span, TOPIC_NAME_RULE))
}
