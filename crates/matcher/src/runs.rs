//! Stores the runs (partial matches), and keeps four indexes of them in step: by awaited event, by deadline, by merge
//! key and by emit group.
//!
//! Runs with the same merge key have the same future, and may be held as one. An emit group is the runs that compete
//! for one row under `EMIT`. An automaton "uses a search" if its runs of different starts are merged, so that `EMIT`
//! can choose among their paths only when a match ends.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{Key, StreamId, Timestamp, Value, prefetch};
use surmise_lang::plan::Emit;

use crate::automaton::Automaton;
use crate::deadlines::{Deadlines, TimerKey};
use crate::emit::{EmitGroup, preference};
use crate::memory::SAMPLE_INTERVAL;
use crate::merge_policy::MergeScope;
use crate::probe::ProbeResults;
use crate::saver::Saver;
use crate::shared_buffer::{History, Node};
use crate::skip::OpenStarts;
use crate::subscription::{SubscriberKey, Subscribers};
use crate::waiting::{WaitHandle, Waiting};

/// Up to this many runs stay in the processor's cache, so they are not prefetched.
const MAX_WITHOUT_PREFETCH: usize = 512;

new_key_type! { pub(crate) struct RunKey; }

pub(crate) type RegisterValues = SmallVec<[Value; 2]>;

/// A partial match, or several that have been merged.
pub(crate) struct Run {
    pub(crate) subscriber: SubscriberKey,
    /// An index into the automaton's states.
    pub(crate) state: u32,
    /// How many repeats of the awaited step have been bound, or a bit for each filled member of an `ALL OF`.
    pub(crate) progress: u32,
    pub(crate) data: Box<RunData>,
    pub(crate) history: History,
    /// The `start_id` of the first event. For a run with several starts it is the latest, or any of them under `EMIT
    /// ALL`.
    pub(crate) start: u64,
    pub(crate) handles: IndexHandles,
}

/// The larger fields of a run. They are boxed so that a `Run` is cheap to move, and the box is reused for later runs.
#[derive(Clone)]
pub(crate) struct RunData {
    pub(crate) key: Key,
    /// The values of the run's events that later conditions read. A `CappedCount` may be lower than the true count.
    pub(crate) registers: RegisterValues,
    /// Used only where a search is used and the history has forks. No start of the run has an earlier deadline to come.
    pub(crate) first_deadline: Timestamp,
}

impl Default for RunData {
    fn default() -> Self {
        Self { key: Key::new(), registers: RegisterValues::new(), first_deadline: Timestamp::BEGINNING }
    }
}

/// The boxes of runs that have ended, kept for reuse.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the allocations are what it keeps")]
pub(crate) struct RunDataPool(Vec<Box<RunData>>);

impl RunDataPool {
    const MAX_LEN: usize = 256;

    #[inline(always)]
    fn put(&mut self, data: Box<RunData>) {
        if self.0.len() < Self::MAX_LEN {
            self.0.push(data);
        }
    }

    /// Returns a box with this key and this many registers. The registers hold stale values, which the caller
    /// overwrites.
    #[inline(always)]
    pub(crate) fn take(&mut self, key: &[Value], registers: usize) -> Box<RunData> {
        let mut data = self.0.pop().unwrap_or_default();
        if (data.key.len(), data.registers.len()) != (key.len(), registers) {
            data.key.resize(key.len(), Value::Null);
            data.registers.resize(registers, Value::Null);
        }
        for (stored, value) in data.key.iter_mut().zip(key) {
            stored.clone_from(value);
        }
        data
    }
}

/// A run's entries in the waiting index and its timer, by which the run is taken out of both again.
#[derive(Default)]
pub(crate) struct IndexHandles {
    waits: SmallVec<[WaitHandle; 2]>,
    pub(crate) timer: TimerKey,
}

/// All that a run's future depends on. Runs with equal merge keys are equivalent.
#[derive(PartialEq, Eq, Hash)]
struct MergeKey<'a> {
    subscriber: SubscriberKey,
    state: u32,
    progress: u32,
    key: &'a [Value],
    registers: &'a [Value],
    starts: Starts,
}

/// The part of a merge key that says which starts may share a run.
#[derive(PartialEq, Eq, Hash)]
enum Starts {
    Any,
    Only(u64),
    /// Those with this first deadline. That keeps unrelated matches apart, so a deadline's search need not visit them
    /// all.
    FirstDue(Timestamp),
}

