//! How an engine processes watermarks. One watermark can release any number of rows, so the work is done in slices,
//! between which the caller drains the output. Stages advance shallowest first, so that a row is in its readers'
//! inboxes before those readers advance.

use surmise_event::{Duration, Timestamp};

use crate::catalog::{Statement, Timeline};
use crate::engine::Engine;
use crate::grid::Grid;
use crate::job::StageJobs;
use crate::output::{Forward, Output};
use crate::stage::Overruns;
use crate::watermark::{WatermarkScope, Watermarks};

/// The remaining work for one batch of watermarks. Pass it to [`Engine::continue_advance`] until that returns `None`.
#[must_use]
pub struct Advance {
    /// The depth of the statements that the watermarks are for.
    depth: u8,
    /// The watermarks that the batch raised, to be relayed to the next depth.
    moved: Vec<(WatermarkScope, Timestamp)>,
    /// The stages that have yet to reach their watermarks, shallowest first.
    unfinished: Vec<AdvancingStage>,
}

struct AdvancingStage {
    /// The index in the engine's list of stages.
    index: usize,
    /// The time that the stage must reach.
    watermark: Timestamp,
    /// The lag of the stage's timeline: how far the stage must stay behind the stages whose rows it reads.
    lag: Duration,
    jobs: StageJobs,
}

impl Engine {
    /// Declares that every event before these watermarks has been fed, and begins to process all that they release.
    /// [`Timestamp::END`] closes every open window and deadline. Until `continue_advance` returns `None`, call nothing
    /// else that changes the engine.
    pub fn begin_advance(&mut self, watermarks: &Watermarks) -> Advance {
        let moved = self.watermarks.update(watermarks, self.grid);
        let is_due = |timeline: &Timeline| {
            (self.grid == Grid::SINGLE || timeline.depth == watermarks.depth)
                && moved.iter().any(|(scope, _)| scope.applies_to(timeline))
        };
        let due = self.stage_indexes.iter().filter(|(timeline, _)| is_due(timeline));
        let unfinished: Vec<_> = due
            .map(|(timeline, &index)| AdvancingStage {
                index,
                watermark: self.watermarks.of(timeline, self.grid),
                lag: timeline.lag,
                jobs: StageJobs::default(),
            })
            .collect();
        for stage in unfinished.iter().filter(|stage| stage.watermark == Timestamp::END) {
            self.end_input(stage.index);
        }
        Advance { depth: watermarks.depth, moved, unfinished }
    }

    /// Does one slice of the work. Returns `None` once all is done. Otherwise it returns a time before which no more
    /// rows will come, apart from a statement's lag.
    pub fn continue_advance(&mut self, advance: &mut Advance, output: &mut Output) -> Option<Timestamp> {
        // The earliest time at which a stage has paused. The stages after it may read its rows, so they stop there too.
        let mut floor = Timestamp::END;
        self.operators.collector.burst_guard.begin_slice();
        advance.unfinished.retain_mut(|&mut AdvancingStage { index, watermark, lag, ref mut jobs }| {
            let Some(stage) = &mut self.stages[index] else { return false };
            let until = floor.lagged_by(lag).min(watermark);
            let (paused_at, overruns) = match &self.job_pool {
                Some(job_pool) => jobs.advance(stage, until, self.budget, &mut self.operators, &**job_pool),
                None => stage.advance(until, self.budget, &mut self.operators),
            };
            self.finish_slice(overruns, output);
            // Each stage gets its turn in a slice, however slow the one before.
            self.meter().set_interrupted(false);
            floor = paused_at.map_or(floor, |paused_at| paused_at.min(floor));
            let reached_watermark = paused_at.is_none() && until >= watermark;
            !reached_watermark
        });
        if advance.depth < self.max_depth() {
            let reached = advance.moved.iter().map(|(scope, time)| (scope.clone(), floor.min(*time))).collect();
            self.relay(advance.depth, reached, output);
        }
        if self.operators.collector.factory.is_due_for_pruning() {
            self.prune_row_counts(floor);
        }
        if !advance.unfinished.is_empty() {
            return Some(floor);
        }
        self.prune_tables();
        self.end_tenures();
        self.relay_drained(output);
        None
    }

    /// Ends a stage's slice: suspends the statements that exceeded their budget, and publishes the pending rows.
    pub(crate) fn finish_slice(&mut self, mut overruns: Overruns, output: &mut Output) {
        self.operators.collector.finish_throttling(self.budget, &mut overruns);
        overruns.sort_by_key(|(id, _)| *id);
        for (id, overrun) in overruns {
            self.suspend(id, overrun, output);
        }
        self.publish(output);
        self.deliver_derived(false, output);
    }

    /// Tells all cells that this cell's statements of `depth` have reached these watermarks. A grid of one cell needs
    /// no relay.
    pub(crate) fn relay(&self, depth: u8, mut times: Vec<(WatermarkScope, Timestamp)>, output: &mut Output) {
        // A catch-up's engines take the live watermarks from the shared engines' relays.
        times.retain(|(scope, _)| {
            self.private.is_none() || matches!(scope, WatermarkScope::History | WatermarkScope::Live)
        });
        self.send_watermarks(depth + 1, times, output);
    }

    pub(crate) fn send_watermarks(&self, depth: u8, times: Vec<(WatermarkScope, Timestamp)>, output: &mut Output) {
        if self.grid != Grid::SINGLE && !times.is_empty() {
            let watermarks = Watermarks { depth, sender: self.grid.index(self.cell), times };
            output.forwards.push(match &self.private {
                None => Forward::Watermarks(watermarks),
                Some(private) => Forward::PrivateWatermarks(private.id, watermarks),
            });
        }
    }

    /// Forgets the counts of equal rows, which go into row ids, for times before both `floor` and the statement's
    /// watermark.
    pub(crate) fn prune_row_counts(&mut self, floor: Timestamp) {
        let by_id = &self.operators.by_id;
        let watermark_of = |statement: &Statement| {
            if statement.needs_order() {
                self.watermarks.of(&statement.timeline, self.grid)
            } else {
                self.watermarks.of_filters(&statement.timeline, self.grid)
            }
        };
        // Many rows belong to the same few statements, so each statement's watermark is computed once.
        let mut cache = foldhash::HashMap::default();
        self.operators.collector.factory.prune(|id| {
            *cache.entry(id).or_insert_with(|| {
                by_id.get(&id).map_or(Timestamp::END, |operator| floor.min(watermark_of(&operator.statement)))
            })
        });
    }
}
