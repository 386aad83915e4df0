//! The runs and matches that one event gives rise to.

use smallvec::SmallVec;
use surmise_event::{EventRef, Key, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::Emit;
use surmise_prob::reported;

use crate::emit::Finishers;
use crate::runs::{Filing, Run};
use crate::subscription::{Subscriber, SubscriberKey};
use crate::trail::Trail;

/// What binding an event leads to. It takes effect once the event has met every older run.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) born: Vec<Run>,
    pub(crate) finishers: Finishers,
}

impl Outcome {
    /// `run` is the run as it stands after binding, but still with its old state, progress and readings.
    #[inline]
    pub(crate) fn bind(
        &mut self,
        subscriber: &Subscriber,
        run: Parent<'_>,
        member: usize,
        trail: Trail,
        event: &EventRef<'_>,
    ) {
        let automaton = &*subscriber.automaton;
        let step = automaton.states[run.state as usize].step.expect("only a state with a step binds");
        let scope = Scope::over(event.values(), &subscriber.constants);
        let is_match = automaton.follow(step, run.progress, member, |state, progress| {
            // Filled where it lies, since copying values that were just written stalls the processor.
            let born = self.born.push_mut(Run {
                subscriber: run.subscriber,
                state: state as u32,
                progress,
                key: nulls(run.key.len()),
                readings: nulls(run.readings.len()),
                trail: trail.clone(),
                start: run.start,
                filing: Filing::default(),
            });
            born.key.iter_mut().zip(run.key).for_each(|(own, value)| own.set(|| value.clone()));
            let readings = automaton.pattern.readings.0.iter().zip(&automaton.states[state].live);
            for (own, (slot, (reading, &is_live))) in born.readings.iter_mut().zip(readings).enumerate() {
                if is_live {
                    reading.write_after(slot, own, run.readings, member, &scope);
                }
            }
        });
        if is_match {
            self.finish(subscriber, run, trail);
        }
    }

    #[inline]
    pub(crate) fn finish(&mut self, subscriber: &Subscriber, run: Parent<'_>, trail: Trail) {
        let emit = subscriber.automaton.pattern.emit;
        // A match under the confidence must not beat one that reaches it.
        if emit == Emit::All || reported(trail.best()) >= subscriber.confidence {
            self.finishers.offer(emit, run.subscriber, run.key, run.start, trail);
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
}

impl<'a> Parent<'a> {
    #[inline]
    pub(crate) fn of(run: &'a Run) -> Self {
        Self {
            subscriber: run.subscriber,
            state: run.state,
            progress: run.progress,
            key: &run.key,
            readings: &run.readings,
            start: run.start,
        }
    }
}

#[inline(always)]
fn nulls<const INLINE: usize>(count: usize) -> SmallVec<[Value; INLINE]> {
    match count <= INLINE {
        true => SmallVec::from_buf_and_len([const { Value::Null }; INLINE], count),
        false => SmallVec::from_vec(vec![Value::Null; count]),
    }
}