impl Run {
    #[inline(always)]
    fn merges(&self, automaton: &Automaton) -> bool {
        automaton.merge_scope(self.state, &self.history) != MergeScope::Never
    }

    fn merge_key(&self, automaton: &Automaton) -> MergeKey<'_> {
        let starts = match automaton.merge_scope(self.state, &self.history) {
            _ if automaton.has_many_deadlines(self.state, &self.history) => Starts::FirstDue(self.data.first_deadline),
            MergeScope::AcrossStarts => Starts::Any,
            MergeScope::WithinAStart | MergeScope::Never => Starts::Only(self.start),
        };
        MergeKey {
            subscriber: self.subscriber,
            state: self.state,
            progress: automaton.compared_progress(self.state, self.progress),
            key: &self.data.key,
            registers: &self.data.registers,
            starts,
        }
    }

    /// The run's emit group, under an `EMIT` whose row ends the whole group.
    fn emit_group(&self, emit: Emit) -> Option<EmitGroup> {
        matches!(emit, Emit::First | Emit::Disjoint)
            .then(|| EmitGroup::of(emit, self.subscriber, &self.data.key, self.start))
    }
}

#[inline(always)]
fn is_sampled(until_sample: &mut u32) -> bool {
    *until_sample = until_sample.checked_sub(1).unwrap_or(SAMPLE_INTERVAL - 1);
    *until_sample == 0
}

/// The runs of one emit group.
#[derive(Default)]
struct EmitGroupRuns {
    /// How many of `runs` still exist. The keys of removed runs are swept out later.
    live: usize,
    runs: Vec<RunKey>,
}

/// All runs of a matcher. They enter by `admit` and leave by `remove`, which update every index.
#[derive(Default)]
pub(crate) struct Runs {
    pub(crate) all: SlotMap<RunKey, Run>,
    pub(crate) waiting: Waiting,
    pub(crate) data_pool: RunDataPool,
    pub(crate) deadlines: Deadlines,
    /// Set while a snapshot is being taken. It must get each run before the run changes.
    pub(crate) saver: Option<Box<Saver>>,
    /// How many more runs are added before one is measured.
    until_sample: u32,
    /// The runs that may be merged, by the hash of their merge key.
    by_merge_key: HashMap<u64, SmallVec<[RunKey; 1]>>,
    emit_groups: HashMap<EmitGroup, EmitGroupRuns>,
    pub(crate) open_starts: OpenStarts,
}

impl Runs {
    pub(crate) fn index_len(&self) -> usize {
        self.waiting.index_len() + self.by_merge_key.len() + self.emit_groups.len()
    }

    /// Adds a run, or merges it with equivalent runs if its automaton's policy says so.
    #[inline(always)]
    pub(crate) fn admit(&mut self, run: Run, subscribers: &mut Subscribers, now: Timestamp) {
        if run.merges(&subscribers[run.subscriber].automaton) {
            self.merge(run, subscribers, now);
        } else {
            self.insert(run, subscribers);
        }
    }

    /// Adds a run that may have equivalents. Depending on `EMIT`, their histories are joined by a fork, or the runs
    /// that can no longer win are dropped.
    fn merge(&mut self, mut run: Run, subscribers: &mut Subscribers, now: Timestamp) {
        let automaton = &*subscribers[run.subscriber].automaton;
        let emit = automaton.pattern.emit;
        for count in &automaton.capped_counts {
            count.apply(&mut run.data.registers, &subscribers[run.subscriber].constants);
        }
        run.data.first_deadline = run.data.first_deadline.max(now);
        let merge_key = run.merge_key(automaton);
        let mut equivalent =
            self.by_merge_key.get(&self.by_merge_key.hasher().hash_one(&merge_key)).cloned().unwrap_or_default();
        equivalent.retain(|&mut other| self.all[other].merge_key(automaton) == merge_key);
        let Some(&existing) = equivalent.first() else { return self.insert(run, subscribers) };
        if emit == Emit::All {
            let subscriber = &mut subscribers[run.subscriber];
            let existing = &mut self.all[existing];
            if let Some(saver) = &mut self.saver {
                saver.save(existing, subscriber);
            }
            if is_sampled(&mut self.until_sample) {
                subscriber.measure(&run);
            }
            existing.history = subscriber.fork(&existing.history, &run.history, now);
            self.deadlines.postpone(existing.handles.timer, subscriber.deadline_of_run(existing));
            return self.data_pool.put(run.data);
        }
        let is_one_start = |a: &Run, b: &Run| a.start == b.start && !a.history.has_forks() && !b.history.has_forks();
        if automaton.uses_search() && equivalent.iter().any(|&other| !is_one_start(&self.all[other], &run)) {
            return self.merge_with_forks(run, &equivalent, subscribers, now);
        }
        // An emit group gives only one row, so a run is useless if another is no worse in preference and in
        // probability.
        let beats = |a: &Run, b: &Run| {
            a.progress <= b.progress
                && a.history.max_probability() >= b.history.max_probability()
                && preference(emit, (a.start, &a.history), (b.start, &b.history)).is_le()
        };
        if equivalent.iter().any(|&other| beats(&self.all[other], &run)) {
            return self.data_pool.put(run.data);
        }
        equivalent.retain(|&mut other| beats(&run, &self.all[other]));
        self.insert(run, subscribers);
        for beaten in equivalent {
            self.remove(beaten, subscribers);
        }
    }

