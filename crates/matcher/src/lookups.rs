//! Appends to an event the columns that its statement looks up, from tables or from the statement's side state.

use foldhash::HashMap;
use surmise_event::{Event, EventRef, Header, StreamId, Value};
use surmise_lang::plan::{Member, lookup_key};

use crate::matcher::Matcher;
use crate::side_state::SideState;
use crate::subscription::Subscriber;
use crate::table::SharedTable;

/// The tables of each statement that has any, with the indexes of their lookups.
pub(crate) type StatementTables = HashMap<StreamId, Vec<(usize, SharedTable)>>;

impl Matcher {
    /// Gives a statement its tables, which it keeps until its first pattern is unsubscribed.
    pub fn set_tables(&mut self, statement: StreamId, tables: Vec<(usize, SharedTable)>) {
        if !tables.is_empty() {
            self.tables.insert(statement, tables);
        }
    }
}

/// A copy of the event with the columns of the member's `LOOKUP`s appended, which are null where nothing is found.
/// It is certain if the member takes it so. Returns `None` if the member reads the event as it is.
pub(crate) fn as_read(
    tables: &StatementTables,
    side_states: &HashMap<StreamId, SideState>,
    subscriber: &Subscriber,
    member: &Member,
    event: &EventRef<'_>,
) -> Option<Event> {
    if member.attachments.is_empty() && !member.input.is_taken_as_certain() {
        return None;
    }
    let statement = subscriber.tag.statement;
    let tables = tables.get(&statement).map_or(&[][..], Vec::as_slice);
    let mut values = Vec::with_capacity(member.input.schema.columns.len());
    let (own, restriction) = event.split_restriction();
    // The stream may have gained columns that the statement does not know.
    values.extend(own.iter().take(member.width()).cloned());
    values.resize(member.width(), Value::Null);
    for attachment in &member.attachments {
        let width = values.len() + attachment.width;
        let mut append = |found: Option<&Event>| values.extend_from_slice(found.map_or(&[], Event::values));
        if let Some(key) = lookup_key(&attachment.on, own) {
            match tables.iter().find(|(lookup, _)| *lookup == attachment.lookup) {
                Some((_, table)) => append(table.read().find(&key, event.order(), |it| subscriber.reads_entry(it))),
                None => append(side_states.get(&statement).and_then(|state| state.latest(attachment.lookup, &key))),
            }
        }
        values.resize(width, Value::Null);
    }
    values.extend(restriction.cloned());
    let probability = if member.input.is_taken_as_certain() { 1.0 } else { event.probability() };
    Some(Event::new(Header { probability, ..*event.header() }, values.into_iter()))
}
