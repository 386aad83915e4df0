//! The text index, which leads from an event to the guards that it passes, for guards that test text, lists or
//! addresses, or that nest `AND`, `OR` and `NOT` too deeply for an access predicate.
//!
//! A guard is restated as a prefilter, which is a formula over atoms: simple tests of one column, such as "contains
//! `.exe`". Each guard watches a few of its atoms, of which it needs at least one. One scan of an event finds all the
//! watched atoms that it hits, and only their guards are tried. A guard's prefilter usually decides it, and otherwise
//! the guard is evaluated. A guard that is often tried in vain moves to atoms that have been hit less.

mod affixes;
mod atoms;
mod automata;
mod columns;
mod event;
mod grams;
mod lengths;
mod networks;
mod plan;
mod substrings;
mod verdict;

use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{StreamId, Value};
use surmise_lang::expr::{Prefilter, Scope};

use crate::guard::Guard;
use crate::index::{AddressHasher, Index, IndexEntry};
use atoms::{AtomKey, Atoms};
pub(crate) use plan::TextGuardPlan;
use verdict::Verdict;

/// A guard first chooses its atoms again after this many tries in vain, and then each time that their number doubles.
const FIRST_REWATCH: u32 = 4;
/// A guard that watches several atoms has its `IN` list indexed only if that makes no more entries than this.
const MAX_ENTRIES_FOR_A_LIST: usize = 256;

new_key_type! { pub(crate) struct TextGuardKey; }

type Watched = SmallVec<[AtomKey; 2]>;

struct TextGuard<T> {
    guard: Guard,
    /// It stands for the conjuncts in `TextGuardPlan::scanned`.
    prefilter: Prefilter<AtomKey>,
    /// The atoms that lead to the guard. There are none unless it is being watched.
    watched: Watched,
    /// The number of the last scan that led to the guard.
    last_tried: u64,
    failed_tries: u32,
    value: T,
}

/// Maps guards to values of `T`. A guard is given to `add`, and is found between `watch` and `unwatch` or `remove`.
/// After `add` or `watch`, `flush` must be called before the next `find`.
pub(crate) struct TextIndex<T> {
    guards: SlotMap<TextGuardKey, TextGuard<T>>,
    atoms: Atoms,
    /// Each atom's watchers, under their access predicates. So a common atom does not lead to the guards that ask for
    /// other values of other columns.
    watchers: Index<AtomKey, TextGuardKey>,
    hasher: AddressHasher,
    /// The guards that one event has reached. It is kept between events only for its memory.
    reached: Vec<TextGuardKey>,
}

impl<T> Default for TextIndex<T> {
    fn default() -> Self {
        Self {
            guards: SlotMap::default(),
            atoms: Atoms::default(),
            watchers: Index::default(),
            hasher: AddressHasher::default(),
            reached: Vec::new(),
        }
    }
}

impl<T> TextGuard<T> {
    fn plan(&self) -> &TextGuardPlan {
        self.guard.condition().text_plan.as_deref().expect("only a guard with a plan is added")
    }

    /// Gives the guard's entries in `TextIndex::watchers`.
    fn entries(&self, hasher: &AddressHasher, mut on_entry: impl FnMut(AtomKey, IndexEntry<'_>)) {
        let max_list_len = match self.watched.len() {
            0 => return,
            1 => usize::MAX,
            atoms => MAX_ENTRIES_FOR_A_LIST / atoms,
        };
        self.plan().access.entries(&self.guard.constants, 0, max_list_len, hasher, |entry| {
            self.watched.iter().for_each(|&atom| on_entry(atom, entry));
        });
    }

    /// Whether the event that `atoms` has just scanned passes the guard.
    #[inline]
    fn holds(&self, atoms: &mut Atoms, values: &[Value]) -> bool {
        match verdict::of(&self.prefilter, atoms, values) {
            Verdict::No => false,
            Verdict::Unknown => self.guard.holds(values),
            Verdict::Yes => {
                let scope = Scope::over(values, &self.guard.constants);
                self.plan().compared.iter().all(|conjunct| conjunct.holds(&scope))
            }
        }
    }
}

impl<T> TextIndex<T> {
    pub(crate) fn len(&self) -> usize {
        self.guards.len() + self.atoms.len() + self.watchers.len()
    }

