//! Computes addresses. An address is the hash of an event's values in some columns, and is the key of the indexes'
//! tables.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;
use surmise_event::Value;

/// An address is the wrapping sum of one hash for each column, so the parts that come from a subscription's constants
/// and from a run can be computed separately.
#[derive(Clone, Default)]
pub(crate) struct AddressHasher(RandomState);

impl AddressHasher {
    /// One column's part of an address.
    #[inline(always)]
    pub(crate) fn part(&self, column: usize, value: &Value) -> u64 {
        let Value::Text(text) = value else { return self.0.hash_one((column, value)) };
        let mut hasher = self.0.build_hasher();
        hasher.write(text.as_bytes());
        hasher.write_usize(column);
        hasher.finish()
    }

    /// The address of an event's values. A column may be missing, since a deleted statement's runs can outlive it.
    #[inline(always)]
    pub(crate) fn of(&self, columns: &[usize], values: &[Value]) -> u64 {
        let parts = columns.iter().filter_map(|&column| Some(self.part(column, values.get(column)?)));
        parts.fold(0, u64::wrapping_add)
    }
}

/// The addresses of a probe batch's events, for each set of columns that an index has asked for.
#[derive(Default)]
pub(crate) struct Addresses {
    /// Each single column that has been hashed, and where its addresses start in `all`. Both indexes reuse these.
    single_columns: Vec<(usize, usize)>,
    pub(crate) all: Vec<u64>,
}

impl Addresses {
    pub(crate) fn clear(&mut self) {
        self.single_columns.clear();
        self.all.clear();
    }

    /// Computes each event's address in these columns, and returns the index in `all` of the first event's.
    #[inline]
    pub(crate) fn add(&mut self, columns: &[usize], events: &[&[Value]], hasher: &AddressHasher) -> usize {
        let start = self.all.len();
        if let &[column] = columns {
            match self.single_columns.iter().find(|(known, _)| *known == column) {
                Some(&(_, start)) => return start,
                None => self.single_columns.push((column, start)),
            }
        }
        self.all.resize(start + events.len(), 0);
        for &column in columns {
            for (address, values) in self.all[start..].iter_mut().zip(events) {
                *address = address.wrapping_add(values.get(column).map_or(0, |value| hasher.part(column, value)));
            }
        }
        start
    }
}
