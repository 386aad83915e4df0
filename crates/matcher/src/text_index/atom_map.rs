//! The text index's tables by themselves, for a caller that asks only which atoms an event hits.
//!
//! Invariant: unlike the text index, a map learns nothing from events. What it finds depends only on the atoms that it
//! has and on the event, and many threads may search it at once.

use std::cell::RefCell;
use std::collections::BTreeMap;

use foldhash::HashMap;
use slotmap::SlotMap;
use surmise_event::Value;
use surmise_lang::expr::Atom;

use super::atoms::AtomKey;
use super::batch::{ScannedBatch, TextCache};
use super::columns::ColumnAtoms;

thread_local! {
    /// The buffers of a search, and the number of the thread's latest.
    static SCRATCH: RefCell<(TextCache, u64)> = RefCell::default();
}

/// Maps the atoms of one stream to values of `T`. After `update`, `flush` must be called before the next `find`.
#[derive(Default)]
pub struct AtomMap<T> {
    values: SlotMap<AtomKey, T>,
    keys: HashMap<Atom, AtomKey>,
    columns: BTreeMap<usize, ColumnAtoms>,
}

impl<T: Default> AtomMap<T> {
    /// Lets `change` alter the atom's value, which starts as the default. The atom is removed if that returns `false`.
    pub fn update(&mut self, atom: &Atom, change: impl FnOnce(&mut T) -> bool) {
        let column = self.columns.entry(atom.column).or_insert_with(|| ColumnAtoms::new(atom.column));
        let key = *self.keys.entry(atom.clone()).or_insert_with(|| {
            let key = self.values.insert(T::default());
            column.insert(&atom.kind, key);
            key
        });
        if !change(&mut self.values[key]) {
            self.values.remove(key);
            self.keys.remove(atom);
            column.remove(&atom.kind, key);
            if column.is_empty() {
                self.columns.remove(&atom.column);
            }
        }
    }

    pub fn flush(&mut self) {
        self.columns.values_mut().for_each(ColumnAtoms::flush);
    }

    /// Gives the value of each atom that the event hits, perhaps more than once. `found` must not search a map.
    pub fn find(&self, event: &[Value], mut found: impl FnMut(&T)) {
        SCRATCH.with_borrow_mut(|(cache, scan)| {
            *scan += 1;
            let mut batch = ScannedBatch { events: &[event], scan: *scan, cache };
            for column in self.columns.values() {
                // A table may still give an atom that has left it.
                column.scan(&mut batch, |key, _, _| self.values.get(key).into_iter().for_each(&mut found));
            }
        });
    }
}
