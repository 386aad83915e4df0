//! Compiles a pattern into states. Every subscription with that pattern shares the result.
//!
//! A quantifier stands for all its expansions, so a run that binds an event forks into one run for each thing
//! that may come next. A state is one such commitment: the step that it waits for, how, and what is forbidden
//! meanwhile. Repeats and the filled members of an `ALL OF` are counted in the run, not spelt out in states.

use std::sync::Arc;

use surmise_event::{EventRef, StreamId, Value};
use surmise_lang::expr::{Comparison, Expr};
use surmise_lang::plan::{Connector, Emit, Member, Pattern, Reading};

use crate::access::{Access, is_lower_bound};
use crate::merging::MergePolicy;
use crate::waiting::Listing;

/// A set of members, one bit each.
pub(crate) type Members = u64;

#[inline(always)]
pub(crate) fn each_bit(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

pub(crate) struct Automaton {
    pub(crate) pattern: Arc<Pattern>,
    /// The first is where every event may start a run.
    pub(crate) states: Vec<State>,
    /// For each step, what follows once it has bound an event.
    pub(crate) exits: Vec<Exits>,
    /// One for each member, then an unconditional one for each stream and key, with which `NEXT` watches it.
    pub(crate) tests: Vec<Test>,
    pub(crate) policy: MergePolicy,
    /// Whether it has none of these: something to recall, a `FOR`, and a stream that it reads by two keys.
    pub(crate) is_plain: bool,
    /// The readings over no events.
    pub(crate) first_readings: Vec<Value>,
}

pub(crate) struct State {
    /// `None`: it waits for the deadline, and is a match if it lives to see it.
    pub(crate) step: Option<usize>,
    pub(crate) connector: Connector,
    pub(crate) wanted: Members,
    pub(crate) forbidden: Members,
    /// Which readings a condition may still read. The others are dropped, so that more runs are alike.
    pub(crate) live: Vec<bool>,
    /// Whether the run is spent once it has surely bound an event, though its connector is `THEN ANY`.
    pub(crate) first_suffices: bool,
    /// Whether its deadline counts from the last event. Its runs are then never alike.
    pub(crate) has_own_deadline: bool,
}

impl State {
    pub(crate) fn skips_freely(&self) -> bool {
        self.step.is_some() && self.connector == Connector::ThenAny
    }
}

#[derive(Default)]
pub(crate) struct Exits {
    /// The state that waits for another event of the same step.
    pub(crate) again: Option<usize>,
    pub(crate) onward: Vec<usize>,
    pub(crate) accepts: bool,
}

/// What becomes of a run that has bound an event.
pub(crate) struct Sequel<'a> {
    /// The state and progress in which it waits for more of the same step.
    pub(crate) again: Option<(usize, u32)>,
    pub(crate) onward: &'a [usize],
    /// Whether it is also a match as it stands.
    pub(crate) is_match: bool,
}

/// A member's condition, sorted by what each part needs.
pub(crate) struct Test {
    pub(crate) member: usize,
    pub(crate) stream: StreamId,
    /// Parts that need only the event, and so hold or fail for all runs at once.
    pub(crate) guard: Vec<Expr>,
    /// Parts that read earlier events or a lookup.
    pub(crate) correlated: Vec<Expr>,
    pub(crate) noisy: Vec<Expr>,
    /// Columns that must equal something of earlier events. They join the key in a run's address.
    pub(crate) joins: Vec<(usize, Expr)>,
    pub(crate) threshold: Option<Threshold>,
    pub(crate) start_access: Vec<Access>,
    pub(crate) wait_access: Vec<Access>,
    /// The same as one way, for the few runs of a list.
    pub(crate) list_access: Access,
    pub(crate) listing: Listing,
}

/// A bound on a column that each run sets for itself, by which waiting runs are ordered.
pub(crate) struct Threshold {
    pub(crate) column: usize,
    pub(crate) bound: Expr,
    /// -1 turns an upper bound into a lower one.
    pub(crate) sign: f64,
}

