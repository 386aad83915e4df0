//! Reads any JSON object straight into a row of values, or says why not. Fields that no column names are skipped.

use std::fmt;

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use surmise_event::{Column, EVERY_ITEM, Schema, Text, Type, Value, same_name};

use crate::convert::{self, Misfit};
use crate::decoder::{DecodeError, shortened};
use crate::fields::{Field, Fields};

pub(crate) fn read(text: &str, schema: &Schema, fields: &Fields, values: &mut [Value]) -> Result<(), DecodeError> {
    let mut row = Row { columns: &schema.columns, values, misfit: None, only_gaps: false };
    let mut parser = serde_json::Deserializer::from_str(text);
    let parsed = parser.deserialize_map(Object { fields, row: &mut row }).and_then(|()| parser.end());
    match row.misfit {
        Some(misfit) => Err(misfit),
        None => parsed.map_err(|error| DecodeError::Json(cause(&error, text))),
    }
}

fn cause(error: &serde_json::Error, text: &str) -> String {
    // The parser counts lines within the record, which would contradict the line that the caller reports.
    let cause = error.to_string().replace(" at line 1 column ", " at column ");
    match text.trim_start().as_bytes() {
        [b'[', ..] => "it starts an array, but each object must be a record of its own".to_owned(),
        [b'{', ..] if error.is_eof() => format!("{cause}; it is cut short, or spread over several lines"),
        // The parser quotes a text whole.
        _ => shortened(&cause, 300),
    }
}

struct Row<'a> {
    columns: &'a [Column],
    values: &'a mut [Value],
    misfit: Option<DecodeError>,
    /// Set under a name that matches only in another letter case, which must not displace the exact one.
    only_gaps: bool,
}

struct Object<'a, 'r> {
    fields: &'a Fields,
    row: &'a mut Row<'r>,
}

impl<'de> Visitor<'de> for Object<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (mut expected, outer_only_gaps) = (0, self.row.only_gaps);
        while let Some(found) = map.next_key_seed(Name { fields: self.fields, expected })? {
            match found {
                Some((index, exact)) => {
                    expected = index + 1;
                    self.row.only_gaps = outer_only_gaps || !exact;
                    map.next_value_seed(Content { field: &self.fields.list[index], row: self.row })?;
                }
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Finds a key's field, and whether it is spelt exactly. Keys mostly come in the order of the columns.
struct Name<'a> {
    fields: &'a Fields,
    expected: usize,
}

impl<'de> DeserializeSeed<'de> for Name<'_> {
    type Value = Option<(usize, bool)>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = Option<(usize, bool)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    #[inline]
    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        if self.fields.list.get(self.expected).is_some_and(|field| field.name == key) {
            return Ok(Some((self.expected, true)));
        }
        Ok(self.fields.find(key))
    }
}

struct Content<'a, 'r> {
    field: &'a Field,
    row: &'a mut Row<'r>,
}

impl Content<'_, '_> {
    #[inline]
    fn fill<E: de::Error>(
        &mut self,
        found: impl fmt::Debug,
        convert: impl Fn(&Column) -> Result<Value, Misfit>,
    ) -> Result<(), E> {
        for &index in &self.field.columns {
            if self.row.only_gaps && !self.row.values[index].is_null() {
                continue;
            }
            match convert(&self.row.columns[index]) {
                Ok(value) => self.row.values[index] = value,
                Err(cause) => {
                    self.row.misfit = Some(DecodeError::misfit(&self.row.columns[index], &found, cause));
                    return Err(E::custom("a field does not fit its column"));
                }
            }
        }
        Ok(())
    }

    fn take_array<E: de::Error>(&mut self, items: &[serde_json::Value]) -> Result<(), E> {
        self.fill(format_args!("an array"), |column| match column.kind {
            Type::List => Ok(convert::list(items)),
            kind => Err(format!("is not a {kind}; declare a LIST, or take one item, as in FROM {}[0]", column.name)),
        })?;
        for (column, way) in &self.field.gatherers {
            let mut found = Vec::new();
            items.iter().for_each(|item| gather(item, way, &mut found));
            self.row.values[*column] = convert::list(found);
        }
        for field in &self.field.inner.list {
            if let Some(item) = field.name.parse().ok().and_then(|place: usize| items.get(place)) {
                Content { field, row: self.row }.deserialize(item).map_err(E::custom)?;
            }
        }
        Ok(())
    }
}

/// Adds all that lies at the end of a path.
pub(crate) fn gather<'a>(value: &'a serde_json::Value, path: &[Text], found: &mut Vec<&'a serde_json::Value>) {
    let Some((step, rest)) = path.split_first() else { return found.push(value) };
    let next = match value {
        serde_json::Value::Array(items) if step == EVERY_ITEM => {
            return items.iter().for_each(|item| gather(item, rest, found));
        }
        serde_json::Value::Array(items) => step.parse().ok().and_then(|place: usize| items.get(place)),
        serde_json::Value::Object(fields) => {
            fields.get(step.as_str()).or_else(|| Some(fields.iter().find(|(name, _)| same_name(name, step))?.1))
        }
        _ => None,
    };
    next.into_iter().for_each(|next| gather(next, rest, found));
}

impl<'de> DeserializeSeed<'de> for Content<'_, '_> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Content<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(mut self, truth: bool) -> Result<(), E> {
        self.fill(truth, |column| convert::from_bool(column, truth))
    }

    #[inline]
    fn visit_i64<E: de::Error>(mut self, number: i64) -> Result<(), E> {
        self.fill(number, |column| convert::from_int(column, number))
    }

    #[inline]
    fn visit_u64<E: de::Error>(mut self, number: u64) -> Result<(), E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => self.fill(number, |column| convert::from_text(column, &number.to_string())),
        }
    }

    #[inline]
    fn visit_f64<E: de::Error>(mut self, number: f64) -> Result<(), E> {
        self.fill(number, |column| convert::from_float(column, number))
    }

    #[inline]
    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        self.fill(text, |column| convert::from_text(column, text))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<(), A::Error> {
        if self.field.inner.list.is_empty() {
            self.fill(format_args!("an object"), |column| {
                Err(format!("is not a {}; reach into it, as in FROM {}.name", column.kind, column.name))
            })?;
        }
        Object { fields: &self.field.inner, row: self.row }.visit_map(map)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, items: A) -> Result<(), A::Error> {
        self.take_array(&Vec::deserialize(SeqAccessDeserializer::new(items))?)
    }
}
