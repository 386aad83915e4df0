//! Takes a cell past the barriers of catalog changes, and tells the catalog when catch-ups can close.
//!
//! What a barrier emits belongs to the record that called for it, so it is committed once like that record's rows.

use std::collections::{BTreeMap, VecDeque};

use surmise_engine::{CatchUpId, Output};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::Operation;
use surmise_runtime::Barrier;

use super::state::CellState;
use crate::context::Context;
use crate::error::NodeError;
use crate::metadata::{MAX_CUT_LEAD, READY, ROUNDS};

/// A cell can say of this many stopped statements how many events each has left.
const MAX_REMEMBERED_STOPS: usize = 1_024;

pub(super) struct Barriers {
    layout: u32,
    task_slot: u32,
    /// The output of the barriers before the current record, until its first slice.
    output: Option<Output>,
    /// The statements that those barriers have deleted.
    dropped: Vec<StreamId>,
    left: VecDeque<(StreamId, Version, u64)>,
    /// How many events each statement has left that was too slow to reach the barrier that stops it.
    pub(super) withdrawn: BTreeMap<StreamId, u64>,
    /// The catch-ups that could close after the last record, and the catalog version then.
    ready: (Version, Vec<CatchUpId>),
    /// The same as the metadata store has it.
    reported: (Version, Vec<CatchUpId>),
}

impl Barriers {
    pub(super) fn new(context: &Context, task_slot: u32) -> Result<Self, NodeError> {
        let layout = context.layout.epoch;
        let stored = READY.get(&context.metadata, task_slot)?.filter(|(epoch, ..)| *epoch == layout);
        let reported = stored.map(|(_, version, ids)| (version, ids)).unwrap_or_default();
        Ok(Self {
            layout,
            task_slot,
            output: None,
            dropped: Vec::new(),
            left: VecDeque::new(),
            withdrawn: BTreeMap::new(),
            ready: reported.clone(),
            reported,
        })
    }

    /// Applies the next change, whose barrier was written at this time. Returns the size of the statements that it
    /// removes, or `None` if this node has yet to read the change, or the coordinator's decisions about it.
    pub(super) fn pass(
        &mut self,
        state: &mut CellState,
        written: Timestamp,
        context: &Context,
    ) -> Result<Option<usize>, NodeError> {
        let Some(change) = context.node.change_after(state.version)? else { return Ok(None) };
        let has_rounds = change.catch_ups.iter().any(|it| it.begins_round(change.version).is_some());
        let rounds = if has_rounds { ROUNDS.get(&context.metadata, change.version)? } else { Some(Default::default()) };
        let Some(rounds) = rounds else { return Ok(None) };
        // A resume emits the rows from its cut on, which later events than these could fall after.
        let barrier = Barrier { rounds: &rounds, finish_before: written.plus(MAX_CUT_LEAD) };
        let mut left = state.apply(&change, Some(barrier), self.output.get_or_insert_default());
        left.extend(change.removed.iter().filter_map(|statement| self.withdrawn.remove_entry(&statement.id)));
        self.left
            .extend(left.into_iter().filter(|(_, count)| *count > 0).map(|(id, count)| (id, change.version, count)));
        self.left.drain(..self.left.len().saturating_sub(MAX_REMEMBERED_STOPS));
        self.dropped.extend(change.dropped().map(|statement| statement.id));
        Ok(Some(change.removed.iter().map(|statement| statement.definition.text.len()).sum()))
    }

    pub(super) fn has_output(&self) -> bool {
        self.output.is_some()
    }

    /// Puts the barriers' output in place of `output`, which is empty.
    pub(super) fn take_output(&mut self, output: &mut Output) {
        if let Some(own) = self.output.take() {
            *output = own;
        }
    }

    /// Notes the end of a record's work. Returns the statements that its barriers have deleted.
    pub(super) fn finish_record(&mut self, state: &mut CellState) -> Vec<StreamId> {
        self.ready = (state.version, state.driver.ready());
        self.dropped.iter().for_each(|id| _ = state.counts.remove(id));
        std::mem::take(&mut self.dropped)
    }

    /// How many waiting events the statement left when the change of this version stopped it.
    pub(super) fn left_by(&self, statement: StreamId, version: Version) -> u64 {
        self.left.iter().filter(|(id, at, _)| (*id, *at) == (statement, version)).map(|(.., count)| count).sum()
    }

    /// Whether the catalog has yet to learn of a catch-up that could close.
    pub(super) fn has_readiness(&self) -> bool {
        !self.ready.1.is_empty() && self.ready != self.reported
    }

    pub(super) fn report_readiness(&mut self) -> Operation {
        self.reported = self.ready.clone();
        READY.set(self.task_slot, &(self.layout, self.ready.0, self.ready.1.clone()))
    }
}
