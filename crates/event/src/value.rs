//! The value of one column of an event, with its comparison, hash and literal form.
//! Invariant: a `Float` is finite, so equality and order are total. `1` and `1.0` are the same value.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Compiled, Duration, Timestamp, inet};

/// A string that needs no allocation for up to 24 bytes.
pub type Text = compact_str::CompactString;

/// A value of any CEPSL type. Stored data depends on the order of the variants.
#[derive(Debug, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(#[serde(deserialize_with = "copy_text")] Text),
    Timestamp(Timestamp),
    Duration(Duration),
    List(Arc<[Value]>),
    /// Named numbers, such as a model's distribution.
    Object(Arc<[(Text, f64)]>),
    Inet(IpNet),
    /// Only a statement's constants hold one. It is never stored, which serde allows only of the last variant.
    #[serde(skip)]
    Compiled(Arc<Compiled>),
}

/// Reads a text without borrowing from the input, so that a reader of a large snapshot can free what it has read.
fn copy_text<'a, D: serde::Deserializer<'a>>(deserializer: D) -> Result<Text, D::Error> {
    struct Copier;

    impl serde::de::Visitor<'_> for Copier {
        type Value = Text;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a text")
        }

        fn visit_str<E>(self, text: &str) -> Result<Text, E> {
            Ok(text.into())
        }
    }

    deserializer.deserialize_string(Copier)
}

/// Written by hand, because the derived `clone` is too large to be inlined.
impl Clone for Value {
    #[inline(always)]
    fn clone(&self) -> Self {
        match self {
            Value::Null => Value::Null,
            Value::Bool(truth) => Value::Bool(*truth),
            Value::Int(number) => Value::Int(*number),
            Value::Float(number) => Value::Float(*number),
            Value::Text(text) => Value::Text(text.clone()),
            Value::Timestamp(time) => Value::Timestamp(*time),
            Value::Duration(length) => Value::Duration(*length),
            Value::List(items) => Value::List(items.clone()),
            Value::Object(fields) => Value::Object(fields.clone()),
            Value::Inet(inet) => Value::Inet(*inet),
            Value::Compiled(compiled) => Value::Compiled(compiled.clone()),
        }
    }

    #[inline(always)]
    fn clone_from(&mut self, source: &Self) {
        match (self, source) {
            (Value::Int(old), Value::Int(new)) => *old = *new,
            (Value::Float(old), Value::Float(new)) => *old = *new,
            (Value::Text(old), Value::Text(new)) => old.clone_from(new),
            (Value::Timestamp(old), Value::Timestamp(new)) => *old = *new,
            (old, new) => old.set(|| new.clone()),
        }
    }
}

const TWO_TO_THE_63: f64 = -(i64::MIN as f64);

impl Value {
    /// A `Float`, or null if `number` is infinite or NaN.
    #[inline]
    pub fn float(number: f64) -> Self {
        if number.is_finite() { Value::Float(number) } else { Value::Null }
    }

    /// The integer that equals `number`, if one does.
    #[inline]
    pub fn exact_int(number: f64) -> Option<i64> {
        let whole = number as i64;
        (whole as f64 == number && number < TWO_TO_THE_63).then_some(whole)
    }

