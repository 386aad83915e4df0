//! The columns of a stream, and how a record spells them.

use std::fmt;
use std::sync::Arc;

use crate::{Delay, Dialect, Provenance, Text, Unit};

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
}

impl Type {
    pub fn is_number(self) -> bool {
        matches!(self, Type::Int | Type::Float)
    }

    /// Such values have no order, and cannot be compared or cast.
    pub fn is_compound(self) -> bool {
        matches!(self, Type::List | Type::Object)
    }

    /// Whether values of this type have a [`crate::Value::position`].
    pub fn has_position(self) -> bool {
        matches!(self, Type::Int | Type::Float | Type::Timestamp | Type::Duration)
    }

    /// The type that holds values of both, if there is one.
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
        })
    }
}

/// How a record writes a TIMESTAMP or DURATION.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Spelling {
    Count(Unit),
    Strftime(Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NoiseShape {
    Gaussian,
    Uniform,
}

/// A standard deviation or a whole width.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Spread {
    Constant(crate::Value),
    Column(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Noise {
    pub shape: NoiseShape,
    pub spread: Spread,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: Text,
    pub kind: Type,
    /// The field that holds it, outermost name first. Empty: the field of the column's own name.
    /// In an array, a step is an item's place from 0, or [`crate::EVERY_ITEM`].
    pub path: Vec<Text>,
    pub provenance: Provenance,
    pub spelling: Option<Spelling>,
    pub noise: Option<Noise>,
}

impl Column {
    pub fn plain(name: impl Into<Text>, kind: Type) -> Self {
        Self { name: name.into(), kind, path: Vec::new(), provenance: Provenance::Field, spelling: None, noise: None }
    }

    pub fn is_computed(&self) -> bool {
        matches!(self.provenance, Provenance::Computed(_))
    }

    pub fn field_path(&self) -> &[Text] {
        if self.path.is_empty() { std::slice::from_ref(&self.name) } else { &self.path }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schema {
    pub columns: Vec<Column>,
    /// The column that holds event time. With none, an event has its record's time.
    pub time: Option<usize>,
    /// The column that holds the chance that the event happened.
    pub probability: Option<usize>,
    /// How long before its time an event occurred.
    pub delay: Option<Arc<Delay>>,
    pub dialect: Option<Arc<Dialect>>,
}

impl Schema {
    /// The places of the columns that are not computed.
    pub fn read_columns(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.columns.len()).filter(|&index| !self.columns[index].is_computed())
    }

    pub fn dialect(&self) -> &Dialect {
        static USUAL: Dialect = Dialect::USUAL;
        self.dialect.as_deref().unwrap_or(&USUAL)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.name, name))
    }
}

/// Names ignore letter case.
#[inline]
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold_case(a) == fold_case(b) }
}

/// The spelling under which a name is looked up.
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
