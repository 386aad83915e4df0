//! The [`Engine`]: how it applies catalog changes, and publishes rows.
//! Its other methods are in `advance.rs` (watermarks), `feed.rs` (batches), `snapshot.rs` and `inspect.rs`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use surmise_event::{Event, EventRef, StreamId};
use surmise_matcher::{Budget, Matcher, Overrun, ProbeBatch, Shard, UpcomingEvent};

use crate::catalog::{Change, MAX_DEPTH, Statement, Timeline};
use crate::grid::{Cell, Grid};
use crate::job::JobPool;
use crate::operator::{Operator, OperatorState, Operators, subscriptions};
use crate::output::{Forward, Output};
use crate::rank::Ranking;
use crate::readers::{Destination, Readers};
use crate::router::Router;
use crate::stage::Stage;
use crate::watermark::WatermarkTracker;

/// The budget of the plain filters. A filter keeps no runs, and an event gives it at most one row for each member.
const UNLIMITED: Budget = Budget { runs: usize::MAX, rows: usize::MAX };

/// Runs the statements of one cell of a grid. Its rows are a pure function of the calls made to it.
///
/// A plain filter sees an event as soon as the event is fed. Every other statement depends on order, and belongs to
/// the **stage** of its timeline, which buffers events until a watermark passes them.
///
/// # Order of calls
///
/// The `Driver` of `surmise-runtime` makes the calls that pass events and watermarks, and keeps them in order.
///
/// 1. Create the engine with [`new`](Self::new) or [`for_cell`](Self::for_cell). If they are wanted, call
///    `enable_inspection` and `set_job_pool` next.
/// 2. [`apply`](Self::apply) the catalog's changes in order. To recover, apply them up to a snapshot's version, and
///    then call [`restore`](Self::restore).
/// 3. Repeat in any order: pass events to [`feed`](Self::feed), pass watermarks to
///    [`begin_advance`](Self::begin_advance) and call [`continue_advance`](Self::continue_advance) until that is done,
///    `apply` further changes, and take a [`snapshot`](Self::snapshot).
/// 4. Between calls, drain the [`Output`]. On a grid of several cells, deliver its `forwards` to the cells in order.
/// 5. If the input ends, advance to `Timestamp::END`, which closes every window and deadline.
pub struct Engine {
    pub(crate) grid: Grid,
    pub(crate) cell: Cell,
    pub(crate) budget: Budget,
    pub(crate) operators: Operators,
    /// Runs the costly statements on other threads. Without a pool, the engine runs them itself.
    pub(crate) job_pool: Option<Arc<dyn JobPool>>,
    /// Whether the matchers count the events that each step of a pattern takes.
    pub(crate) counts_steps: bool,
    /// The matcher of all plain filters.
    pub(crate) filters: Matcher,
    /// A stage keeps its index for life. The index of a removed stage is `None` until it is reused.
    pub(crate) stages: Vec<Option<Stage>>,
    /// The index in `stages` of each timeline's stage.
    pub(crate) stage_indexes: BTreeMap<Arc<Timeline>, usize>,
    pub(crate) readers: Readers,
    pub(crate) watermarks: WatermarkTracker,
    /// Finds the shards that read a row. The router, `ranking` and `statements_by_depth` cover the whole catalog, and
    /// not only this cell's statements.
    router: Router,
    ranking: Ranking,
    statements_by_depth: [usize; MAX_DEPTH as usize + 1],
    /// On a grid of one cell: the rows that have yet to be delivered to the statements that read them.
    derived: VecDeque<Event>,
    /// A scratch buffer for the router's result.
    target_shards: Vec<u32>,
    row_bytes: u64,
}

impl Engine {
    /// Creates an engine that runs every statement for every key.
    pub fn new(budget: Budget) -> Self {
        Self::for_cell(Grid::SINGLE, Cell { shard: 0, statement_group: 0 }, budget)
    }

    /// Creates an engine that runs only the statements and keys that `grid` assigns to `cell`.
    pub fn for_cell(grid: Grid, cell: Cell, budget: Budget) -> Self {
        Self {
            grid,
            cell,
            budget,
            operators: Operators::default(),
            job_pool: None,
            counts_steps: false,
            filters: Matcher::new(Shard { index: cell.shard, count: grid.shards }, UNLIMITED),
            stages: Vec::new(),
            stage_indexes: BTreeMap::new(),
            readers: Readers::default(),
            watermarks: WatermarkTracker::default(),
            router: Router::for_derived_rows(grid),
            ranking: Ranking::default(),
            statements_by_depth: [0; MAX_DEPTH as usize + 1],
            derived: VecDeque::new(),
            target_shards: Vec::new(),
            row_bytes: 0,
        }
    }

    /// Makes the engine run its costly statements as jobs in this pool. That changes where slices end, but no row.
    pub fn set_job_pool(&mut self, job_pool: Arc<dyn JobPool>) {
        self.job_pool = Some(job_pool);
    }

