//! The runs and matches that one event gives rise to.

use std::cmp::Reverse;

use surmise_event::{EventRef, Key, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Emit;
use surmise_prob::reported;

use crate::automaton::Sequel;
use crate::emit::Finishers;
use crate::runs::{Castoffs, Filing, Run};
use crate::subscription::{Subscriber, SubscriberKey};
use crate::trail::Trail;

/// What binding an event leads to. It takes effect once the event has met every older run.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) born: Vec<Run>,
    pub(crate) finishers: Finishers,
    /// Whether a run has been born whose pattern is searched.
    pub(crate) needs_order: bool,
}

impl Outcome {
    /// Which searched runs are dropped and which joined depends on their order. What the budget counts must not
    /// depend on where runs lie in memory, or a replay could be suspended at another event.
    #[inline(always)]
    pub(crate) fn order_born(&mut self) {
        if std::mem::take(&mut self.needs_order) {
            self.born.sort_by_key(|run| Reverse((run.start, run.trail.has_forks())));
        }
    }

    /// `run` is the run as it stands after binding, but still with its old state, progress and readings.
    #[inline]
    pub(crate) fn bind(
        &mut self,
        subscriber: &Subscriber,
        run: Parent<'_>,
        member: usize,
        trail: Trail,
        event: &EventRef<'_>,
        castoffs: &mut Castoffs,
    ) {
        let automaton = &*subscriber.automaton;
        let step = automaton.states[run.state as usize].step.expect("only a state with a step binds");
        let scope = Scope::over(event.values(), &subscriber.constants);
        let Sequel { again, onward, is_match } = automaton.follow(step, run.progress, member);
        self.needs_order |= automaton.searches();
        let mut trails =
            std::iter::repeat_n(trail, usize::from(again.is_some()) + onward.len() + usize::from(is_match));
        for ((state, progress), trail) in
            again.into_iter().chain(onward.iter().map(|&state| (state, 0))).zip(&mut trails)
        {
            let mut carried = castoffs.take(run.key, run.readings.len());
            carried.first_deadline = run.first_deadline;
            let readings = automaton.pattern.readings.0.iter().zip(&automaton.states[state].live);
            for (own, (slot, (reading, &is_live))) in carried.readings.iter_mut().zip(readings).enumerate() {
                match is_live {
                    true => reading.write_after(slot, own, run.readings, member, &scope),
                    false => slot.set(|| Value::Null),
                }
            }
            let subscriber = run.subscriber;
            let start = run.start;
            let filing = Filing::default();
            self.born.push(Run { subscriber, state: state as u32, progress, carried, trail, start, filing });
        }
        if let Some(trail) = trails.next() {
            self.finish(subscriber, run, trail);
        }
    }

    #[inline]
    pub(crate) fn finish(&mut self, subscriber: &Subscriber, run: Parent<'_>, trail: Trail) {
        let automaton = &*subscriber.automaton;
        // A match under the confidence must not beat one that reaches it.
        if automaton.pattern.emit == Emit::All || reported(trail.best()) >= subscriber.confidence {
            self.finishers.offer(automaton, run.subscriber, run.key, run.start, trail);
        }
    }
}

/// What a run hands down. A start has these too, without being a run.
#[derive(Clone, Copy)]
pub(crate) struct Parent<'a> {
    pub(crate) subscriber: SubscriberKey,
    pub(crate) state: u32,
    pub(crate) progress: u32,
    pub(crate) key: &'a Key,
    pub(crate) readings: &'a [Value],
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
            key: &run.carried.key,
            readings: &run.carried.readings,
            start: run.start,
            first_deadline: run.carried.first_deadline,
        }
    }
}