impl Test {
    fn new(index: usize, member: &Member, conjuncts: &[Expr]) -> Self {
        let (noisy, certain): (Vec<_>, Vec<_>) = conjuncts.iter().cloned().partition(Expr::is_noisy);
        let (correlated, guard): (Vec<_>, Vec<_>) =
            certain.into_iter().partition(|part| part.reads_slots() || member.is_looked_up(part));
        let mut joins = Vec::new();
        let mut threshold = None;
        for (column, comparison, other) in
            correlated.iter().filter(|part| !member.is_looked_up(part)).filter_map(Expr::against_column)
        {
            match comparison {
                Comparison::Equal => joins.push((column, other.clone())),
                Comparison::NotEqual => {}
                _ if threshold.is_some() || !member.input.schema.columns[column].kind.has_position() => {}
                _ => {
                    threshold = Some(Threshold {
                        column,
                        bound: other.clone(),
                        sign: if is_lower_bound(comparison) { 1.0 } else { -1.0 },
                    })
                }
            }
        }
        let given: Vec<_> = member.key.iter().copied().chain(joins.iter().map(|(column, _)| *column)).collect();
        let start_access = Access::choose(&guard, &member.input, &[]);
        let wait_access = Access::choose(&guard, &member.input, &given);
        Self {
            member: index,
            stream: member.input.id,
            list_access: Access::of(&guard, &member.input, &given),
            listing: Listing::default(),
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
    pub(crate) fn compile(pattern: Arc<Pattern>) -> Self {
        let members = || pattern.members.iter().enumerate();
        let mut tests: Vec<_> = members().map(|(index, member)| Test::new(index, member, &member.conjuncts)).collect();
        let mut is_plain = !pattern.recalls() && pattern.quiet_for.is_none();
        for (index, member) in members() {
            let alike = || pattern.members[..index].iter().filter(|earlier| earlier.input.id == member.input.id);
            if alike().all(|earlier| earlier.key != member.key) {
                is_plain &= alike().next().is_none();
                tests.push(Test::new(index, member, &[]));
            }
        }
        let first_readings = pattern.readings.0.iter().map(Reading::initial).collect();
        let mut automaton = Self {
            first_readings,
            pattern: pattern.clone(),
            states: Vec::new(),
            exits: Vec::new(),
            tests,
            policy: MergePolicy::default(),
            is_plain,
        };
        automaton.states.push(automaton.new_state(Some(0), Connector::ThenAny, 0));
        automaton.exits = (0..pattern.steps.len()).map(|step| automaton.exits_of(step)).collect();
        for index in 1..automaton.states.len() {
            automaton.states[index].first_suffices = automaton.first_suffices(&automaton.states[index]);
        }
        automaton.policy = automaton.merge_policy();
        automaton
    }

    fn exits_of(&mut self, bound: usize) -> Exits {
        let pattern = self.pattern.clone();
        let step = &pattern.steps[bound];
        let mut exits = Exits::default();
        if step.connector == Connector::ThenNot {
            return exits;
        }
        if step.all_of || step.repeat.is_some_and(|repeat| repeat.most.is_none_or(|most| most > 1)) {
            let consecutive = step.repeat.is_some_and(|repeat| repeat.consecutive);
            exits.again = Some(self.state(Some(bound), if consecutive { Connector::Next } else { step.connector }, 0));
        }
        let mut forbidden = 0;
        for (index, later) in pattern.steps.iter().enumerate().skip(bound + 1) {
            if later.connector == Connector::ThenNot {
                forbidden |= 1 << later.members.start;
            } else if later.repeat.is_none_or(|repeat| repeat.most != Some(0)) {
                exits.onward.push(self.state(Some(index), later.connector, forbidden));
            }
            if !later.may_bind_nothing() {
                return exits;
            }
        }
        match forbidden {
            0 => exits.accepts = true,
            _ => exits.onward.push(self.state(None, Connector::ThenAny, forbidden)),
        }
        exits
    }

    fn state(&mut self, step: Option<usize>, connector: Connector, forbidden: Members) -> usize {
        // What `NEXT` passes over is absent, and so breaks no prohibition.
        let forbidden = if connector == Connector::Next { 0 } else { forbidden };
        let same = |state: &State| (state.step, state.connector, state.forbidden) == (step, connector, forbidden);
        (1..self.states.len()).find(|&index| same(&self.states[index])).unwrap_or_else(|| {
            self.states.push(self.new_state(step, connector, forbidden));
            self.states.len() - 1
        })
    }

    fn new_state(&self, step: Option<usize>, connector: Connector, forbidden: Members) -> State {
        let pattern = &self.pattern;
        let own = step.map_or(pattern.members.len()..pattern.members.len(), |step| pattern.steps[step].members.clone());
        let mut live = vec![false; pattern.readings.0.len()];
        for member in each_bit(forbidden).chain(own.start..pattern.members.len()) {
            for conjunct in &pattern.members[member].conjuncts {
                conjunct.walk(&mut |part| {
                    if let Expr::Slot(slot) = *part {
                        live[slot] = true;
                        live[pattern.readings.0[slot].companion().unwrap_or(slot)] = true;
                    }
                });
            }
        }
        let wanted = own.fold(0, |wanted, member| wanted | 1 << member);
        let has_own_deadline = step.is_none() && pattern.quiet_for.is_some();
        State { step, connector, wanted, forbidden, live, first_suffices: false, has_own_deadline }
    }

    /// Where all that follows skips freely and reads nothing of this step, a later event here could lead only to
    /// matches that the first one also has, and `EMIT` prefers those. Without this, each event would visit every start.
    fn first_suffices(&self, state: &State) -> bool {
        let Some(exits) = state.step.map(|step| &self.exits[step]) else { return false };
        let reads_it = |next: &State| {
            let mut readings = self.pattern.readings.0.iter().zip(&next.live);
            readings.any(|(reading, &is_live)| {
                is_live && each_bit(state.wanted).any(|member| reading.source(member).is_some())
            })
        };
        let is_indifferent =
            |next: &State| next.connector == Connector::ThenAny && next.forbidden == 0 && !reads_it(next);
        self.pattern.emit != Emit::All
            && exits.again.is_none()
            && !exits.accepts
            && exits.onward.iter().all(|&next| is_indifferent(&self.states[next]))
    }

    /// The members for which the event is of this key.
    pub(crate) fn members_with_key(&self, event: &EventRef<'_>, key: &[Value]) -> Members {
        let members = self.pattern.members.iter().enumerate();
        let own =
            members.filter(|(_, member)| member.input.id == event.stream() && member.has_key(event.values(), key));
        own.fold(0, |members, (index, _)| members | 1 << index)
    }

    /// The members that a run may bind next. In an `ALL OF`, its progress says which are filled.
    #[inline]
    pub(crate) fn open_members(&self, state: &State, progress: u32) -> Members {
        match state.step.map(|step| &self.pattern.steps[step]) {
            Some(step) if step.all_of => state.wanted & !(Members::from(progress) << step.members.start),
            _ => state.wanted,
        }
    }

    /// The tests through which events must reach a run.
    #[inline]
    pub(crate) fn watched(&self, state: &State, progress: u32) -> impl Iterator<Item = usize> + use<> {
        let (members, streams) = match state.connector {
            Connector::Next => (0, self.pattern.members.len()..self.tests.len()),
            _ => (self.open_members(state, progress) | state.forbidden, 0..0),
        };
        each_bit(members).chain(streams)
    }

    /// What follows once `member` has bound an event.
    #[inline(always)]
    pub(crate) fn follow(&self, step: usize, progress: u32, member: usize) -> Sequel<'_> {
        let exits = &self.exits[step];
        let step = &self.pattern.steps[step];
        let (again, is_done) = match step.repeat {
            _ if step.all_of => {
                let filled = progress | 1 << (member - step.members.start);
                let is_full = filled.count_ones() as usize == step.members.len();
                ((!is_full).then_some(filled), is_full)
            }
            // With no upper bound, counts past the least are all alike.
            Some(repeat) => match (progress + 1, repeat.most) {
                (count, None) => (
                    Some(if count + 1 >= repeat.least { repeat.least.saturating_sub(1) } else { count }),
                    count >= repeat.least,
                ),
                (count, Some(most)) => ((count < most).then_some(count), count >= repeat.least),
            },
            None => (None, true),
        };
        let onward = if is_done { &exits.onward[..] } else { &[] };
        Sequel { again: exits.again.zip(again), onward, is_match: is_done && exits.accepts }
    }
}
