//! Carries out `EMIT SKIP`, which takes a key's matches in the order of their starts.
//!
//! Each start keeps its first match, as under `EMIT FIRST`. The match is **held**, as a run in a state of its own,
//! until no run of the key has an earlier start. It is then reported, and the starts that it skips lose their runs.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use surmise_event::{Origin, Timestamp};
use surmise_lang::plan::Skip;

use crate::automaton::MemberSet;
use crate::emit::{CompletedRun, EmitGroup};
use crate::matcher::{Match, Matcher};
use crate::runs::{IndexHandles, Run};
use crate::shared_buffer::{History, start_id};

/// The starts that have runs, for each key of each subscriber with an `EMIT SKIP`.
#[derive(Default)]
pub(crate) struct OpenStarts {
    by_key: HashMap<EmitGroup, BTreeSet<u64>>,
    /// The keys that have lost a start or gained a held match since they were last looked at.
    pub(crate) changed: Vec<EmitGroup>,
}

impl OpenStarts {
    pub(crate) fn add(&mut self, group: &EmitGroup) {
        self.by_key.entry(group.of_key()).or_default().extend(group.start);
    }

    pub(crate) fn remove(&mut self, group: &EmitGroup) {
        let Some(start) = group.start.filter(|_| !self.by_key.is_empty()) else { return };
        let Entry::Occupied(mut starts) = self.by_key.entry(group.of_key()) else { return };
        starts.get_mut().remove(&start);
        if starts.get().is_empty() {
            starts.remove();
        } else {
            self.changed.push(group.of_key());
        }
    }

    fn first(&self, key: &EmitGroup) -> Option<u64> {
        self.by_key.get(key)?.first().copied()
    }
}

/// The id of the first start that a match does not skip. It is 0 if the match lacks the event that the skip names.
fn first_kept_start(skip: Skip<MemberSet>, history: &History) -> u64 {
    let events = history.node.numbers_backwards();
    let of = |members: MemberSet| events.clone().filter(move |(member, _)| members >> member & 1 == 1);
    let number = match skip {
        Skip::PastLastRow => of(MemberSet::MAX).next().map(|(_, number)| number + 1),
        Skip::ToNextRow => None,
        Skip::ToFirst(members) => of(members).last().map(|(_, number)| number),
        Skip::ToLast(members) => of(members).next().map(|(_, number)| number),
    };
    number.map_or(0, |number| start_id(number, 0))
}

impl Matcher {
    /// Replaces the runs of a match's start with the held match.
    pub(crate) fn hold(&mut self, completed: CompletedRun, held_state: usize) {
        let CompletedRun { subscriber, history, start, emit_group: Some(group), .. } = completed else { return };
        self.runs.remove_emit_group(&group, &mut self.subscribers);
        let registers = &self.subscribers[subscriber].automaton.initial_registers;
        let mut data = self.runs.data_pool.take(group.key(), registers.len());
        data.registers.clone_from_slice(registers);
        let handles = IndexHandles::default();
        let run = Run { subscriber, state: held_state as u32, progress: 0, data, history, start, handles };
        self.runs.insert(run, &mut self.subscribers);
        self.runs.open_starts.changed.push(group.of_key());
    }

    /// Reports each held match that no earlier start is left to rival.
    #[cold]
    pub(crate) fn release_held(&mut self, time: Timestamp, origin: Origin, on_match: &mut dyn FnMut(Match<'_>)) {
        while let Some(key) = self.runs.open_starts.changed.pop() {
            let Some(start) = self.runs.open_starts.first(&key) else { continue };
            let group = key.of_start(start);
            let Some(run) = self.runs.any_of_emit_group(&group) else { continue };
            let subscriber = &self.subscribers[run.subscriber];
            let is_held = subscriber.automaton.held == Some(run.state as usize) && !subscriber.is_retired();
            let Some(skip) = subscriber.automaton.pattern.skip.filter(|_| is_held) else { continue };
            let first_kept = first_kept_start(skip, &run.history).max(start + 1);
            let (subscriber, history) = (run.subscriber, run.history.clone());
            let completed = CompletedRun { subscriber, history, rivals: Vec::new(), start, emit_group: Some(group) };
            self.emit(&completed, time, origin, on_match);
            while let Some(skipped) = self.runs.open_starts.first(&key).filter(|&other| other < first_kept) {
                self.runs.remove_emit_group(&key.of_start(skipped), &mut self.subscribers);
            }
        }
    }
}
