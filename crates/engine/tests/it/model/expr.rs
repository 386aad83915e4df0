//! The values and expressions of the tests' model of CEPSL, and how they print as CEPSL text.

use std::fmt::{self, Display, Formatter};

use surmise_event::Value;

use super::{SECOND, comma_separated};

/// A value. Times and durations are numbers of seconds. Generated numbers are small multiples of 0.5, so their sums are
/// exact.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub(crate) enum Datum {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Datum>),
    /// An expected value that may be any of these, where the language leaves the choice open.
    AnyOf(Vec<Datum>),
}

impl Datum {
    pub(crate) fn seconds(micros: i64) -> Self {
        Self::Number(micros as f64 / SECOND as f64)
    }

    pub(crate) fn number(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

impl From<&Value> for Datum {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(truth) => Self::Bool(*truth),
            Value::Int(number) => Self::Number(*number as f64),
            Value::Float(number) => Self::Number(*number),
            Value::Text(text) => Self::Text(text.to_string()),
            Value::Timestamp(time) => Self::seconds(time.micros()),
            Value::Duration(length) => Self::seconds(length.micros()),
            Value::List(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Inet(address) => Self::Text(address.to_string()),
            Value::Object(_) | Value::Compiled(_) => unreachable!("no generated statement has one"),
        }
    }
}

/// A binary operator as CEPSL writes it, such as `<=` or `AND`.
pub(crate) type Operator = &'static str;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Aggregate {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    Stddev,
    First,
    Last,
    List,
    Sample,
    Extrapolate,
    /// The percentile, from 0 to 100.
    Percentile(usize),
}

#[derive(Clone, Debug)]
pub(crate) enum Expr {
    Number(f64),
    Text(String),
    Bool(bool),
    Seconds(i64),
    /// A column of the current event.
    Column(&'static str),
    /// The true value behind a noisy column.
    Noisy(&'static str),
    /// The value that was reported for a noisy column.
    Reported(&'static str),
    /// A column of the last event that is bound to the member with this number.
    Alias(usize, &'static str),
    /// A column of the event that the run bound last.
    Prev(&'static str),
    /// A column of the event that the statement's `LOOKUP` found.
    LookedUp(&'static str),
    /// The number of events that are bound to a member.
    CountOf(usize),
    /// An aggregate of one column over the events that are bound to a member.
    OverAlias(Aggregate, usize, &'static str),
    Binary(Box<Expr>, Operator, Box<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    /// The tested value, the lower bound and the upper bound.
    Between(Box<[Expr; 3]>),
    In(Box<Expr>, Vec<Expr>),
    Call(&'static str, Vec<Expr>),
    /// Pairs of a condition and a value, with no `ELSE`.
    Case(Vec<[Expr; 2]>),
    CountAll,
    OverWindow(Aggregate, Box<Expr>),
    /// An aggregate of a window, and the condition of its `FILTER`.
    Filtered(Box<[Expr; 2]>),
    WindowStart,
    WindowEnd,
    Lag(Box<Expr>),
    /// The argument and the smoothing factor.
    Ewma(Box<Expr>, f64),
    /// The argument, and each zone's name with its lower and upper bound.
    Zone(Box<Expr>, Vec<(&'static str, f64, f64)>),
}

impl Expr {
    pub(crate) fn binary(self, operator: Operator, right: Self) -> Self {
        Self::Binary(Box::new(self), operator, Box::new(right))
    }

    /// The expression and its subexpressions. It does not look inside `Filtered`.
    pub(crate) fn parts(&self) -> Vec<&Self> {
        let children: Vec<&Self> = match self {
            Self::Binary(left, _, right) => vec![left, right],
            Self::Not(inner) | Self::IsNull(inner) | Self::OverWindow(_, inner) => vec![inner],
            Self::Lag(inner) | Self::Ewma(inner, _) | Self::Zone(inner, _) => vec![inner],
            Self::Between(parts) => parts.iter().collect(),
            Self::In(tested, choices) => choices.iter().chain([&**tested]).collect(),
            Self::Call(_, arguments) => arguments.iter().collect(),
            Self::Case(arms) => arms.iter().flatten().collect(),
            _ => Vec::new(),
        };
        children.into_iter().flat_map(Self::parts).chain([self]).collect()
    }
}

impl Aggregate {
    fn call_text(self, argument: impl Display) -> String {
        match self {
            Self::CountDistinct => format!("COUNT(DISTINCT {argument})"),
            Self::Percentile(percent) => format!("PERCENTILE({argument}, {})", percent as f64 / 100.0),
            _ => format!("{}({argument})", format!("{self:?}").to_uppercase()),
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "'{text}'"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Seconds(seconds) => write!(f, "{seconds}s"),
            Self::Column(column) | Self::Noisy(column) => write!(f, "{column}"),
            Self::Reported(column) => write!(f, "REPORTED({column})"),
            Self::Alias(alias, column) => write!(f, "m{alias}.{column}"),
            Self::Prev(column) => write!(f, "PREV({column})"),
            Self::LookedUp(column) => write!(f, "l.{column}"),
            Self::Filtered(parts) => write!(f, "{} FILTER (WHERE {})", parts[0], parts[1]),
            Self::CountOf(alias) => write!(f, "COUNT(m{alias})"),
            Self::OverAlias(function, alias, column) => f.write_str(&function.call_text(Self::Alias(*alias, column))),
            Self::Binary(left, operator, right) => write!(f, "({left} {operator} {right})"),
            Self::Not(inner) => write!(f, "(NOT {inner})"),
            Self::IsNull(inner) => write!(f, "({inner} IS NULL)"),
            Self::Between(parts) => write!(f, "({} BETWEEN {} AND {})", parts[0], parts[1], parts[2]),
            Self::In(tested, choices) => write!(f, "({tested} IN ({}))", comma_separated(choices)),
            Self::Call(name, arguments) => write!(f, "{name}({})", comma_separated(arguments)),
            Self::Case(arms) => {
                let arms: String = arms.iter().map(|[when, then]| format!("WHEN {when} THEN {then} ")).collect();
                write!(f, "CASE {arms}END")
            }
            Self::CountAll => write!(f, "COUNT(*)"),
            Self::OverWindow(function, argument) => f.write_str(&function.call_text(argument)),
            Self::WindowStart => write!(f, "WINDOW_START"),
            Self::WindowEnd => write!(f, "WINDOW_END"),
            Self::Lag(inner) => write!(f, "LAG({inner})"),
            Self::Ewma(inner, alpha) => write!(f, "EWMA({inner}, {alpha})"),
            Self::Zone(inner, zones) => {
                let zones = zones.iter().map(|(name, low, high)| format!("'{name}' = {low} TO {high}"));
                write!(f, "ZONE({inner}, {})", comma_separated(zones))
            }
        }
    }
}
