//! A checked `FROM` clause.

use std::ops::Range;

use surmise_event::{Delay, Duration, Key, Text, Value};

use super::{Input, Readings};
use crate::expr::Expr;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub steps: Vec<Step>,
    /// The members of all steps, in the order written. A plain step has one.
    pub members: Vec<Member>,
    /// What the conditions read of the events bound so far.
    pub readings: Readings,
    pub emit: Emit,
    /// The `FOR` of a last `THEN NOT`.
    pub quiet_for: Option<Duration>,
    pub unless: Option<Box<Unless>>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Its matches go to the statement's output.
    Output,
    /// It fills one of the statement's tables with the latest event for each value of a column.
    Lookup { table: usize, on: usize },
    /// It finds what the statement's `UNLESS PRECEDED BY` looks back on, for this long.
    Precedent { kept: Duration, is_correlated: bool },
}

/// What keeps a first event from starting a run.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Unless {
    pub within: Duration,
    pub input: Input,
    /// The parts of its condition that are noisy or read the first event. They are tested on an earlier event.
    pub condition: Vec<Expr>,
    pub readings: Readings,
}

/// Where a member's events get the columns of one lookup.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Attachment {
    pub table: usize,
    /// The event's column whose value is looked up.
    pub on: usize,
    pub width: usize,
}

impl Pattern {
    /// The filter of a member whose condition reads no other event.
    pub(crate) fn of_one(member: Member) -> Self {
        Self::of_each(Connector::Then, vec![member])
    }

    /// A plain step for each member.
    pub(crate) fn of_each(connector: Connector, members: Vec<Member>) -> Self {
        let step = |place: usize| {
            let connector = if place == 0 { Connector::Then } else { connector };
            Step { connector, members: place..place + 1, all_of: false, repeat: None }
        };
        Self::of((0..members.len()).map(step).collect(), members)
    }

    pub(crate) fn of(steps: Vec<Step>, members: Vec<Member>) -> Self {
        let readings = Readings::default();
        Self { steps, members, readings, emit: Emit::All, quiet_for: None, unless: None, purpose: Purpose::Output }
    }

    /// Whether a match's probability can be under 1.
    pub(crate) fn is_uncertain(&self) -> bool {
        let doubts = |unless: &Unless| unless.input.uncertain || unless.condition.iter().any(Expr::is_noisy);
        self.members.iter().any(Member::is_uncertain) || self.unless.as_deref().is_some_and(doubts)
    }

    /// Whether it reads or writes what its statement remembers of other events.
    pub fn recalls(&self) -> bool {
        self.purpose != Purpose::Output
            || self.unless.is_some()
            || self.members.iter().any(|member| !member.attachments.is_empty())
    }

    #[inline]
    pub fn is_filter(&self) -> bool {
        matches!(&self.steps[..], [step] if !step.all_of && step.repeat.is_none())
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// `Then` for the first step.
    pub connector: Connector,
    pub members: Range<usize>,
    pub all_of: bool,
    pub repeat: Option<Repeat>,
}

impl Step {
    /// Whether a match may have no event of this step.
    pub fn may_bind_nothing(&self) -> bool {
        self.connector == Connector::ThenNot || self.repeat.is_some_and(|repeat| repeat.least == 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Connector {
    Next,
    Then,
    ThenAny,
    ThenNot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Repeat {
    pub least: u32,
    pub most: Option<u32>,
    pub consecutive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Emit {
    All,
    First,
    Latest,
    Disjoint,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// The alias, or else the stream's name.
    pub label: Text,
    /// Its columns are the stream's own, and then those of each attachment.
    pub input: Input,
    pub attachments: Vec<Attachment>,
    /// Where this stream has the key's columns.
    pub key: Vec<usize>,
    /// The condition, cut at its `AND`s.
    pub conjuncts: Vec<Expr>,
}

impl Member {
    /// How many of its columns are the stream's own.
    pub fn width(&self) -> usize {
        self.input.schema.columns.len() - self.attachments.iter().map(|attached| attached.width).sum::<usize>()
    }

    /// Whether its events may not have happened, or may not satisfy it.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.input.uncertain || self.conjuncts.iter().any(Expr::is_noisy)
    }

    /// Whether this cannot be told from the event as it was published.
    pub fn is_looked_up(&self, expr: &Expr) -> bool {
        let width = self.width();
        !self.attachments.is_empty() && expr.contains(&|part| matches!(part, Expr::Column(column) if *column >= width))
    }

    #[inline]
    pub fn has_key(&self, values: &[Value], key: &[Value]) -> bool {
        self.key.iter().zip(key).all(|(&column, value)| values[column] == *value)
    }

    #[inline]
    pub fn delay(&self) -> &Delay {
        self.input.schema.delay.as_deref().unwrap_or_else(|| Delay::none())
    }

    #[inline]
    pub fn key_of(&self, values: &[Value]) -> Key {
        match self.key[..] {
            [] => Key::new(),
            [only] => Key::from_buf([values[only].clone()]),
            _ => self.key.iter().map(|&column| values[column].clone()).collect(),
        }
    }
}
