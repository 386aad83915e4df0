//! A row's lineage explains the row: the events behind it, and the factors of its probability. Lineage is in no
//! snapshot, and no row depends on it.

mod factors;
mod json;
mod tracer;

use std::borrow::Cow;

use surmise_event::{Event, Order, Timestamp};
use surmise_lang::plan::{Member, Template};
use surmise_predict::LeftOut;

use crate::row::{Row, approximate_size};
pub use json::MAX_LINEAGE_DATA_BYTES;
pub(crate) use tracer::Tracer;

/// Says which events belong in a row's lineage.
pub(crate) enum Basis<'a> {
    /// The events of a match or a join's pair, in order, each with the index of its member or side.
    Bound(Cow<'a, [(usize, Event)]>),
    /// The events of the row's key from this time on, as far as the tracer still has them.
    Since(Timestamp),
    /// All the events of the row's key likewise, and the values that the model's step left out.
    Step(Cow<'a, [LeftOut]>),
}

impl Basis<'_> {
    pub(crate) fn into_owned(self) -> Basis<'static> {
        match self {
            Self::Bound(events) => Basis::Bound(Cow::Owned(events.into_owned())),
            Self::Since(time) => Basis::Since(time),
            Self::Step(left_out) => Basis::Step(Cow::Owned(left_out.into_owned())),
        }
    }
}

/// An event in a lineage, with the indexes of the pattern and the member that matched it.
#[derive(Clone, Debug)]
struct TracedEvent {
    event: Event,
    pattern: u8,
    member: u8,
    /// The approximate memory that the event keeps alive.
    bytes: u32,
}

impl TracedEvent {
    fn new(pattern: usize, member: usize, event: &Event) -> Self {
        Self { event: event.clone(), pattern: pattern as u8, member: member as u8, bytes: bytes_of(event) }
    }

    fn member<'t>(&self, template: &'t Template) -> &'t Member {
        let member = if template.recognition().is_some() { 0 } else { self.member };
        &template.patterns[usize::from(self.pattern)].members[usize::from(member)]
    }

    /// The name of the event's step. Under `MATCH_RECOGNIZE`, `member` is the index of a variable.
    fn label<'t>(&self, template: &'t Template) -> &'t str {
        let variable = template.recognition().and_then(|it| it.variables.get(usize::from(self.member)));
        variable.map_or(&self.member(template).label, |variable| &variable.name)
    }
}

/// The events behind a row. `Row::write_lineage` shows them.
#[derive(Clone, Debug)]
pub struct Lineage {
    events: Vec<TracedEvent>,
    /// Whether some of the events are left out.
    is_partial: bool,
    /// The values that a model's step did without.
    left_out: Vec<LeftOut>,
}

impl Row {
    /// The sort key of each event in the row's lineage, which says where the event was published.
    pub fn lineage_orders(&self) -> impl Iterator<Item = &Order> {
        self.lineage.iter().flat_map(|lineage| &lineage.events).map(|traced| traced.event.order())
    }

    /// The approximate memory that the row keeps alive, counting its lineage's events as if they were not shared.
    pub fn bytes(&self) -> usize {
        let events = self.lineage.iter().flat_map(|lineage| &lineage.events);
        128 + bytes_of(&self.event) as usize + events.map(|traced| traced.bytes as usize).sum::<usize>()
    }
}

/// The approximate memory of an event, with its header and allocation.
fn bytes_of(event: &Event) -> u32 {
    (96 + event.values().iter().map(|value| 16 + approximate_size(value)).sum::<u64>()).try_into().unwrap_or(u32::MAX)
}