    /// Replaces the equivalent runs with one that has all their paths. It is indexed anew, since its emit group may
    /// differ.
    fn merge_with_forks(&mut self, mut run: Run, equivalent: &[RunKey], subscribers: &mut Subscribers, now: Timestamp) {
        if is_sampled(&mut self.until_sample) {
            subscribers[run.subscriber].measure(&run);
        }
        for &key in equivalent {
            let subscriber = &mut subscribers[run.subscriber];
            let other = &self.all[key];
            run.data.first_deadline = subscriber.first_deadline_of(&run).min(subscriber.first_deadline_of(other));
            run.start = run.start.max(other.start);
            run.history = subscriber.fork(&other.history, &run.history, now);
            self.remove(key, subscribers);
        }
        self.insert(run, subscribers);
    }

    /// Adds a run without merging it.
    #[inline(always)]
    pub(crate) fn insert(&mut self, run: Run, subscribers: &mut Subscribers) {
        let key = self.all.insert(run);
        self.add_to_indexes(key, subscribers);
    }

    fn add_to_indexes(&mut self, key: RunKey, subscribers: &mut Subscribers) {
        let run = &mut self.all[key];
        let subscriber = &mut subscribers[run.subscriber];
        let automaton = &subscriber.automaton;
        if run.merges(automaton) {
            let merge_key = self.by_merge_key.hasher().hash_one(run.merge_key(automaton));
            self.by_merge_key.entry(merge_key).or_default().push(key);
        }
        if let Some(emit_group) = run.emit_group(automaton.pattern.emit) {
            if automaton.held.is_some() {
                self.open_starts.add(&emit_group);
            }
            let group_runs = self.emit_groups.entry(emit_group).or_default();
            group_runs.live += 1;
            group_runs.runs.push(key);
        }
        for condition in automaton.awaited_conditions(&automaton.states[run.state as usize], run.progress) {
            let handle = self.waiting.enter(key, run, condition, subscriber);
            run.handles.waits.push(handle);
        }
        subscriber.add_run(run);
        if is_sampled(&mut self.until_sample) || subscriber.has_no_sample() {
            subscriber.measure(run);
        }
        run.handles.timer = self.deadlines.start(key, subscriber.deadline_of_run(run));
        if let Some(saver) = &mut self.saver {
            saver.leave_out(run);
        }
    }

    pub(crate) fn mark_exhausted(&mut self, node: &Arc<Node>) {
        if let Some(saver) = &mut self.saver {
            saver.note_exhaustion(node);
        }
        node.mark_exhausted();
    }

    /// Removes a run, and returns its history for recycling. Returns `None` if the run is already gone.
    #[inline]
    pub(crate) fn remove(&mut self, key: RunKey, subscribers: &mut Subscribers) -> Option<History> {
        let run = self.all.get(key)?;
        let subscriber = &mut subscribers[run.subscriber];
        if let Some(saver) = &mut self.saver {
            saver.save(run, subscriber);
        }
        subscriber.remove_run(run);
        for &handle in &run.handles.waits {
            self.waiting.leave(handle, key, &self.all);
        }
        self.deadlines.stop(run.handles.timer);
        if run.merges(&subscriber.automaton)
            && let Entry::Occupied(mut equivalent) =
                self.by_merge_key.entry(self.by_merge_key.hasher().hash_one(run.merge_key(&subscriber.automaton)))
        {
            equivalent.get_mut().retain(|other| *other != key);
            if equivalent.get().is_empty() {
                equivalent.remove();
            }
        }
        if let Some(emit_group) = run.emit_group(subscriber.automaton.pattern.emit)
            && let Entry::Occupied(mut entry) = self.emit_groups.entry(emit_group)
        {
            let group_runs = entry.get_mut();
            group_runs.live -= 1;
            if group_runs.live == 0 {
                let (emit_group, _) = entry.remove_entry();
                if subscriber.automaton.held.is_some() {
                    self.open_starts.remove(&emit_group);
                }
            } else if group_runs.runs.len() > 2 * group_runs.live + 8 {
                group_runs.runs.retain(|&run| self.all.contains_key(run));
            }
        }
        let Run { data, history, .. } = self.all.remove(key)?;
        self.data_pool.put(data);
        Some(history)
    }

