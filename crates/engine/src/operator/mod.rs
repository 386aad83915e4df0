//! What each kind of statement does with the matches of its patterns, and with the passing of time.

mod episode;
mod filter;
mod join;
mod memory;
mod model;
mod monitor;
mod originals;
mod outlet;
mod recovery;
mod timing;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{StreamId, Timestamp};
use surmise_lang::plan::{Allowance, Output};
use surmise_matcher::{Match, Overrun, Subscription, Tag};

use crate::catalog::{Statement, Timeline};
use crate::errand::Errands;
use crate::lineage::Basis;
use crate::row::Draft;
use crate::stage::{BYTES_IN_A_SLICE, ROWS_IN_A_SLICE};
use filter::Projector;
pub use memory::Specialty;
pub(crate) use memory::{Found, Memory, key_of};
pub(crate) use outlet::{Cause, Outlet};

/// What a matcher must find for this statement.
pub(crate) fn subscriptions(statement: &Statement) -> impl Iterator<Item = Subscription> {
    statement.query().into_iter().flat_map(move |query| {
        query.template.patterns.iter().enumerate().map(move |(index, pattern)| Subscription {
            tag: Tag { statement: statement.id, pattern: index as u8 },
            pattern: pattern.clone(),
            constants: query.constants.clone(),
            within: query.within,
            confidence: memory::least_chance(query, index),
            since: statement.version,
            allowance: query.allowance(),
        })
    })
}

pub(crate) struct Operator {
    pub(crate) statement: Arc<Statement>,
    /// Made when it is first needed, since most statements never have any.
    pub(crate) memory: Option<Box<Memory>>,
}

/// The statements that run in one engine, and the rows that they have just made.
#[derive(Default)]
pub(crate) struct Operators {
    pub(crate) all: HashMap<StreamId, Operator>,
    pub(crate) suspended: BTreeMap<StreamId, Overrun>,
    /// What paused models have learned.
    pub(crate) resting: BTreeMap<StreamId, Box<Memory>>,
    pub(crate) outlet: Outlet,
    /// While there is one, the work of a specialty is put here instead of being done.
    pub(crate) errands: Option<Errands>,
    projector: Projector,
}

impl Operators {
    /// Whether a slice's worth of rows has been made, or is to be.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.outlet.fresh.len() + self.errands.as_ref().map_or(0, Errands::size) >= ROWS_IN_A_SLICE
            || self.outlet.maker.fresh_bytes >= BYTES_IN_A_SLICE
    }

    /// Returns the statement's memory, if that has changed. `is_behind` says whether a timeline has passed the event.
    pub(crate) fn take(
        &mut self,
        found: Match<'_>,
        is_behind: &dyn Fn(&Timeline) -> bool,
    ) -> Option<(&Memory, Allowance)> {
        let Operator { statement, memory } = self.all.get_mut(&found.tag.statement)?;
        let query = statement.query()?;
        let (&(member, ref event), pattern) = (found.events.last()?, usize::from(found.tag.pattern));
        if let Output::Matches(projection) = &query.template.output {
            let key = query.template.patterns[pattern].members[member].key_of(event.values());
            if let Some(data) = self.projector.project(projection, &query.constants, &key, found.events, memory) {
                let (late, Match { time, origin, probability, .. }) = (event.header().late, found);
                let salt = (late || is_behind(&statement.timeline)).then_some(*event.order());
                let basis = Basis::Bound(found.events.into());
                let draft = Draft { key: &key, time, origin, probability, data, member, late, salt, basis };
                self.outlet.add(statement, draft, (!found.ends_at_deadline).then_some(*event.order()));
            }
            return memory.as_deref().map(|memory| (memory, query.allowance()));
        }
        let found = Found { pattern, member, event: event.clone(), probability: found.probability };
        if let Some(errand) = self.errands.as_mut().and_then(|errands| errands.add(statement)) {
            errand.push_back(found);
            return None;
        }
        self.outlet.tracer.iter_mut().for_each(|tracer| tracer.note(statement, &found));
        let memory = memory.get_or_insert_with(|| Memory::new(query));
        memory.take(query, &found, &mut |draft| self.outlet.add(statement, draft, Some(*event.order())));
        Some((memory, query.allowance()))
    }

    /// Tells one statement that all events before `mark` have been given. Returns its memory, if that has changed.
    pub(crate) fn advance(&mut self, id: StreamId, mark: Timestamp) -> Option<&Memory> {
        let Operator { statement, memory } = self.all.get_mut(&id)?;
        if self.errands.as_mut().and_then(|errands| errands.add(statement)).is_some() {
            return None;
        }
        let (query, memory) = (statement.query()?, memory.as_deref_mut()?);
        memory.advance(query, mark, &mut |draft| self.outlet.add(statement, draft, None));
        Some(memory)
    }
}
