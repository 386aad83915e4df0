//! A checked `CREATE MONITOR`.

use std::cmp::Ordering;

use surmise_event::{Text, Value};

use super::Number;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Monitor {
    /// The columns of `VALUE` and `PER`.
    pub value: usize,
    pub per: usize,
    pub bands: Vec<Band>,
    /// The places of the `EACH` bands.
    pub each: Vec<usize>,
    /// In order, the objects that bands name, each with the place of such a band.
    pub(crate) named: Vec<(Value, usize)>,
}

/// One constraint.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Band {
    pub name: Text,
    /// None for `EACH`, and two for the first less the second.
    pub objects: Vec<Value>,
    pub low: Number,
    pub high: Number,
    pub confidence: Number,
}

impl Monitor {
    /// The places of the bands that name this object.
    pub fn naming<'a>(&'a self, object: &'a Value) -> impl Iterator<Item = usize> + 'a {
        let first = self.named.partition_point(|(named, _)| named.compare(object) == Some(Ordering::Less));
        self.named[first..].iter().take_while(move |(named, _)| named == object).map(|(_, band)| *band)
    }
}
