//! A checked `FROM` clause, which the matcher compiles into an automaton.
//!
//! A pattern is a sequence of steps. A step has one member, or several if it is a `ONE OF` or an `ALL OF`. A member is
//! a stream and a condition, and binds the events that satisfy it. Steps in parentheses are a sequence, which repeats as
//! a whole.

use std::ops::Range;

use surmise_event::{Column, Delay, Duration, Key, Text, Value};

use super::{Attachment, Input, KeyPart, MemberSet, Registers, Skip};
use crate::expr::Expr;

/// A sequence of steps that the matcher looks for among each key's events.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub steps: Vec<Step>,
    /// The members of all steps, in the order written. A plain step has one.
    pub members: Vec<Member>,
    /// Each comes after those that are inside it.
    pub sequences: Vec<Sequence>,
    /// What the conditions read of the events bound so far.
    pub registers: Registers,
    pub emit: Emit,
    /// The `EMIT SKIP`. With one, `emit` is `First`.
    pub skip: Option<Skip<MemberSet>>,
    /// The `FOR` of a final `THEN NOT`: how long no such event may come.
    pub absence_timeout: Option<Duration>,
    /// The `UNLESS PRECEDED BY` of the first step.
    pub unless: Option<Box<Unless>>,
    pub purpose: Purpose,
    /// Whether one cell has all the keys.
    pub is_undivided: bool,
    /// Whether the matcher also reports each run that binds an event and stays open, and each that is broken.
    pub reports_progress: bool,
}

/// What a pattern's matches are used for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// The matches go to the statement's output.
    Output,
    /// The pattern keeps the latest event for each value of `key`, for the statement's lookup with this index.
    Lookup { lookup: usize, key: Vec<KeyPart> },
    /// The pattern finds the earlier events that the statement's `UNLESS PRECEDED BY` looks for.
    Precedent {
        /// How long each event is kept.
        retention: Duration,
        /// Whether [`Unless::condition`] has parts left to test on the kept events.
        is_correlated: bool,
    },
}

/// `UNLESS PRECEDED BY`: an event starts no run if a matching event of `input` came up to `within` before it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Unless {
    pub within: Duration,
    pub input: Input,
    /// The conjuncts that are noisy or read the run's first event. They are tested on each earlier event.
    pub condition: Vec<Expr>,
    /// What `condition` reads of the run's first event.
    pub registers: Registers,
}

impl Pattern {
    /// Whether the passing of time may give a match, as it does after a last step that is `THEN NOT`.
    pub(crate) fn may_end_at_deadline(&self) -> bool {
        let mut tail = (0..self.steps.len()).rev().take_while(|&step| !self.needs(step));
        self.skip.is_some() || tail.any(|step| self.steps[step].connector == Connector::ThenNot)
    }

    /// Whether every match has an event of this step.
    pub fn needs(&self, step: usize) -> bool {
        !self.steps[step].may_bind_nothing()
            && !self.sequences.iter().any(|sequence| sequence.repeat.min == 0 && sequence.steps.contains(&step))
    }

    /// Whether runs start at the first step, go through the steps in order, change state only by binding, and have one deadline. The
    /// matcher's shortcuts rely on that.
    pub fn is_flat(&self) -> bool {
        let is_plain = |step: &Step| {
            !matches!(step.connector, Connector::NextNot | Connector::Until { .. })
                && step.latest_time.is_none()
                && step.repeat.is_none_or(|it| !it.is_greedy && it.joined_by.is_none_or(|by| by == Connector::Next))
        };
        self.sequences.is_empty() && self.skip.is_none() && self.needs(0) && self.steps.iter().all(is_plain)
    }

    /// Whether an event that satisfies no member can change a run.
    pub fn sees_every_event(&self) -> bool {
        let mut repeats =
            self.steps.iter().filter_map(|step| step.repeat).chain(self.sequences.iter().map(|it| it.repeat));
        repeats.any(|repeat| repeat.joined_by == Some(Connector::Next))
            || self.steps.iter().any(|step| matches!(step.connector, Connector::Next | Connector::NextNot))
    }

    /// A pattern of one step. The member's condition must read no other event.
    pub(crate) fn of_one(member: Member) -> Self {
        Self::of_each(Connector::Then, vec![member])
    }

    /// A pattern with a plain step for each member, joined by `connector`.
    pub(crate) fn of_each(connector: Connector, members: Vec<Member>) -> Self {
        let step = |index: usize| {
            let connector = if index == 0 { Connector::Then } else { connector };
            Step { connector, members: index..index + 1, all_of: false, repeat: None, latest_time: None }
        };
        Self::of((0..members.len()).map(step).collect(), members)
    }

    /// A pattern for the statement's output, with `EMIT ALL` and no registers.
    pub(crate) fn of(steps: Vec<Step>, members: Vec<Member>) -> Self {
        Self {
            steps,
            members,
            sequences: Vec::new(),
            registers: Registers::default(),
            emit: Emit::All,
            skip: None,
            absence_timeout: None,
            unless: None,
            purpose: Purpose::Output,
            is_undivided: false,
            reports_progress: false,
        }
    }

    /// Whether one run can meet events that are not independent: rows of one source event, or alternatives.
    pub fn has_related_events(&self) -> bool {
        let inputs = || self.members.iter().map(|member| &member.input);
        let is_related = |input: &Input| {
            input.schema.alternatives.is_some()
                || inputs().any(|other| other.id != input.id && other.source() == input.source())
        };
        !self.is_filter() && self.is_uncertain() && inputs().any(is_related)
    }

