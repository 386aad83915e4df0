//! The general JSON reader, built on `serde_json`. It reads any object straight into an event's values, or says what is
//! wrong with it. Fields that no column reads are skipped.

use std::fmt;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use surmise_event::{Column, EVERY_ITEM, Schema, Text, Type, Value, same_name};

use crate::bad_values::ValueErrors;
use crate::convert::{self, Cause};
use crate::decoder::{DecodeError, shortened};
use crate::fields::{Field, Fields};
use crate::lenient;

/// Reads the object in `text` into `values`, which has one value for each column of `schema`. The values that do not
/// fit their columns are added to `errors`. It fails only if the text is not a JSON object.
pub(crate) fn read(
    text: &str,
    schema: &Schema,
    fields: &Fields,
    values: &mut [Value],
    errors: &mut ValueErrors,
) -> Result<(), DecodeError> {
    let mut parse = |isolates_values| {
        let mut output = Output { isolates_values, ..Output::new(schema, values, errors) };
        let mut parser = serde_json::Deserializer::from_str(text);
        parser.deserialize_map(ObjectVisitor { fields, output: &mut output }).and_then(|()| parser.end())
    };
    parse(false).or_else(|_| parse(true)).map_err(|error| DecodeError::Json(describe(&error, text)))
}

/// Rewords the parser's error for the user.
fn describe(error: &serde_json::Error, text: &str) -> String {
    // The parser counts lines within the record, which would contradict the line that the caller reports.
    let cause = error.to_string().replace(" at line 1 column ", " at column ");
    match text.trim_start().as_bytes() {
        [b'[', ..] => "it starts an array, but each object must be a record of its own".to_owned(),
        [b'{', ..] if error.is_eof() => format!("{cause}; it is cut short, or spread over several lines"),
        // The parser's error may quote a string of any length.
        _ => shortened(&cause, 300),
    }
}

/// The values that are being filled, shared by the visitors of one record.
pub(crate) struct Output<'a> {
    columns: &'a [Column],
    values: &'a mut [Value],
    errors: &'a mut ValueErrors,
    /// Set while reading a key that matches only if case is ignored. Given both `price` and `Price`, in either order,
    /// the column `price` takes the value of `price` unless that is null.
    pub(crate) only_fill_nulls: bool,
    /// Whether each value is skipped first and then parsed by itself, which is slower. Some values, such as `1e999`,
    /// can be skipped but not parsed. They must spoil only their columns, or the record would be malformed just because
    /// some statement reads them.
    isolates_values: bool,
}

impl<'a> Output<'a> {
    pub(crate) fn new(schema: &'a Schema, values: &'a mut [Value], errors: &'a mut ValueErrors) -> Self {
        Self { columns: &schema.columns, values, errors, only_fill_nulls: false, isolates_values: false }
    }

    /// Runs `read` on a value that has been parsed already, and whose parts therefore need no isolating.
    fn read_parsed<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let isolates_values = std::mem::take(&mut self.isolates_values);
        let result = read(self);
        self.isolates_values = isolates_values;
        result
    }
}

/// Reads one object, at the top of the record or nested in it.
struct ObjectVisitor<'a, 'r> {
    fields: &'a Fields,
    output: &'a mut Output<'r>,
}

impl<'de> Visitor<'de> for ObjectVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut expected = 0;
        let outer_only_fill_nulls = self.output.only_fill_nulls;
        while let Some(found) = map.next_key_seed(KeyVisitor { fields: self.fields, expected })? {
            let Some((index, exact)) = found else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            expected = index + 1;
            self.output.only_fill_nulls = outer_only_fill_nulls || !exact;
            let visitor = ValueVisitor { field: &self.fields.list[index], output: self.output };
            if visitor.output.isolates_values {
                visitor.read_isolated(map.next_value()?);
            } else {
                map.next_value_seed(visitor)?;
            }
        }
        Ok(())
    }
}

/// Reads a key. It gives the index of the key's field and whether the letter case matches, or `None` if no column reads
/// that field.
struct KeyVisitor<'a> {
    fields: &'a Fields,
    /// The index of the field to try first.
    expected: usize,
}

impl<'de> DeserializeSeed<'de> for KeyVisitor<'_> {
    type Value = Option<(usize, bool)>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyVisitor<'_> {
    type Value = Option<(usize, bool)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    #[inline]
    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.fields.find_read(key, self.expected))
    }
}

/// Reads one field's value into every column that takes it.
pub(crate) struct ValueVisitor<'a, 'r> {
    pub(crate) field: &'a Field,
    pub(crate) output: &'a mut Output<'r>,
}

impl ValueVisitor<'_, '_> {
    /// Sets each of the field's columns to the result of `convert`. `found` describes the value in an error.
    #[inline]
    pub(crate) fn fill(&mut self, found: impl fmt::Debug, convert: impl Fn(&Column) -> Result<Value, Cause>) {
        for &index in &self.field.columns {
            if self.output.only_fill_nulls && !self.output.values[index].is_null() {
                continue;
            }
            let column = &self.output.columns[index];
            match convert(column) {
                Ok(value) => self.output.values[index] = value,
                Err(cause) => self.output.errors.push((index, DecodeError::invalid_value(column, &found, cause))),
            }
        }
    }

