//! Decides, for each automaton, which of its runs are merged. `Runs::admit` does the merging.
//!
//! Runs are equivalent if they agree in all that conditions can read, and so have the same future. Under `EMIT ALL`,
//! equivalent runs become one, whose history forks into both. Under any other `EMIT`, a run that is sure to lose is
//! dropped. But which of two starts wins often depends on when the match ends. Their runs are then merged with a fork
//! too, and a `Search` chooses among the paths at the end.

use surmise_lang::plan::{Connector, Emit};

use crate::automaton::{Automaton, State};
use crate::shared_buffer::{History, MAX_SHORT_HISTORY};

/// Which equivalent runs are merged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MergeScope {
    /// The pattern's runs do not multiply, so looking for equivalent ones would not pay.
    #[default]
    Never,
    /// Only runs of one start, because each start has its own deadline to report or its own row under `EMIT`.
    WithinAStart,
    AcrossStarts,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct MergePolicy {
    pub(crate) scope: MergeScope,
    /// Whether runs are compared only once their histories are long, because most end within a few events.
    pub(crate) only_long_runs: bool,
    /// Set if the automaton uses a search. Up to this step, runs of different starts are merged, since each would
    /// otherwise bind the same events. After it, only runs that already have forks are merged across starts.
    pub(crate) last_shared_step: Option<usize>,
}

impl Automaton {
    pub(crate) fn merge_policy(&self) -> MergePolicy {
        let pattern = &*self.pattern;
        let waiting = &self.states[self.starts..];
        let has_choice_of_length =
            pattern.steps.iter().any(|step| step.repeat.is_some_and(|repeat| repeat.max != Some(repeat.min)));
        let can_skip = waiting.iter().any(|state| state.connector != Connector::Next);
        let multiplies = !self.is_flat || waiting.iter().any(State::skips_freely) || has_choice_of_length && can_skip;
        let ends_by_start = waiting.iter().any(|state| state.step.is_none() && !self.ends_by_last_event(state));
        let is_start_irrelevant = matches!(pattern.emit, Emit::All | Emit::Latest) && !ends_by_start;
        let always_pays = multiplies || pattern.emit == Emit::Latest && is_start_irrelevant && can_skip;
        let may_search = self.is_flat && pattern.emit != Emit::All && !is_start_irrelevant;
        let last_shared_step = may_search.then(|| self.last_shared_step()).flatten();
        let pays_when_long = self.has_long_repeat() && (is_start_irrelevant || last_shared_step.is_some());
        if !always_pays && !pays_when_long {
            return MergePolicy::default();
        }
        let scope = if is_start_irrelevant { MergeScope::AcrossStarts } else { MergeScope::WithinAStart };
        MergePolicy { scope, only_long_runs: !always_pays, last_shared_step }
    }

    /// Whether the deadline of a run in this state depends only on its last event and the `FOR`, and not on its start.
    fn ends_by_last_event(&self, state: &State) -> bool {
        state.has_own_deadline && state.forbidden.count_ones() == 1
    }

    /// Whether some step may bind more than `MAX_SHORT_HISTORY` events.
    pub(crate) fn has_long_repeat(&self) -> bool {
        !self.pattern.sequences.is_empty() || (0..self.pattern.steps.len()).any(|step| self.is_long_repeat(step))
    }

    fn is_long_repeat(&self, step: usize) -> bool {
        self.pattern.steps[step].repeat.is_some_and(|repeat| repeat.max.is_none_or(|max| max > MAX_SHORT_HISTORY))
    }

    /// The last step at which one start can bind many events, or a later one whose runs carry only capped counts. It is
    /// `None` if no step binds many events, or if different starts must not share a run.
    fn last_shared_step(&self) -> Option<usize> {
        let waiting = &self.states[1..];
        let completes = |state: &State| {
            let transitions = &self.transitions[state.position];
            transitions.accepts && transitions.again.is_none()
        };
        let binds_often = |state: &State| state.skips_freely() && !state.first_binding_suffices && !completes(state);
        // With live registers other than capped counts, few runs are equivalent, and each would add a fork at every
        // event. Dropping losers adds none.
        let has_many_forks = waiting.iter().any(|state| binds_often(state) && self.has_uncapped_register(state));
        let has_two_deadlines = waiting.iter().any(|state| state.has_own_deadline && !self.ends_by_last_event(state));
        // `FIRST` marks a start as emitted at its first node, so a start must have only one first node.
        let first_conditions = &self.conditions[self.pattern.steps[0].members.clone()];
        let has_two_first_nodes =
            first_conditions.len() > 1 && first_conditions.iter().any(|condition| !condition.noisy.is_empty());
        if has_many_forks || has_two_deadlines || self.pattern.emit == Emit::First && has_two_first_nodes {
            return None;
        }
        let repeats = (0..self.pattern.steps.len()).filter(|&step| self.is_long_repeat(step));
        let last =
            waiting.iter().filter(|state| binds_often(state)).filter_map(|state| state.step).chain(repeats).max()?;
        // A run whose count fails a test stays, so each event would otherwise visit such a run for every start.
        let tests_only_counts = |state: &&State| state.live.contains(&true) && !self.has_uncapped_register(state);
        waiting.iter().filter(tests_only_counts).filter_map(|state| state.step).chain([last]).max()
    }

    /// Whether a run in this state carries a value other than a capped count.
    fn has_uncapped_register(&self, state: &State) -> bool {
        let capped = self.capped_counts.iter().filter(|count| state.live[count.register]).count();
        state.live.iter().filter(|&&is_live| is_live).count() > capped
    }

    /// Whether a `Search` chooses among the paths of a history when a match ends.
    #[inline(always)]
    pub(crate) fn uses_search(&self) -> bool {
        self.policy.last_shared_step.is_some()
    }

    /// The scope in which a run with this state and history is merged.
    #[inline(always)]
    pub(crate) fn merge_scope(&self, state: u32, history: &History) -> MergeScope {
        let MergePolicy { scope, only_long_runs, last_shared_step } = self.policy;
        if scope == MergeScope::Never || only_long_runs && history.node.is_short() {
            return MergeScope::Never;
        }
        let state = &self.states[state as usize];
        match last_shared_step {
            _ if state.has_own_deadline => MergeScope::Never,
            Some(last) if history.has_forks() || state.step.is_some_and(|step| step <= last) => {
                MergeScope::AcrossStarts
            }
            _ => scope,
        }
    }

    /// Whether a run with this state and history stands for several starts, each of which matches at its own deadline.
    #[inline(always)]
    pub(crate) fn has_many_deadlines(&self, state: u32, history: &History) -> bool {
        self.uses_search()
            && history.has_forks()
            && self.states[state as usize].step.is_none()
            && self.pattern.absence_timeout.is_none()
    }

    /// The progress that goes into a run's merge key. Under `LATEST`, counts of the first step past its minimum are not
    /// told apart, since a later start with enough repeats can do all that an earlier start with more can.
    pub(crate) fn compared_progress(&self, state: u32, progress: u32) -> u32 {
        let is_first_step = self.is_flat && self.states[state as usize].step == Some(0);
        let keeps_latest = self.pattern.emit == Emit::Latest && self.policy.scope == MergeScope::AcrossStarts;
        match self.pattern.steps[0].repeat {
            Some(repeat) if is_first_step && keeps_latest => progress.min(repeat.min.saturating_sub(1)),
            _ => progress,
        }
    }
}
