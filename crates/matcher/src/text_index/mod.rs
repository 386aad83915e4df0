//! The text index, which leads from an event to the guards that it passes, for guards that test text, lists or
//! addresses, or that nest `AND`, `OR` and `NOT` too deeply for an access predicate.
//!
//! A guard is restated as a prefilter, which is a formula over atoms: simple tests of one column, such as "contains
//! `.exe`". Each guard watches a few of its atoms, of which it needs at least one. One scan of an event finds all the
//! watched atoms that it hits, and only their guards are tried. A guard's prefilter usually decides it, and otherwise
//! the guard is evaluated. A guard that is often tried in vain moves to atoms that have been hit less.
//!
//! Events are taken in batches, and each step is done for a whole batch at once, on sets of events.

mod affixes;
mod atom_map;
mod atoms;
mod automata;
mod batch;
mod columns;
mod grams;
mod lengths;
mod networks;
mod plan;
mod substrings;
mod texts;
mod verdict;

use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{StreamId, Value};
use surmise_lang::expr::{Prefilter, Scope};

use crate::automaton::each_bit;
use crate::guard::Guard;
use crate::index::{AddressHasher, Index, IndexEntry};
pub use atom_map::AtomMap;
use atoms::{AtomKey, Atoms};
use batch::select;
pub(crate) use plan::TextGuardPlan;

/// A guard first chooses its atoms again after this many tries in vain, and then each time that their number doubles.
const FIRST_REWATCH: u64 = 4;
/// A guard that watches several atoms has its `IN` list indexed only if that makes no more entries than this.
const MAX_ENTRIES_FOR_A_LIST: usize = 256;

new_key_type! { pub(crate) struct TextGuardKey; }

/// A bit for each event of a batch.
pub(crate) type EventSet = u64;

type Watched = SmallVec<[AtomKey; 2]>;

struct TextGuard<T> {
    guard: Guard,
    /// It stands for the conjuncts in `TextGuardPlan::scanned`.
    prefilter: Prefilter<AtomKey>,
    /// The atoms that lead to the guard. There are none unless it is being watched.
    watched: Watched,
    /// The events of the current batch that have led to the guard, until it is tried.
    reached_by: EventSet,
    failed_tries: u64,
    value: T,
}

/// Maps guards to values of `T`. A guard is given to `add`, and is found between `watch` and `unwatch` or `remove`.
/// After `add` or `watch`, `flush` must be called before the next `find`.
pub(crate) struct TextIndex<T> {
    guards: SlotMap<TextGuardKey, TextGuard<T>>,
    atoms: Atoms,
    /// Each atom's watchers, under their access predicates. So a common atom does not lead to the guards that ask for
    /// other values of other columns. The flag is set for the guards that have a predicate. The others need no probe
    /// for each event.
    watchers: Index<(AtomKey, bool), TextGuardKey>,
    hasher: AddressHasher,
    /// The guards that one batch has reached. It is kept between batches only for its memory.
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
    fn entries(&self, hasher: &AddressHasher, mut on_entry: impl FnMut((AtomKey, bool), IndexEntry<'_>)) {
        let max_list_len = match self.watched.len() {
            0 => return,
            1 => usize::MAX,
            atoms => MAX_ENTRIES_FOR_A_LIST / atoms,
        };
        self.plan().access.entries(&self.guard.constants, 0, max_list_len, hasher, |entry| {
            self.watched.iter().for_each(|&atom| on_entry((atom, !self.plan().comparisons.is_empty()), entry));
        });
    }

    /// Which of the `asked` events, of the batch that `atoms` has just scanned, pass the guard.
    #[inline]
    fn passed_by(&self, atoms: &mut Atoms, events: &[&[Value]], asked: EventSet) -> EventSet {
        let verdicts = verdict::of(&self.prefilter, atoms, events, asked);
        select(verdicts.possible, |event| {
            if verdicts.sure >> event & 1 == 0 {
                return self.guard.holds(events[event]);
            }
            let scope = Scope::over(events[event], &self.guard.constants);
            self.plan().comparisons.iter().all(|conjunct| conjunct.holds(&scope))
        })
    }
}

impl<T> TextIndex<T> {
    pub(crate) fn len(&self) -> usize {
        self.guards.len() + self.atoms.len() + self.watchers.len()
    }

