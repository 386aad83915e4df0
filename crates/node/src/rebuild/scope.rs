//! Decides which times a rebuild can answer for, and which records it must read for them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use surmise_dataflow::{MAX_LEAD, NodeError, SOURCE_PLANS, first_needed_offsets, offsets_at_birth};
use surmise_engine::{Needs, Offsets, Statement};
use surmise_event::{StreamId, Timestamp};
use surmise_lang::plan::Memory;
use surmise_log::OffsetSpec;

use super::RebuildError;
use crate::clock::now;
use crate::shared::Shared;

pub(super) struct Scope {
    /// The time of the first rows that can be worked out, and told from those that were emitted.
    pub(super) from: Timestamp,
    /// For each stream and partition: the offsets that are kept, and those of them that are needed as events.
    pub(super) offsets: BTreeMap<StreamId, Vec<[Range<u64>; 2]>>,
    pub(super) warnings: Vec<String>,
}

impl Scope {
    /// `program` ends with the statement, after all that it reads. Blocks on the log.
    pub(super) fn of(shared: &Shared, program: &[Arc<Statement>], from: Timestamp) -> Result<Self, RebuildError> {
        let statement = &program[program.len() - 1];
        let needs = Needs::of_memory(program, true);
        let mut scope = Self { from, offsets: BTreeMap::new(), warnings: Vec::new() };
        let streams = || program.iter().filter(|stream| stream.source().is_some());
        if let Some(since) = shared.kept_since(&shared.read_topics(statement)?, from)? {
            scope.put_off(since, statement.name());
        }
        for stream in streams().filter(|stream| statement.timeline.sources.contains(&stream.id)) {
            scope.leave_out_lost_events(shared, &needs, stream)?;
        }
        for stream in streams() {
            let topics = shared.read_topics(stream)?;
            let offsets_at = |at| shared.log.offsets(&topics, at).map_err(NodeError::from);
            let (starts, ends) = (offsets_at(OffsetSpec::Start)?, offsets_at(OffsetSpec::LastStable)?);
            let mut born = Self::born(shared, &needs, stream)?;
            // For rows from before the statement began, it is run as if it had begun early enough.
            let at_from = offsets_at(OffsetSpec::Time(scope.from.max(Timestamp::EPOCH).micros()))?;
            let has_changed = at_from != ends;
            if at_from.iter().zip(&born).any(|(at_from, born)| at_from < born) {
                born = if needs.memory == Some(Memory::Unbounded) { at_from } else { Vec::new() };
            }
            let is_untimed_table = stream.definition.schema().time.is_none()
                && program.iter().flat_map(|it| it.tables()).any(|table| table.input.id == stream.id);
            if is_untimed_table && has_changed {
                scope.warnings.push(format!(
                    "`{}` has changed since then and has no time column, so every event has read it as it is now",
                    stream.name()
                ));
            }
            let born = Offsets(BTreeMap::from([(stream.id, born)]));
            let firsts = first_needed_offsets(&*shared.log, &needs, stream, (&born, &ends), scope.from, now());
            let ranges = starts.into_iter().zip(ends).zip(firsts.map_err(NodeError::from)?);
            scope
                .offsets
                .insert(stream.id, ranges.map(|((start, end), first)| [start..end, first.max(start)..end]).collect());
        }
        Ok(scope)
    }

    fn born(shared: &Shared, needs: &Needs, stream: &Statement) -> Result<Vec<u64>, NodeError> {
        let plan = SOURCE_PLANS.get(shared.metadata(), stream.id)?;
        plan.map_or(Ok(Vec::new()), |plan| offsets_at_birth(shared.metadata(), &needs.births, stream.id, &plan))
    }

    fn put_off(&mut self, from: Timestamp, name: &str) {
        if from > self.from {
            self.from = from;
            self.warnings =
                vec![format!("too little of `{name}` is kept, so only the rows from {from} on are rebuilt")];
        }
    }

    /// A row that depends on a lost event would come out wrong, and might be a false alarm.
    fn leave_out_lost_events(
        &mut self,
        shared: &Shared,
        needs: &Needs,
        stream: &Statement,
    ) -> Result<(), RebuildError> {
        let topics = shared.read_topics(stream)?;
        if let Some(Memory::Span(span) | Memory::Chained(span)) =
            needs.memory.filter(|_| !needs.looked_up.contains(&stream.id))
        {
            if let Some(since) = shared.kept_since(&topics, self.from.minus(span))? {
                // Retention goes on meanwhile, so the reading must begin well after its edge.
                self.put_off(since.plus(span).plus(MAX_LEAD).plus(MAX_LEAD), stream.name());
            }
            return Ok(());
        }
        let starts = shared.log.offsets(&topics, OffsetSpec::Start).map_err(NodeError::from)?;
        if starts.iter().zip(Self::born(shared, needs, stream)?).any(|(&start, born)| start > born) {
            let cause = format!(
                "its rows depend on every event that it has seen, and `{}` no longer keeps them all",
                stream.name()
            );
            return Err(RebuildError::Refused(cause));
        }
        Ok(())
    }
}
