//! Reads the columns that have `FORMAT 'any'`, which are for logs whose fields change type from record to record.
//!
//! No value is bad for such a column. A TEXT column takes any value's text, and another type is null unless the value
//! fits it.

use std::fmt::Display;

use serde_json::Value as Json;
use surmise_event::{Column, Type, Unit, Value};

use crate::convert::{self, Cause};
use crate::fields::Field;
use crate::json;

/// Settles a value that does not fit its column. The error stands unless the column is lenient.
#[cold]
pub(crate) fn settle(column: &Column, found: impl Display, cause: Cause) -> Result<Value, Cause> {
    match column.kind {
        _ if !column.is_lenient => Err(cause),
        Type::Text => Ok(Value::Text(found.to_string().into())),
        _ => Ok(Value::Null),
    }
}

/// The unit in which this count since 1970 is a time after 1973, or `None` if the count is too small for that.
pub(crate) fn epoch_unit(count: f64) -> Option<Unit> {
    match count {
        ..1e8 => None,
        ..1e11 => Some(Unit::Seconds),
        ..1e14 => Some(Unit::Milliseconds),
        ..1e17 => Some(Unit::Microseconds),
        _ => Some(Unit::Nanoseconds),
    }
}

/// An array of one item counts as that item. In a TEXT column, any other becomes a JSON array of texts and objects.
pub(crate) fn from_array(column: &Column, array: &[Json]) -> Value {
    from_items(column, &flatten(array))
}

/// Fills the lenient columns that read within `field`, from every object among the items of its array.
pub(crate) fn fill_within(field: &Field, items: &[&Json], columns: &[Column], values: &mut [Value]) {
    for inner in &field.inner.list {
        let found = flatten(items.iter().filter_map(|item| json::member(item.as_object()?, &inner.name)));
        if found.is_empty() {
            continue;
        }
        for &index in inner.columns.iter().filter(|&&index| columns[index].is_lenient) {
            values[index] = from_items(&columns[index], &found);
        }
        fill_within(inner, &found, columns, values);
    }
}

/// Replaces each array among the values with its items, at any depth, and leaves out nulls.
fn flatten<'a>(values: impl IntoIterator<Item = &'a Json>) -> Vec<&'a Json> {
    let mut items = Vec::new();
    for value in values {
        match value {
            Json::Null => {}
            Json::Array(inner) => items.extend(flatten(inner)),
            _ => items.push(value),
        }
    }
    items
}

fn from_items(column: &Column, items: &[&Json]) -> Value {
    let text = |item: &Json| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
    let quoted = |&item: &&Json| if item.is_object() { item.clone() } else { Json::String(text(item)) };
    let text = match items {
        [only] => text(only),
        _ => Json::from_iter(items.iter().map(quoted)).to_string(),
    };
    convert::from_text(column, &text).unwrap_or_default()
}
