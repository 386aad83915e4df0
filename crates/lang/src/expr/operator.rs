//! Comparison, arithmetic and casts: the types that each accepts, and how each is evaluated.

use std::cmp::Ordering;

use surmise_event::{Duration, Timestamp, Type, Unit, Value, inet, parse_prefixed_int};

/// A comparison operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// Compares two values. The result is `None` if either is null, or if they are not comparable.
    #[inline]
    pub fn apply(self, left: &Value, right: &Value) -> Option<bool> {
        if let (Self::Equal, Value::Text(left), Value::Text(right)) = (self, left, right) {
            return Some(left == right);
        }
        let order: Ordering = left.compare(right)?;
        Some(match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        })
    }

    /// The comparison that says the same with its sides swapped.
    #[must_use]
    pub(crate) fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            symmetric => symmetric,
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Greater => ">",
            Self::AtLeast => ">=",
        }
    }
}

/// An arithmetic operator, on numbers, timestamps and durations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    /// The type of the result, or `None` if the operator does not apply to these types.
    pub(crate) fn result_type(self, left: Type, right: Type) -> Option<Type> {
        use Type::{Duration, Float, Int, Null, Timestamp};
        match (left, self, right) {
            (Null, _, other) | (other, _, Null) => (other == Null || other.converts_to_f64()).then_some(Null),
            (Int | Float, Self::Divide, Int | Float) | (Duration, Self::Divide, Duration) => Some(Float),
            (Int | Float, _, Int | Float) => left.common(right),
            (Timestamp, Self::Add | Self::Subtract, Duration) | (Duration, Self::Add, Timestamp) => Some(Timestamp),
            (Timestamp, Self::Subtract, Timestamp)
            | (Duration, Self::Add | Self::Subtract | Self::Remainder, Duration)
            | (Duration, Self::Multiply | Self::Divide, Int | Float)
            | (Int | Float, Self::Multiply, Duration) => Some(Duration),
            _ => None,
        }
    }

    /// Computes the result, which is null on overflow, on division by zero, or if an operand is null.
    #[inline]
    pub fn apply(self, left: &Value, right: &Value) -> Value {
        match (left, right) {
            (Value::Float(a), Value::Float(b)) => Value::float(self.on_floats(*a, *b)),
            (Value::Int(a), Value::Int(b)) if self != Self::Divide => {
                self.on_ints(*a, *b).map_or(Value::Null, Value::Int)
            }
            _ => self.on_others(left, right).unwrap_or_default(),
        }
    }

    /// The cases off the hot path: times, durations, mixed numbers, and the division of integers.
    fn on_others(self, left: &Value, right: &Value) -> Option<Value> {
        let inexact = self.on_floats(left.as_f64()?, right.as_f64()?);
        let duration = |micros: Option<i64>| micros.map(Duration::from_micros).map(Value::Duration);
        match (left, right) {
            (Value::Timestamp(time), Value::Duration(offset)) | (Value::Duration(offset), Value::Timestamp(time)) => {
                Timestamp::from_micros(self.on_ints(time.micros(), offset.micros())?).map(Value::Timestamp)
            }
            (Value::Timestamp(a), Value::Timestamp(b)) => duration(self.on_ints(a.micros(), b.micros())),
            (Value::Duration(_), Value::Duration(_)) if self == Self::Divide => Some(Value::float(inexact)),
            (Value::Duration(a), Value::Duration(b)) => duration(self.on_ints(a.micros(), b.micros())),
            (Value::Duration(_), _) | (_, Value::Duration(_)) => {
                Duration::from_fractional_micros(inexact).map(Value::Duration)
            }
            _ => Some(Value::float(inexact)),
        }
    }

    #[inline]
    fn on_ints(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            Self::Remainder => (b != 0).then(|| a.wrapping_rem(b)),
        }
    }

    #[inline]
    fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        }
    }

    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }
}

impl super::Expr {
    pub(crate) fn can_cast(from: Type, to: Type) -> bool {
        match (from, to) {
            (Type::List | Type::Object, _) => false,
            (Type::Null | Type::Text, _) | (_, Type::Text) | (Type::Bool, Type::Int) | (Type::Int, Type::Bool) => true,
            _ => from == to || (from.is_number() && to.converts_to_f64()) || (to.is_number() && from.converts_to_f64()),
        }
    }
}

/// Evaluates a `CAST`, which is null if it fails. Timestamps and durations convert to and from numbers as seconds.
pub(crate) fn cast(value: Value, kind: Type) -> Value {
    let converted = match (value, kind) {
        (Value::Null, _) => None,
        (value, Type::Text) => Some(Value::Text(super::text::to_text(&value))),
        (Value::Text(text), _) => parse(text.trim(), kind),
        (Value::Bool(truth), Type::Int) => Some(Value::Int(truth.into())),
        (Value::Int(number), Type::Bool) => Some(Value::Bool(number != 0)),
        (Value::Int(number), Type::Float) => Some(Value::Float(number as f64)),
        (Value::Float(number), Type::Int) => Value::exact_int(number.round_ties_even()).map(Value::Int),
        (number @ (Value::Int(_) | Value::Float(_)), Type::Timestamp | Type::Duration) => {
            let micros = number.as_f64().and_then(|seconds| Unit::Seconds.float_to_micros(seconds));
            match kind {
                Type::Timestamp => micros.and_then(Timestamp::from_micros).map(Value::Timestamp),
                _ => micros.map(Duration::from_micros).map(Value::Duration),
            }
        }
        (time @ (Value::Timestamp(_) | Value::Duration(_)), Type::Int | Type::Float) => {
            time.as_f64().map(|micros| cast(Value::Float(micros / 1e6), kind))
        }
        (same, _) => Some(same),
    };
    converted.unwrap_or_default()
}

fn parse(text: &str, kind: Type) -> Option<Value> {
    match kind {
        Type::Bool => Value::parse_bool(text),
        Type::Int => text.parse().ok().or_else(|| parse_prefixed_int(text)).map(Value::Int),
        Type::Float => text.parse().ok().map(Value::float),
        Type::Timestamp => Timestamp::parse(text).map(Value::Timestamp),
        Type::Duration => Duration::parse(text).map(Value::Duration),
        Type::Inet => inet::parse(text).map(Value::Inet),
        Type::Null | Type::Text | Type::List | Type::Object => None,
    }
}
