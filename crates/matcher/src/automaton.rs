//! Compiles a pattern into an automaton, which every subscription with that pattern shares.
//!
//! The pattern gives the states and their transitions. This adds the conditions with their indexes, and what each state
//! lets the matcher leave out.

use std::sync::Arc;

use surmise_event::{EventRef, StreamId, Value};
use surmise_lang::expr::{Comparison, Expr, Tails};
pub(crate) use surmise_lang::plan::MemberSet;
use surmise_lang::plan::{Connector, Emit, Fold, KeyPart, Member, Pattern, Register, StateGraph, Transitions, Wait};

use crate::access::{AccessPredicate, is_lower_bound};
use crate::count_caps::CappedCount;
use crate::merge_policy::MergePolicy;
use crate::text_index::TextGuardPlan;
use crate::waiting::ListPlacement;

/// The indices of the set bits, from the lowest.
#[inline(always)]
pub(crate) fn each_bit(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// A compiled pattern. It holds no constants and no runs.
pub(crate) struct Automaton {
    pub(crate) pattern: Arc<Pattern>,
    /// Which values of noisy columns the guards let through.
    pub(crate) tails: Tails,
    pub(crate) states: Vec<State>,
    /// How many of the first states are start states, in which every event may start a run.
    pub(crate) starts: usize,
    /// Under `EMIT SKIP`, the state of a held match.
    pub(crate) held: Option<usize>,
    /// For each position, where a run may go once it has bound an event there.
    pub(crate) transitions: Vec<Transitions>,
    /// Whether the pattern is flat.
    pub(crate) is_flat: bool,
    /// One for each member, at the member's index. After those comes an empty condition for each stream and key,
    /// through which a run that waits with `NEXT` sees every event.
    pub(crate) conditions: Vec<Condition>,
    pub(crate) policy: MergePolicy,
    /// Whether the pattern can take the fast path: it is flat, has no side state, no `FOR`, only one key for each stream, and
    /// takes independent events as they come.
    pub(crate) has_fast_path: bool,
    /// Whether a run can meet events that are not independent. Each run then has its assumptions in a last register.
    pub(crate) has_related_events: bool,
    /// The registers of a run that has bound nothing.
    pub(crate) initial_registers: Vec<Value>,
    /// The counts that are lowered to their caps before runs are compared.
    pub(crate) capped_counts: Vec<CappedCount>,
    /// Whether a condition reads a `LIST`, whose values the budget then counts.
    pub(crate) has_list_register: bool,
}

/// What a run waits for. The first fields are those of its [`Wait`].
pub(crate) struct State {
    pub(crate) step: Option<usize>,
    pub(crate) position: usize,
    pub(crate) connector: Connector,
    pub(crate) forbidden: MemberSet,
    pub(crate) vetoed: MemberSet,
    pub(crate) after_next: Option<usize>,
    pub(crate) releases: Vec<(usize, usize)>,
    /// The members of `step`.
    pub(crate) wanted: MemberSet,
    /// For each register, whether a condition may still read it. The others are set to null, so that more runs can
    /// merge.
    pub(crate) live: Vec<bool>,
    /// Whether a run stops waiting once it has bound an event with probability 1, even under `THEN ANY`. Its forks go
    /// on.
    pub(crate) first_binding_suffices: bool,
    /// Whether a run's deadline is a `FOR` that counts from its last event. Such runs are never merged.
    pub(crate) has_own_deadline: bool,
}

impl State {
    /// Whether a run may skip an event that it could bind, as under `THEN ANY`.
    pub(crate) fn skips_freely(&self) -> bool {
        self.step.is_some() && self.connector == Connector::ThenAny
    }
}

/// The transitions that are open to one run that has bound an event, given its progress.
pub(crate) struct Successors<'a> {
    /// The state and progress in which a new run waits for more of the same step.
    pub(crate) again: Option<(usize, u32)>,
    /// The states in which new runs wait for a later step.
    pub(crate) onward: &'a [usize],
    /// Whether the events bound so far are a match.
    pub(crate) is_match: bool,
}

/// A member's condition, with its conjuncts grouped by what they read, and the ways in which it is indexed.
pub(crate) struct Condition {
    pub(crate) member: usize,
    pub(crate) stream: StreamId,
    /// The conjuncts that read only the event, and so hold or fail for all of a subscription's runs at once. They
    /// include the bounds outside which `noisy` is too unlikely to matter.
    pub(crate) guard: Vec<Expr>,
    /// The conjuncts that read earlier events or a `LOOKUP`.
    pub(crate) correlated: Vec<Expr>,
    /// The conjuncts on noisy columns, which hold with some probability.
    pub(crate) noisy: Vec<Expr>,
    /// Each column that must equal an expression over earlier events. These are hashed with the key into a run's
    /// address.
    pub(crate) joins: Vec<(usize, Expr)>,
    pub(crate) threshold: Option<Threshold>,
    /// The guard's access predicates in the start index.
    pub(crate) start_access: Vec<AccessPredicate>,
    /// The guard's access predicates in the buckets of the waiting index.
    pub(crate) wait_access: Vec<AccessPredicate>,
    /// The guard's access predicate in the lists of the waiting index, where an `OR` is not split.
    pub(crate) list_access: AccessPredicate,
    /// Set if the text index may serve the guard better than its access predicates do.
    pub(crate) text_plan: Option<Box<TextGuardPlan>>,
    /// Set by `Waiting::register`.
    pub(crate) placement: ListPlacement,
}

