//! A checked `CREATE MONITOR`, which tests the readings of objects against ranges.

use std::cmp::Ordering;

use surmise_event::{Text, Value};

use super::Number;

/// A monitor's columns and constraints.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Monitor {
    /// The column of `VALUE`, which holds the reading.
    pub value: usize,
    /// The column of `PER`, which names the object that was measured.
    pub per: usize,
    pub bands: Vec<Band>,
    /// The indices of the `EACH` bands, which apply to every object.
    pub each_bands: Vec<usize>,
    /// Each object that a band names, with the index of that band, sorted by object.
    pub(crate) bands_by_object: Vec<(Value, usize)>,
}

/// A monitor's constraint: a value must lie from `low` to `high`, with at least this confidence.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Band {
    pub name: Text,
    /// Empty for `EACH`. With one object the value is its reading, and with two it is the first's minus the second's.
    pub objects: Vec<Value>,
    pub low: Number,
    pub high: Number,
    pub confidence: Number,
}

impl Monitor {
    /// The indices of the bands that name this object.
    pub fn bands_naming<'a>(&'a self, object: &'a Value) -> impl Iterator<Item = usize> + 'a {
        let first = self.bands_by_object.partition_point(|(other, _)| other.compare(object) == Some(Ordering::Less));
        self.bands_by_object[first..].iter().take_while(move |(other, _)| other == object).map(|(_, band)| *band)
    }
}
