//! The table of scalar functions: the name, signature and implementation of each.
//! `bits`, `bytes` and `inet` have the entries of their own families.
//! The checker looks a [`Function`] up by name and checks its [`FunctionSignature`], and evaluation calls `apply`.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use surmise_event::{Duration, Text, Type, Value, fold_case, same_name};

use super::{Arithmetic, Expr, Scope, bits, bytes, inet, like, text, time};

/// The types of a function's arguments and of its result.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FunctionSignature {
    /// Takes these types, of which the last `optional` may be left out. An INT serves as a FLOAT.
    Fixed { takes: &'static [Type], optional: usize, gives: Type },
    /// Takes a number, or also a duration if `durations`, and returns the same type. If `places`, a count of decimal
    /// places may follow.
    Numeric { durations: bool, places: bool },
    /// Takes from `min` to `max` values of one type. The result has the type `gives`, or else that of the values.
    SameTypes { min: usize, max: usize, gives: Option<Type> },
    /// Takes from `min` to `max` values of any types.
    AnyTypes { min: usize, max: usize, gives: Type },
    /// Takes one of the words in `parts`, and a timestamp.
    PartOfTime { parts: &'static [&'static str], gives: Type },
    /// Takes a text, and a literal that is one of `names`. `what` says what they name. The result is a text.
    Conversion { what: &'static str, names: fn() -> Vec<&'static str> },
    /// Takes a list, and a value to look for in it.
    ListSearch,
    /// The same as the `%` operator.
    Remainder,
}

