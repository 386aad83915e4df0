//! Converts a field's value to its column's type. Every input format goes through these functions, so all accept the
//! same values.

use surmise_event::{Column, Duration, TimeFormat, Timestamp, Type, Unit, Value, inet, parse_prefixed_int};

use crate::dates::{self, DateOrder};
use crate::lenient;
use crate::numbers::{self, Separator};

/// Why a value does not fit its column, as the end of a sentence that starts with the value.
pub(crate) type Cause = String;

fn wrong_type(column: &Column) -> Cause {
    match (column.kind, &column.time_format) {
        (Type::Int, _) => "is not an INT (a whole number of 64 bits)".to_owned(),
        (Type::Timestamp, None) => {
            "is not a TIMESTAMP such as 2026-01-05T09:00:00Z; give the column a FORMAT for other spellings".to_owned()
        }
        (Type::Timestamp, Some(TimeFormat::Count(_))) => {
            "is not a time of the years 1 to 9999 in the unit of the column's FORMAT".to_owned()
        }
        (Type::Text, _) => "is not a TEXT; without quotes, only a whole number of 64 bits is read as one".to_owned(),
        (Type::List, _) => "is not a LIST, which is written as a JSON array".to_owned(),
        (Type::Inet, _) => "is not an INET such as 192.0.2.1, 10.0.0.0/8 or 2001:db8::1".to_owned(),
        (kind, _) => format!("is not a {kind}"),
    }
}

#[inline]
pub(crate) fn from_bool(column: &Column, truth: bool) -> Result<Value, Cause> {
    match column.kind {
        Type::Bool => Ok(Value::Bool(truth)),
        _ => lenient::settle(column, truth, wrong_type(column)),
    }
}

#[inline]
pub(crate) fn from_int(column: &Column, number: i64) -> Result<Value, Cause> {
    fit_int(column, number).or_else(|cause| lenient::settle(column, number, cause))
}

#[inline]
fn fit_int(column: &Column, number: i64) -> Result<Value, Cause> {
    let value = match (column.kind, &column.time_format) {
        (Type::Int, _) => Some(Value::Int(number)),
        (Type::Float, _) => Some(Value::Float(number as f64)),
        (Type::Bool, _) => matches!(number, 0 | 1).then_some(Value::Bool(number == 1)),
        (Type::Timestamp, Some(TimeFormat::Strftime(_))) | (Type::Text, _) => {
            return from_text(column, &number.to_string());
        }
        (Type::Timestamp | Type::Duration, _) => {
            from_micros(column, unit_of(column, number as f64)?.int_to_micros(number))
        }
        _ => None,
    };
    value.ok_or_else(|| wrong_number(column, number as f64))
}

/// As `wrong_type`, and suggests a `FORMAT` if the number looks like a timestamp in a smaller unit than seconds.
#[cold]
fn wrong_number(column: &Column, number: f64) -> Cause {
    match column.kind {
        Type::Timestamp if (1e11..1e19).contains(&number) => {
            format!("{}; it looks like FORMAT '{}'", wrong_type(column), likely_epoch(number))
        }
        _ => wrong_type(column),
    }
}

#[inline]
pub(crate) fn from_float(column: &Column, number: f64) -> Result<Value, Cause> {
    fit_float(column, number).or_else(|cause| lenient::settle(column, number, cause))
}

#[inline]
fn fit_float(column: &Column, number: f64) -> Result<Value, Cause> {
    let value = match column.kind {
        Type::Float => Some(Value::float(number)),
        // From 2^53 up, the digits that were sent may already be lost.
        Type::Int => Value::exact_int(number).filter(|whole| whole.unsigned_abs() < 1 << 53).map(Value::Int),
        Type::Timestamp | Type::Duration => from_micros(column, unit_of(column, number)?.float_to_micros(number)),
        _ => None,
    };
    value.ok_or_else(|| wrong_number(column, number))
}

/// Converts the result of a computed column's formula.
pub(crate) fn from_value(column: &Column, value: &Value) -> Result<Value, Cause> {
    match value {
        Value::Text(text) => from_text(column, text),
        Value::Int(number) => from_int(column, *number),
        Value::Float(number) => from_float(column, *number),
        same => Ok(same.clone()),
    }
}

/// Converts a JSON array's items to a LIST. An item that is itself an object or an array is kept as its JSON text.
pub(crate) fn list<'a>(items: impl IntoIterator<Item = &'a serde_json::Value>) -> Value {
    let item = |item: &serde_json::Value| match item {
        serde_json::Value::Null => Value::Null,
        serde_json::Value::Bool(truth) => Value::Bool(*truth),
        serde_json::Value::Number(number) => {
            number.as_i64().map(Value::Int).or_else(|| number.as_f64().map(Value::float)).unwrap_or_default()
        }
        serde_json::Value::String(text) => Value::Text(text.into()),
        nested => Value::Text(nested.to_string().into()),
    };
    Value::List(items.into_iter().map(item).collect())
}

