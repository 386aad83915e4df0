//! Decides which runs of a pattern are held as one.
//!
//! Runs that are alike in all that conditions can read have the same future. Under `EMIT ALL` they are joined by a
//! fork. Under another `EMIT`, one that is sure to lose is dropped. Which of two starts wins often depends on when
//! the match ends, so their runs are joined by a fork too, and `search` chooses at the end.

use surmise_lang::plan::{Connector, Emit};

use crate::automaton::{Automaton, State};
use crate::trail::{SHORT_TRAIL, Trail};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Merging {
    /// Runs do not multiply, so looking for alike ones would not pay.
    #[default]
    Never,
    /// Each start has its own deadline to report, or its own claim under `EMIT`.
    WithinAStart,
    AcrossStarts,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct MergePolicy {
    pub(crate) merging: Merging,
    /// Whether runs are compared only once they are long, because most end within a few events.
    pub(crate) only_long_runs: bool,
    /// Set if `EMIT` chooses among the paths of forks. Up to this step, runs of different starts are merged, since
    /// each would otherwise bind the same events. After it, only those that already have forks are.
    pub(crate) last_shared_step: Option<usize>,
}

impl Automaton {
    pub(crate) fn merge_policy(&self) -> MergePolicy {
        let pattern = &*self.pattern;
        let waiting = &self.states[1..];
        let has_choice_of_length =
            pattern.steps.iter().any(|step| step.repeat.is_some_and(|repeat| repeat.most != Some(repeat.least)));
        let lingers = waiting.iter().any(|state| state.connector != Connector::Next);
        let multiplies = waiting.iter().any(State::skips_freely) || has_choice_of_length && lingers;
        let ends_by_start = waiting.iter().any(|state| state.step.is_none() && !self.ends_by_last_event(state));
        let is_start_irrelevant = matches!(pattern.emit, Emit::All | Emit::Latest) && !ends_by_start;
        let always_pays = multiplies || pattern.emit == Emit::Latest && is_start_irrelevant && lingers;
        let last_shared_step = self.last_shared_step().filter(|_| pattern.emit != Emit::All && !is_start_irrelevant);
        let pays_when_long = self.has_long_repeat() && (is_start_irrelevant || last_shared_step.is_some());
        if !always_pays && !pays_when_long {
            return MergePolicy::default();
        }
        let merging = if is_start_irrelevant { Merging::AcrossStarts } else { Merging::WithinAStart };
        MergePolicy { merging, only_long_runs: !always_pays, last_shared_step }
    }

    /// Whether a run that waits in this state ends a `FOR` after its last event, whatever its start.
    fn ends_by_last_event(&self, state: &State) -> bool {
        state.has_own_deadline && state.forbidden.count_ones() == 1
    }

    pub(crate) fn has_long_repeat(&self) -> bool {
        (0..self.pattern.steps.len()).any(|step| self.is_long_repeat(step))
    }

    fn is_long_repeat(&self, step: usize) -> bool {
        self.pattern.steps[step].repeat.is_some_and(|repeat| repeat.most.is_none_or(|most| most > SHORT_TRAIL))
    }

    /// The last step at which one start can bind many events. `None` also if starts must not share a run.
    fn last_shared_step(&self) -> Option<usize> {
        let waiting = &self.states[1..];
        let completes = |step: usize| self.exits[step].accepts && self.exits[step].again.is_none();
        let binds_often =
            |state: &State| state.skips_freely() && !state.first_suffices && !state.step.is_some_and(completes);
        // Each of many unlike runs would add a fork at every event, where dropping the losers adds nothing.
        let has_many_forks = waiting.iter().any(|state| binds_often(state) && state.live.contains(&true));
        let has_two_deadlines = waiting.iter().any(|state| state.has_own_deadline && !self.ends_by_last_event(state));
        // `FIRST` marks a start as emitted at its first node, so it must have only one.
        let first_tests = &self.tests[self.pattern.steps[0].members.clone()];
        let has_two_first_nodes = first_tests.len() > 1 && first_tests.iter().any(|test| !test.noisy.is_empty());
        if has_many_forks || has_two_deadlines || self.pattern.emit == Emit::First && has_two_first_nodes {
            return None;
        }
        let repeats = (0..self.pattern.steps.len()).filter(|&step| self.is_long_repeat(step));
        waiting.iter().filter(|state| binds_often(state)).filter_map(|state| state.step).chain(repeats).max()
    }

    /// Whether `EMIT` chooses among the paths of forks when a match ends.
    #[inline(always)]
    pub(crate) fn searches(&self) -> bool {
        self.policy.last_shared_step.is_some()
    }

    #[inline(always)]
    pub(crate) fn merging_in(&self, state: u32, trail: &Trail) -> Merging {
        let MergePolicy { merging, only_long_runs, last_shared_step } = self.policy;
        if merging == Merging::Never || only_long_runs && trail.node.is_short() {
            return Merging::Never;
        }
        let state = &self.states[state as usize];
        match last_shared_step {
            _ if state.has_own_deadline => Merging::Never,
            Some(last) if trail.has_forks() || state.step.is_some_and(|step| step <= last) => Merging::AcrossStarts,
            _ => merging,
        }
    }

    /// Whether a run holds several starts, each of which is a match at its own deadline.
    #[inline(always)]
    pub(crate) fn has_many_deadlines(&self, state: u32, trail: &Trail) -> bool {
        self.searches()
            && trail.has_forks()
            && self.states[state as usize].step.is_none()
            && self.pattern.quiet_for.is_none()
    }

    /// The progress by which runs are compared. Under `LATEST`, a later start with enough repeats of the first step
    /// can do all that one with more repeats can.
    pub(crate) fn compared_progress(&self, state: u32, progress: u32) -> u32 {
        let is_first_step = self.states[state as usize].step == Some(0);
        let keeps_latest = self.pattern.emit == Emit::Latest && self.policy.merging == Merging::AcrossStarts;
        match self.pattern.steps[0].repeat {
            Some(repeat) if is_first_step && keeps_latest => progress.min(repeat.least.saturating_sub(1)),
            _ => progress,
        }
    }
}
