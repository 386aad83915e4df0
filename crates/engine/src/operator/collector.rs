//! Collects the rows of every kind of statement: applies `THROTTLE`, and gives each row its id and lineage.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{Key, Order, StreamId};
use surmise_matcher::{Activity, Budget, Meter, Overrun};
use surmise_window::Throttle;

use super::burst::BurstGuard;
use super::originals::ReplayOriginals;
use crate::catalog::Statement;
use crate::lineage::Tracer;
use crate::row::{Row, RowDraft, RowFactory, Tie};
use crate::stage::Overruns;

/// The order of the event that triggered a row, or `None` if the passing of time did.
pub(crate) type Cause = Option<Order>;

/// Operators `add` drafts to the collector. The engine then calls `finish_throttling`, and drains `pending`.
#[derive(Default)]
pub(crate) struct RowCollector {
    pub(crate) factory: RowFactory,
    pub(crate) originals: ReplayOriginals,
    pub(crate) meter: Arc<Meter>,
    pub(crate) burst_guard: BurstGuard,
    /// The rows that have yet to be published.
    pub(crate) pending: Vec<Row>,
    /// How many values models have left out of their evidence, for each cause, since the last rows were published.
    pub(crate) omitted: [u64; 2],
    /// The same for the skips of each `MATCH_RECOGNIZE` that could not advance.
    pub(crate) stalled_skips: BTreeMap<StreamId, u64>,
    pub(crate) throttles: BTreeMap<StreamId, Throttle>,
    /// Builds lineages. It is `None` if rows get none.
    pub(crate) tracer: Option<Box<Tracer>>,
    /// For each throttled statement and key that has a pending row: the row's cause, and its index in `pending`.
    throttle_winners: HashMap<(StreamId, Key), (Cause, usize)>,
}

impl RowCollector {
    /// Makes a pending row of the draft, unless the statement's throttle suppresses it.
    #[inline]
    pub(crate) fn add(&mut self, statement: &Arc<Statement>, mut draft: RowDraft<'_>, cause: Cause) {
        if !self.burst_guard.admits(statement) {
            return;
        }
        self.meter.enter(statement.id, Activity::MakingRows);
        // A late row keeps its origin: no stage orders it, and the origin goes into the ids of its readers' rows.
        if !draft.late {
            draft.origin = self.originals.of(draft.origin);
        }
        let mut make = |draft: RowDraft<'_>| {
            let lineage = self.tracer.as_mut().and_then(|tracer| tracer.lineage(statement, &draft));
            let bytes_before = self.factory.pending_bytes;
            let row = self.factory.make(statement, draft, lineage);
            self.burst_guard.count(statement, self.factory.pending_bytes - bytes_before, &self.meter);
            row
        };
        match statement.query().and_then(|query| query.template.throttle) {
            None => self.pending.push(make(draft)),
            Some(length) => {
                let throttle = self.throttles.entry(statement.id).or_default();
                let key = (statement.id, draft.key.into());
                if throttle.admits(draft.key, draft.time, length, statement.lag()) {
                    self.throttle_winners.insert(key, (cause, self.pending.len()));
                    self.pending.push(make(draft));
                } else if let Some(&(_, index)) =
                    self.throttle_winners.get(&key).filter(|(winner_cause, _)| *winner_cause == cause)
                {
                    keep_likelier(&mut self.pending[index], draft, make);
                }
            }
        }
        self.meter.enter(statement.id, Activity::Computing);
    }

    /// Must be called before a stage's pending rows are drained. Adds to `overruns` the statements whose throttles hold
    /// more keys than the budget allows.
    pub(crate) fn finish_throttling(&mut self, budget: Budget, overruns: &mut Overruns) {
        if self.throttle_winners.is_empty() {
            return;
        }
        overruns.extend(std::mem::take(&mut self.throttle_winners).into_iter().filter_map(|((id, _), (_, index))| {
            let max_keys = budget.limited_by(self.pending[index].statement.query()?.budget()).runs;
            (self.throttles.get(&id)?.state_size() > max_keys).then_some((id, Overrun::Runs(max_keys)))
        }));
    }
}

/// Chooses between a throttled key's pending row and another draft of the same cause. Such rows come in no particular
/// order, so the likelier one is kept, or the one with the smaller id if they are equally likely. Of the rows of `TOP`
/// and `MATCH_RECOGNIZE`, which have an order, the first is kept.
fn keep_likelier(kept: &mut Row, draft: RowDraft<'_>, make: impl FnOnce(RowDraft<'_>) -> Row) {
    if !matches!(draft.tie, Tie::ByRank(_) | Tie::InSequence { .. })
        && draft.time == kept.event.time()
        && draft.probability >= kept.event.probability()
    {
        let rival = make(draft);
        if rival.event.probability() > kept.event.probability() || rival.id < kept.id {
            *kept = rival;
        }
    }
}
