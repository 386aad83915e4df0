//! A checked `FROM` clause.

use std::ops::Range;

use surmise_event::{Delay, Key, Text, Value};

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
}

impl Pattern {
    /// The filter of a member whose condition reads no other event.
    pub(crate) fn of_one(member: Member) -> Self {
        let step = Step { connector: Connector::Then, members: 0..1, all_of: false, repeat: None };
        Self { steps: vec![step], members: vec![member], readings: Readings::default(), emit: Emit::All }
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

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// The alias, or else the stream's name.
    pub label: Text,
    pub input: Input,
    /// Where this stream has the key's columns.
    pub key: Vec<usize>,
    /// The condition, cut at its `AND`s.
    pub conjuncts: Vec<Expr>,
}

impl Member {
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
