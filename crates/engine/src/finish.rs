//! Lets statements that are about to stop process the events that wait for them, without waiting for a watermark.
//!
//! Time must not move for the other statements of their stages, so they do it in a stage of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use surmise_event::{Event, StreamId, Timestamp};
use surmise_matcher::Shard;

use crate::catalog::Statement;
use crate::engine::Engine;
use crate::grid::Grid;
use crate::output::Output;
use crate::stage::Stage;

/// These limits end the work within about a second. A replay must end at the same event, so no clock can.
const MAX_EVENTS: usize = 200_000;
const MAX_ROWS: usize = 100_000;
const MAX_VISITS: u64 = 5_000_000;
/// The limits are checked after this many events.
const EVENTS_PER_CHECK: usize = 64;

impl Engine {
    /// Finishes what can be finished of the waiting events dated before `limit`, for those of the `statements` that run
    /// here. Returns how many events each has left. The next call must be an `apply` that stops them.
    pub fn finish(
        &mut self,
        statements: &[&Arc<Statement>],
        limit: Timestamp,
        output: &mut Output,
    ) -> Vec<(StreamId, u64)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for statement in statements {
            let is_running =
                self.operators.by_id.get(&statement.id).is_some_and(|it| it.statement.version == statement.version);
            if let Some((index, query)) = self.destination(statement).zip(statement.query()).filter(|_| is_running) {
                groups.entry((statement.timeline.depth, index, query.rests_on_absence())).or_default().push(*statement);
            }
        }
        let mut left = Vec::new();
        self.meter().begin_slice(self.is_private());
        for ((_, index, rests_on_absence), group) in groups {
            let count = self.finish_in_stage(index, &group, rests_on_absence, limit, output);
            left.extend(group.iter().map(|statement| (statement.id, count)));
        }
        self.meter().end_slice();
        left
    }

    fn finish_in_stage(
        &mut self,
        index: usize,
        group: &[&Arc<Statement>],
        rests_on_absence: bool,
        mut limit: Timestamp,
        output: &mut Output,
    ) -> u64 {
        let Some(shared) = &self.stages[index] else { return 0 };
        let inputs = HashSet::from_iter(group.iter().flat_map(|statement| statement.event_inputs()));
        let mut events =
            Vec::from_iter(shared.inbox.events().filter(|event| inputs.contains(&event.stream())).cloned());
        events.sort_unstable_by_key(Event::time);
        if rests_on_absence {
            // An absence is known only as far as every input has come.
            let reached = |input| {
                events
                    .iter()
                    .rfind(|event| event.stream() == input)
                    .map(|last| Timestamp::just_after(last.time().micros()))
            };
            let reached = |input| reached(input).filter(|_| self.has_all_so_far(input, group[0]));
            limit = inputs.iter().map(|&input| reached(input).unwrap_or(shared.watermark)).fold(limit, Timestamp::min);
        }
        let due = &events[..events.partition_point(|event| event.time() < limit)];
        if due.is_empty() {
            return events.len() as u64;
        }
        let mut stage = self.stage_for(group, shared);
        let rows_before = output.rows.len();
        let mut fed = 0;
        while fed < due.len().min(MAX_EVENTS)
            && output.rows.len() - rows_before < MAX_ROWS
            && stage.matcher.stats().visits < MAX_VISITS
        {
            let until = Timestamp::just_after(due[(fed + EVENTS_PER_CHECK).min(due.len()) - 1].time().micros());
            let end = due.partition_point(|event| event.time() < until);
            due[fed..end].iter().for_each(|event| stage.inbox.push(event.clone()));
            if !self.advance_alone(&mut stage, until, output) {
                break;
            }
            fed = end;
        }
        (events.len() - fed) as u64
    }

    /// Whether `reader` has been given all that its input makes of the events so far. Rows may be on their way from
    /// other cells, or wait for time to pass.
    fn has_all_so_far(&self, input: StreamId, reader: &Statement) -> bool {
        let is_immediate = |it: &Statement| it.timeline.depth == 1 && !it.needs_order();
        reader.timeline.sources.contains(&input)
            || self.grid == Grid::SINGLE
                && self.operators.by_id.get(&input).is_some_and(|it| is_immediate(&it.statement))
    }

    /// A stage with these statements alone, and a copy of their runs and timers in `shared`.
    fn stage_for(&self, group: &[&Arc<Statement>], shared: &Stage) -> Stage {
        let shard = Shard { index: self.cell.shard, count: self.grid.shards };
        let mut stage = Stage::new(
            shard,
            self.budget,
            shared.watermark,
            shared.reads_rows,
            self.ranking.ranks.clone(),
            self.meter(),
        );
        for operator in group.iter().filter_map(|statement| self.operators.by_id.get(&statement.id)) {
            let statement = &operator.statement;
            let (subscriptions, tables) = self.subscriptions_of(statement);
            subscriptions.for_each(|subscription| stage.matcher.subscribe(subscription));
            stage.matcher.set_tables(statement.id, tables);
            stage.timers.set(statement.id, operator.state.as_ref().and_then(|state| state.next_due()));
        }
        stage.matcher.flush_subscriptions();
        let state = shared.matcher.save_statements(&group.iter().map(|statement| statement.id).collect());
        stage.matcher.load(state).expect("both matchers have the statements");
        stage
    }

    /// Returns false if a statement has passed its budget.
    fn advance_alone(&mut self, stage: &mut Stage, until: Timestamp, output: &mut Output) -> bool {
        loop {
            self.operators.collector.burst_guard.begin_slice();
            let (paused_at, mut overruns) = stage.advance(until, self.budget, &mut self.operators);
            self.operators.collector.finish_throttling(self.budget, &mut overruns);
            self.publish(output);
            self.deliver_derived(false, output);
            if paused_at.is_none() || !overruns.is_empty() {
                return overruns.is_empty();
            }
        }
    }
}
