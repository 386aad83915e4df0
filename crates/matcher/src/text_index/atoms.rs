//! The distinct atoms of all guards, which events of the current batch hit each, and how often each has been hit.
//!
//! An atom is either in its column's tables, so that every scan finds it, or is tested alone when a guard asks for it.

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use surmise_event::{StreamId, Value};
use surmise_lang::expr::{Anchor, Atom, AtomKind};

use super::EventSet;
use super::batch::{ScannedBatch, TextCache};
use super::columns::ColumnAtoms;
use super::verdict::Verdicts;

/// The guess at an atom's hit rate counts for as much as this many tests.
const GUESS_WEIGHT: f64 = 4.0;

new_key_type! { pub(super) struct AtomKey; }

struct AtomState {
    stream: StreamId,
    atom: Atom,
    /// How many times the atom occurs in prefilters.
    users: u32,
    /// How many of those occurrences need every scan to find the atom. It is in the tables unless there are none.
    scanned_for: u32,
    results: Results,
    hits: u64,
    /// How many events it has been tested on. While it is in the tables, its stream's `scans` are still to be added.
    tests: i64,
}

/// What is known of an atom in one batch.
#[derive(Clone, Copy, Default)]
struct Results {
    /// The number of the batch's scan.
    scan: u64,
    tested: EventSet,
    hit: EventSet,
    /// The events for which a hit is not sure.
    unsure: EventSet,
}

#[derive(Default)]
struct StreamAtoms {
    /// The tables of the columns that are scanned, in order of column.
    columns: Vec<ColumnAtoms>,
    atoms: usize,
    /// How many events have been scanned.
    scans: i64,
}

/// A set of atoms. After `start_scanning`, `flush` must be called before the next `scan`.
#[derive(Default)]
pub(super) struct Atoms {
    states: SlotMap<AtomKey, AtomState>,
    keys: HashMap<(StreamId, Atom), AtomKey>,
    streams: HashMap<StreamId, StreamAtoms>,
    /// The streams whose tables have gained atoms since the last `flush`.
    changed: Vec<StreamId>,
    /// The number of the latest scan, of any stream.
    scan: u64,
    /// The atoms that the latest scan found.
    hits: Vec<AtomKey>,
    cache: TextCache,
}

impl Atoms {
    pub(super) fn len(&self) -> usize {
        self.keys.len() + self.streams.len()
    }

    /// Returns the atom's key, and adds the atom if it is new. Each call is undone by one `release`.
    pub(super) fn acquire(&mut self, stream: StreamId, atom: &Atom) -> AtomKey {
        let key = *self.keys.entry((stream, atom.clone())).or_insert_with(|| {
            self.streams.entry(stream).or_default().atoms += 1;
            let atom = atom.clone();
            let results = Results::default();
            self.states.insert(AtomState { stream, atom, users: 0, scanned_for: 0, results, hits: 0, tests: 0 })
        });
        self.states[key].users += 1;
        key
    }

    pub(super) fn release(&mut self, key: AtomKey) {
        self.states[key].users -= 1;
        if self.states[key].users == 0
            && let Some(AtomState { stream, atom, .. }) = self.states.remove(key)
            && let Some(StreamAtoms { atoms, .. }) = self.streams.get_mut(&stream)
        {
            *atoms -= 1;
            if *atoms == 0 {
                self.streams.remove(&stream);
            }
            self.keys.remove(&(stream, atom));
        }
    }

    /// Makes every scan find the atom. Each call is undone by one `stop_scanning`, before the atom is released.
    pub(super) fn start_scanning(&mut self, key: AtomKey) {
        let AtomState { stream, atom, scanned_for, tests, .. } = &mut self.states[key];
        *scanned_for += 1;
        if *scanned_for == 1
            && let Some(StreamAtoms { columns, scans, .. }) = self.streams.get_mut(stream)
        {
            let index = columns.binary_search_by_key(&atom.column, |known| known.column).unwrap_or_else(|index| {
                columns.insert(index, ColumnAtoms::new(atom.column));
                index
            });
            columns[index].insert(&atom.kind, key);
            *tests -= *scans;
            if self.changed.last() != Some(stream) {
                self.changed.push(*stream);
            }
        }
    }

