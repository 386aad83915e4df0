//! A stream's schema: its columns, their types, and where a record holds each of them.

use std::fmt;
use std::sync::Arc;

use crate::{ColumnSource, Delay, Dialect, StreamId, Text, Unit};

/// The type of a column or an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// The type of the literal `NULL`, which fits anywhere.
    Null,
    Bool,
    Int,
    Float,
    Text,
    Timestamp,
    Duration,
    List,
    Object,
    Inet,
}

impl Type {
    pub fn is_number(self) -> bool {
        matches!(self, Type::Int | Type::Float)
    }

    /// Whether this is a list or an object. Such values have no order, and cannot be compared or cast.
    pub fn is_compound(self) -> bool {
        matches!(self, Type::List | Type::Object)
    }

    /// Whether `Value::as_f64` gives a number for values of this type.
    pub fn converts_to_f64(self) -> bool {
        matches!(self, Type::Int | Type::Float | Type::Timestamp | Type::Duration)
    }

    /// The type that can hold values of both types, if there is one.
    pub fn common(self, other: Type) -> Option<Type> {
        match (self, other) {
            (Type::Null, known) | (known, Type::Null) => Some(known),
            (Type::Int, Type::Float) | (Type::Float, Type::Int) => Some(Type::Float),
            _ => (self == other).then_some(self),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Type::Null => "NULL",
            Type::Bool => "BOOL",
            Type::Int => "INT",
            Type::Float => "FLOAT",
            Type::Text => "TEXT",
            Type::Timestamp => "TIMESTAMP",
            Type::Duration => "DURATION",
            Type::List => "LIST",
            Type::Object => "OBJECT",
            Type::Inet => "INET",
        })
    }
}

/// A column's `FORMAT`: how a record writes a TIMESTAMP or DURATION.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TimeFormat {
    /// A number of these units. A timestamp counts from the Unix epoch.
    Count(Unit),
    Strftime(Box<str>),
}

/// The distribution of a measurement's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NoiseShape {
    Gaussian,
    Uniform,
}

/// The size of a column's noise: the standard deviation if it is Gaussian, or the whole width if it is uniform.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Spread {
    Constant(crate::Value),
    /// The index of the column that gives each event's spread.
    Column(usize),
}

/// The measurement error that a column declares.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Noise {
    pub shape: NoiseShape,
    pub spread: Spread,
    /// The index of the measured column in the source stream. Columns that a filter copies from it have one true value.
    pub measured: usize,
}

/// One column of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: Text,
    pub kind: Type,
    /// The path of the field that holds the column, outermost name first. If it is empty, the field has the column's
    /// name. Within an array, a step is an item's index from 0, or [`crate::EVERY_ITEM`].
    pub path: Vec<Text>,
    pub source: ColumnSource,
    pub time_format: Option<TimeFormat>,
    /// Whether the column has `FORMAT 'any'`: its field may be absent, or hold a value of any type.
    pub is_lenient: bool,
    pub noise: Option<Noise>,
}

impl Column {
    /// A column that reads the field of its own name, with no format and no noise.
    pub fn plain(name: impl Into<Text>, kind: Type) -> Self {
        Self {
            name: name.into(),
            kind,
            path: Vec::new(),
            source: ColumnSource::Field,
            time_format: None,
            is_lenient: false,
            noise: None,
        }
    }

    /// A column that a filter's rows carry for their readers' probabilities. No statement can name it.
    pub fn hidden(kind: Type) -> Self {
        Self::plain("", kind)
    }

    pub fn is_hidden(&self) -> bool {
        self.name.is_empty()
    }

    pub fn is_computed(&self) -> bool {
        matches!(self.source, ColumnSource::Computed(_))
    }

    /// `path`, or the column's name if `path` is empty.
    pub fn field_path(&self) -> &[Text] {
        if self.path.is_empty() { std::slice::from_ref(&self.name) } else { &self.path }
    }
}

/// What the rows of a filter keep of source events that are uncertain, noisy or delayed.
///
/// Hidden columns follow the visible ones: the source event's probability, the condition on its true values under which
/// the row exists, and then copies of the columns that its alternatives, noise and delay depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inheritance {
    /// The stream of the source events, at the head of the chain of filters.
    pub source: StreamId,
    pub first_hidden: usize,
}

/// The columns of a stream, and the options for reading its records. An event has one value for each column.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schema {
    pub columns: Vec<Column>,
    /// The index of the column that holds event time. If there is none, an event has its record's time.
    pub time: Option<usize>,
    /// The index of the column that holds the probability that the event happened.
    pub probability: Option<usize>,
    /// The index of the column in which events of one time agree if at most one of them happened.
    pub alternatives: Option<usize>,
    pub inheritance: Option<Inheritance>,
    /// How long before its time an event occurred.
    pub delay: Option<Arc<Delay>>,
    /// `None` stands for the default dialect.
    pub dialect: Option<Arc<Dialect>>,
}

impl Schema {
    /// The columns before any hidden ones.
    pub fn visible_columns(&self) -> &[Column] {
        &self.columns[..self.inheritance.map_or(self.columns.len(), |inheritance| inheritance.first_hidden)]
    }

    /// The indexes of the columns that are read from a record's fields.
    pub fn read_columns(&self) -> impl Iterator<Item = usize> + Clone {
        let has_field = |column: &Column| !column.is_computed() && column.source != ColumnSource::RecordText;
        (0..self.columns.len()).filter(move |&index| has_field(&self.columns[index]))
    }

    pub fn dialect(&self) -> &Dialect {
        static DEFAULT: Dialect = Dialect::DEFAULT;
        self.dialect.as_deref().unwrap_or(&DEFAULT)
    }

    /// The index of the column of this name, in any letter case.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.name, name))
    }
}

/// Whether two names are equal when letter case is ignored.
#[inline]
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold_case(a) == fold_case(b) }
}

/// The name in lower case, which is the form under which names are looked up.
pub fn fold_case(name: &str) -> Text {
    if !name.is_ascii() {
        return Text::from_str_to_lowercase(name);
    }
    let mut folded = Text::new(name);
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        folded.make_ascii_lowercase();
    }
    folded
}