    /// The keys of the group's runs, some of which may have been removed.
    pub(crate) fn emit_group(&self, emit_group: &EmitGroup) -> Vec<RunKey> {
        self.emit_groups.get(emit_group).map_or(Vec::new(), |group_runs| group_runs.runs.clone())
    }

    pub(crate) fn any_of_emit_group(&self, emit_group: &EmitGroup) -> Option<&Run> {
        self.emit_groups.get(emit_group)?.runs.iter().rev().find_map(|&run| self.all.get(run))
    }

    pub(crate) fn remove_emit_group(&mut self, emit_group: &EmitGroup, subscribers: &mut Subscribers) {
        self.open_starts.remove(emit_group);
        for run in self.emit_groups.remove(emit_group).unwrap_or_default().runs {
            self.remove(run, subscribers);
        }
    }

    /// Scans all runs, and removes those of retired subscribers.
    pub(crate) fn remove_retired(&mut self, subscribers: &mut Subscribers) {
        let retired = self.all.iter().filter(|(_, run)| subscribers[run.subscriber].is_retired());
        for run in retired.map(|(key, _)| key).collect::<Vec<_>>() {
            self.remove(run, subscribers);
        }
        self.waiting.sweep(subscribers);
    }

    /// A time that no run's deadline is before.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Timestamp {
        self.deadlines.next()
    }

    /// Probes the waiting index for a batch of events, and prefetches the runs that they will probably move and the
    /// runs that will be due by `until`.
    pub(crate) fn probe_batch(
        &mut self,
        stream: StreamId,
        events: &[&[Value]],
        until: Timestamp,
        probes: &mut ProbeResults,
        subscribers: &Subscribers,
    ) {
        let mut keys = SmallVec::<[_; 128]>::new();
        self.waiting.probe_batch(stream, events, probes, |run| keys.push(run));
        if self.all.len() <= MAX_WITHOUT_PREFETCH {
            return;
        }
        let moved = keys.len();
        for run in self.deadlines.due_before(until).take(64) {
            keys.push(run);
        }
        let runs = || keys.iter().map(|&key| &self.all[key]);
        runs().for_each(prefetch);
        for run in runs() {
            prefetch(&*run.data);
            prefetch(&*run.history.node);
            prefetch(&subscribers[run.subscriber]);
        }
        runs().take(moved).for_each(|run| prefetch(&*subscribers[run.subscriber].constants));
        for run in runs().skip(moved) {
            run.history.node.prefetch_links();
            if let Some(&handle) = run.handles.waits.first() {
                self.waiting.prefetch(handle);
            }
        }
    }

    /// Takes a run whose deadline is `now`, which must be what `next_deadline` gave. The caller then removes the run.
    #[inline]
    pub(crate) fn next_due(&mut self, now: Timestamp) -> Option<RunKey> {
        self.deadlines.take_due(now)
    }

    #[inline]
    pub(crate) fn shrink_if_sparse(&mut self, subscribers: &mut Subscribers) {
        if self.all.capacity() >= 16 * self.all.len() + 4_096 {
            self.rebuild(subscribers);
        }
    }

    /// Moves the remaining runs into new tables, since a slot map cannot shrink. Every `RunKey` changes.
    #[cold]
    fn rebuild(&mut self, subscribers: &mut Subscribers) {
        let Self { all, waiting, .. } = std::mem::take(self);
        self.waiting = waiting;
        self.waiting.clear();
        for (_, run) in all {
            subscribers[run.subscriber].remove_run(&run);
            self.insert(Run { handles: IndexHandles::default(), ..run }, subscribers);
        }
    }
}
