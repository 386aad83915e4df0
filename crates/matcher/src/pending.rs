//! Stages the new runs and the matches that one event or deadline gives, until `Matcher::commit` applies them.
//!
//! An automaton "uses a search" if its runs of different starts are merged, so that `EMIT` can choose among their paths
//! only when a match ends.

use std::cmp::Reverse;

use surmise_event::{EventRef, Key, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Emit;
use surmise_prob::round_probability;

use crate::automaton::Successors;
use crate::emit::CompletedRuns;
use crate::runs::{IndexHandles, Run, RunDataPool};
use crate::shared_buffer::History;
use crate::subscription::{Subscriber, SubscriberKey};

/// The changes that take effect only once the event has met every older run.
#[derive(Default)]
pub(crate) struct PendingChanges {
    pub(crate) new_runs: Vec<Run>,
    pub(crate) completed: CompletedRuns,
    /// Whether `new_runs` has a run whose automaton uses a search.
    pub(crate) needs_sort: bool,
}

impl PendingChanges {
    /// Puts the new runs in a fixed order where a search is used, since the order then decides which are dropped and
    /// which are merged. If that depended on where runs lie in memory, a replay could pass its budget at another event.
    #[inline(always)]
    pub(crate) fn sort_new_runs(&mut self) {
        if std::mem::take(&mut self.needs_sort) {
            self.new_runs.sort_by_key(|run| Reverse((run.start, run.history.has_forks())));
        }
    }

    /// Stages what follows when `member` binds the event for `run`: a new run for each successor state, and a match if
    /// the pattern may end here. `history` already has the event, while `run` is as it was before the event.
    #[inline]
    pub(crate) fn bind(
        &mut self,
        subscriber: &Subscriber,
        run: Parent<'_>,
        member: usize,
        history: History,
        event: &EventRef<'_>,
        data_pool: &mut RunDataPool,
    ) {
        let automaton = &*subscriber.automaton;
        let state = &automaton.states[run.state as usize];
        let scope = Scope::over(event.values(), &subscriber.constants);
        let Successors { again, onward, is_match } = automaton.successors(state, run.progress, member);
        self.needs_sort |= automaton.uses_search();
        let mut histories =
            std::iter::repeat_n(history, usize::from(again.is_some()) + onward.len() + usize::from(is_match));
        for ((state, progress), history) in
            again.into_iter().chain(onward.iter().map(|&state| (state, 0))).zip(&mut histories)
        {
            let mut data = data_pool.take(run.key, run.registers.len());
            data.first_deadline = run.first_deadline;
            let registers = automaton.pattern.registers.0.iter().zip(&automaton.states[state].live);
            for (register_index, (slot, (register, &is_live))) in data.registers.iter_mut().zip(registers).enumerate() {
                if is_live {
                    register.write_updated(slot, register_index, run.registers, member, &scope);
                } else {
                    slot.set(|| Value::Null);
                }
            }
            let subscriber = run.subscriber;
            let start = run.start;
            let handles = IndexHandles::default();
            self.new_runs.push(Run { subscriber, state: state as u32, progress, data, history, start, handles });
        }
        if let Some(history) = histories.next() {
            self.complete(subscriber, run, history);
        }
    }

    /// Gives the runs that were staged from the index `first` on their assumptions about related events.
    pub(crate) fn assume(&mut self, first: usize, assumptions: &Value) {
        for register in self.new_runs[first..].iter_mut().filter_map(|run| run.data.registers.last_mut()) {
            register.clone_from(assumptions);
        }
    }

    /// Stages a copy of a run in this state, with any other assumptions. It may merge with other runs than it did.
    pub(crate) fn restage(&mut self, subscriber: &Subscriber, run: &Run, state: u32, assumptions: Option<&Value>) {
        self.needs_sort |= subscriber.automaton.uses_search();
        let (data, history) = (run.data.clone(), run.history.clone());
        self.new_runs.push(Run { state, data, history, handles: IndexHandles::default(), ..*run });
        if let Some(assumptions) = assumptions {
            self.assume(self.new_runs.len() - 1, assumptions);
        }
    }

    /// Stages a match with this history.
    #[inline]
    pub(crate) fn complete(&mut self, subscriber: &Subscriber, run: Parent<'_>, history: History) {
        let automaton = &*subscriber.automaton;
        // Under an `EMIT` that chooses, a match below the confidence must not beat one that reaches it.
        if automaton.pattern.emit == Emit::All || round_probability(history.max_probability()) >= subscriber.confidence
        {
            self.completed.offer(automaton, run.subscriber, run.key, run.start, history);
        }
    }
}

/// What a new run or a match inherits. It is borrowed from a `Run`, or made up for the first event of a pattern.
#[derive(Clone, Copy)]
pub(crate) struct Parent<'a> {
    pub(crate) subscriber: SubscriberKey,
    pub(crate) state: u32,
    pub(crate) progress: u32,
    pub(crate) key: &'a Key,
    pub(crate) registers: &'a [Value],
    pub(crate) start: u64,
    pub(crate) first_deadline: Timestamp,
}

impl<'a> Parent<'a> {
    #[inline]
    pub(crate) fn of(run: &'a Run) -> Self {
        Self {
            subscriber: run.subscriber,
            state: run.state,
            progress: run.progress,
            key: &run.data.key,
            registers: &run.data.registers,
            start: run.start,
            first_deadline: run.data.first_deadline,
        }
    }
}
