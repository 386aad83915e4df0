//! Why a row came: the events behind it, and the factors of its probability.
//! It is gathered beside the work and is in no snapshot, so no row depends on it.

mod factors;
mod json;
mod tracer;

use std::borrow::Cow;

use surmise_event::{Event, Timestamp};
use surmise_lang::plan::{Member, Template};

use crate::row::{Row, weight};
pub(crate) use tracer::Tracer;

/// Which events a row rests on.
pub(crate) enum Basis<'a> {
    /// Those of a match or a pair, in order, each with its member or side.
    Bound(Cow<'a, [(usize, Event)]>),
    /// Those that its key has had since then.
    Since(Timestamp),
}

impl Basis<'_> {
    pub(crate) fn into_owned(self) -> Basis<'static> {
        match self {
            Self::Bound(events) => Basis::Bound(Cow::Owned(events.into_owned())),
            Self::Since(time) => Basis::Since(time),
        }
    }
}

/// An event, and the member that took it.
#[derive(Clone, Debug)]
struct Clue {
    event: Event,
    pattern: u8,
    member: u8,
    /// About how much memory it keeps alive.
    bytes: u32,
}

impl Clue {
    fn new(pattern: usize, member: usize, event: &Event) -> Self {
        Self { event: event.clone(), pattern: pattern as u8, member: member as u8, bytes: bytes_of(event) }
    }

    fn member<'t>(&self, template: &'t Template) -> &'t Member {
        &template.patterns[usize::from(self.pattern)].members[usize::from(self.member)]
    }
}

#[derive(Clone, Debug)]
pub struct Lineage {
    clues: Vec<Clue>,
    /// Whether some of the events are left out.
    is_partial: bool,
}

impl Row {
    /// About how much memory it keeps alive, were its lineage's events its own.
    pub fn bytes(&self) -> usize {
        let clues = self.lineage.iter().flat_map(|lineage| &lineage.clues);
        128 + bytes_of(&self.event) as usize + clues.map(|clue| clue.bytes as usize).sum::<usize>()
    }
}

fn bytes_of(event: &Event) -> u32 {
    (96 + event.values().iter().map(|value| 16 + weight(value)).sum::<u64>()).try_into().unwrap_or(u32::MAX)
}
