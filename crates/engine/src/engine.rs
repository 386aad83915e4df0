//! Runs one cell's share of the statements. Its rows are a pure function of the calls made to it.
//!
//! Plain filters see an event as it is pushed. Every other statement is in the stage of its timeline, where the
//! event waits for a mark.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use surmise_event::{Event, EventRef, StreamId};
use surmise_matcher::{Budget, Matcher, Overrun, Preview, Shard, Upcoming};

use crate::catalog::{Change, MAX_DEPTH, Statement, Timeline};
use crate::errand::Specialists;
use crate::grid::{Cell, Grid};
use crate::marks::KnownMarks;
use crate::operator::{Memory, Operator, Operators, subscriptions};
use crate::output::{Forward, Output};
use crate::rank::Ranking;
use crate::readers::{Destination, Readers};
use crate::router::Router;
use crate::stage::Stage;

/// A filter holds nothing, and has at most a row for each member.
const UNLIMITED: Budget = Budget { runs: usize::MAX, rows: usize::MAX };

pub struct Engine {
    pub(crate) grid: Grid,
    pub(crate) cell: Cell,
    pub(crate) budget: Budget,
    pub(crate) operators: Operators,
    pub(crate) specialists: Option<Arc<dyn Specialists>>,
    pub(crate) is_watched: bool,
    pub(crate) filters: Matcher,
    /// A place stays with its stage, and is reused once that is gone.
    pub(crate) stages: Vec<Option<Stage>>,
    pub(crate) places: BTreeMap<Arc<Timeline>, usize>,
    pub(crate) readers: Readers,
    pub(crate) marks: KnownMarks,
    /// These three cover the whole catalog, and not only this cell's share.
    router: Router,
    ranking: Ranking,
    statements_by_depth: [usize; MAX_DEPTH as usize + 1],
    /// Rows that a lone cell has yet to hand to their readers.
    derived: VecDeque<Event>,
    rows_wanted: Vec<u32>,
    row_bytes: u64,
}

impl Engine {
    /// An engine that runs everything.
    pub fn new(budget: Budget) -> Self {
        Self::for_cell(Grid::SINGLE, Cell { row: 0, column: 0 }, budget)
    }

    pub fn for_cell(grid: Grid, cell: Cell, budget: Budget) -> Self {
        let (operators, stages, places, readers, marks, derived, rows_wanted) = Default::default();
        let (filters, router) =
            (Matcher::new(Shard { row: cell.row, rows: grid.rows }, UNLIMITED), Router::of_rows(grid));
        let statements_by_depth = [0; MAX_DEPTH as usize + 1];
        Self {
            grid,
            cell,
            budget,
            operators,
            specialists: None,
            is_watched: false,
            filters,
            stages,
            places,
            readers,
            marks,
            router,
            ranking: Ranking::default(),
            statements_by_depth,
            derived,
            rows_wanted,
            row_bytes: 0,
        }
    }

    /// Without them it does all its work itself. They change where slices end, but no row.
    pub fn hand_out_to(&mut self, specialists: Arc<dyn Specialists>) {
        self.specialists = Some(specialists);
    }

    /// No other statement's state is touched.
    pub fn apply(&mut self, change: &Change, output: &mut Output) {
        let deepest_before = self.deepest();
        self.router.apply(change);
        self.operators.outlet.maker.version = change.version;
        self.operators.outlet.originals.apply(change);
        if self.ranking.apply(change) {
            for stage in self.stages.iter_mut().flatten().filter(|stage| stage.reads_rows) {
                stage.inbox.set_ranks(self.ranking.ranks.clone());
            }
        }
        let mut learned = BTreeMap::new();
        for statement in &change.removed {
            if statement.definition.model().is_some() {
                let running = self.operators.all.get_mut(&statement.id).and_then(|operator| operator.memory.take());
                let memory = running.or_else(|| self.operators.resting.remove(&statement.id));
                learned.extend(memory.map(|memory| ((statement.id, statement.definition.fingerprint), memory)));
            }
            self.statements_by_depth[usize::from(statement.timeline.depth)] -= 1;
            self.operators.suspended.remove(&statement.id);
            self.uninstall(statement.id);
        }
        change
            .dropped()
            .filter(|statement| statement.source().is_some())
            .for_each(|source| self.marks.forget(source.id));
        let mut grown = BTreeSet::new();
        for statement in &change.added {
            self.statements_by_depth[usize::from(statement.timeline.depth)] += 1;
            // A model that is only paused or resumed keeps what it has learned.
            let memory = learned.remove(&(statement.id, statement.definition.fingerprint));
            if statement.running().is_some_and(|query| self.grid.runs_on(query, self.cell)) {
                grown.insert(self.install(statement, memory));
            } else {
                self.operators.resting.extend(memory.map(|memory| (statement.id, memory)));
            }
        }
        grown.into_iter().for_each(|destination| self.matcher_at(destination).file());
        for depth in deepest_before.max(1)..self.deepest() {
            self.relay(depth, self.marks.at_depth(depth), output);
        }
    }

    pub(crate) fn deepest(&self) -> u8 {
        self.statements_by_depth.iter().rposition(|&count| count > 0).unwrap_or(0) as u8
    }

