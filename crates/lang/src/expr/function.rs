//! The scalar functions: each one's name, what it takes and gives, and how it is computed.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use surmise_event::{Duration, Text, Type, Value, fold_case, same_name};

use super::{Arithmetic, Expr, Scope, text, time};

/// What a function takes and gives.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Signature {
    /// These types, of which the last `optional` may be left out. An INT serves as a FLOAT.
    Fixed { takes: &'static [Type], optional: usize, gives: Type },
    /// A number, or for `durations` also a duration, and then perhaps some places. It gives the type that it took.
    SameType { durations: bool, places: bool },
    /// From `least` to `most` values of one type. It gives `gives`, or else that type.
    Alike { least: usize, most: usize, gives: Option<Type> },
    /// From `least` to `most` values of any types.
    Anything { least: usize, most: usize, gives: Type },
    /// One of these words, and an instant.
    PartOfTime { parts: &'static [&'static str], gives: Type },
    /// A list, and a value that can be compared.
    Searching,
    /// The same as the `%` operator.
    Remainder,
}

#[derive(Clone, Copy, Debug)]
enum Body {
    Float(fn(f64) -> f64),
    /// Takes up to three values, none of them null. One that was left out is null.
    Strict(fn(&[Value; 3]) -> Option<Value>),
    /// Evaluates its own operands, and may be given nulls.
    Lazy(fn(&[Expr], &Scope<'_>) -> Option<Value>),
}

#[derive(Debug)]
struct Definition(&'static str, Signature, Body);

#[derive(Clone, Copy, Debug)]
pub struct Function(&'static Definition);

const fn fixed(takes: &'static [Type], optional: usize, gives: Type) -> Signature {
    Signature::Fixed { takes, optional, gives }
}

const MANY: usize = usize::MAX;
const OF_FLOAT: Signature = fixed(&[Type::Float], 0, Type::Float);
const OF_TWO_FLOATS: Signature = fixed(&[Type::Float, Type::Float], 0, Type::Float);
const OF_TEXT: Signature = fixed(&[Type::Text], 0, Type::Text);
const TRIMMING: Signature = fixed(&[Type::Text, Type::Text], 1, Type::Text);
const TEXT_TEST: Signature = fixed(&[Type::Text, Type::Text], 0, Type::Bool);
const TEXT_END: Signature = fixed(&[Type::Text, Type::Int], 0, Type::Text);
const SLICING: Signature = fixed(&[Type::Text, Type::Int, Type::Int], 1, Type::Text);
const MEASURING: Signature = fixed(&[Type::Text], 0, Type::Int);
const ROUNDING: Signature = Signature::SameType { durations: false, places: false };
const ROUNDING_TO_PLACES: Signature = Signature::SameType { durations: false, places: true };
const SIGNED: Signature = Signature::SameType { durations: true, places: false };
const CHOOSING: Signature = Signature::Alike { least: 1, most: MANY, gives: None };
const EXTRACTING: Signature = Signature::PartOfTime { parts: &time::EXTRACTED, gives: Type::Float };

/// Names that start with `operator` stand behind syntax, and cannot be called.
static FUNCTIONS: &[Definition] = &[
    Definition(
        "ABS",
        SIGNED,
        Body::Strict(|[x, ..]| if x.position()?.is_sign_negative() { negate(x) } else { Some(x.clone()) }),
    ),
    Definition("SIGN", ROUNDING, Body::Strict(|[x, ..]| keeping_type(x, |x| if x == 0.0 { 0.0 } else { x.signum() }))),
    Definition(
        "ROUND",
        ROUNDING_TO_PLACES,
        Body::Strict(|[x, places, _]| round(x, places, f64::round_ties_even, f64::round)),
    ),
    Definition("TRUNC", ROUNDING_TO_PLACES, Body::Strict(|[x, places, _]| round(x, places, f64::trunc, f64::trunc))),
    Definition("FLOOR", ROUNDING, Body::Strict(|[x, places, _]| round(x, places, f64::floor, f64::floor))),
    Definition("CEIL", ROUNDING, Body::Strict(|[x, places, _]| round(x, places, f64::ceil, f64::ceil))),
    Definition("CEILING", ROUNDING, Body::Strict(|[x, places, _]| round(x, places, f64::ceil, f64::ceil))),
    Definition("MOD", Signature::Remainder, Body::Strict(|[x, y, _]| Some(Arithmetic::Remainder.apply(x, y)))),
    Definition("SQRT", OF_FLOAT, Body::Float(f64::sqrt)),
    Definition("CBRT", OF_FLOAT, Body::Float(f64::cbrt)),
    Definition("POWER", OF_TWO_FLOATS, Body::Strict(|[x, y, _]| Some(Value::float(x.position()?.powf(y.position()?))))),
    Definition("POW", OF_TWO_FLOATS, Body::Strict(|[x, y, _]| Some(Value::float(x.position()?.powf(y.position()?))))),
    Definition("EXP", OF_FLOAT, Body::Float(f64::exp)),
    Definition("LN", OF_FLOAT, Body::Float(f64::ln)),
    Definition("LOG", fixed(&[Type::Float, Type::Float], 1, Type::Float), Body::Strict(logarithm)),
    Definition("LOG10", OF_FLOAT, Body::Float(f64::log10)),
    Definition("PI", fixed(&[], 0, Type::Float), Body::Strict(|_| Some(Value::Float(std::f64::consts::PI)))),
    Definition("SIN", OF_FLOAT, Body::Float(f64::sin)),
    Definition("COS", OF_FLOAT, Body::Float(f64::cos)),
    Definition("TAN", OF_FLOAT, Body::Float(f64::tan)),
    Definition("ASIN", OF_FLOAT, Body::Float(f64::asin)),
    Definition("ACOS", OF_FLOAT, Body::Float(f64::acos)),
    Definition("ATAN", OF_FLOAT, Body::Float(f64::atan)),
    Definition(
        "ATAN2",
        OF_TWO_FLOATS,
        Body::Strict(|[y, x, _]| Some(Value::float(y.position()?.atan2(x.position()?)))),
    ),
    Definition("DEGREES", OF_FLOAT, Body::Float(f64::to_degrees)),
    Definition("RADIANS", OF_FLOAT, Body::Float(f64::to_radians)),
    Definition("COALESCE", CHOOSING, Body::Lazy(|operands, scope| known(operands, scope).next())),
    Definition("LEAST", CHOOSING, Body::Lazy(|operands, scope| known(operands, scope).min_by(order))),
    Definition("GREATEST", CHOOSING, Body::Lazy(|operands, scope| known(operands, scope).max_by(order))),
    Definition(
        "NULLIF",
        Signature::Alike { least: 2, most: 2, gives: None },
        Body::Lazy(|sides, scope| Some(sides[0].value(scope)).filter(|value| *value != *sides[1].operand(scope))),
    ),
    Definition("LOWER", OF_TEXT, Body::Strict(|[x, ..]| Some(Value::Text(fold_case(x.as_text()?))))),
    Definition("UPPER", OF_TEXT, Body::Strict(|[x, ..]| Some(Value::Text(Text::from_str_to_uppercase(x.as_text()?))))),
    Definition("LENGTH", MEASURING, Body::Strict(|[x, ..]| Some(Value::Int(text::length(x.as_text()?))))),
    Definition("CHAR_LENGTH", MEASURING, Body::Strict(|[x, ..]| Some(Value::Int(text::length(x.as_text()?))))),
    Definition("TRIM", TRIMMING, Body::Strict(|[x, set, _]| piece(x.as_text()?.trim_matches(among(set))))),
    Definition("LTRIM", TRIMMING, Body::Strict(|[x, set, _]| piece(x.as_text()?.trim_start_matches(among(set))))),
    Definition("RTRIM", TRIMMING, Body::Strict(|[x, set, _]| piece(x.as_text()?.trim_end_matches(among(set))))),
    Definition("SUBSTRING", SLICING, Body::Strict(substring)),
    Definition("SUBSTR", SLICING, Body::Strict(substring)),
    Definition("LEFT", TEXT_END, Body::Strict(|[x, count, _]| end_of(x.as_text()?, int(count)?, true))),
    Definition("RIGHT", TEXT_END, Body::Strict(|[x, count, _]| end_of(x.as_text()?, int(count)?, false))),
    Definition("STRPOS", fixed(&[Type::Text, Type::Text], 0, Type::Int), Body::Strict(position)),
    Definition(
        "STARTS_WITH",
        TEXT_TEST,
        Body::Strict(|[x, start, _]| Some(Value::Bool(x.as_text()?.starts_with(start.as_text()?)))),
    ),
    Definition(
        "REPLACE",
        fixed(&[Type::Text; 3], 0, Type::Text),
        Body::Strict(|[x, old, new]| text::replace(x.as_text()?, old.as_text()?, new.as_text()?).map(Value::Text)),
    ),
    Definition(
        "SPLIT_PART",
        fixed(&[Type::Text, Type::Text, Type::Int], 0, Type::Text),
        Body::Strict(|[x, separator, n]| {
            text::split_part(x.as_text()?, separator.as_text()?, int(n)?).map(Value::Text)
        }),
    ),
    Definition(
        "CONCAT",
        Signature::Anything { least: 1, most: MANY, gives: Type::Text },
        Body::Lazy(|operands, scope| text::concatenate(known(operands, scope)).map(Value::Text)),
    ),
    Definition(
        "LIST_CONTAINS",
        Signature::Searching,
        Body::Strict(|[x, item, _]| Some(Value::Bool(items(x)?.contains(item)))),
    ),
    Definition(
        "CARDINALITY",
        fixed(&[Type::List], 0, Type::Int),
        Body::Strict(|[x, ..]| Some(Value::Int(items(x)?.len() as i64))),
    ),
    Definition("CHANCE", fixed(&[Type::Object, Type::Text], 0, Type::Float), Body::Strict(chance)),
    Definition("EXTRACT", EXTRACTING, Body::Strict(|[part, x, _]| time::extract(part.as_text()?, x).map(Value::Float))),
    Definition(
        "DATE_PART",
        EXTRACTING,
        Body::Strict(|[part, x, _]| time::extract(part.as_text()?, x).map(Value::Float)),
    ),
    Definition(
        "DATE_TRUNC",
        Signature::PartOfTime { parts: &time::TRUNCATED, gives: Type::Timestamp },
        Body::Strict(|[part, x, _]| match x {
            Value::Timestamp(instant) => time::truncate(part.as_text()?, *instant).map(Value::Timestamp),
            _ => None,
        }),
    ),
    Definition("operator -", SIGNED, Body::Strict(|[x, ..]| negate(x))),
    Definition(
        "operator ||",
        Signature::Anything { least: 2, most: 2, gives: Type::Text },
        Body::Strict(|sides| text::concatenate(sides.iter().cloned()).map(Value::Text)),
    ),
    Definition("operator LIKE", TEXT_TEST, Body::Lazy(|sides, scope| like(sides, scope, text::like))),
    Definition(
        "operator ILIKE",
        TEXT_TEST,
        Body::Lazy(|sides, scope| like(sides, scope, |x, pattern| text::like(&fold_case(x), &fold_case(pattern)))),
    ),
    Definition(
        "operator IS NULL",
        Signature::Anything { least: 1, most: 1, gives: Type::Bool },
        Body::Lazy(|operands, scope| Some(Value::Bool(operands[0].operand(scope).is_null()))),
    ),
    Definition(
        "operator IS DISTINCT FROM",
        Signature::Alike { least: 2, most: 2, gives: Some(Type::Bool) },
        Body::Lazy(|sides, scope| Some(Value::Bool(sides[0].operand(scope) != sides[1].operand(scope)))),
    ),
];

impl Function {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let plain = !name.contains(' ');
        FUNCTIONS.iter().find(|known| plain && known.0.eq_ignore_ascii_case(name)).map(Self)
    }

    pub(crate) fn behind(operator: &str) -> Self {
        FUNCTIONS.iter().map(Self).find(|known| known.operator() == Some(operator)).expect("every operator is listed")
    }

    /// The names that can be called.
    pub fn names() -> impl Iterator<Item = &'static str> {
        FUNCTIONS.iter().map(Self).filter(|known| known.operator().is_none()).map(Self::name)
    }

    pub(crate) fn name(self) -> &'static str {
        self.0.0
    }

    pub(crate) fn operator(self) -> Option<&'static str> {
        self.name().strip_prefix("operator ")
    }

