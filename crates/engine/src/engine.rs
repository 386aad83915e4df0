//! The [`Engine`], and how it publishes rows. Its other methods are in `apply.rs` (catalog changes), `advance.rs`
//! (watermarks), `feed.rs` (batches), `tables.rs`, `catch_up.rs`, `finish.rs`, `input_end.rs`, `snapshot/`,
//! `usage.rs` and `inspect.rs`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{Event, EventRef, StreamId};
use surmise_matcher::{Budget, Matcher, Meter, Overrun, ProbeBatch, Shard, UpcomingEvent};

use crate::catalog::{MAX_DEPTH, Statement, Timeline};
use crate::catch_up::Private;
use crate::grid::{Cell, Grid};
use crate::input_end::LatestTimes;
use crate::job::JobPool;
use crate::operator::Operators;
use crate::output::{Forward, Output};
use crate::rank::Ranking;
use crate::readers::{Destination, Readers};
use crate::router::Router;
use crate::row::Row;
use crate::snapshot::Saving;
use crate::stage::Stage;
use crate::tables::Tables;
use crate::tenure::Tenure;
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
///    `set_meter`, `enable_inspection` and `set_job_pool` next.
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
    pub(crate) router: Router,
    pub(crate) ranking: Ranking,
    pub(crate) statements_by_depth: [i32; MAX_DEPTH as usize + 1],
    pub(crate) tables: Tables,
    /// The statements that are catching up in other engines.
    pub(crate) places: HashMap<StreamId, Arc<Statement>>,
    /// The models in the catalog. One that is paused keeps a state, which must be divided like any other.
    pub(crate) models: HashMap<StreamId, Arc<Statement>>,
    /// The tenure of each statement that does not emit all its rows.
    pub(crate) tenures: HashMap<StreamId, Tenure>,
    /// Set if this is the engine of a catch-up.
    pub(crate) private: Option<Box<Private>>,
    /// Set while a snapshot is under way.
    pub(crate) saving: Option<Box<Saving>>,
    /// How many events of each stream the plain filters have been given, until `reset_event_counts`.
    pub(crate) filtered_counts: HashMap<StreamId, u64>,
    /// `None` until a `MATCH_RECOGNIZE` is installed, since nothing else needs them.
    pub(crate) latest_times: Option<LatestTimes>,
    pub(crate) leaves_partitions_open: bool,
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
            filters: Matcher::new(Shard { index: cell.shard, count: grid.shards }, UNLIMITED, Arc::default()),
            stages: Vec::new(),
            stage_indexes: BTreeMap::new(),
            readers: Readers::default(),
            watermarks: WatermarkTracker::default(),
            router: Router::for_derived_rows(grid),
            ranking: Ranking::default(),
            statements_by_depth: [0; MAX_DEPTH as usize + 1],
            tables: Tables::default(),
            places: HashMap::default(),
            models: HashMap::default(),
            tenures: HashMap::default(),
            private: None,
            saving: None,
            filtered_counts: HashMap::default(),
            latest_times: None,
            leaves_partitions_open: false,
            derived: VecDeque::new(),
            target_shards: Vec::new(),
            row_bytes: 0,
        }
    }

    /// Makes the engine run its costly statements as jobs in this pool. That changes where slices end, but no row.
    pub fn set_job_pool(&mut self, job_pool: Arc<dyn JobPool>) {
        self.job_pool = Some(job_pool);
    }

    /// Lets another thread watch the engine through this meter. Call it first.
    pub fn set_meter(&mut self, meter: Arc<Meter>) {
        self.filters =
            Matcher::new(Shard { index: self.cell.shard, count: self.grid.shards }, UNLIMITED, meter.clone());
        self.operators.collector.meter = meter;
    }

    #[inline]
    pub fn meter(&self) -> &Arc<Meter> {
        &self.operators.collector.meter
    }

    /// Makes a slice end after this many rows. That changes no row.
    pub fn set_slice_rows(&mut self, rows: usize) {
        self.operators.slice_rows = Some(rows.max(1));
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
            *self.filtered_counts.entry(event.stream()).or_default() += 1;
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
        if !self.operators.collector.pending.is_empty() || self.operators.collector.burst_guard.has_offenders() {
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
        if self.operators.collector.burst_guard.has_offenders() {
            let offenders = self.operators.collector.burst_guard.take_offenders();
            self.operators.collector.pending.retain(|row| !offenders.contains_key(&row.statement.id));
            offenders.into_iter().for_each(|(id, bytes)| self.suspend(id, Overrun::Burst(bytes), output));
        }
        self.operators.collector.pending.sort_unstable_by(|a, b| a.event.order().cmp(b.event.order()));
        let mut pending = std::mem::take(&mut self.operators.collector.pending);
        for row in pending.drain(..) {
            let has_tenure = self.tenures.get(&row.statement.id).is_none_or(|it| it.covers(row.event.order()));
            if self.private.is_some() {
                self.publish_privately(row, has_tenure, output);
            } else if has_tenure {
                self.route(&row, &row.event, Forward::Event, output);
                output.rows.push(row);
            }
        }
        self.operators.collector.pending = pending;
        self.operators.collector.pending.shrink_to(1 << 15);
        if let Some(tracer) = &mut self.operators.collector.tracer {
            tracer.pending_bytes = 0;
        }
        let omitted = std::mem::take(&mut self.operators.collector.omitted);
        output.omitted.iter_mut().zip(omitted).for_each(|(count, more)| *count += more);
        while let Some((id, count)) = self.operators.collector.stalled_skips.pop_first() {
            *output.stalled_skips.entry(id).or_default() += count;
        }
        self.row_bytes += std::mem::take(&mut self.operators.collector.factory.pending_bytes);
    }

    /// Sends a row, as `event`, to the statements that read it. `forward` makes the message for a shard of a grid.
    #[inline]
    pub(crate) fn route(
        &mut self,
        row: &Row,
        event: &Event,
        forward: impl Fn(u32, Event) -> Forward,
        output: &mut Output,
    ) {
        if self.router.route(event.stream(), event.values(), &mut self.target_shards) {
            *output.null_keys.entry(row.statement.id).or_default() += 1;
        }
        for &shard in &self.target_shards {
            match self.grid {
                Grid::SINGLE => self.derived.push_back(event.clone()),
                _ => output.forwards.push(forward(shard, event.clone())),
            }
        }
    }

    /// Whether this is the engine of a catch-up.
    pub fn is_private(&self) -> bool {
        self.private.is_some()
    }

    pub fn grid(&self) -> Grid {
        self.grid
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

    /// Stops a statement here, and drops its state. It may be called between any two slices. The other statements'
    /// rows stay as they would have been, unless they read its rows.
    pub fn suspend(&mut self, id: StreamId, overrun: Overrun, output: &mut Output) {
        // A model that was only slow keeps what it has learned, as a paused one does.
        if let Some(operator) = self.operators.by_id.get_mut(&id)
            && operator.statement.definition.model().is_some()
            && matches!(overrun, Overrun::Work { .. } | Overrun::Output { .. } | Overrun::Withdrawn)
        {
            self.operators.paused_models.extend(operator.state.take().map(|state| (id, state)));
        }
        if let Some(statement) = self.uninstall(id) {
            self.operators.suspended.insert(id, overrun);
            output.suspended.extend((!self.is_replaced(id)).then_some((statement, overrun)));
        }
    }

    /// As `suspended`, with the replaced statements too.
    pub fn all_suspended(&self) -> &BTreeMap<StreamId, Overrun> {
        &self.operators.suspended
    }

    /// The statements that have stopped here because they exceeded their budget, without any that has been replaced.
    pub fn suspended(&self) -> impl Iterator<Item = (StreamId, Overrun)> {
        let present = self.operators.suspended.iter().filter(|(id, _)| !self.is_replaced(**id));
        present.map(|(id, overrun)| (*id, *overrun))
    }

    /// Whether the definition that runs here has a successor.
    pub(crate) fn is_replaced(&self, id: StreamId) -> bool {
        self.tenures.get(&id).is_some_and(|tenure| tenure.until.is_some())
    }
}

/// Buffers the event in the stage at `index`, unless the event is late for that stage.
#[inline]
fn enqueue(stages: &mut [Option<Stage>], index: usize, event: Event) {
    if let Some(stage) = stages[index].as_mut().filter(|stage| stage.is_in_time(event.header())) {
        stage.inbox.push(event);
    }
}
