//! Estimates how much memory a value takes, in a time that does not grow with its collections.
//!
//! It walks the value as serde would store it, so no type needs code for it. Of each collection it measures a sample.

use std::fmt::Error;

use serde::ser::{self, Serialize, Serializer};

use crate::{Event, Header, Text, Value};

/// The sample of an outermost collection. Those inside it get a quarter as many items at each level.
const MAX_SAMPLE: usize = 64;
/// A sample is spread over its collection, but passing over items takes time too.
const MAX_STEP: usize = 64;
/// A collection's own fields, and what the allocator adds.
const COLLECTION_BYTES: usize = 40;

impl Value {
    /// The memory that the value holds outside itself.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Text(text) if text.is_heap_allocated() => text.len(),
            Self::List(items) => values_bytes(items),
            Self::Object(fields) => size_of_val(&**fields),
            _ => 0,
        }
    }
}

/// The memory of these values and of all that they hold.
#[inline]
pub fn values_bytes(values: &[Value]) -> usize {
    size_of_val(values) + values.iter().map(Value::heap_bytes).sum::<usize>()
}

impl Event {
    /// The event's memory, whoever else shares it.
    pub fn bytes(&self) -> usize {
        2 * size_of::<usize>() + size_of::<Header>() + values_bytes(self.values())
    }
}

/// Estimates the memory of a value, as if it shared none.
pub fn estimate_bytes(value: &impl Serialize) -> usize {
    let mut estimator = Estimator { bytes: 0, sample: MAX_SAMPLE };
    _ = value.serialize(&mut estimator);
    estimator.bytes
}

/// Stands for this much memory in an estimate, and stores as nothing. A collection adds it for the items that a sample
/// would miss, and marks those as [`Excluded`].
pub struct KnownBytes(pub usize);

impl Serialize for KnownBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ser::SerializeTupleStruct::end(serializer.serialize_tuple_struct("KnownBytes", self.0)?)
    }
}

/// Stores as its value. If the flag is set, an estimate leaves the value out.
pub struct Excluded<'a, T>(pub &'a T, pub bool);

impl<T: Serialize> Serialize for Excluded<'_, T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.1 { serializer.serialize_newtype_struct("Excluded", self.0) } else { self.0.serialize(serializer) }
    }
}

struct Estimator {
    bytes: usize,
    sample: usize,
}

impl Estimator {
    fn add(&mut self, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes;
        Ok(())
    }

    /// Adds a collection of `len` items, of which about `spare_percent` more are allocated.
    fn add_sample(&mut self, items: impl Iterator<Item: Serialize>, spare_percent: usize) -> Result<(), Error> {
        let len = items.size_hint().0;
        let mut inner = Self { bytes: 0, sample: (self.sample / 4).max(1) };
        // A short collection may be a record's values, which differ too much to stand for one another.
        let (size, step) = if len <= 32 { (32, 1) } else { (self.sample, (len / self.sample).clamp(1, MAX_STEP)) };
        let count = items.step_by(step).take(size).map(|item| item.serialize(&mut inner)).count();
        self.add(COLLECTION_BYTES + inner.bytes * len.max(count) / count.max(1) * (100 + spare_percent) / 100)
    }

    fn add_variant(&mut self, name: &str) {
        // A `Value` has room for a number or a short text. Its content adds the last word.
        self.bytes += if name == "Value" { size_of::<Value>() - 8 } else { 8 };
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method(self, _: $kind) -> Result<(), Error> {
            self.add(size_of::<$kind>())
        }
    )*};
}

macro_rules! openers {
    ($($method:ident($($kind:ty),*)),*) => {$(
        fn $method(self, $(_: $kind),*) -> Result<Self, Error> {
            Ok(self)
        }
    )*};
}

impl Serializer for &mut Estimator {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars!(serialize_bool: bool, serialize_char: char, serialize_f32: f32, serialize_f64: f64);
    scalars!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    scalars!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);
    openers!(serialize_seq(Option<usize>), serialize_map(Option<usize>), serialize_tuple(usize));
    openers!(serialize_struct(&'static str, usize));
    openers!(serialize_tuple_variant(&'static str, u32, &'static str, usize));
    openers!(serialize_struct_variant(&'static str, u32, &'static str, usize));

    fn serialize_tuple_struct(self, name: &'static str, len: usize) -> Result<Self, Error> {
        self.bytes += if name == "KnownBytes" { len } else { 0 };
        Ok(self)
    }

    fn serialize_str(self, text: &str) -> Result<(), Error> {
        self.add(8 + if text.len() > size_of::<Text>() { text.len() } else { 0 })
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<(), Error> {
        self.add(bytes.len())
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.add(16)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        self.bytes += 8;
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Error> {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<(), Error> {
        Ok(())
    }

    fn serialize_unit_variant(self, name: &'static str, _: u32, _: &'static str) -> Result<(), Error> {
        self.add_variant(name);
        self.add(8)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result<(), Error> {
        if name == "Excluded" { Ok(()) } else { value.serialize(self) }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        self.add_variant(name);
        value.serialize(self)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<(), Error> {
        self.add_sample(items.into_iter(), 10)
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(self, entries: I) -> Result<(), Error> {
        self.add_sample(entries.into_iter(), 30)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! compounds {
    ($($name:ident: $($method:ident($($key:ty)?))+;)*) => {$(
        impl ser::$name for &mut Estimator {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $key,)? value: &T) -> Result<(), Error> {
                value.serialize(&mut **self)
            })+

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(&'static str);
    SerializeStructVariant: serialize_field(&'static str);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn an_estimate_follows_the_number_and_the_length_of_texts() {
        for (count, length) in [(1, 100_000), (1_000, 1_000), (50_000, 100)] {
            let text = || vec![Value::Int(1), Value::Text("x".repeat(length).into())];
            let map = BTreeMap::from_iter((0..count).map(|key| (key, text())));
            let exact = count * (size_of::<(usize, Vec<Value>)>() + values_bytes(&text()));
            assert!((exact..2 * exact).contains(&estimate_bytes(&map)), "{count} of {length}");
        }
    }
}
