//! Computes addresses. An address is the hash of an event's values in some columns, and is the key of the indexes'
//! tables.

use std::hash::{BuildHasher, Hasher};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use surmise_event::{Formula, Value};
use surmise_lang::plan::{KeyPart, Pattern};

/// An address is the wrapping sum of one hash for each column, so the parts that come from a subscription's constants
/// and from a run can be computed separately.
#[derive(Clone, Default)]
pub(crate) struct AddressHasher {
    state: RandomState,
    /// The expressions in the patterns' keys, each with its number of users. An expression's id stands for a column.
    formulas: HashMap<usize, (Formula, isize)>,
}

impl AddressHasher {
    /// One column's part of an address.
    #[inline(always)]
    pub(crate) fn part(&self, column: usize, value: &Value) -> u64 {
        let Value::Text(text) = value else { return self.state.hash_one((column, value)) };
        let mut hasher = self.state.build_hasher();
        hasher.write(text.as_bytes());
        hasher.write_usize(column);
        hasher.finish()
    }

    /// Counts the expressions in a pattern's keys in (1) or out (-1).
    pub(crate) fn count_keys(&mut self, pattern: &Pattern, delta: isize) {
        for part in pattern.members.iter().flat_map(|member| &member.key) {
            let KeyPart::Computed(computed) = part else { continue };
            let (_, users) = self.formulas.entry(part.id()).or_insert_with(|| (computed.formula.clone(), 0));
            *users += delta;
            if *users == 0 {
                self.formulas.remove(&part.id());
            }
        }
    }

    /// One column's part of an event's address.
    #[inline(always)]
    fn part_of(&self, column: usize, values: &[Value]) -> u64 {
        values.get(column).map_or_else(|| self.computed_part(column, values), |value| self.part(column, value))
    }

    /// A column may be missing, since a deleted statement's runs can outlive it.
    #[inline(never)]
    fn computed_part(&self, id: usize, values: &[Value]) -> u64 {
        match self.formulas.get(&id) {
            Some((formula, _)) if formula.inputs().iter().all(|&column| column < values.len()) => {
                self.part(id, &formula.evaluate(values))
            }
            _ => 0,
        }
    }

    /// The address of an event's values.
    #[inline(always)]
    pub(crate) fn of(&self, columns: &[usize], values: &[Value]) -> u64 {
        columns.iter().map(|&column| self.part_of(column, values)).fold(0, u64::wrapping_add)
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
                *address = address.wrapping_add(hasher.part_of(column, values));
            }
        }
        start
    }
}