    pub(super) fn stop_scanning(&mut self, key: AtomKey) {
        let AtomState { stream, atom, scanned_for, tests, .. } = &mut self.states[key];
        *scanned_for -= 1;
        if *scanned_for == 0
            && let Some(StreamAtoms { columns, scans, .. }) = self.streams.get_mut(stream)
            && let Ok(index) = columns.binary_search_by_key(&atom.column, |known| known.column)
        {
            columns[index].remove(&atom.kind, key);
            if columns[index].is_empty() {
                columns.remove(index);
            }
            *tests += *scans;
        }
    }

    pub(super) fn flush(&mut self) {
        while let Some(stream) = self.changed.pop() {
            self.streams
                .get_mut(&stream)
                .into_iter()
                .flat_map(|stream| &mut stream.columns)
                .for_each(ColumnAtoms::flush);
        }
    }

    /// Whether any atom tests the stream.
    #[inline]
    pub(super) fn tests(&self, stream: StreamId) -> bool {
        !self.streams.is_empty() && self.streams.contains_key(&stream)
    }

    /// Makes these the current batch, and finds the atoms in the tables that its events hit.
    pub(super) fn scan(&mut self, stream: StreamId, events: &[&[Value]]) {
        self.scan += 1;
        self.hits.clear();
        let Some(StreamAtoms { columns, scans, .. }) = self.streams.get_mut(&stream) else { return };
        *scans += events.len() as i64;
        let mut batch = ScannedBatch { events, scan: self.scan, cache: &mut self.cache };
        for column in columns {
            column.scan(&mut batch, |key, event, unsure| {
                // A table may still give an atom that has left it.
                let Some(state) = self.states.get_mut(key).filter(|state| state.scanned_for > 0) else { return };
                if state.results.scan != self.scan {
                    state.results = Results { scan: self.scan, tested: EventSet::MAX, hit: 0, unsure };
                    self.hits.push(key);
                }
                state.hits += !state.results.hit >> event & 1;
                state.results.hit |= 1 << event;
            });
            column.count_reading(&mut batch);
        }
    }

    /// The atoms in the tables that some event of the current batch hits.
    #[inline(always)]
    pub(super) fn hits(&self) -> &[AtomKey] {
        &self.hits
    }

    /// The events that hit one of `hits`.
    pub(super) fn events_with(&self, key: AtomKey) -> EventSet {
        self.states[key].results.hit
    }

    /// Which of the `asked` events of the current batch hit the atom.
    #[inline(always)]
    pub(super) fn verdicts(&mut self, key: AtomKey, events: &[&[Value]], asked: EventSet) -> Verdicts {
        let AtomState { atom, scanned_for, results, hits, tests, .. } = &mut self.states[key];
        if results.scan != self.scan {
            if *scanned_for > 0 {
                return Verdicts::NONE;
            }
            *results = Results { scan: self.scan, ..Results::default() };
        }
        let untested = asked & !results.tested;
        if untested != 0 {
            let (hit, unsure) = ScannedBatch { events, scan: self.scan, cache: &mut self.cache }.test(atom, untested);
            *results = Results { tested: results.tested | untested, hit: results.hit | hit, unsure, ..*results };
            *tests += i64::from(untested.count_ones());
            *hits += u64::from(hit.count_ones());
        }
        Verdicts { possible: asked & results.hit, sure: asked & results.hit & !results.unsure }
    }

    /// The share of events that hit the atom. Until tests show it, an atom is taken to be the more common the shorter
    /// it is, and the more guards have it.
    pub(super) fn hit_rate(&self, key: AtomKey) -> f64 {
        let AtomState { stream, atom, users, scanned_for, hits, tests, .. } = &self.states[key];
        let bits = match &atom.kind {
            AtomKind::Literal { text, anchor: Anchor::Anywhere, .. } => text.len().min(16),
            AtomKind::Literal { text, .. } => text.len().min(16) + 4,
            AtomKind::Always => 0,
            AtomKind::Equals(Value::Null | Value::Bool(_)) | AtomKind::InRange { .. } => 1,
            AtomKind::Equals(_) | AtomKind::HasItem(_) => 8,
            AtomKind::InNetwork(network) => usize::from(network.prefix_len()) / 2,
        };
        let guess = (0.5_f64.powi(bits as i32) * f64::from(*users)).min(1.0);
        let tests = if *scanned_for > 0 { tests + self.streams[stream].scans } else { *tests };
        (*hits as f64 + guess * GUESS_WEIGHT) / (tests as f64 + GUESS_WEIGHT)
    }
}
