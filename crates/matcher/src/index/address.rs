//! The hash of an event's values in some columns.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;
use surmise_event::Value;

/// An address is the sum of its parts, so its constant and its changing parts can be worked out apart.
#[derive(Clone, Default)]
pub(crate) struct Addresser(RandomState);

impl Addresser {
    #[inline(always)]
    pub(crate) fn part(&self, column: usize, value: &Value) -> u64 {
        let Value::Text(text) = value else { return self.0.hash_one((column, value)) };
        let mut hasher = self.0.build_hasher();
        hasher.write(text.as_bytes());
        hasher.write_usize(column);
        hasher.finish()
    }

    /// A deleted statement's runs may outlive the column that they wait on, so one may be missing.
    #[inline(always)]
    pub(crate) fn of(&self, columns: &[usize], values: &[Value]) -> u64 {
        let parts = columns.iter().filter_map(|&column| Some(self.part(column, values.get(column)?)));
        parts.fold(0, u64::wrapping_add)
    }
}

/// The addresses of a few events. Those of one column are worked out once, whoever asks for them.
#[derive(Default)]
pub(crate) struct Addresses {
    /// Each lone column, and where its addresses start.
    lone: Vec<(usize, usize)>,
    pub(crate) all: Vec<u64>,
}

impl Addresses {
    pub(crate) fn clear(&mut self) {
        self.lone.clear();
        self.all.clear();
    }

    /// Returns where they start in `all`.
    #[inline]
    pub(crate) fn add(&mut self, columns: &[usize], rows: &[&[Value]], addresser: &Addresser) -> usize {
        let start = self.all.len();
        if let &[column] = columns {
            match self.lone.iter().find(|(known, _)| *known == column) {
                Some(&(_, start)) => return start,
                None => self.lone.push((column, start)),
            }
        }
        self.all.resize(start + rows.len(), 0);
        for &column in columns {
            for (address, row) in self.all[start..].iter_mut().zip(rows) {
                *address = address.wrapping_add(row.get(column).map_or(0, |value| addresser.part(column, value)));
            }
        }
        start
    }
}
