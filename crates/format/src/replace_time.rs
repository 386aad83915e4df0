//! Replaces the time in a JSON record, writing the new time in the format that the stream declares.

use serde_json::{Map, Value};
use surmise_event::{Column, Text, TimeFormat, Timestamp, Unit, same_name};

/// Returns the record with `time` in the field of `column`, or `None` if the record has no such field. The column's
/// format may be too coarse for `time`, so decode the result to learn which time it holds.
pub fn replace_time(record: &[u8], column: &Column, time: Timestamp) -> Option<Vec<u8>> {
    let mut record = serde_json::from_slice(record).ok()?;
    *find_field(&mut record, column.field_path())? = format_time(column, time)?;
    serde_json::to_vec(&record).ok()
}

/// Finds the field at `path`, in any letter case. A nested field may also be flattened, with dots in its name.
fn find_field<'a>(object: &'a mut Map<String, Value>, path: &[Text]) -> Option<&'a mut Value> {
    let dotted = path.join(".");
    object.iter_mut().find_map(|(name, value)| match path {
        [first, rest @ ..] if value.is_object() && same_name(name, first) => find_field(value.as_object_mut()?, rest),
        _ => same_name(name, &dotted).then_some(value),
    })
}

fn format_time(column: &Column, time: Timestamp) -> Option<Value> {
    let count = |micros_in_unit: i64| match time.micros() % micros_in_unit {
        0 => Value::from(time.micros() / micros_in_unit),
        _ => Value::from(time.micros() as f64 / micros_in_unit as f64),
    };
    Some(match &column.time_format {
        None => time.to_string().into(),
        Some(TimeFormat::Strftime(pattern)) => time.format_by(pattern).ok()?.into(),
        Some(TimeFormat::Count(Unit::Nanoseconds)) => time.micros().checked_mul(1_000)?.into(),
        Some(TimeFormat::Count(Unit::Microseconds)) => count(1),
        Some(TimeFormat::Count(Unit::Milliseconds)) => count(1_000),
        Some(TimeFormat::Count(Unit::Seconds)) => count(1_000_000),
    })
}

#[cfg(test)]
mod tests {
    use surmise_event::Type;

    use super::*;

    #[test]
    fn the_time_field_is_found_and_written_in_the_declared_format() {
        let replaced = |record: &str, path: &[&str], format| {
            let path = path.iter().map(|&name| name.into()).collect();
            let column = Column { path, time_format: format, ..Column::plain("ts", Type::Timestamp) };
            replace_time(record.as_bytes(), &column, Timestamp::clamped(61_500_000))
                .map(String::from_utf8)
                .map(Result::unwrap)
        };
        let seconds = TimeFormat::Count(Unit::Seconds);
        let pattern = TimeFormat::Strftime("%F %T%.f".into());
        assert_eq!(replaced(r#"{"TS":1,"v":2}"#, &[], Some(seconds)).unwrap(), r#"{"TS":61.5,"v":2}"#);
        assert_eq!(replaced(r#"{"a.t":0}"#, &["a", "t"], None).unwrap(), r#"{"a.t":"1970-01-01T00:01:01.500Z"}"#);
        assert_eq!(
            replaced(r#"{"a":{"t":0}}"#, &["a", "t"], Some(pattern)).unwrap(),
            r#"{"a":{"t":"1970-01-01 00:01:01.5"}}"#
        );
        assert_eq!(replaced(r#"{"other":1}"#, &[], None), None);
    }
}