    /// Adds a guard. Returns `None`, and adds nothing, if the text index cannot serve it. `is_first_step` says that no
    /// key would spare the guard any event.
    pub(crate) fn add(&mut self, guard: &Guard, is_first_step: bool, value: T) -> Option<TextGuardKey> {
        let condition = guard.condition();
        let plan = condition.text_plan.as_ref()?;
        let for_every_event = || is_first_step.then(|| plan.prefilter_for_every_event(&guard.constants)).flatten();
        let prefilter = plan.prefilter(&guard.constants).or_else(for_every_event)?;
        let mut prefilter = prefilter.map(&mut |atom| self.atoms.acquire(condition.stream, atom));
        verdict::arrange(&mut prefilter);
        verdict::for_each_in_long_lists(&prefilter, &mut |atom| self.atoms.start_scanning(atom));
        let guard = guard.clone();
        Some(self.guards.insert(TextGuard {
            guard,
            prefilter,
            watched: Watched::new(),
            reached_by: 0,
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
        self.guards[key].prefilter.rarest_needed(&|&atom| self.atoms.hit_rate(atom), &mut rarest);
        rarest.sort_unstable();
        rarest.dedup();
        if rarest == self.guards[key].watched {
            return;
        }
        rarest.iter().for_each(|&atom| self.atoms.start_scanning(atom));
        self.unwatch(key);
        let guard = &mut self.guards[key];
        guard.watched = rarest;
        guard.entries(&self.hasher, |section, entry| self.watchers.insert(section, entry, key));
    }

    pub(crate) fn unwatch(&mut self, key: TextGuardKey) {
        let guard = &mut self.guards[key];
        guard.entries(&self.hasher, |section, entry| self.watchers.remove(section, entry, key));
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

    /// Gives each watched guard that some of up to 64 events pass, with its value and those events. Returns how many
    /// times a guard was tried on an event.
    pub(crate) fn find(
        &mut self,
        stream: StreamId,
        events: &[&[Value]],
        mut found: impl FnMut(TextGuardKey, &T, EventSet),
    ) -> usize {
        self.atoms.scan(stream, events);
        self.find_reached(events);
        let mut tries = 0;
        let mut badly_watched = Vec::new();
        for key in self.reached.drain(..) {
            let guard = &mut self.guards[key];
            let tried = std::mem::take(&mut guard.reached_by);
            let passed = guard.passed_by(&mut self.atoms, events, tried);
            if passed != 0 {
                found(key, &guard.value, passed);
            }
            tries += tried.count_ones() as usize;
            let next_rewatch = (guard.failed_tries + 1).next_power_of_two().max(FIRST_REWATCH);
            guard.failed_tries += u64::from((tried & !passed).count_ones());
            if guard.failed_tries >= next_rewatch {
                badly_watched.push(key);
            }
        }
        // What is scanned must not change until all guards have read this scan.
        if !badly_watched.is_empty() {
            badly_watched.into_iter().for_each(|key| self.watch(key));
            self.flush();
        }
        tries
    }

    /// Fills `reached` with the watchers of the atoms that the scan has hit, and sets their `reached_by`.
    fn find_reached(&mut self, events: &[&[Value]]) {
        let mut reach = |key, by: EventSet| {
            let guard: &mut TextGuard<T> = &mut self.guards[key];
            if guard.reached_by == 0 {
                self.reached.push(key);
            }
            guard.reached_by |= by;
        };
        for &atom in self.atoms.hits() {
            let hit = self.atoms.events_with(atom);
            self.watchers.find((atom, false), &[], &self.hasher, |key| reach(key, hit));
            if self.watchers.has_section((atom, true)) {
                for event in each_bit(hit) {
                    self.watchers.find((atom, true), events[event], &self.hasher, |key| reach(key, 1 << event));
                }
            }
        }
    }
}