    /// Parses a value that has been skipped. If that fails, every column that reads it or within it is bad.
    fn read_isolated(self, value: &RawValue) {
        let Self { field, output } = self;
        let mut parser = serde_json::Deserializer::from_str(value.get());
        let Err(error) = ValueVisitor { field, output }.deserialize(&mut parser) else { return };
        let mut spoiled = Vec::new();
        field.collect_columns(&mut spoiled);
        let message = error.to_string();
        let cause = format!("cannot be read: {}", message.split(" at line ").next().unwrap_or_default());
        let found = shortened(value.get(), 100);
        for index in spoiled {
            let error = DecodeError::invalid_value(&output.columns[index], &format_args!("{found}"), cause.clone());
            output.errors.push((index, error));
        }
    }

    /// Fills the columns that take the whole array, those that take from every item, and those that take one item.
    pub(crate) fn fill_from_array<E: de::Error>(&mut self, items: &[serde_json::Value]) -> Result<(), E> {
        self.fill(format_args!("an array"), |column| match column.kind {
            Type::List => Ok(convert::list(items)),
            _ if column.is_lenient => Ok(lenient::from_array(column, items)),
            kind => Err(format!("is not a {kind}; declare a LIST, or take one item, as in FROM {}[0]", column.name)),
        });
        lenient::fill_within(self.field, &Vec::from_iter(items), self.output.columns, self.output.values);
        for (column, item_path) in &self.field.array_columns {
            let mut found = Vec::new();
            for item in items {
                gather(item, item_path, &mut found);
            }
            self.output.values[*column] = convert::list(found);
        }
        for field in &self.field.inner.list {
            if let Some(item) = field.name.parse().ok().and_then(|index: usize| items.get(index)) {
                self.output
                    .read_parsed(|output| ValueVisitor { field, output }.deserialize(item))
                    .map_err(E::custom)?;
            }
        }
        Ok(())
    }
}

/// The field of an object with exactly this name, or else with this name in any letter case.
pub(crate) fn member<'a>(
    object: &'a serde_json::Map<String, serde_json::Value>,
    name: &str,
) -> Option<&'a serde_json::Value> {
    object.get(name).or_else(|| Some(object.iter().find(|(key, _)| same_name(key, name))?.1))
}

/// Adds to `found` every value that `path` leads to from `value`.
pub(crate) fn gather<'a>(value: &'a serde_json::Value, path: &[Text], found: &mut Vec<&'a serde_json::Value>) {
    let Some((step, rest)) = path.split_first() else { return found.push(value) };
    let next = match value {
        serde_json::Value::Array(items) if step == EVERY_ITEM => {
            for item in items {
                gather(item, rest, found);
            }
            return;
        }
        serde_json::Value::Array(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
        serde_json::Value::Object(fields) => member(fields, step),
        _ => None,
    };
    if let Some(next) = next {
        gather(next, rest, found);
    }
}

impl<'de> DeserializeSeed<'de> for ValueVisitor<'_, '_> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(mut self, truth: bool) -> Result<(), E> {
        self.fill(truth, |column| convert::from_bool(column, truth));
        Ok(())
    }

    #[inline]
    fn visit_i64<E: de::Error>(mut self, number: i64) -> Result<(), E> {
        self.fill(number, |column| convert::from_int(column, number));
        Ok(())
    }

    #[inline]
    fn visit_u64<E: de::Error>(mut self, number: u64) -> Result<(), E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => {
                self.fill(number, |column| convert::from_text(column, &number.to_string()));
                Ok(())
            }
        }
    }

    #[inline]
    fn visit_f64<E: de::Error>(mut self, number: f64) -> Result<(), E> {
        self.fill(number, |column| convert::from_float(column, number));
        Ok(())
    }

    #[inline]
    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        self.fill(text, |column| convert::from_text(column, text));
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<(), A::Error> {
        let cause =
            |column: &Column| format!("is not a {}; reach into it, as in FROM {}.name", column.kind, column.name);
        if self.field.has_lenient_column {
            let object = serde_json::Value::deserialize(MapAccessDeserializer::new(map))?;
            self.fill(format_args!("an object"), |column| lenient::settle(column, &object, cause(column)));
            let fields = &self.field.inner;
            let read = self.output.read_parsed(|output| object.deserialize_map(ObjectVisitor { fields, output }));
            return read.map_err(de::Error::custom);
        }
        if self.field.inner.list.is_empty() {
            self.fill(format_args!("an object"), |column| Err(cause(column)));
        }
        ObjectVisitor { fields: &self.field.inner, output: self.output }.visit_map(map)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, items: A) -> Result<(), A::Error> {
        self.fill_from_array(&Vec::deserialize(SeqAccessDeserializer::new(items))?)
    }
}