/// A bound on a column that depends on a run's earlier events, as in `price > a.price + 1`. The waiting index orders
/// runs by it.
pub(crate) struct Threshold {
    pub(crate) column: usize,
    pub(crate) bound: Expr,
    /// 1 for a lower bound, and -1 for an upper bound. Multiplying by it makes every bound a lower one.
    pub(crate) sign: f64,
}

impl Condition {
    fn new(index: usize, member: &Member, conjuncts: &[Expr], tails: Tails) -> Self {
        let (noisy, certain): (Vec<_>, Vec<_>) = conjuncts.iter().cloned().partition(Expr::is_noisy);
        let (correlated, mut guard): (Vec<_>, Vec<_>) =
            certain.into_iter().partition(|part| part.reads_slots() || member.reads_lookup(part));
        guard.extend(noisy.iter().filter_map(|conjunct| conjunct.plausible_when(member, tails)));
        let mut joins = Vec::new();
        let mut threshold = None;
        for (column, comparison, other) in
            correlated.iter().filter(|part| !member.reads_lookup(part)).filter_map(Expr::as_column_comparison)
        {
            match comparison {
                Comparison::Equal => joins.push((column, other.clone())),
                Comparison::NotEqual => {}
                _ if threshold.is_some() || !member.input.schema.columns[column].kind.converts_to_f64() => {}
                _ => {
                    threshold = Some(Threshold {
                        column,
                        bound: other.clone(),
                        sign: if is_lower_bound(comparison) { 1.0 } else { -1.0 },
                    })
                }
            }
        }
        let run_columns: Vec<_> =
            member.key.iter().map(KeyPart::id).chain(joins.iter().map(|(column, _)| *column)).collect();
        let start_access = AccessPredicate::choose(&guard, &member.input, &[]);
        let wait_access = AccessPredicate::choose(&guard, &member.input, &run_columns);
        Self {
            member: index,
            stream: member.input.id,
            list_access: AccessPredicate::of(&guard, &member.input, &run_columns),
            text_plan: TextGuardPlan::of(&guard, &member.input, &start_access).map(Box::new),
            placement: ListPlacement::default(),
            guard,
            correlated,
            noisy,
            joins,
            threshold,
            start_access,
            wait_access,
        }
    }
}

impl Automaton {
    pub(crate) fn compile(pattern: Arc<Pattern>, tails: Tails) -> Self {
        let members = || pattern.members.iter().enumerate();
        let mut conditions: Vec<_> =
            members().map(|(index, member)| Condition::new(index, member, &member.conjuncts, tails)).collect();
        let has_related_events = pattern.has_related_events();
        let is_flat = pattern.is_flat();
        let mut has_fast_path = is_flat
            && !pattern.uses_side_state()
            && pattern.absence_timeout.is_none()
            && !has_related_events
            && !pattern.reports_progress
            && !members().any(|(_, member)| member.input.is_taken_as_certain());
        for (index, member) in members() {
            let same_stream = || pattern.members[..index].iter().filter(|earlier| earlier.input.id == member.input.id);
            if same_stream().all(|earlier| earlier.key != member.key) {
                // This is the first member with this stream and key. If the stream came earlier, it has two keys.
                has_fast_path &= same_stream().next().is_none();
                conditions.push(Condition::new(index, member, &[], tails));
            }
        }
        let initial_registers = pattern
            .registers
            .0
            .iter()
            .map(Register::initial)
            .chain(has_related_events.then_some(Value::Null))
            .collect();
        let StateGraph { states, starts, transitions, held, .. } =
            pattern.state_graph().expect("the checker refuses a pattern that is too large");
        let mut automaton = Self {
            initial_registers,
            capped_counts: CappedCount::all_of(&pattern),
            has_list_register: pattern.registers.0.iter().any(|register| register.fold == Fold::List),
            pattern: pattern.clone(),
            tails,
            states: Vec::new(),
            starts,
            held,
            transitions,
            is_flat,
            conditions,
            policy: MergePolicy::default(),
            has_fast_path,
            has_related_events,
        };
        automaton.states = states.into_iter().map(|wait| automaton.new_state(wait)).collect();
        for index in 1..automaton.states.len() {
            automaton.states[index].first_binding_suffices = automaton.first_binding_suffices(&automaton.states[index]);
        }
        automaton.policy = automaton.merge_policy();
        automaton
    }

