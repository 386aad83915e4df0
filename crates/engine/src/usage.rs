//! What each statement takes of an engine: its memory, and the events that its work is to be divided by.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Timestamp, estimate_bytes};

use crate::catalog::{Statement, Timeline};
use crate::engine::Engine;
use crate::grid::Grid;
use crate::operator::Operator;
use crate::stage::Stage;
use crate::tables::id_of;

/// The share of keyed statements is judged from this many.
const KEYED_SAMPLE: usize = 256;
const INDEX_BYTES_PER_STATEMENT: usize = 1_000;

/// The approximate memory of what each further shard would have a copy of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopiedBytes {
    pub whole_tables: u64,
    pub keyed_index: u64,
}

impl Engine {
    /// The definition of a statement that runs here.
    pub fn running(&self, id: StreamId) -> Option<&Arc<Statement>> {
        self.operators.by_id.get(&id).map(|operator| &operator.statement)
    }

    /// The statements that run here, in no particular order.
    pub fn all_running(&self) -> impl Iterator<Item = &Arc<Statement>> {
        self.operators.by_id.values().map(|operator| &operator.statement)
    }

    fn stage_of(&self, statement: &Statement) -> Option<&Stage> {
        self.stages[self.destination(statement)?].as_ref()
    }

    /// Each running statement with its approximate memory, in no particular order. That is its own state and counts of
    /// equal rows, and an equal share of its tables and of the events that wait in its stage. A catch-up's engine
    /// has borrowed some tables from the `shared` one.
    pub fn memory(&self, shared: &Self) -> impl Iterator<Item = (&Arc<Statement>, u64)> {
        let mut tables = if self.is_private() { shared.tables.bytes_per_reader() } else { Default::default() };
        tables.append(&mut self.tables.bytes_per_reader());
        let share = |stage: &Stage| stage.inbox.bytes() / stage.statement_count.max(1) as u64;
        let inboxes = Vec::from_iter(self.stages.iter().map(|stage| stage.as_ref().map_or(0, share)));
        let collector = &self.operators.collector;
        let mut counts = HashMap::<_, u64>::default();
        collector.factory.bytes().for_each(|(id, bytes)| *counts.entry(id).or_default() += bytes);
        self.operators.by_id.values().map(move |Operator { statement, state }| {
            let id = statement.id;
            let own = state.as_ref().map_or(0, estimate_bytes) + collector.throttles.get(&id).map_or(0, estimate_bytes);
            let staged = self.destination(statement).and_then(|index| Some((self.stages[index].as_ref()?, index)));
            let staged = staged.map_or(0, |(stage, index)| stage.matcher.bytes_of(id) + inboxes[index]);
            let looked_up = statement.tables().iter().filter_map(|it| tables.get(&id_of(it, statement)));
            (statement, own as u64 + staged + looked_up.sum::<u64>() + counts.get(&id).unwrap_or(&0))
        })
    }

    pub fn copied_bytes(&self) -> CopiedBytes {
        let all = &self.operators.by_id;
        let sample = all.values().take(KEYED_SAMPLE).filter_map(|operator| operator.statement.query());
        let keyed = sample.filter(|query| Grid::SINGLE.home_shard(query).is_none()).count();
        let keyed_index = keyed * all.len() / all.len().clamp(1, KEYED_SAMPLE) * INDEX_BYTES_PER_STATEMENT;
        CopiedBytes { whole_tables: self.tables.whole_bytes(), keyed_index: keyed_index as u64 }
    }

    /// Frees at once what removed statements have left behind. No snapshot may be under way.
    pub fn reclaim_memory(&mut self) {
        self.stages.iter_mut().flatten().for_each(|stage| stage.matcher.remove_retired());
        let running = &self.operators.by_id;
        let floor = |id| if running.contains_key(&id) { Timestamp::BEGINNING } else { Timestamp::END };
        self.operators.collector.factory.prune(floor);
    }

    /// How many events and deadlines the statement may have had since `reset_event_counts`.
    pub fn event_count(&self, statement: &Statement) -> u64 {
        let filtered = || statement.event_inputs().iter().filter_map(|id| self.filtered_counts.get(id)).sum();
        self.stage_of(statement).map_or_else(filtered, |stage| stage.matcher.event_count)
    }

    pub fn reset_event_counts(&mut self) {
        self.filtered_counts.clear();
        self.stages.iter_mut().flatten().for_each(|stage| stage.matcher.event_count = 0);
    }

    /// How many events wait for the statement in its stage.
    pub fn waiting_events(&self, statement: &Statement) -> u64 {
        let inputs = statement.event_inputs();
        let waiting = self.stage_of(statement).into_iter().flat_map(|stage| stage.inbox.events());
        waiting.filter(|event| inputs.contains(&event.stream())).count() as u64
    }

    /// Each stage's timeline, with the time of its first waiting event or timer, and its watermark.
    pub fn first_dues(&self) -> impl Iterator<Item = (&Arc<Timeline>, Timestamp, Timestamp)> {
        self.stage_indexes.iter().filter_map(|(timeline, &index)| {
            Some((timeline, self.stages[index].as_ref()?.first_due(), self.watermarks.of(timeline, self.grid)))
        })
    }
}
