//! What users are told of catch-ups: how far one has come, and whether too little is kept for it.

use std::sync::Arc;

use surmise_dataflow::{LOADS, NodeError, READINGS, Reading, SOURCE_PLANS, offsets_at_birth};
use surmise_engine::{CatchUp, Change, Statement};
use surmise_event::{StreamId, Text, Timestamp, same_name};
use surmise_lang::plan::{Memory, Start};
use surmise_lang::{Diagnostic, Span};
use surmise_log::OffsetSpec;

use crate::clock::now;
use crate::node::Node;
use crate::shared::Shared;

/// Each check may ask the brokers, so a change gets no more than this many.
const MAX_CHECKS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUpPhase {
    LoadingTables,
    Reading,
    /// The statement takes live events, and joins the shared engines once time has passed the kept ones.
    Joining,
}

pub struct CatchUpProgress {
    pub phase: CatchUpPhase,
    /// How many records of the present reading have been read, and how many it has.
    pub read: u64,
    pub total: u64,
    pub failure: Option<String>,
}

impl CatchUpProgress {
    /// About how many kept events are still to be read, or `None` if that is not known yet.
    pub(crate) fn unread(&self) -> Option<u64> {
        match self.phase {
            CatchUpPhase::Joining => Some(0),
            // Each record counts half for its survey, and half for being sent.
            CatchUpPhase::Reading if self.total > 0 => Some(self.total.min(2 * (self.total - self.read))),
            CatchUpPhase::Reading | CatchUpPhase::LoadingTables => None,
        }
    }
}

impl Node {
    /// `None` unless the statement is catching up.
    pub fn catch_up_progress(&self, statement: &Statement) -> Result<Option<CatchUpProgress>, NodeError> {
        let Some(id) = self.catalog().catch_up_of(statement.id).map(|catch_up| catch_up.id) else { return Ok(None) };
        let store = self.shared.metadata();
        let progress = |phase, reading: Option<Reading>| {
            let (read, total, failure) = reading.map(|it| (it.read, it.total, it.failure)).unwrap_or_default();
            Ok(Some(CatchUpProgress { phase, read, total, failure }))
        };
        for table in statement.tables() {
            if let Some(load) = LOADS.get(store, table.id())?.filter(|load| !load.has_ended()) {
                return progress(CatchUpPhase::LoadingTables, Some(load));
            }
        }
        let reading = READINGS.get(store, id)?;
        progress(
            if reading.as_ref().is_some_and(Reading::has_ended) {
                CatchUpPhase::Joining
            } else {
                CatchUpPhase::Reading
            },
            reading,
        )
    }
}

/// Something of the past that a statement will lack.
pub(crate) struct Shortfall {
    statement: Text,
    pub(crate) message: String,
}

impl Shortfall {
    /// A warning at the statement's name in `source`.
    pub(crate) fn warning(&self, source: &str) -> Diagnostic {
        let parsed = surmise_lang::parse(source).flatten().find(|parsed| same_name(parsed.name(), &self.statement));
        Diagnostic::warning(parsed.map_or(Span { start: 0, end: 0 }, |parsed| parsed.name_span()), self.message.clone())
    }
}

/// The shortfalls of the catch-ups that the change opens. Blocks on the log.
pub(crate) fn shortfalls(shared: &Shared, change: &Change) -> Vec<Shortfall> {
    let opened = change.catch_ups.iter().filter(|it| it.old.is_none()).flat_map(|it| &it.new);
    let read = opened.filter(|catch_up| !catch_up.needs.is_empty()).flat_map(|catch_up| {
        let sources = catch_up.event_sources();
        catch_up.statements().filter(move |stream| sources.contains(&stream.id)).map(move |stream| (catch_up, stream))
    });
    let check = |(catch_up, stream): (&Arc<CatchUp>, &Arc<Statement>)| {
        let readers = Vec::from_iter(catch_up.pending().filter(|it| it.timeline.sources.contains(&stream.id)));
        let statement = readers.first()?.definition.name.clone();
        let more = if readers.len() > 1 { format!(" and {} more", readers.len() - 1) } else { String::new() };
        let stream_name = stream.name();
        let message = match kept_too_briefly(shared, catch_up, stream).transpose()? {
            Ok(since) => format!(
                "too little is kept for `{statement}`{more} to catch up: `{stream_name}` has only what was published since \
                 {since}, so rows that depend on earlier events may be missing or wrong"
            ),
            Err(error) => {
                format!("it is not known whether `{stream_name}` keeps enough for `{statement}`{more}: {error}")
            }
        };
        Some(Shortfall { statement, message })
    };
    read.take(MAX_CHECKS).filter_map(check).chain(missed_histories(shared, change)).collect()
}

/// The new statements that will miss the rows of the past which one of their inputs is still to give.
fn missed_histories(shared: &Shared, change: &Change) -> Vec<Shortfall> {
    let catalog = shared.view.catalog.read();
    let is_giving_history = |&id: &StreamId| {
        catalog.catch_up_of(id).is_some_and(|it| {
            let reading = READINGS.get(shared.metadata(), it.id).ok().flatten();
            it.id.version < change.version && !it.needs.starts.is_empty() && !reading.is_some_and(|it| it.has_ended())
        })
    };
    let check = |new: &Arc<Statement>| {
        new.query().filter(|query| new.born == change.version && query.start().is_none())?;
        let input = catalog.get(new.event_inputs().into_iter().find(is_giving_history)?)?.name();
        let message = format!(
            "`{input}` is still catching up, and `{}` gets none of its rows of the past without a START FROM of its own",
            new.name()
        );
        Some(Shortfall { statement: new.definition.name.clone(), message })
    };
    change.added.iter().filter(|new| new.timeline.depth > 1).filter_map(check).take(MAX_CHECKS).collect()
}

/// The time since which the stream is whole, if the catch-up needs earlier events.
fn kept_too_briefly(shared: &Shared, catch_up: &CatchUp, stream: &Statement) -> Result<Option<Timestamp>, NodeError> {
    let store = shared.metadata();
    let topics = shared.read_topics(stream)?;
    let Some(plan) = SOURCE_PLANS.get(store, stream.id)?.filter(|_| !topics.is_empty()) else { return Ok(None) };
    let needs = &catch_up.needs;
    let progress = plan.all_progress(store, stream.id)?;
    let newest = progress
        .iter()
        .map(|it| it.time.newest)
        .filter(|&it| it > Timestamp::BEGINNING)
        .fold(None, |a, b| a.max(Some(b)));
    let remembered =
        needs.memory.filter(|_| catch_up.targets().any(|(_, it)| it.has_predecessor)).map(|memory| match memory {
            Memory::Span(span) | Memory::Chained(span) if !needs.looked_up.contains(&stream.id) => {
                newest.map_or(now(), |newest| newest.min(now())).minus(span)
            }
            _ => Timestamp::EARLIEST,
        });
    let born = offsets_at_birth(store, &needs.births, stream.id, &plan)?;
    let has_lost_any =
        shared.log.offsets(&topics, OffsetSpec::Start)?.iter().zip(&born).any(|(start, born)| start > born);
    let starts = needs.starts.iter().filter(|&&start| start != Start::Earliest).map(|start| start.time(now()));
    starts
        .chain(remembered.filter(|_| has_lost_any))
        .min()
        .map_or(Ok(None), |needed| shared.kept_since(&topics, needed))
}