    fn new_state(&self, wait: Wait) -> State {
        let Wait { step, position, connector, forbidden, vetoed, after_next, releases } = wait;
        let pattern = &self.pattern;
        let step_members =
            step.map_or(pattern.members.len()..pattern.members.len(), |step| pattern.steps[step].members.clone());
        // Outside a flat pattern, a run may come back to an earlier step.
        let mut live = vec![!self.is_flat; pattern.registers.0.len()];
        for member in each_bit(forbidden).chain(step_members.start..pattern.members.len()) {
            for conjunct in &pattern.members[member].conjuncts {
                conjunct.walk(&mut |part| {
                    if let Expr::Slot(slot) = *part {
                        live[slot] = true;
                        live[pattern.registers.0[slot].count_register().unwrap_or(slot)] = true;
                    }
                });
            }
        }
        let wanted = step_members.fold(0, |wanted, member| wanted | 1 << member);
        let has_own_deadline = step.is_none() && forbidden != 0 && pattern.absence_timeout.is_some();
        State {
            step,
            position,
            connector,
            forbidden,
            vetoed,
            after_next,
            releases,
            wanted,
            live,
            first_binding_suffices: false,
            has_own_deadline,
        }
    }

    /// Whether a run in this state needs only the first event that it can bind. That is so if the states that follow
    /// skip freely and read nothing of this step: any match through a later event then has a rival through the first,
    /// which `EMIT` prefers. Without this, each event would visit the run of every start.
    fn first_binding_suffices(&self, state: &State) -> bool {
        let Some(transitions) = state.step.filter(|_| self.is_flat).map(|_| &self.transitions[state.position]) else {
            return false;
        };
        let reads_this_step = |next: &State| {
            let mut registers = self.pattern.registers.0.iter().zip(&next.live);
            registers.any(|(register, &is_live)| {
                is_live && each_bit(state.wanted).any(|member| register.source(member).is_some())
            })
        };
        let is_indifferent =
            |next: &State| next.connector == Connector::ThenAny && next.forbidden == 0 && !reads_this_step(next);
        self.pattern.emit != Emit::All
            && transitions.again.is_none()
            && !transitions.accepts
            && transitions.onward.iter().all(|&next| is_indifferent(&self.states[next]))
    }

    /// How many values a run with these registers holds in its `LIST`s.
    #[cold]
    pub(crate) fn listed_values(&self, registers: &[Value]) -> usize {
        let length = |(register, value): (&Register, &Value)| match (register.fold, value) {
            (Fold::List, Value::List(items)) => items.len(),
            _ => 0,
        };
        self.pattern.registers.0.iter().zip(registers).map(length).sum()
    }

    /// The members that read the event's stream, and by whose key columns the event has this key.
    pub(crate) fn members_with_key(&self, event: &EventRef<'_>, key: &[Value]) -> MemberSet {
        let members = self.pattern.members.iter().enumerate();
        let matching =
            members.filter(|(_, member)| member.input.id == event.stream() && member.has_key(event.values(), key));
        matching.fold(0, |members, (index, _)| members | 1 << index)
    }

    /// The members that a run may bind next. In an `ALL OF`, `progress` has a bit for each member that is already
    /// filled.
    #[inline]
    pub(crate) fn open_members(&self, state: &State, progress: u32) -> MemberSet {
        match state.step.map(|step| &self.pattern.steps[step]) {
            Some(step) if step.all_of => state.wanted & !(MemberSet::from(progress) << step.members.start),
            _ => state.wanted,
        }
    }

    /// The indices of the conditions under which a run must be entered in the waiting index.
    #[inline]
    pub(crate) fn awaited_conditions(&self, state: &State, progress: u32) -> impl Iterator<Item = usize> + use<> {
        let (members, streams) = if state.connector == Connector::Next || state.after_next.is_some() {
            (0, self.pattern.members.len()..self.conditions.len())
        } else {
            let members = self.open_members(state, progress) | state.forbidden;
            (state.releases.iter().fold(members, |members, (until, _)| members | 1 << until), 0..0)
        };
        each_bit(members).chain(streams)
    }

    /// The members that may start a run.
    pub(crate) fn first_members(&self) -> MemberSet {
        self.states[..self.starts].iter().fold(0, |members, state| members | state.wanted)
    }

    /// Where a run in this state goes once `member` has bound an event. `progress` is the run's from before that event.
    #[inline(always)]
    pub(crate) fn successors(&self, state: &State, progress: u32, member: usize) -> Successors<'_> {
        let transitions = &self.transitions[state.position];
        let step = &self.pattern.steps[state.step.expect("only a state with a step binds")];
        let (again, is_done) = match step.repeat {
            _ if step.all_of => {
                let filled = progress | 1 << (member - step.members.start);
                let is_full = filled.count_ones() as usize == step.members.len();
                ((!is_full).then_some(filled), is_full)
            }
            // With no maximum, progress stops at `min - 1`: from there on, every further event completes the step.
            Some(repeat) => match (progress + 1, repeat.max) {
                (count, None) => (Some(count.min(repeat.min.saturating_sub(1))), count >= repeat.min),
                (count, Some(max)) => ((count < max).then_some(count), count >= repeat.min),
            },
            None => (None, true),
        };
        let onward = match &transitions.yielding {
            _ if !is_done => &[],
            Some(yielding) if again.is_some() => &yielding[..],
            _ => &transitions.onward[..],
        };
        Successors { again: transitions.again.zip(again), onward, is_match: is_done && transitions.accepts }
    }
}
