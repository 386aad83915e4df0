//! Restates a condition in terms of atoms: simple tests of one column, which an index can make for many conditions at
//! once. `path ILIKE '%\\temp\\%.exe' AND size > cost` becomes "the folded path contains `\temp\`, and it ends with
//! `.exe`, and something unknown".

mod derive;
mod fold;
mod text;

use std::sync::Arc;

use smallvec::SmallVec;
use surmise_event::{IpNet, Value};

use super::Reach;
use crate::plan::Number;
pub use fold::fold_into;
pub(super) use fold::folded;

/// Only this much of a longer text is made an atom, which bounds the work that an event's byte can cause.
pub(super) const MAX_LITERAL_BYTES: usize = 256;
/// A shorter text is found so often that it is worth looking for only if a condition has nothing longer.
const MIN_TELLING_BYTES: usize = 3;

/// A test of one column's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Atom {
    pub column: usize,
    pub kind: AtomKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AtomKind {
    /// The text has this literal at this place. With `is_folded`, the text is first folded by [`fold_into`].
    Literal { text: Arc<str>, anchor: Anchor, is_folded: bool },
    /// Every event hits this. It leads to a condition that needs no other atom.
    Always,
    /// The value is this one, which may be null.
    Equals(Value),
    /// The list has this item. An address also matches a text that spells it.
    HasItem(Value),
    /// The address, or the text of one, lies in this network.
    InNetwork(IpNet),
    /// The number is within these inclusive bounds, or no further from them than `reach`.
    InRange { low: Number, high: Number, reach: Option<Reach> },
}

/// Where in a text a literal must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Anchor {
    Anywhere,
    Start,
    End,
    Whole,
}

/// A formula over tests of type `T`. For an event it is true, false or unknown, and unless it is unknown it says
/// whether the condition holds.
#[derive(Clone, Debug)]
pub enum Prefilter<T> {
    /// False if the test fails. If the test passes, this is true if `is_exact`, and else unknown.
    Hit {
        test: T,
        is_exact: bool,
    },
    /// The negation of `Hit`.
    Miss {
        test: T,
        is_exact: bool,
    },
    All(Vec<Self>),
    Any(Vec<Self>),
    Unknown,
}

impl<T> Prefilter<T> {
    pub(super) fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let flattened = parts.into_iter().flat_map(|part| if let Self::All(inner) = part { inner } else { vec![part] });
        Self::joined(flattened.collect(), Self::All)
    }

    pub(super) fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let flattened = parts.into_iter().flat_map(|part| if let Self::Any(inner) = part { inner } else { vec![part] });
        Self::joined(flattened.collect(), Self::Any)
    }

    fn joined(mut parts: Vec<Self>, join: fn(Vec<Self>) -> Self) -> Self {
        parts.dedup_by(|a, b| matches!((a, b), (Self::Unknown, Self::Unknown)));
        if parts.len() == 1 { parts.remove(0) } else { join(parts) }
    }

    fn negated(self) -> Self {
        match self {
            Self::Hit { test, is_exact } => Self::Miss { test, is_exact },
            Self::Miss { test, is_exact } => Self::Hit { test, is_exact },
            Self::All(parts) => Self::any(parts.into_iter().map(Self::negated)),
            Self::Any(parts) => Self::all(parts.into_iter().map(Self::negated)),
            Self::Unknown => Self::Unknown,
        }
    }

    /// Whether the formula is false whenever all its tests fail. Only then can an index lead to it.
    pub fn needs_a_hit(&self) -> bool {
        match self {
            Self::Hit { .. } => true,
            Self::Miss { .. } | Self::Unknown => false,
            Self::All(parts) => parts.iter().any(Self::needs_a_hit),
            Self::Any(parts) => parts.iter().all(Self::needs_a_hit),
        }
    }

    /// Adds to `chosen` the set of tests that is least often hit, among those of which the formula needs one. Returns
    /// the sum of their `hit_rate`s, which is infinite if the formula needs no hit.
    pub fn rarest_needed(&self, hit_rate: &impl Fn(&T) -> f64, chosen: &mut SmallVec<[T; 2]>) -> f64
    where
        T: Clone,
    {
        match self {
            Self::Hit { test, .. } => {
                chosen.push(test.clone());
                hit_rate(test)
            }
            Self::Miss { .. } | Self::Unknown => f64::INFINITY,
            Self::Any(parts) => parts.iter().map(|part| part.rarest_needed(hit_rate, chosen)).sum(),
            Self::All(parts) => {
                let start = chosen.len();
                let mut lowest = f64::INFINITY;
                for part in parts {
                    let end = chosen.len();
                    let rate = part.rarest_needed(hit_rate, chosen);
                    if rate < lowest {
                        lowest = rate;
                        chosen.drain(start..end);
                    } else {
                        chosen.truncate(end);
                    }
                }
                lowest
            }
        }
    }

    /// The same formula with each test replaced.
    pub fn map<U>(&self, replace: &mut impl FnMut(&T) -> U) -> Prefilter<U> {
        match self {
            Self::Hit { test, is_exact } => Prefilter::Hit { test: replace(test), is_exact: *is_exact },
            Self::Miss { test, is_exact } => Prefilter::Miss { test: replace(test), is_exact: *is_exact },
            Self::All(parts) => Prefilter::All(parts.iter().map(|part| part.map(replace)).collect()),
            Self::Any(parts) => Prefilter::Any(parts.iter().map(|part| part.map(replace)).collect()),
            Self::Unknown => Prefilter::Unknown,
        }
    }

    pub fn for_each_test<'a>(&'a self, visit: &mut impl FnMut(&'a T)) {
        match self {
            Self::Hit { test, .. } | Self::Miss { test, .. } => visit(test),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.for_each_test(visit)),
            Self::Unknown => {}
        }
    }

    /// The length of the shortest literal whose hit alone may be enough for the formula, or 0 if it needs none.
    fn min_length(&self, length_of: &impl Fn(&T) -> usize) -> usize {
        match self {
            Self::Hit { test, .. } => length_of(test),
            Self::Miss { .. } | Self::Unknown => 0,
            Self::All(parts) => parts.iter().map(|part| part.min_length(length_of)).max().unwrap_or(0),
            Self::Any(parts) => parts.iter().map(|part| part.min_length(length_of)).min().unwrap_or(usize::MAX),
        }
    }
}

/// Of the inexact parts that a match needs, keeps those whose literals are long enough to be rare.
pub(super) fn without_short_parts<T>(
    mut parts: Vec<Prefilter<T>>,
    length_of: &impl Fn(&T) -> usize,
) -> Vec<Prefilter<T>> {
    let longest = parts.iter().map(|part| part.min_length(length_of)).max().unwrap_or(0);
    parts.retain(|part| part.min_length(length_of) >= longest.min(MIN_TELLING_BYTES));
    parts
}
