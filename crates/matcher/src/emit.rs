//! Chooses among the matches that complete at the same event or deadline, as the pattern's `EMIT` asks.
//!
//! A start id identifies a match's first event, and is greater for a later one. An automaton "uses a search" if its
//! runs of different starts are merged, so that `EMIT` can choose among their paths only when a match ends.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use surmise_event::Key;
use surmise_lang::plan::Emit;

use crate::automaton::Automaton;
use crate::shared_buffer::History;
use crate::subscription::SubscriberKey;

/// Names a set of runs that compete for one row. Under `FIRST` and `DISJOINT`, that row ends all of them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct EmitGroup {
    subscriber: SubscriberKey,
    key: Key,
    /// Set under `EMIT FIRST`. Runs of other keys may have the same start id if they come from another cell.
    pub(crate) start: Option<u64>,
}

impl EmitGroup {
    pub(crate) fn of(emit: Emit, subscriber: SubscriberKey, key: &Key, start: u64) -> Self {
        Self { subscriber, key: key.clone(), start: (emit == Emit::First).then_some(start) }
    }

    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    /// Stands for all the runs of the same key.
    pub(crate) fn of_key(&self) -> Self {
        Self { start: None, ..self.clone() }
    }

    /// The group of the same key's runs that have this start.
    pub(crate) fn of_start(&self, start: u64) -> Self {
        Self::of(Emit::First, self.subscriber, &self.key, start)
    }
}

/// Orders two histories with no forks, each given with its start id. `EMIT` prefers the one that is `Less`.
pub(crate) fn preference(emit: Emit, (a_start, a): (u64, &History), (b_start, b): (u64, &History)) -> Ordering {
    let by_start = if emit == Emit::Latest { b_start.cmp(&a_start) } else { a_start.cmp(&b_start) };
    by_start.then_with(|| a.tie_break(b))
}

/// A run that has reached the end of its pattern, and whose matches are still to be reported.
pub(crate) struct CompletedRun {
    pub(crate) subscriber: SubscriberKey,
    pub(crate) history: History,
    /// Where the automaton uses a search: the key's other histories that complete now, which are searched with
    /// `history`.
    pub(crate) rivals: Vec<History>,
    /// The run's start id.
    pub(crate) start: u64,
    /// `None` under `EMIT ALL`, where nothing competes.
    pub(crate) emit_group: Option<EmitGroup>,
}

/// The runs that the current event or deadline has completed, with at most one for each emit group.
#[derive(Default)]
pub(crate) struct CompletedRuns {
    chosen: Vec<CompletedRun>,
    /// Indices into `chosen`.
    by_emit_group: HashMap<EmitGroup, usize>,
}

impl CompletedRuns {
    /// Adds a completed run. If its emit group already has one, the preferred run is kept, or both if a search chooses.
    #[inline]
    pub(crate) fn offer(
        &mut self,
        automaton: &Automaton,
        subscriber: SubscriberKey,
        key: &Key,
        start: u64,
        history: History,
    ) {
        let emit = automaton.pattern.emit;
        let emit_group = match emit {
            Emit::All => None,
            _ if automaton.uses_search() => Some(EmitGroup { subscriber, key: key.clone(), start: None }),
            _ => Some(EmitGroup::of(emit, subscriber, key, start)),
        };
        let entry = emit_group.clone().map(|emit_group| self.by_emit_group.entry(emit_group));
        let completed = CompletedRun { subscriber, history, rivals: Vec::new(), start, emit_group };
        match entry {
            Some(Entry::Occupied(entry)) => {
                let rival = &mut self.chosen[*entry.get()];
                if automaton.uses_search() {
                    rival.rivals.push(completed.history);
                } else if preference(emit, (start, &completed.history), (rival.start, &rival.history)).is_lt() {
                    *rival = completed;
                }
            }
            Some(Entry::Vacant(entry)) => {
                entry.insert(self.chosen.len());
                self.chosen.push(completed);
            }
            None => self.chosen.push(completed),
        }
    }

    /// Takes a chosen run. Call this until it returns `None`, with no `offer` in between.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<CompletedRun> {
        let completed = self.chosen.pop()?;
        if let Some(emit_group) = &completed.emit_group {
            self.by_emit_group.remove(emit_group);
        }
        Some(completed)
    }
}
