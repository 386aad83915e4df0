//! Takes a record's values from the reader of a binary format, such as Avro, with no JSON text between.
//!
//! Invariant: the columns get what `json::read` would give them from the same values written as JSON, because both
//! fill them through its visitor. A value that no column reads costs nothing. An array that some column reads, or an
//! object that one takes whole, is first built as a tree, as it is there.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::de::{DeserializeSeed, IntoDeserializer};
use serde_json::{Map, Value as Json};
use surmise_event::{Text, Timestamp, Value};

use crate::fields::{Field, Fields, Target, name_bit};
use crate::json::{Output, ValueVisitor};

/// A field's name in a writer's schema, prepared so that a field that no column reads is passed over at once.
pub struct FieldName {
    text: Text,
    bit: u128,
}

impl FieldName {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), bit: name_bit(text) }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// Where one value goes. A method returns `None` if the reader gave up within the value, or if the whole record is
/// given as anything but an object.
pub struct Sink<'s, 'r>(Destination<'s, 'r>);

enum Destination<'s, 'r> {
    Nowhere,
    /// The value is the whole record.
    Root(&'s Fields, &'s mut Output<'r>),
    Field(&'s Field, &'s mut Output<'r>),
    /// The value is part of one that is needed whole.
    Tree(&'s mut Json),
}

impl<'s, 'r> Sink<'s, 'r> {
    /// The sink of a value that is only checked.
    pub const NOWHERE: Self = Self(Destination::Nowhere);

    pub(crate) fn root(fields: &'s Fields, output: &'s mut Output<'r>) -> Self {
        Self(Destination::Root(fields, output))
    }

    #[inline(always)]
    pub fn is_needed(&self) -> bool {
        !matches!(self.0, Destination::Nowhere)
    }

    /// Takes `()` for null, a boolean, an integer, a finite `f64`, a text, or a JSON tree.
    #[inline(always)]
    pub fn put<'v>(self, value: impl IntoDeserializer<'v, serde_json::Error> + Into<Json>) -> Option<()> {
        match self.0 {
            Destination::Nowhere => {}
            Destination::Root(..) => return None,
            Destination::Field(field, output) => {
                ValueVisitor { field, output }.deserialize(value.into_deserializer()).ok()?
            }
            Destination::Tree(tree) => *tree = value.into(),
        }
        Some(())
    }

    /// As `put`, for a value that is costly to make. `make` is called only if the value is needed.
    #[inline]
    pub fn put_with<T: Into<Json>>(self, make: impl FnOnce() -> T) -> Option<()> {
        if self.is_needed() { self.put(make().into()) } else { Some(()) }
    }

    /// Takes a time, which JSON would have as the RFC 3339 `text`. A TIMESTAMP column is spared that text.
    #[inline]
    pub fn put_time(self, time: Timestamp, text: impl Display) -> Option<()> {
        match self.0 {
            Destination::Field(field @ Field { target: Target::Time(_) | Target::Epoch(..), .. }, output) => {
                ValueVisitor { field, output }.fill(time, |_| Ok(Value::Timestamp(time)));
                Some(())
            }
            other => Self(other).put_with(|| text.to_string()),
        }
    }

    /// Takes an object whose names are fixed by a schema. `read` gives its fields in the order that its JSON has.
    #[inline]
    pub fn record(self, read: impl FnOnce(&mut FieldSinks<'_, 'r>) -> Option<()>) -> Option<()> {
        let (fields, output) = match self.0 {
            Destination::Nowhere => return read(&mut FieldSinks(Object::Nowhere)),
            Destination::Root(fields, output) => (fields, output),
            Destination::Field(field, output) if !field.has_lenient_column && !field.inner.list.is_empty() => {
                (&field.inner, output)
            }
            other => {
                let mut tree = Map::new();
                read(&mut FieldSinks(Object::Tree(&mut tree)))?;
                return Self(other).put(Json::Object(tree));
            }
        };
        let only_fill_nulls = output.only_fill_nulls;
        read(&mut FieldSinks(Object::Fields { fields, output, only_fill_nulls, expected: 0 }))
    }

    /// Takes an object whose names come with the record. `read` is called for each of the `entries` that is needed.
    pub fn map<T>(
        self,
        entries: BTreeMap<impl AsRef<str>, T>,
        mut read: impl FnMut(T, Sink<'_, 'r>) -> Option<()>,
    ) -> Option<()> {
        self.record(|sinks| {
            entries.into_iter().try_for_each(|(name, entry)| {
                let sink = sinks.named(name.as_ref());
                if sink.is_needed() { read(entry, sink) } else { Some(()) }
            })
        })
    }

    pub fn array(self, read: impl FnOnce(ItemSinks<'_>) -> Option<()>) -> Option<()> {
        if !self.is_needed() {
            return read(ItemSinks(None));
        }
        let mut items = Vec::new();
        read(ItemSinks(Some(&mut items)))?;
        match self.0 {
            Destination::Field(field, output) => {
                ValueVisitor { field, output }.fill_from_array::<serde_json::Error>(&items).ok()
            }
            other => Self(other).put(Json::Array(items)),
        }
    }
}

/// Gives the sink of each field of a record.
pub struct FieldSinks<'s, 'r>(Object<'s, 'r>);

enum Object<'s, 'r> {
    Nowhere,
    Fields {
        fields: &'s Fields,
        output: &'s mut Output<'r>,
        /// What `Output::only_fill_nulls` is for the object itself.
        only_fill_nulls: bool,
        /// The index of the field to try first.
        expected: usize,
    },
    Tree(&'s mut Map<String, Json>),
}

impl<'r> FieldSinks<'_, 'r> {
    #[inline(always)]
    pub fn field(&mut self, name: &FieldName) -> Sink<'_, 'r> {
        match &self.0 {
            Object::Fields { fields, .. } if fields.read_name_bits & name.bit == 0 => Sink::NOWHERE,
            _ => self.named(&name.text),
        }
    }

    #[inline]
    fn named(&mut self, name: &str) -> Sink<'_, 'r> {
        match &mut self.0 {
            Object::Nowhere => Sink::NOWHERE,
            Object::Fields { fields, output, only_fill_nulls, expected } => {
                let Some((index, is_exact)) = fields.find_read(name, *expected) else { return Sink::NOWHERE };
                *expected = index + 1;
                output.only_fill_nulls = *only_fill_nulls || !is_exact;
                Sink(Destination::Field(&fields.list[index], output))
            }
            Object::Tree(tree) => Sink(Destination::Tree(tree.entry(name).or_insert(Json::Null))),
        }
    }
}

/// Gives the sink of each item of an array.
pub struct ItemSinks<'s>(Option<&'s mut Vec<Json>>);

impl ItemSinks<'_> {
    #[inline]
    pub fn item<'r>(&mut self) -> Sink<'_, 'r> {
        let Some(items) = &mut self.0 else { return Sink::NOWHERE };
        let index = items.len();
        items.push(Json::Null);
        Sink(Destination::Tree(&mut items[index]))
    }
}