#[inline]
pub(crate) fn from_text(column: &Column, text: &str) -> Result<Value, Cause> {
    match column.kind {
        Type::Text => Ok(Value::Text(text.into())),
        _ => parse(column, text.trim()).or_else(|cause| lenient::settle(column, text, cause)),
    }
}

/// Parses trimmed text for a column that is not TEXT. Empty text is null.
fn parse(column: &Column, text: &str) -> Result<Value, Cause> {
    if text.is_empty() {
        return Ok(Value::Null);
    }
    let value = match (column.kind, &column.time_format) {
        (Type::Timestamp, Some(TimeFormat::Strftime(pattern))) => {
            let parsed = Timestamp::parse_by(pattern, text).map(Value::Timestamp);
            return parsed.map_err(|cause| format!("does not fit the FORMAT '{pattern}': {cause}"));
        }
        (Type::Bool, _) => Value::parse_bool(text),
        (Type::Inet, _) => inet::parse(text).map(Value::Inet),
        _ if let Ok(number) = text.parse() => return from_int(column, number),
        (Type::Int, _) if let Some(number) = parse_prefixed_int(text) => Some(Value::Int(number)),
        (Type::Float, _)
            if column.is_lenient
                && let Some(number) = parse_prefixed_int(text) =>
        {
            Some(Value::Float(number as f64))
        }
        _ if let Ok(number) = text.parse() => return from_float(column, number),
        (Type::Timestamp, None) => {
            return Timestamp::parse(text).map_or_else(|| parse_loose_date(column, text), Ok).map(Value::Timestamp);
        }
        // The logical times of Avro and Protobuf arrive as RFC 3339 text, whatever unit the column declares.
        (Type::Timestamp, _) if let Some(time) = Timestamp::parse(text) => Some(Value::Timestamp(time)),
        (Type::Duration, _) if let Some(length) = Duration::parse(text) => Some(Value::Duration(length)),
        (Type::List, _) => serde_json::from_str::<Vec<_>>(text).ok().as_ref().map(list),
        _ => return parse_local_number(column, text),
    };
    value.ok_or_else(|| wrong_type(column))
}

/// Parses a date that is not ISO 8601. It is an error if day and month could be either way round.
fn parse_loose_date(column: &Column, text: &str) -> Result<Timestamp, Cause> {
    dates::parse(text).ok_or_else(|| wrong_type(column))?.resolve(None).ok_or_else(|| {
        let [day, month] = [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| dates::pattern(text, order));
        format!("may have the day or the month first; settle it with FORMAT '{day}' or FORMAT '{month}'")
    })
}

/// Parses a number that has a decimal comma or groups of thousands. It is an error if a comma could be either.
fn parse_local_number(column: &Column, text: &str) -> Result<Value, Cause> {
    let separator = match numbers::separator_of(text).ok_or_else(|| wrong_type(column))? {
        Separator::Absent => b'.',
        Separator::Decimal(separator) => separator,
        Separator::Ambiguous(_) => {
            return Err("may have a decimal comma or a comma between thousands; \
                for CSV, settle it with the stream's option decimal = ',' or decimal = '.'"
                .to_owned());
        }
    };
    parse(column, &numbers::normalize(text, separator).ok_or_else(|| wrong_type(column))?)
}

/// A DURATION or TIMESTAMP, as the column requires. `None` if `micros` is `None` or out of range.
fn from_micros(column: &Column, micros: Option<i64>) -> Option<Value> {
    match column.kind {
        Type::Duration => micros.map(|micros| Value::Duration(Duration::from_micros(micros))),
        _ => micros.and_then(Timestamp::from_micros).map(Value::Timestamp),
    }
}

/// The unit in which a TIMESTAMP or DURATION column counts. A lenient column goes by the size of `number`.
#[inline]
fn unit_of(column: &Column, number: f64) -> Result<Unit, Cause> {
    match (&column.time_format, column.kind) {
        (Some(TimeFormat::Count(unit)), _) => Ok(*unit),
        (None, Type::Duration) => Ok(Unit::Seconds),
        (None, _)
            if column.is_lenient
                && let Some(unit) = lenient::epoch_unit(number) =>
        {
            Ok(unit)
        }
        (None, _) => {
            Err(format!("is a number, whose unit must be declared, perhaps by FORMAT '{}'", likely_epoch(number)))
        }
        (Some(TimeFormat::Strftime(pattern)), _) => Err(format!("does not fit the FORMAT '{pattern}'")),
    }
}

/// The `FORMAT` under which a number of this size would be a present-day time.
fn likely_epoch(number: f64) -> &'static str {
    match number.abs() {
        ..1e11 => "epoch_s",
        ..1e14 => "epoch_ms",
        ..1e17 => "epoch_us",
        _ => "epoch_ns",
    }
}
