//! An event that borrows its text from the line. It is quicker than rsigma's `JsonEvent`, and holds no nested values.

use std::borrow::Cow;

use foldhash::HashMap;
use rsigma_eval::{Event, EventValue};
use serde::Deserialize;
use serde::de::{Deserializer, Visitor};
use serde_json::Value;

#[derive(Deserialize)]
pub struct FlatEvent<'a>(#[serde(borrow)] HashMap<&'a str, Scalar<'a>>);

struct Scalar<'a>(EventValue<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ScalarVisitor).map(Scalar)
    }
}

struct ScalarVisitor;

impl<'de> Visitor<'de> for ScalarVisitor {
    type Value = EventValue<'de>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a string or a count")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(EventValue::Str(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(EventValue::Str(text.to_owned().into()))
    }

    fn visit_u64<E: serde::de::Error>(self, count: u64) -> Result<Self::Value, E> {
        count.try_into().map(EventValue::Int).map_err(E::custom)
    }
}

impl FlatEvent<'_> {
    fn strings(&self) -> impl Iterator<Item = &str> {
        self.0.values().filter_map(|Scalar(value)| match value {
            EventValue::Str(text) => Some(text.as_ref()),
            _ => None,
        })
    }
}

impl Event for FlatEvent<'_> {
    fn get_field(&self, name: &str) -> Option<EventValue<'_>> {
        self.0.get(name).map(|Scalar(value)| match value {
            EventValue::Str(text) => EventValue::Str(Cow::Borrowed(text)),
            other => other.clone(),
        })
    }

    fn any_string_value(&self, is_wanted: &dyn Fn(&str) -> bool) -> bool {
        self.strings().any(is_wanted)
    }

    fn all_string_values(&self) -> Vec<Cow<'_, str>> {
        self.strings().map(Cow::Borrowed).collect()
    }

    fn visit_string_values(&self, visit: &mut dyn FnMut(&str)) {
        self.strings().for_each(visit);
    }

    fn to_json(&self) -> Value {
        self.0.iter().map(|(&name, Scalar(value))| (name, value.to_json())).collect()
    }
}