    /// Parses the words that PostgreSQL accepts for a boolean.
    pub fn parse_bool(text: &str) -> Option<Self> {
        let is_among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        let truth = is_among(["true", "t", "yes", "y", "on", "1"]);
        (truth || is_among(["false", "f", "no", "n", "off", "0"])).then_some(Value::Bool(truth))
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Assigns the result of `make` in place. A plain `=` builds the value on the stack and copies it, which stalls the
    /// processor.
    #[inline(always)]
    pub fn set(&mut self, make: impl FnOnce() -> Value) {
        if matches!(self, Value::Text(_) | Value::List(_) | Value::Object(_) | Value::Compiled(_)) {
            *self = Value::Null;
        }
        // The old value owns no memory by now, so it need not be dropped.
        std::mem::forget(std::mem::replace(self, make()));
    }

    /// A number as a float, or a timestamp or duration as its microseconds. `None` for any other type. Rounding keeps
    /// the order of values, but may make neighbours equal.
    #[inline(always)]
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Value::Float(number) => Some(*number),
            Value::Int(number) => Some(*number as f64),
            _ => self.micros_as_f64(),
        }
    }

    #[inline(never)]
    fn micros_as_f64(&self) -> Option<f64> {
        match self {
            Value::Timestamp(time) => Some(time.micros() as f64),
            Value::Duration(length) => Some(length.micros() as f64),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_inet(&self) -> Option<IpNet> {
        match self {
            Value::Inet(inet) => Some(*inet),
            _ => None,
        }
    }

    /// Compares as SQL does. `None` if either side is null, or if the types have no common order.
    #[inline]
    pub fn compare(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
            (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
            _ => self.compare_slow(other),
        }
    }

    /// The cases of `compare` that are not worth inlining.
    fn compare_slow(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
            (Value::Int(a), Value::Float(b)) => Some(compare_int_to_float(*a, *b)),
            (Value::Float(a), Value::Int(b)) => Some(compare_int_to_float(*b, *a).reverse()),
            (Value::Timestamp(a), Value::Timestamp(b)) => Some(a.cmp(b)),
            (Value::Duration(a), Value::Duration(b)) => Some(a.cmp(b)),
            (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
            (Value::Inet(a), Value::Inet(b)) => Some(inet::compare(a, b)),
            _ => None,
        }
    }
}

/// Compares exactly. Converting the integer to a float would make 2^53 + 1 equal 2^53.
fn compare_int_to_float(whole: i64, number: f64) -> Ordering {
    match (whole as f64).partial_cmp(&number) {
        Some(Ordering::Equal) | None => Value::exact_int(number).map_or(Ordering::Less, |other| whole.cmp(&other)),
        Some(order) => order,
    }
}

/// Equality as keys and `EMIT CHANGES` need it: unlike in SQL, null equals null.
impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Value::Text(a), Value::Text(b)) => a == b,
            (Value::Null, Value::Null) => true,
            (Value::List(a), Value::List(b)) => a == b,
            (Value::Object(a), Value::Object(b)) => a == b,
            (Value::Compiled(a), Value::Compiled(b)) => a.source() == b.source(),
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}

impl Eq for Value {}

/// Equal values hash alike, so a whole float hashes as its integer. Use `StableHasher` for a hash that is stored.
impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Null => state.write_u8(0),
            Value::Bool(truth) => state.write_u8(1 + u8::from(*truth)),
            Value::Int(number) => state.write_i64(*number),
            Value::Float(number) => state.write_i64(Value::exact_int(*number).unwrap_or(number.to_bits() as i64)),
            Value::Text(text) => text.as_str().hash(state),
            Value::Timestamp(time) => state.write_i64(time.micros()),
            Value::Duration(length) => state.write_i64(length.micros()),
            Value::Compiled(compiled) => compiled.source().hash(state),
            Value::List(items) => items.hash(state),
            Value::Inet(inet) => inet.hash(state),
            Value::Object(fields) => {
                for (_, number) in fields.iter() {
                    Value::Float(*number).hash(state);
                }
            }
        }
    }
}

/// Writes the value as a CEPSL literal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => f.write_str("NULL"),
            Value::Bool(truth) => f.write_str(if *truth { "TRUE" } else { "FALSE" }),
            Value::Int(number) => write!(f, "{number}"),
            Value::Float(number) => write!(f, "{number:?}"),
            Value::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
            Value::Compiled(compiled) => Value::Text(compiled.source().clone()).fmt(f),
            Value::Timestamp(time) => write!(f, "TIMESTAMP '{time}'"),
            Value::Duration(length) => write!(f, "{length}"),
            Value::Inet(value) => write!(f, "INET '{}'", inet::display(*value)),
            Value::List(items) => write!(f, "({})", items.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")),
            Value::Object(fields) => {
                let fields: Vec<_> = fields.iter().map(|(name, number)| format!("{name} = {number:?}")).collect();
                write!(f, "({})", fields.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_and_floats_compare_exactly() {
        let edge = 1_i64 << 53;
        assert_eq!(Value::Int(edge + 1).compare(&Value::Float(edge as f64)), Some(Ordering::Greater));
        assert_eq!(Value::Int(i64::MAX).compare(&Value::Float(TWO_TO_THE_63)), Some(Ordering::Less));
        assert_eq!(Value::Int(0), Value::Float(-0.0));
    }

    #[test]
    fn a_value_is_three_words() {
        assert_eq!(size_of::<Value>(), 24);
    }
}