    /// Makes a slice end after this many rows. That changes no row.
    pub fn set_slice_rows(&mut self, rows: usize) {
        self.operators.slice_rows = Some(rows.max(1));
    }

    /// Stops the statements that the change removes and starts those that it adds. Other statements keep their state.
    pub fn apply(&mut self, change: &Change, output: &mut Output) {
        let old_max_depth = self.max_depth();
        self.router.apply(change);
        self.operators.collector.factory.version = change.version;
        self.operators.collector.originals.apply(change);
        if self.ranking.apply(change) {
            for stage in self.stages.iter_mut().flatten().filter(|stage| stage.reads_rows) {
                stage.inbox.set_ranks(self.ranking.ranks.clone());
            }
        }
        let mut learned_models = BTreeMap::new();
        for statement in &change.removed {
            if statement.definition.model().is_some()
                && let Some(state) = self.take_model_state(statement.id)
            {
                learned_models.insert((statement.id, statement.definition.fingerprint), state);
            }
            self.statements_by_depth[usize::from(statement.timeline.depth)] -= 1;
            self.operators.suspended.remove(&statement.id);
            self.uninstall(statement.id);
        }
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.watermarks.forget(source.id);
        }
        let mut changed_matchers = BTreeSet::new();
        for statement in &change.added {
            self.statements_by_depth[usize::from(statement.timeline.depth)] += 1;
            // A model that is only paused or resumed keeps what it has learned.
            let state = learned_models.remove(&(statement.id, statement.definition.fingerprint));
            if statement.running_query().is_some_and(|query| self.grid.runs_on(query, self.cell)) {
                changed_matchers.insert(self.install(statement, state));
            } else if let Some(state) = state {
                self.operators.paused_models.insert(statement.id, state);
            }
        }
        for destination in changed_matchers {
            // A matcher indexes its new subscriptions in one batch, which must precede the next event.
            self.matcher_at(destination).flush_subscriptions();
        }
        // Nothing has been relayed to a depth that is new in the catalog, so it needs the present watermarks.
        for depth in old_max_depth.max(1)..self.max_depth() {
            self.relay(depth, self.watermarks.at_depth(depth), output);
        }
    }

    /// Removes and returns the state of a model, whether the model is running or paused.
    fn take_model_state(&mut self, id: StreamId) -> Option<Box<OperatorState>> {
        let running = self.operators.by_id.get_mut(&id).and_then(|operator| operator.state.take());
        running.or_else(|| self.operators.paused_models.remove(&id))
    }

    /// The greatest depth of any statement in the catalog.
    pub(crate) fn max_depth(&self) -> u8 {
        self.statements_by_depth.iter().rposition(|&count| count > 0).unwrap_or(0) as u8
    }

    /// Starts a statement, with `state` if it has kept any. Returns the matcher that got its subscriptions.
    fn install(&mut self, statement: &Arc<Statement>, state: Option<Box<OperatorState>>) -> Destination {
        let destination = statement.needs_order().then(|| self.join_stage(&statement.timeline));
        if self.counts_steps {
            self.matcher_at(destination).enable_step_counts();
        }
        for subscription in subscriptions(statement) {
            self.matcher_at(destination).subscribe(subscription);
        }
        for input in statement.inputs() {
            self.readers.add(input, destination, statement.version);
        }
        self.operators.by_id.insert(statement.id, Operator { statement: statement.clone(), state });
        destination
    }

    /// Counts one more statement in the timeline's stage, which is created if need be. Returns the stage's index.
    fn join_stage(&mut self, timeline: &Arc<Timeline>) -> usize {
        let index = *self.stage_indexes.entry(timeline.clone()).or_insert_with(|| {
            self.stages.iter().position(Option::is_none).unwrap_or_else(|| {
                self.stages.push(None);
                self.stages.len() - 1
            })
        });
        let stage = self.stages[index].get_or_insert_with(|| {
            let shard = Shard { index: self.cell.shard, count: self.grid.shards };
            let watermark = self.watermarks.of(timeline, self.grid);
            let reads_rows = timeline.depth > 1;
            Stage::new(shard, self.budget, watermark, reads_rows, self.ranking.ranks.clone())
        });
        stage.statement_count += 1;
        index
    }

    /// Stops a statement and discards its state. Returns `None` if the statement was not running here.
    pub(crate) fn uninstall(&mut self, id: StreamId) -> Option<Arc<Statement>> {
        let statement = self.operators.by_id.remove(&id)?.statement;
        let destination = self.destination(&statement);
        self.operators.collector.throttles.remove(&id);
        for subscription in subscriptions(&statement) {
            self.matcher_at(destination).unsubscribe(subscription.tag);
        }
        let inputs_without_readers: Vec<_> =
            statement.inputs().into_iter().filter(|&input| self.readers.remove(input, destination)).collect();
        if let Some(index) = destination
            && let Some(stage) = &mut self.stages[index]
        {
            stage.statement_count -= 1;
            stage.timers.set(id, None);
            for input in inputs_without_readers {
                stage.inbox.forget(input);
            }
            if stage.statement_count == 0 {
                self.stages[index] = None;
                self.stage_indexes.remove(&statement.timeline);
            }
        }
        Some(statement)
    }

    /// The index of the statement's stage, or `None` for a plain filter.
    pub(crate) fn destination(&self, statement: &Statement) -> Destination {
        self.stage_indexes.get(&statement.timeline).copied().filter(|_| statement.needs_order())
    }

    pub(crate) fn matcher_at(&mut self, destination: Destination) -> &mut Matcher {
        destination.and_then(|index| self.stages[index].as_mut()).map_or(&mut self.filters, |stage| &mut stage.matcher)
    }

    /// Gives a row to every reader of its stream. `is_fed` is false for a row of an advancing stage. Such a row never
    /// counts as behind the watermarks, whatever its time.
    #[inline]
    fn deliver(&mut self, event: Event, is_fed: bool, output: &mut Output) {
        let mut last_stage = None;
        let mut has_filters = false;
        for destination in self.readers.of(event.header()) {
            match destination {
                None => has_filters = true,
                // The last stage gets the event itself, so the usual case of one stage needs no clone.
                Some(index) => {
                    if let Some(earlier) = last_stage.replace(index) {
                        enqueue(&mut self.stages, earlier, event.clone());
                    }
                }
            }
        }
        if has_filters {
            self.run_filters(&event.as_event_ref(), &mut ProbeBatch::default(), std::iter::empty, is_fed, output);
        }
        if let Some(index) = last_stage {
            enqueue(&mut self.stages, index, event);
        }
    }

    /// Runs the plain filters on an event and publishes their rows. `upcoming` lists the events that follow, so that
    /// the matcher can probe its index for them in advance and keep the results in `preview`. `is_fed` is as for
    /// `deliver`.
    #[inline]
    pub(crate) fn run_filters<'a, I: Iterator<Item = UpcomingEvent<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        preview: &mut ProbeBatch<'a>,
        upcoming: impl FnOnce() -> I,
        is_fed: bool,
        output: &mut Output,
    ) {
        let is_behind = |timeline: &Timeline| {
            is_fed && timeline.sources.len() > 1 && event.time() < self.watermarks.of_filters(timeline, self.grid)
        };
        self.filters.push(event, preview, upcoming, &mut |matched| {
            // A plain filter has no state to check against a budget.
            self.operators.process(matched, &is_behind);
        });
        if !self.operators.collector.pending.is_empty() {
            self.publish(output);
        }
    }

    /// Delivers the queued rows to their readers, and then any rows that those readers give.
    #[inline]
    pub(crate) fn deliver_derived(&mut self, is_fed: bool, output: &mut Output) {
        while let Some(event) = self.derived.pop_front() {
            self.deliver(event, is_fed, output);
        }
    }

    /// Moves the pending rows to the output, sorted so that no hash order shows, and routes each row to its readers.
    pub(crate) fn publish(&mut self, output: &mut Output) {
        self.operators.collector.pending.sort_unstable_by(|a, b| a.event.order().cmp(b.event.order()));
        for row in self.operators.collector.pending.drain(..) {
            let has_null_key = self.router.route(row.event.stream(), row.event.values(), &mut self.target_shards);
            if has_null_key {
                *output.null_keys.entry(row.statement.id).or_default() += 1;
            }
            for &shard in &self.target_shards {
                match self.grid {
                    Grid::SINGLE => self.derived.push_back(row.event.clone()),
                    _ => output.forwards.push(Forward::Event(shard, row.event.clone())),
                }
            }
            output.rows.push(row);
        }
        self.operators.collector.pending.shrink_to(1 << 15);
        if let Some(tracer) = &mut self.operators.collector.tracer {
            tracer.pending_bytes = 0;
        }
        self.row_bytes += std::mem::take(&mut self.operators.collector.factory.pending_bytes);
    }

    /// The approximate total size of all rows that the engine has published.
    pub fn row_bytes(&self) -> u64 {
        self.row_bytes
    }

    /// Sets the budget of each statement from now on. The budget affects rows, so a caller that replays its input must
    /// set it at the same point.
    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
        for stage in self.stages.iter_mut().flatten() {
            stage.matcher.set_budget(budget);
        }
    }

    /// The statements that have stopped here because they exceeded their budget.
    pub fn suspended(&self) -> impl Iterator<Item = (StreamId, Overrun)> {
        self.operators.suspended.iter().map(|(id, overrun)| (*id, *overrun))
    }
}

/// Buffers the event in the stage at `index`, unless the event is late for that stage.
#[inline]
fn enqueue(stages: &mut [Option<Stage>], index: usize, event: Event) {
    if let Some(stage) = stages[index].as_mut().filter(|stage| stage.is_in_time(event.header())) {
        stage.inbox.push(event);
    }
}