    /// Whether a match's probability can be under 1.
    pub(crate) fn is_uncertain(&self) -> bool {
        let is_uncertain = |unless: &Unless| unless.input.uncertain || unless.condition.iter().any(Expr::is_noisy);
        self.members.iter().any(Member::is_uncertain) || self.unless.as_deref().is_some_and(is_uncertain)
    }

    /// Whether the pattern reads or writes its statement's side state: looked-up events, and the events kept for
    /// `UNLESS PRECEDED BY`.
    pub fn uses_side_state(&self) -> bool {
        self.purpose != Purpose::Output
            || self.unless.is_some()
            || self.members.iter().any(|member| !member.attachments.is_empty())
    }

    /// Whether every match is a single event, so that the pattern holds no runs.
    #[inline]
    pub fn is_filter(&self) -> bool {
        matches!(&self.steps[..], [step] if !step.all_of && step.repeat.is_none()) && self.sequences.is_empty()
    }
}

/// One step of a pattern.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// How the step follows the one before it. The first step has `Then`.
    pub connector: Connector,
    /// The step's part of [`Pattern::members`].
    pub members: Range<usize>,
    /// Whether every member must bind an event (`ALL OF`), and not just one of them.
    pub all_of: bool,
    pub repeat: Option<Repeat>,
    /// For a step with a `GAP`: the latest time at which it can bind, given a run's registers.
    pub latest_time: Option<Expr>,
}

impl Step {
    pub fn binds(&self) -> bool {
        matches!(self.connector, Connector::Next | Connector::Then | Connector::ThenAny)
    }

    /// Whether a match may have no event of this step.
    pub fn may_bind_nothing(&self) -> bool {
        !self.binds() || self.repeat.is_some_and(|repeat| repeat.min == 0)
    }
}

/// Steps in parentheses, with their quantifier. The first of them has the connector that comes before the parentheses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sequence {
    pub steps: Range<usize>,
    pub repeat: Repeat,
}

/// How a step follows the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Connector {
    /// `NEXT`: the step takes the very next event, or the run ends.
    Next,
    /// `THEN`: the step takes the first event that satisfies it.
    Then,
    /// `THEN ANY`: each event that satisfies the step gives a run of its own.
    ThenAny,
    /// `THEN NOT`: an event that satisfies the step ends the run.
    ThenNot,
    /// `NEXT NOT`: the very next event ends the run if it satisfies the step.
    NextNot,
    /// `UNTIL`: an event that satisfies the step ends the repeats of the steps from `first` up to this one.
    Until { first: u8 },
}

/// A step's quantifier, such as `+` or `{2,5}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Repeat {
    pub min: u32,
    /// `None` if there is no upper bound.
    pub max: Option<u32>,
    /// What joins the repeats after the first, if it is not the step's own connector.
    pub joined_by: Option<Connector>,
    /// Whether later steps leave to this one the events that it could bind.
    pub is_greedy: bool,
}

/// The `EMIT` policy, which chooses among matches that overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Emit {
    All,
    First,
    Latest,
    Disjoint,
}

/// A stream and a condition on its events.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// The alias, or else the stream's name.
    pub label: Text,
    /// The stream. Its schema has the stream's own columns, and then those of each attachment.
    pub input: Input,
    pub attachments: Vec<Attachment>,
    /// The parts of `PARTITION BY` in this stream.
    pub key: Vec<KeyPart>,
    /// The condition, split at its `AND`s.
    pub conjuncts: Vec<Expr>,
}

impl Member {
    /// How many columns the stream has of its own, without the attachments.
    pub fn width(&self) -> usize {
        self.input.schema.columns.len() - self.attachments.iter().map(|attached| attached.width).sum::<usize>()
    }

    /// The columns that `*` stands for.
    pub(crate) fn own_columns(&self) -> impl Iterator<Item = &Column> {
        self.input.schema.visible_columns().iter().take(self.width())
    }

    /// Whether an event may not have happened, or may satisfy the condition with a probability under 1.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.input.uncertain || self.conjuncts.iter().any(Expr::is_noisy)
    }

    /// Whether `expr` reads a column that a lookup attaches, and so cannot be evaluated on the event as published.
    pub fn reads_lookup(&self, expr: &Expr) -> bool {
        let width = self.width();
        !self.attachments.is_empty() && expr.contains(&|part| matches!(part, Expr::Column(column) if *column >= width))
    }

    /// Whether the event with these values belongs to `key`.
    #[inline]
    pub fn has_key(&self, values: &[Value], key: &[Value]) -> bool {
        self.key.iter().zip(key).all(|(part, value)| *part.value(values) == *value)
    }

    /// The stream's `DELAY`, or a delay of zero if it declares none.
    #[inline]
    pub fn delay(&self) -> &Delay {
        self.input.schema.delay.as_deref().unwrap_or_else(|| Delay::none())
    }

    /// The key of the event with these values.
    #[inline]
    pub fn key_of(&self, values: &[Value]) -> Key {
        match &self.key[..] {
            [] => Key::new(),
            [only] => Key::from_buf([only.value(values).into_owned()]),
            parts => parts.iter().map(|part| part.value(values).into_owned()).collect(),
        }
    }
}
