//! The atoms of one column. Each kind has a table that finds all its hits at once.

use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::Value;
use surmise_lang::expr::{Anchor, AtomKind, Reach};

use super::EventSet;
use super::affixes::Affixes;
use super::atoms::AtomKey;
use super::batch::{ScannedBatch, items};
use super::networks::Networks;
use super::substrings::Substrings;
use super::texts::Texts;
use crate::index::{AddressHasher, Bounds, Index, IndexEntry};

#[derive(Default)]
pub(super) struct ColumnAtoms {
    pub(super) column: usize,
    len: usize,
    always: Option<AtomKey>,
    values: HashMap<Value, AtomKey>,
    items: HashMap<Value, AtomKey>,
    /// The literals for the text as it is, and then those for the folded text.
    literals: [Option<Box<Literals>>; 2],
    networks: Networks,
    ranges: Option<Box<Ranges>>,
}

impl ColumnAtoms {
    pub(super) fn new(column: usize) -> Self {
        Self { column, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn insert(&mut self, kind: &AtomKind, key: AtomKey) {
        self.len += 1;
        match kind {
            AtomKind::Literal { text, anchor, is_folded } => {
                self.literals[usize::from(*is_folded)].get_or_insert_default().insert(text.clone(), *anchor, key);
            }
            AtomKind::Always => self.always = Some(key),
            AtomKind::Equals(value) => self.values.extend([(value.clone(), key)]),
            AtomKind::HasItem(item) => self.items.extend([(item.clone(), key)]),
            AtomKind::InNetwork(network) => self.networks.insert(*network, key),
            AtomKind::InRange { low, high, reach } => {
                self.ranges.get_or_insert_default().insert([low.0, high.0], *reach, key);
            }
        }
    }

    pub(super) fn remove(&mut self, kind: &AtomKind, key: AtomKey) {
        self.len -= 1;
        match kind {
            AtomKind::Literal { text, anchor, is_folded } => {
                self.literals[usize::from(*is_folded)].take_if(|literals| literals.remove(text, *anchor, key));
            }
            AtomKind::Always => self.always = None,
            AtomKind::Equals(value) => {
                self.values.remove(value);
            }
            AtomKind::HasItem(item) => {
                self.items.remove(item);
            }
            AtomKind::InNetwork(network) => self.networks.remove(*network),
            AtomKind::InRange { low, high, reach } => {
                self.ranges.take_if(|ranges| ranges.remove([low.0, high.0], *reach, key));
            }
        }
    }

    pub(super) fn flush(&mut self) {
        self.literals.iter_mut().flatten().for_each(|literals| literals.substrings.flush());
        if let Some(ranges) = &mut self.ranges {
            ranges.index.flush();
        }
    }

    /// Notes that the batch has been scanned, so that the tables can adapt to how much they read.
    #[inline]
    pub(super) fn count_reading(&mut self, batch: &mut ScannedBatch<'_>) {
        for (literals, is_folded) in self.literals.iter_mut().zip([false, true]) {
            if let Some(literals) = literals {
                literals.substrings.count_reading(batch.texts(self.column, is_folded));
            }
        }
    }

    /// Gives each hit in this column: the atom, the event's index, and the events for which a hit of it is not sure.
    #[inline]
    pub(super) fn scan(&self, batch: &mut ScannedBatch<'_>, mut found: impl FnMut(AtomKey, usize, EventSet)) {
        for (literals, is_folded) in self.literals.iter().zip([false, true]) {
            if let Some(literals) = literals {
                let texts = batch.texts(self.column, is_folded);
                literals.find(texts, |key, event| found(key, event, texts.unsure));
            }
        }
        if self.len == self.literals.iter().flatten().map(|literals| literals.len).sum() {
            return;
        }
        for (event, values) in batch.events.iter().enumerate() {
            let value = &values[self.column];
            let mut found = |key| found(key, event, 0);
            self.always.iter().chain(self.values.get(value)).copied().for_each(&mut found);
            if !self.items.is_empty() {
                items(value).filter_map(|item| self.items.get(&*item).copied()).for_each(&mut found);
            }
            self.networks.find(value, &mut found);
            if let Some(ranges) = &self.ranges
                && let Some(number) = value.as_f64()
            {
                ranges.find(number, values, found);
            }
        }
    }
}

/// The literals that are looked for in one form of a column's text.
#[derive(Default)]
struct Literals {
    len: usize,
    wholes: HashMap<Arc<str>, AtomKey>,
    /// No longer text is among `wholes`, so it need not be hashed.
    max_whole_len: usize,
    prefixes: Affixes<false>,
    suffixes: Affixes<true>,
    substrings: Substrings,
}

impl Literals {
    fn insert(&mut self, text: Arc<str>, anchor: Anchor, key: AtomKey) {
        self.len += 1;
        match anchor {
            Anchor::Whole => {
                self.max_whole_len = self.max_whole_len.max(text.len());
                self.wholes.insert(text, key);
            }
            Anchor::Start => self.prefixes.insert(text, key),
            Anchor::End => self.suffixes.insert(text, key),
            Anchor::Anywhere => self.substrings.insert(text, key),
        }
    }

    /// Returns whether the literal was the last.
    fn remove(&mut self, text: &str, anchor: Anchor, key: AtomKey) -> bool {
        self.len -= 1;
        match anchor {
            Anchor::Whole => {
                self.wholes.remove(text);
            }
            Anchor::Start => self.prefixes.remove(text),
            Anchor::End => self.suffixes.remove(text),
            Anchor::Anywhere => self.substrings.remove(text, key),
        }
        self.len == 0
    }

    /// Gives each literal that is found, with the event's index.
    #[inline]
    fn find(&self, texts: &Texts, mut found: impl FnMut(AtomKey, usize)) {
        if self.len > self.substrings.len() {
            for (event, text) in texts.iter() {
                if text.len() <= self.max_whole_len
                    && let Some(&key) = self.wholes.get(text)
                {
                    found(key, event);
                }
                self.prefixes.find(text, |key| found(key, event));
                self.suffixes.find(text, |key| found(key, event));
            }
        }
        self.substrings.find(texts, found);
    }
}

/// The ranges of a column of numbers. An event is the point whose coordinates are the highest and the lowest that its
/// true value can be, so a range is a box that is open on two sides.
#[derive(Default)]
struct Ranges {
    /// Each reach that an atom has, with the number of such atoms. An unused one keeps its place.
    reaches: Vec<(Option<Reach>, usize)>,
    /// The sections are indexes into `reaches`.
    index: Index<usize, AtomKey>,
    hasher: AddressHasher,
}

impl Ranges {
    fn entry([low, high]: [f64; 2]) -> IndexEntry<'static> {
        let bounds = Bounds([low, f64::INFINITY, f64::NEG_INFINITY, high]);
        IndexEntry { columns: &[], address: 0, axes: [Some(0), Some(1)], bounds }
    }

    fn section(&mut self, reach: Option<Reach>) -> usize {
        self.reaches.iter().position(|(known, _)| *known == reach).unwrap_or_else(|| {
            self.reaches.push((reach, 0));
            self.reaches.len() - 1
        })
    }

    fn insert(&mut self, range: [f64; 2], reach: Option<Reach>, key: AtomKey) {
        let section = self.section(reach);
        self.reaches[section].1 += 1;
        self.index.insert(section, Self::entry(range), key);
    }

    /// Returns whether the range was the last.
    fn remove(&mut self, range: [f64; 2], reach: Option<Reach>, key: AtomKey) -> bool {
        let section = self.section(reach);
        self.reaches[section].1 -= 1;
        self.index.remove(section, Self::entry(range), key);
        self.reaches.iter().all(|(_, atoms)| *atoms == 0)
    }

    fn find(&self, number: f64, values: &[Value], mut found: impl FnMut(AtomKey)) {
        for (section, (reach, _)) in self.reaches.iter().enumerate() {
            let reach = reach.map_or(0.0, |reach| reach.of(values));
            let point = [(number + reach).min(f64::MAX), (number - reach).max(f64::MIN)].map(Value::Float);
            self.index.find(section, &point, &self.hasher, &mut found);
        }
    }
}