    pub(crate) fn signature(self) -> Signature {
        self.0.1
    }

    pub(crate) fn takes_text(self) -> bool {
        match self.signature() {
            Signature::Fixed { takes, .. } => takes.contains(&Type::Text),
            other => matches!(other, Signature::Anything { gives: Type::Text, .. }),
        }
    }

    pub(super) fn apply(self, operands: &[Expr], scope: &Scope<'_>) -> Value {
        let result = match self.0.2 {
            Body::Float(compute) => operands[0].operand(scope).position().map(compute).map(Value::float),
            Body::Lazy(compute) => compute(operands, scope),
            Body::Strict(compute) => {
                let values =
                    [0, 1, 2].map(|index| operands.get(index).map_or(Value::Null, |operand| operand.value(scope)));
                if values[..operands.len()].iter().any(Value::is_null) { None } else { compute(&values) }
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

fn known(operands: &[Expr], scope: &Scope<'_>) -> impl Iterator<Item = Value> {
    operands.iter().map(|operand| operand.value(scope)).filter(|value| !value.is_null())
}

fn order(a: &Value, b: &Value) -> Ordering {
    a.compare(b).unwrap_or(Ordering::Equal)
}

fn int(value: &Value) -> Option<i64> {
    if let Value::Int(number) = value { Some(*number) } else { None }
}

fn items(value: &Value) -> Option<&[Value]> {
    if let Value::List(items) = value { Some(items) } else { None }
}

fn negate(value: &Value) -> Option<Value> {
    match value {
        Value::Int(number) => number.checked_neg().map(Value::Int),
        Value::Duration(length) => length.micros().checked_neg().map(Duration::from_micros).map(Value::Duration),
        other => Some(Value::Float(-other.position()?)),
    }
}

fn keeping_type(value: &Value, compute: impl Fn(f64) -> f64) -> Option<Value> {
    let result = compute(value.position()?);
    if int(value).is_some() { Value::exact_int(result).map(Value::Int) } else { Some(Value::float(result)) }
}

/// As in PostgreSQL, a float rounds to a whole number in binary, and to places as the decimal that it prints as.
fn round(value: &Value, places: &Value, to_whole: fn(f64) -> f64, to_places: fn(f64) -> f64) -> Option<Value> {
    match (value, int(places)) {
        (Value::Int(_), None | Some(0..)) => Some(value.clone()),
        (Value::Int(number), Some(places)) => {
            // Exactly, since a float would lose digits. Only whether the rest reaches a half is left to the rule.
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

fn logarithm([first, second, _]: &[Value; 3]) -> Option<Value> {
    let first = first.position().filter(|&number| number > 0.0)?;
    let Some(number) = second.position() else { return Some(Value::float(first.log10())) };
    // The quotient of two rounded logarithms can miss a whole power.
    let near = number.log2() / first.log2();
    Some(Value::float(if near.is_finite() && first.powf(near.round()) == number { near.round() } else { near }))
}

fn chance([distribution, state, _]: &[Value; 3]) -> Option<Value> {
    let (Value::Object(fields), state) = (distribution, state.as_text()?) else { return None };
    fields.iter().find(|(name, _)| same_name(name, state)).map(|(_, chance)| Value::Float(*chance))
}

fn piece(text: &str) -> Option<Value> {
    Some(Value::Text(text.into()))
}

fn among(set: &Value) -> impl Fn(char) -> bool {
    move |character| set.as_text().unwrap_or(" ").contains(character)
}

fn substring([whole, start, count]: &[Value; 3]) -> Option<Value> {
    let end = match int(count) {
        Some(..0) => return None,
        Some(count) => int(start)?.saturating_add(count),
        None => i64::MAX,
    };
    Some(Value::Text(text::between(whole.as_text()?, int(start)?, end)))
}

/// A negative count means all but that many.
fn end_of(whole: &str, count: i64, left: bool) -> Option<Value> {
    let length = text::length(whole);
    let kept = if count < 0 { (length + count).max(0) } else { count.min(length) };
    let start = if left { 1 } else { length - kept + 1 };
    Some(Value::Text(text::between(whole, start, start + kept)))
}

fn position([whole, part, _]: &[Value; 3]) -> Option<Value> {
    let whole = whole.as_text()?;
    Some(Value::Int(whole.find(part.as_text()?).map_or(0, |start| text::length(&whole[..start]) + 1)))
}

fn like(sides: &[Expr], scope: &Scope<'_>, test: fn(&str, &str) -> bool) -> Option<Value> {
    Some(Value::Bool(test(sides[0].operand(scope).as_text()?, sides[1].operand(scope).as_text()?)))
}