/// How a function is computed. A result of `None` is null.
#[derive(Clone, Copy, Debug)]
pub(super) enum Implementation {
    /// A function of one float.
    Float(fn(f64) -> f64),
    /// Takes up to three values, and is not called if any is null. An argument that was left out is passed as null.
    Strict(fn([&Value; 3]) -> Option<Value>),
    /// Evaluates its own operands, and may be given nulls.
    Lazy(fn(&[Expr], &Scope<'_>) -> Option<Value>),
}

/// A function's entry in the table.
#[derive(Debug)]
pub(super) struct FunctionEntry {
    name: &'static str,
    signature: FunctionSignature,
    implementation: Implementation,
}

pub(super) const fn define(
    name: &'static str,
    signature: FunctionSignature,
    implementation: Implementation,
) -> FunctionEntry {
    FunctionEntry { name, signature, implementation }
}

/// A scalar function, or an operator that is evaluated like one. Functions are compared by name.
#[derive(Clone, Copy, Debug)]
pub struct Function(&'static FunctionEntry);

pub(super) const fn fixed(takes: &'static [Type], optional: usize, gives: Type) -> FunctionSignature {
    FunctionSignature::Fixed { takes, optional, gives }
}

const UNBOUNDED: usize = usize::MAX;
const FLOAT_TO_FLOAT: FunctionSignature = fixed(&[Type::Float], 0, Type::Float);
const TWO_FLOATS_TO_FLOAT: FunctionSignature = fixed(&[Type::Float, Type::Float], 0, Type::Float);
const TEXT_TO_TEXT: FunctionSignature = fixed(&[Type::Text], 0, Type::Text);
const TRIMMING: FunctionSignature = fixed(&[Type::Text, Type::Text], 1, Type::Text);
const TEXT_TEST: FunctionSignature = fixed(&[Type::Text, Type::Text], 0, Type::Bool);
const TEXT_END: FunctionSignature = fixed(&[Type::Text, Type::Int], 0, Type::Text);
const SLICING: FunctionSignature = fixed(&[Type::Text, Type::Int, Type::Int], 1, Type::Text);
const TEXT_TO_INT: FunctionSignature = fixed(&[Type::Text], 0, Type::Int);
const ROUNDING: FunctionSignature = FunctionSignature::Numeric { durations: false, places: false };
const ROUNDING_TO_PLACES: FunctionSignature = FunctionSignature::Numeric { durations: false, places: true };
const SIGNED: FunctionSignature = FunctionSignature::Numeric { durations: true, places: false };
const ONE_OF_MANY: FunctionSignature = FunctionSignature::SameTypes { min: 1, max: UNBOUNDED, gives: None };
const EXTRACTING: FunctionSignature = FunctionSignature::PartOfTime { parts: &time::EXTRACT_PARTS, gives: Type::Float };

/// A name that starts with `operator` implements that operator, and cannot be called as a function.
static FUNCTIONS: &[FunctionEntry] = &[
    define(
        "ABS",
        SIGNED,
        Implementation::Strict(|[x, ..]| if x.as_f64()?.is_sign_negative() { negate(x) } else { Some(x.clone()) }),
    ),
    define(
        "SIGN",
        ROUNDING,
        Implementation::Strict(|[x, ..]| keeping_type(x, |x| if x == 0.0 { 0.0 } else { x.signum() })),
    ),
    define(
        "ROUND",
        ROUNDING_TO_PLACES,
        Implementation::Strict(|[x, places, _]| round(x, places, f64::round_ties_even, f64::round)),
    ),
    define(
        "TRUNC",
        ROUNDING_TO_PLACES,
        Implementation::Strict(|[x, places, _]| round(x, places, f64::trunc, f64::trunc)),
    ),
    define("FLOOR", ROUNDING, Implementation::Strict(|[x, places, _]| round(x, places, f64::floor, f64::floor))),
    define("CEIL", ROUNDING, Implementation::Strict(|[x, places, _]| round(x, places, f64::ceil, f64::ceil))),
    define("CEILING", ROUNDING, Implementation::Strict(|[x, places, _]| round(x, places, f64::ceil, f64::ceil))),
    define(
        "MOD",
        FunctionSignature::Remainder,
        Implementation::Strict(|[x, y, _]| Some(Arithmetic::Remainder.apply(x, y))),
    ),
    define("SQRT", FLOAT_TO_FLOAT, Implementation::Float(f64::sqrt)),
    define("CBRT", FLOAT_TO_FLOAT, Implementation::Float(f64::cbrt)),
    define(
        "POWER",
        TWO_FLOATS_TO_FLOAT,
        Implementation::Strict(|[x, y, _]| Some(Value::float(x.as_f64()?.powf(y.as_f64()?)))),
    ),
    define(
        "POW",
        TWO_FLOATS_TO_FLOAT,
        Implementation::Strict(|[x, y, _]| Some(Value::float(x.as_f64()?.powf(y.as_f64()?)))),
    ),
    define("EXP", FLOAT_TO_FLOAT, Implementation::Float(f64::exp)),
    define("LN", FLOAT_TO_FLOAT, Implementation::Float(f64::ln)),
    define("LOG", fixed(&[Type::Float, Type::Float], 1, Type::Float), Implementation::Strict(logarithm)),
    define("LOG10", FLOAT_TO_FLOAT, Implementation::Float(f64::log10)),
    define("PI", fixed(&[], 0, Type::Float), Implementation::Strict(|_| Some(Value::Float(std::f64::consts::PI)))),
    define("SIN", FLOAT_TO_FLOAT, Implementation::Float(f64::sin)),
    define("COS", FLOAT_TO_FLOAT, Implementation::Float(f64::cos)),
    define("TAN", FLOAT_TO_FLOAT, Implementation::Float(f64::tan)),
    define("ASIN", FLOAT_TO_FLOAT, Implementation::Float(f64::asin)),
    define("ACOS", FLOAT_TO_FLOAT, Implementation::Float(f64::acos)),
    define("ATAN", FLOAT_TO_FLOAT, Implementation::Float(f64::atan)),
    define(
        "ATAN2",
        TWO_FLOATS_TO_FLOAT,
        Implementation::Strict(|[y, x, _]| Some(Value::float(y.as_f64()?.atan2(x.as_f64()?)))),
    ),
    define("DEGREES", FLOAT_TO_FLOAT, Implementation::Float(f64::to_degrees)),
    define("RADIANS", FLOAT_TO_FLOAT, Implementation::Float(f64::to_radians)),
    define("COALESCE", ONE_OF_MANY, Implementation::Lazy(|operands, scope| non_null_values(operands, scope).next())),
    define(
        "LEAST",
        ONE_OF_MANY,
        Implementation::Lazy(|operands, scope| non_null_values(operands, scope).min_by(compare_values)),
    ),
    define(
        "GREATEST",
        ONE_OF_MANY,
        Implementation::Lazy(|operands, scope| non_null_values(operands, scope).max_by(compare_values)),
    ),
    define(
        "NULLIF",
        FunctionSignature::SameTypes { min: 2, max: 2, gives: None },
        Implementation::Lazy(|sides, scope| {
            Some(sides[0].value(scope)).filter(|value| *value != *sides[1].operand(scope))
        }),
    ),
    define("LOWER", TEXT_TO_TEXT, Implementation::Strict(|[x, ..]| Some(Value::Text(fold_case(x.as_text()?))))),
    define(
        "UPPER",
        TEXT_TO_TEXT,
        Implementation::Strict(|[x, ..]| Some(Value::Text(Text::from_str_to_uppercase(x.as_text()?)))),
    ),
    define("LENGTH", TEXT_TO_INT, Implementation::Strict(|[x, ..]| Some(Value::Int(text::length(x.as_text()?))))),
    define("CHAR_LENGTH", TEXT_TO_INT, Implementation::Strict(|[x, ..]| Some(Value::Int(text::length(x.as_text()?))))),
    define(
        "TRIM",
        TRIMMING,
        Implementation::Strict(|[x, set, _]| text_value(x.as_text()?.trim_matches(is_trimmed(set)))),
    ),
    define(
        "LTRIM",
        TRIMMING,
        Implementation::Strict(|[x, set, _]| text_value(x.as_text()?.trim_start_matches(is_trimmed(set)))),
    ),
    define(
        "RTRIM",
        TRIMMING,
        Implementation::Strict(|[x, set, _]| text_value(x.as_text()?.trim_end_matches(is_trimmed(set)))),
    ),
    define("SUBSTRING", SLICING, Implementation::Strict(substring)),
    define("SUBSTR", SLICING, Implementation::Strict(substring)),
    define("LEFT", TEXT_END, Implementation::Strict(|[x, count, _]| text_end(x.as_text()?, as_int(count)?, true))),
    define("RIGHT", TEXT_END, Implementation::Strict(|[x, count, _]| text_end(x.as_text()?, as_int(count)?, false))),
    define("STRPOS", fixed(&[Type::Text, Type::Text], 0, Type::Int), Implementation::Strict(position)),
    define(
        "STARTS_WITH",
        TEXT_TEST,
        Implementation::Strict(|[x, start, _]| Some(Value::Bool(x.as_text()?.starts_with(start.as_text()?)))),
    ),
    define(
        "ENDS_WITH",
        TEXT_TEST,
        Implementation::Strict(|[x, end, _]| Some(Value::Bool(x.as_text()?.ends_with(end.as_text()?)))),
    ),
    define(
        "REPLACE",
        fixed(&[Type::Text; 3], 0, Type::Text),
        Implementation::Strict(|[x, old, new]| {
            text::replace(x.as_text()?, old.as_text()?, new.as_text()?).map(Value::Text)
        }),
    ),
    define(
        "SPLIT_PART",
        fixed(&[Type::Text, Type::Text, Type::Int], 0, Type::Text),
        Implementation::Strict(|[x, separator, n]| {
            text::split_part(x.as_text()?, separator.as_text()?, as_int(n)?).map(Value::Text)
        }),
    ),
    define(
        "CONCAT",
        FunctionSignature::AnyTypes { min: 1, max: UNBOUNDED, gives: Type::Text },
        Implementation::Lazy(|operands, scope| {
            text::concatenate(non_null_values(operands, scope).map(inet::as_shown)).map(Value::Text)
        }),
    ),
    define("LIST_CONTAINS", FunctionSignature::ListSearch, Implementation::Strict(list_contains)),
    define(
        "CARDINALITY",
        fixed(&[Type::List], 0, Type::Int),
        Implementation::Strict(|[x, ..]| Some(Value::Int(as_list(x)?.len() as i64))),
    ),
    define("CHANCE", fixed(&[Type::Object, Type::Text], 0, Type::Float), Implementation::Strict(chance)),
    define(
        "EXTRACT",
        EXTRACTING,
        Implementation::Strict(|[part, x, _]| time::extract(part.as_text()?, x).map(Value::Float)),
    ),
    define(
        "DATE_PART",
        EXTRACTING,
        Implementation::Strict(|[part, x, _]| time::extract(part.as_text()?, x).map(Value::Float)),
    ),
    define(
        "DATE_TRUNC",
        FunctionSignature::PartOfTime { parts: &time::TRUNCATE_PARTS, gives: Type::Timestamp },
        Implementation::Strict(|[part, x, _]| match x {
            Value::Timestamp(instant) => time::truncate(part.as_text()?, *instant).map(Value::Timestamp),
            _ => None,
        }),
    ),
    define("operator -", SIGNED, Implementation::Strict(|[x, ..]| negate(x))),
    define(
        "operator ||",
        FunctionSignature::AnyTypes { min: 2, max: 2, gives: Type::Text },
        Implementation::Strict(|sides| text::concatenate(sides.into_iter().cloned()).map(Value::Text)),
    ),
    define("operator LIKE", TEXT_TEST, Implementation::Lazy(|sides, scope| test_texts(sides, scope, like::like))),
    define("operator ILIKE", TEXT_TEST, Implementation::Lazy(|sides, scope| test_texts(sides, scope, like::ilike))),
    define(
        "operator IS NULL",
        FunctionSignature::AnyTypes { min: 1, max: 1, gives: Type::Bool },
        Implementation::Lazy(|operands, scope| Some(Value::Bool(operands[0].operand(scope).is_null()))),
    ),
    define(
        "operator IS DISTINCT FROM",
        FunctionSignature::SameTypes { min: 2, max: 2, gives: Some(Type::Bool) },
        Implementation::Lazy(|sides, scope| Some(Value::Bool(sides[0].operand(scope) != sides[1].operand(scope)))),
    ),
];

impl Function {
    fn all() -> impl Iterator<Item = Self> {
        [FUNCTIONS, bits::FUNCTIONS, bytes::FUNCTIONS, inet::FUNCTIONS].into_iter().flatten().map(Self)
    }

    /// The callable function of this name, in any letter case.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let is_callable = !name.contains(' ');
        Self::all().find(|known| is_callable && known.name().eq_ignore_ascii_case(name))
    }

    /// The function that implements an operator, such as `||`. The subnet test `<<` is `INET <<`.
    pub(crate) fn for_operator(operator: &str) -> Self {
        Self::all().find(|known| known.operator() == Some(operator)).expect("every operator is listed")
    }

    /// The names that can be called.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::all().filter(|known| known.operator().is_none()).map(Self::name)
    }

    pub(crate) fn name(self) -> &'static str {
        self.0.name
    }

