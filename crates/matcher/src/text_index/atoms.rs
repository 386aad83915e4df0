//! The distinct atoms of all guards, whether the current event hits each, and how often each has been hit.
//!
//! An atom is either in its column's tables, so that every scan finds it, or is tested alone when a guard asks for it.

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use surmise_event::{StreamId, Value};
use surmise_lang::expr::{Anchor, Atom, AtomKind};

use super::columns::ColumnAtoms;
use super::event::{FoldedTexts, ScannedEvent};
use super::verdict::Verdict;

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
    /// The number of the last scan for which `verdict` was set.
    judged_in: u64,
    verdict: Verdict,
    hits: u64,
    /// How many events it has been tested on. While it is in the tables, its stream's `scans` are still to be added.
    tests: i64,
}

#[derive(Default)]
struct StreamAtoms {
    /// The tables of the columns that are scanned, in order of column.
    columns: Vec<ColumnAtoms>,
    atoms: usize,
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
    folded: FoldedTexts,
    /// A buffer for `ColumnAtoms::scan`.
    padded: Vec<u8>,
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
            let verdict = Verdict::No;
            self.states.insert(AtomState {
                stream,
                atom,
                users: 0,
                scanned_for: 0,
                judged_in: 0,
                verdict,
                hits: 0,
                tests: 0,
            })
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

    /// Makes this the current event, and finds the atoms in the tables that it hits. Returns the scan's number.
    pub(super) fn scan(&mut self, stream: StreamId, values: &[Value]) -> u64 {
        self.scan += 1;
        self.hits.clear();
        let Some(StreamAtoms { columns, scans, .. }) = self.streams.get_mut(&stream) else { return self.scan };
        *scans += 1;
        let mut event = ScannedEvent { values, scan: self.scan, folded: &mut self.folded };
        for column in columns {
            // A table may still give an atom that has left it.
            column.scan(&mut event, &mut self.padded, |key, verdict| {
                if let Some(state) = self.states.get_mut(key).filter(|state| state.judged_in != self.scan)
                    && state.scanned_for > 0
                {
                    state.judged_in = self.scan;
                    state.verdict = verdict;
                    state.hits += 1;
                    self.hits.push(key);
                }
            });
        }
        self.scan
    }

    /// The atoms in the tables that the current event hits.
    #[inline(always)]
    pub(super) fn hits(&self) -> &[AtomKey] {
        &self.hits
    }

    /// Whether the current event, which has these values, hits the atom.
    #[inline(always)]
    pub(super) fn verdict(&mut self, key: AtomKey, values: &[Value]) -> Verdict {
        let state = &mut self.states[key];
        if state.judged_in != self.scan {
            if state.scanned_for > 0 {
                return Verdict::No;
            }
            state.judged_in = self.scan;
            state.verdict = ScannedEvent { values, scan: self.scan, folded: &mut self.folded }.test(&state.atom);
            state.tests += 1;
            state.hits += u64::from(state.verdict != Verdict::No);
        }
        state.verdict
    }

    /// The share of events that hit the atom. Until tests show it, an atom is taken to be the more common the shorter it
    /// is, and the more guards have it.
    pub(super) fn hit_rate(&self, key: AtomKey) -> f64 {
        let AtomState { stream, atom, users, scanned_for, hits, tests, .. } = &self.states[key];
        let bits = match &atom.kind {
            AtomKind::Literal { text, anchor: Anchor::Anywhere, .. } => text.len().min(16),
            AtomKind::Literal { text, .. } => text.len().min(16) + 4,
            AtomKind::Equals(Value::Null | Value::Bool(_)) | AtomKind::InRange { .. } => 1,
            AtomKind::Equals(_) | AtomKind::HasItem(_) => 8,
            AtomKind::InNetwork(network) => usize::from(network.prefix_len()) / 2,
        };
        let guess = (0.5_f64.powi(bits as i32) * f64::from(*users)).min(1.0);
        let tests = if *scanned_for > 0 { tests + self.streams[stream].scans } else { *tests };
        (*hits as f64 + guess * GUESS_WEIGHT) / (tests as f64 + GUESS_WEIGHT)
    }
}