    fn install(&mut self, statement: &Arc<Statement>, memory: Option<Box<Memory>>) -> Destination {
        let destination = statement.needs_order().then(|| {
            let place = *self.places.entry(statement.timeline.clone()).or_insert_with(|| {
                self.stages.iter().position(Option::is_none).unwrap_or_else(|| {
                    self.stages.push(None);
                    self.stages.len() - 1
                })
            });
            let shard = Shard { row: self.cell.row, rows: self.grid.rows };
            let mark = || self.marks.of(&statement.timeline, self.grid);
            let reads_rows = statement.timeline.depth > 1;
            self.stages[place]
                .get_or_insert_with(|| Stage::new(shard, self.budget, mark(), reads_rows, self.ranking.ranks.clone()))
                .statements += 1;
            place
        });
        if self.is_watched {
            self.matcher_at(destination).count_steps();
        }
        subscriptions(statement).for_each(|subscription| self.matcher_at(destination).subscribe(subscription));
        statement.inputs().into_iter().for_each(|input| self.readers.add(input, destination, statement.version));
        self.operators.all.insert(statement.id, Operator { statement: statement.clone(), memory });
        destination
    }

    pub(crate) fn uninstall(&mut self, id: StreamId) -> Option<Arc<Statement>> {
        let statement = self.operators.all.remove(&id)?.statement;
        let destination = self.destination(&statement);
        self.operators.outlet.throttles.remove(&id);
        subscriptions(&statement).for_each(|subscription| self.matcher_at(destination).unsubscribe(subscription.tag));
        let unread: Vec<_> =
            statement.inputs().into_iter().filter(|&input| self.readers.remove(input, destination)).collect();
        if let Some(place) = destination
            && let Some(stage) = &mut self.stages[place]
        {
            stage.statements -= 1;
            stage.alarms.set(id, None);
            unread.into_iter().for_each(|input| stage.inbox.forget(input));
            if stage.statements == 0 {
                self.stages[place] = None;
                self.places.remove(&statement.timeline);
            }
        }
        Some(statement)
    }

    pub(crate) fn destination(&self, statement: &Statement) -> Destination {
        self.places.get(&statement.timeline).copied().filter(|_| statement.needs_order())
    }

    pub(crate) fn matcher_at(&mut self, destination: Destination) -> &mut Matcher {
        destination.and_then(|place| self.stages[place].as_mut()).map_or(&mut self.filters, |stage| &mut stage.matcher)
    }

    /// Takes an event. A stage skips one that is flagged late, or is before its mark.
    #[inline]
    pub fn push(&mut self, event: Event, output: &mut Output) {
        self.deliver(event, true, output);
        self.deliver_derived(true, output);
    }

    /// An event that was not pushed comes from a stage that is advancing, so it is not behind the marks, whatever its time.
    #[inline]
    fn deliver(&mut self, event: Event, is_pushed: bool, output: &mut Output) {
        let (mut last_place, mut is_filtered) = (None, false);
        for destination in self.readers.of(event.header()) {
            match destination {
                None => is_filtered = true,
                // The last stage gets the event itself, which saves the usual one a shared count.
                Some(place) => last_place
                    .replace(place)
                    .into_iter()
                    .for_each(|earlier| enqueue(&mut self.stages, earlier, event.clone())),
            }
        }
        if is_filtered {
            self.filter(&event.lend(), (&mut Preview::default(), std::iter::empty), is_pushed, output);
        }
        if let Some(place) = last_place {
            enqueue(&mut self.stages, place, event);
        }
    }

    #[inline]
    pub(crate) fn filter<'a, I: Iterator<Item = Upcoming<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        (preview, upcoming): (&mut Preview<'a>, impl FnOnce() -> I),
        is_pushed: bool,
        output: &mut Output,
    ) {
        let is_behind = |timeline: &Timeline| {
            is_pushed && timeline.sources.len() > 1 && event.time() < self.marks.of_filters(timeline, self.grid)
        };
        self.filters.push(event, preview, upcoming, &mut |found| _ = self.operators.take(found, &is_behind));
        if !self.operators.outlet.fresh.is_empty() {
            self.publish(output);
        }
    }

    #[inline]
    pub(crate) fn deliver_derived(&mut self, is_pushed: bool, output: &mut Output) {
        while let Some(event) = self.derived.pop_front() {
            self.deliver(event, is_pushed, output);
        }
    }

    /// Moves the fresh rows to the output, in an order that no hash has touched, and sends them to their readers.
    pub(crate) fn publish(&mut self, output: &mut Output) {
        self.operators.outlet.fresh.sort_unstable_by(|a, b| a.event.order().cmp(b.event.order()));
        for row in self.operators.outlet.fresh.drain(..) {
            if self.router.route(row.event.stream(), row.event.values(), &mut self.rows_wanted) {
                *output.null_keys.entry(row.statement.id).or_default() += 1;
            }
            for &wanted in &self.rows_wanted {
                match self.grid {
                    Grid::SINGLE => self.derived.push_back(row.event.clone()),
                    _ => output.forwards.push(Forward::Event(wanted, row.event.clone())),
                }
            }
            output.rows.push(row);
        }
        self.operators.outlet.fresh.shrink_to(1 << 15);
        self.operators.outlet.tracer.iter_mut().for_each(|tracer| tracer.fresh_bytes = 0);
        self.row_bytes += std::mem::take(&mut self.operators.outlet.maker.fresh_bytes);
    }

    /// About how large all the rows are that it has given.
    pub fn row_bytes(&self) -> u64 {
        self.row_bytes
    }

    /// From now on. It is an input like any other, so a replay must set it at the same point.
    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
        self.stages.iter_mut().flatten().for_each(|stage| stage.matcher.set_budget(budget));
    }

    /// The statements that passed their budget here, and have stopped.
    pub fn suspended(&self) -> impl Iterator<Item = (StreamId, Overrun)> {
        self.operators.suspended.iter().map(|(id, overrun)| (*id, *overrun))
    }
}

#[inline]
fn enqueue(stages: &mut [Option<Stage>], place: usize, event: Event) {
    if let Some(stage) = stages[place].as_mut().filter(|stage| stage.is_in_time(event.header())) {
        stage.inbox.push(event);
    }
}