    /// The operator that this function implements, or `None` if it is called by name.
    pub(crate) fn operator(self) -> Option<&'static str> {
        self.name().strip_prefix("operator ")
    }

    /// The operator as a program writes it.
    pub(super) fn symbol(self) -> Option<&'static str> {
        self.operator().map(|operator| operator.trim_start_matches("INET "))
    }

    pub(crate) fn signature(self) -> FunctionSignature {
        self.0.signature
    }

    /// Whether the function works on text, and so may be slow on a long one.
    pub(crate) fn takes_text(self) -> bool {
        match self.signature() {
            FunctionSignature::Fixed { takes, .. } => takes.contains(&Type::Text),
            FunctionSignature::Conversion { .. } => true,
            other => matches!(other, FunctionSignature::AnyTypes { gives: Type::Text, .. }),
        }
    }

    pub(super) fn apply(self, operands: &[Expr], scope: &Scope<'_>) -> Value {
        let result = match self.0.implementation {
            Implementation::Float(compute) => operands[0].operand(scope).as_f64().map(compute).map(Value::float),
            Implementation::Lazy(compute) => compute(operands, scope),
            Implementation::Strict(compute) => {
                let values = [0, 1, 2].map(|index| {
                    operands.get(index).map_or(Cow::Borrowed(&Value::Null), |operand| operand.operand(scope))
                });
                let values = values.each_ref().map(|value| &**value);
                if values[..operands.len()].iter().any(|value| value.is_null()) { None } else { compute(values) }
            }
        };
        result.unwrap_or_default()
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// The values of the operands, without the nulls.
fn non_null_values(operands: &[Expr], scope: &Scope<'_>) -> impl Iterator<Item = Value> {
    operands.iter().map(|operand| operand.value(scope)).filter(|value| !value.is_null())
}

fn compare_values(a: &Value, b: &Value) -> Ordering {
    a.compare(b).unwrap_or(Ordering::Equal)
}

pub(super) fn as_int(value: &Value) -> Option<i64> {
    if let Value::Int(number) = value { Some(*number) } else { None }
}

fn as_list(value: &Value) -> Option<&[Value]> {
    if let Value::List(items) = value { Some(items) } else { None }
}

fn list_contains([list, wanted, _]: [&Value; 3]) -> Option<Value> {
    Some(Value::Bool(as_list(list)?.iter().any(|item| item == wanted || inet::is_spelling(item, wanted))))
}

fn negate(value: &Value) -> Option<Value> {
    match value {
        Value::Int(number) => number.checked_neg().map(Value::Int),
        Value::Duration(length) => length.micros().checked_neg().map(Duration::from_micros).map(Value::Duration),
        other => Some(Value::Float(-other.as_f64()?)),
    }
}

/// Computes on the number as a float, and converts the result back if the number was an INT.
fn keeping_type(value: &Value, compute: impl Fn(f64) -> f64) -> Option<Value> {
    let result = compute(value.as_f64()?);
    if as_int(value).is_some() { Value::exact_int(result).map(Value::Int) } else { Some(Value::float(result)) }
}

/// Rounds by `to_whole` if `places` is null, and else by `to_places`. As in PostgreSQL, a float is rounded to a whole
/// number in binary, and to decimal places as the decimal that it prints as.
fn round(value: &Value, places: &Value, to_whole: fn(f64) -> f64, to_places: fn(f64) -> f64) -> Option<Value> {
    match (value, as_int(places)) {
        (Value::Int(_), None | Some(0..)) => Some(value.clone()),
        (Value::Int(number), Some(places)) => {
            // Integer arithmetic keeps every digit. `to_places` only decides the rounding, from whether the remainder
            // reaches half a unit.
            let number = i128::from(*number);
            let unit = 10_i128.pow(places.unsigned_abs().min(20) as u32);
            let halves = (2 * (number % unit) / unit) as f64;
            i64::try_from((number / unit + to_places(halves / 2.0) as i128) * unit).ok().map(Value::Int)
        }
        (_, None) => keeping_type(value, to_whole),
        (_, Some(places)) => keeping_type(value, |number| {
            let shifted = |number: f64, by: i64| format!("{number}e{by}").parse().unwrap_or(f64::NAN);
            let places = places.clamp(-400, 400);
            let scaled = shifted(number, places);
            if scaled.abs() < 1.0 / f64::EPSILON { shifted(to_places(scaled), -places) } else { number }
        }),
    }
}

/// `LOG(x)` in base 10, or `LOG(base, x)`.
fn logarithm([first, second, _]: [&Value; 3]) -> Option<Value> {
    let first = first.as_f64().filter(|&number| number > 0.0)?;
    let Some(number) = second.as_f64() else { return Some(Value::float(first.log10())) };
    // The quotient of two rounded logarithms can be slightly off where the exact result is a whole number.
    let quotient = number.log2() / first.log2();
    Some(Value::float(if quotient.is_finite() && first.powf(quotient.round()) == number {
        quotient.round()
    } else {
        quotient
    }))
}

/// `CHANCE`: the probability that a distribution gives the named state.
fn chance([distribution, state, _]: [&Value; 3]) -> Option<Value> {
    let state = state.as_text()?;
    let Value::Object(fields) = distribution else { return None };
    fields.iter().find(|(name, _)| same_name(name, state)).map(|(_, chance)| Value::Float(*chance))
}

fn text_value(text: &str) -> Option<Value> {
    Some(Value::Text(text.into()))
}

/// Tests whether a character is one that `TRIM` removes: one of `set`, or a space if `set` was left out.
fn is_trimmed(set: &Value) -> impl Fn(char) -> bool {
    move |character| set.as_text().unwrap_or(" ").contains(character)
}

fn substring([whole, start, count]: [&Value; 3]) -> Option<Value> {
    let end = match as_int(count) {
        Some(..0) => return None,
        Some(count) => as_int(start)?.saturating_add(count),
        None => i64::MAX,
    };
    Some(Value::Text(text::between(whole.as_text()?, as_int(start)?, end)))
}

/// `LEFT` or `RIGHT`: `count` characters from that end. A negative count drops as many from the other end.
fn text_end(whole: &str, count: i64, is_left: bool) -> Option<Value> {
    let length = text::length(whole);
    let kept = if count < 0 { (length + count).max(0) } else { count.min(length) };
    let start = if is_left { 1 } else { length - kept + 1 };
    Some(Value::Text(text::between(whole, start, start + kept)))
}

/// `STRPOS`: where `part` first occurs, counted in characters from 1, or 0 if it does not.
fn position([whole, part, _]: [&Value; 3]) -> Option<Value> {
    let whole = whole.as_text()?;
    Some(Value::Int(whole.find(part.as_text()?).map_or(0, |start| text::length(&whole[..start]) + 1)))
}

fn test_texts(sides: &[Expr], scope: &Scope<'_>, test: fn(&str, &str) -> bool) -> Option<Value> {
    Some(Value::Bool(test(sides[0].operand(scope).as_text()?, sides[1].operand(scope).as_text()?)))
}