    /// Adds a guard. Returns `None`, and adds nothing, if the text index cannot serve it.
    pub(crate) fn add(&mut self, guard: &Guard, value: T) -> Option<TextGuardKey> {
        let condition = guard.condition();
        let prefilter = condition.text_plan.as_ref()?.prefilter(&guard.constants)?;
        let mut prefilter = prefilter.map(&mut |atom| self.atoms.acquire(condition.stream, atom));
        verdict::arrange(&mut prefilter);
        verdict::for_each_in_long_lists(&prefilter, &mut |atom| self.atoms.start_scanning(atom));
        let guard = guard.clone();
        Some(self.guards.insert(TextGuard {
            guard,
            prefilter,
            watched: Watched::new(),
            last_tried: 0,
            failed_tries: 0,
            value,
        }))
    }

    pub(crate) fn remove(&mut self, key: TextGuardKey) {
        self.unwatch(key);
        if let Some(removed) = self.guards.remove(key) {
            verdict::for_each_in_long_lists(&removed.prefilter, &mut |atom| self.atoms.stop_scanning(atom));
            removed.prefilter.for_each_test(&mut |&atom| self.atoms.release(atom));
        }
    }

    pub(crate) fn value_mut(&mut self, key: TextGuardKey) -> Option<&mut T> {
        self.guards.get_mut(key).map(|guard| &mut guard.value)
    }

    /// How many atoms lead to the guard.
    pub(crate) fn watched_atoms(&self, key: TextGuardKey) -> usize {
        self.guards[key].watched.len()
    }

    /// Lets the atoms that are least likely to be hit lead to the guard.
    pub(crate) fn watch(&mut self, key: TextGuardKey) {
        let mut rarest = Watched::new();
        verdict::rarest_needed(&self.guards[key].prefilter, &self.atoms, &mut rarest);
        rarest.sort_unstable();
        rarest.dedup();
        if rarest == self.guards[key].watched {
            return;
        }
        rarest.iter().for_each(|&atom| self.atoms.start_scanning(atom));
        self.unwatch(key);
        let guard = &mut self.guards[key];
        guard.watched = rarest;
        guard.entries(&self.hasher, |atom, entry| self.watchers.insert(atom, entry, key));
    }

    pub(crate) fn unwatch(&mut self, key: TextGuardKey) {
        let guard = &mut self.guards[key];
        guard.entries(&self.hasher, |atom, entry| self.watchers.remove(atom, entry, key));
        guard.watched.drain(..).for_each(|atom| self.atoms.stop_scanning(atom));
    }

    pub(crate) fn flush(&mut self) {
        self.atoms.flush();
        self.watchers.flush();
    }

    /// Whether any guard reads the stream.
    #[inline]
    pub(crate) fn serves(&self, stream: StreamId) -> bool {
        self.atoms.tests(stream)
    }

    /// Gives each watched guard that the event passes, with its value. Returns how many guards were tried.
    pub(crate) fn find(
        &mut self,
        stream: StreamId,
        values: &[Value],
        mut found: impl FnMut(TextGuardKey, &T),
    ) -> usize {
        let scan = self.atoms.scan(stream, values);
        let mut reached = std::mem::take(&mut self.reached);
        for &atom in self.atoms.hits() {
            self.watchers.find(atom, values, &self.hasher, |key| reached.push(key));
        }
        let mut tried = 0;
        let mut badly_watched = Vec::new();
        for key in reached.drain(..) {
            let guard = &mut self.guards[key];
            if std::mem::replace(&mut guard.last_tried, scan) == scan {
                continue;
            }
            tried += 1;
            if guard.holds(&mut self.atoms, values) {
                found(key, &guard.value);
                continue;
            }
            guard.failed_tries = guard.failed_tries.wrapping_add(1);
            if guard.failed_tries >= FIRST_REWATCH && guard.failed_tries.is_power_of_two() {
                badly_watched.push(key);
            }
        }
        // What is scanned must not change until all guards have read this scan.
        if !badly_watched.is_empty() {
            badly_watched.into_iter().for_each(|key| self.watch(key));
            self.flush();
        }
        self.reached = reached;
        tried
    }
}
