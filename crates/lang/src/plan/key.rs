//! The parts of a key, which is that of `PARTITION BY` or of a `LOOKUP`.

use std::borrow::Cow;

use surmise_event::{Formula, Schema, StableHasher, Text, Type, Value};

use crate::expr::Expr;

/// One value of a key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeyPart {
    /// The column with this index.
    Column(usize),
    Computed(Box<ComputedKey>),
}

/// An expression over one event's columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ComputedKey {
    /// It has its own constants, since statements that differ in them do not have the same key.
    pub formula: Formula,
    pub kind: Type,
    /// The expression as CEPSL.
    pub text: Text,
}

impl KeyPart {
    #[inline(always)]
    pub fn value<'a>(&self, values: &'a [Value]) -> Cow<'a, Value> {
        match self {
            Self::Column(column) => Cow::Borrowed(&values[*column]),
            Self::Computed(computed) => Cow::Owned(computed.formula.evaluate(values)),
        }
    }

    /// Tells the part from the stream's other parts. For a column, it is the column's index.
    #[inline(always)]
    pub fn id(&self) -> usize {
        match self {
            Self::Column(column) => *column,
            Self::Computed(computed) => computed.formula.source_hash() as usize | 1 << (usize::BITS - 1),
        }
    }

    /// The indexes of the columns that the part reads.
    pub fn columns(&self) -> &[usize] {
        match self {
            Self::Column(column) => std::slice::from_ref(column),
            Self::Computed(computed) => computed.formula.inputs(),
        }
    }

    pub fn kind(&self, schema: &Schema) -> Type {
        match self {
            Self::Column(column) => schema.columns[*column].kind,
            Self::Computed(computed) => computed.kind,
        }
    }

    /// The column's name, or the expression's text.
    pub fn text<'a>(&'a self, schema: &'a Schema) -> &'a str {
        match self {
            Self::Column(column) => &schema.columns[*column].name,
            Self::Computed(computed) => &computed.text,
        }
    }

    pub(crate) fn expr(&self) -> Expr {
        match self {
            Self::Column(column) => Expr::Column(*column),
            Self::Computed(computed) => Expr::Key(computed.clone()),
        }
    }

    /// Snapshots name tables by this hash, so it must never change.
    pub(crate) fn stable_hash(&self) -> u64 {
        match self {
            Self::Column(column) => StableHasher::default().number(*column as u64).finish(),
            Self::Computed(computed) => computed.formula.source_hash(),
        }
    }
}

/// The value under which a lookup files or finds an event: that of the key's one part, or a list of them. `None` if a
/// part is null.
#[inline]
pub fn lookup_key<'a>(key: &[KeyPart], values: &'a [Value]) -> Option<Cow<'a, Value>> {
    let value = |part: &KeyPart| Some(part.value(values)).filter(|value| !value.is_null());
    match key {
        [only] => value(only),
        _ => key
            .iter()
            .map(|part| value(part).map(Cow::into_owned))
            .collect::<Option<_>>()
            .map(Value::List)
            .map(Cow::Owned),
    }
}
