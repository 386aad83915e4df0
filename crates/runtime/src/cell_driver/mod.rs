//! Drives the engines of one cell: the shared one, and a private one for each open catch-up.
//!
//! Invariant: the rows depend only on the calls made here, so a cell that replays its log makes the same.

mod snapshot;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use surmise_engine::{
    Budget, CatchUp, CatchUpId, Change, Engine, Entry, FeedOrder, Grid, Instance, Output, Overrun, Round, Statement,
    Watermarks,
};
use surmise_event::{Batch, Event, Header, StreamId, Timestamp};

use crate::Driver;
use snapshot::Unsaved;
pub use snapshot::{CellHead, CellShare};

/// One open catch-up in a cell.
struct Private {
    catch_up: Arc<CatchUp>,
    driver: Driver,
    /// The live events that have come while kept ones were still to come. `None` once those are all here.
    held: Option<Vec<Event>>,
}

impl Private {
    fn engine(&mut self) -> &mut Engine {
        self.driver.idle_engine().expect("a catch-up is changed only between records")
    }

    /// The approximate memory of the held events, from a sample.
    fn held_bytes(&self) -> u64 {
        let held = self.held.as_deref().unwrap_or_default();
        let sample = held.chunks(held.len().div_ceil(64).max(1));
        sample.map(|events| ((events[0].bytes() + size_of::<Event>()) * events.len()) as u64).sum()
    }

    /// Takes an event that has come for the shared engine, if the catch-up needs it.
    fn tap(&mut self, event: impl FnOnce() -> Event, header: &Header) {
        if self.driver.engine().taps(header) {
            match &mut self.held {
                Some(held) => held.push(event()),
                None => self.driver.feed_event(&event(), FeedOrder::Unordered),
            }
        }
    }

    /// As `tap`, for rows that the queued watermarks must not pass.
    fn tap_rows<'a>(&mut self, rows: impl Iterator<Item = &'a Event>) {
        let queued = self.driver.take_queue();
        rows.for_each(|row| self.tap(|| row.clone(), row.header()));
        self.driver.requeue(queued);
    }
}

/// What a barrier brings besides its change.
pub struct Barrier<'a> {
    /// The rounds that the change begins.
    pub rounds: &'a BTreeMap<CatchUpId, Round>,
    /// A statement that stops finishes no event from this time on.
    pub finish_before: Timestamp,
}

/// As a [`Driver`], for all the engines of a cell. While work is queued, call neither `apply` nor `begin_snapshot`,
/// and take no record.
pub struct CellDriver {
    shared: Driver,
    privates: BTreeMap<CatchUpId, Private>,
    /// What is left of the snapshot that is under way.
    unsaved: VecDeque<Unsaved>,
}

impl CellDriver {
    pub fn new(mut engine: Engine) -> Self {
        engine.take_entries_apart();
        Self { shared: Driver::new(engine), privates: BTreeMap::new(), unsaved: VecDeque::new() }
    }

    /// The shared engine. It may be in the middle of its work.
    pub fn shared(&self) -> &Engine {
        self.shared.engine()
    }

    /// The shared engine, and then the private ones.
    pub fn engines(&self) -> impl Iterator<Item = &Engine> {
        [self.shared.engine()].into_iter().chain(self.privates.values().map(|private| private.driver.engine()))
    }

    /// As `engines`. They may be in the middle of their work.
    fn engines_mut(&mut self) -> impl Iterator<Item = &mut Engine> {
        let privates = self.privates.values_mut().map(|private| private.driver.busy_engine());
        [self.shared.busy_engine()].into_iter().chain(privates)
    }

    /// The engine in which the instance runs, and its definition there.
    pub fn running(&self, instance: Instance) -> Option<(&Engine, &Arc<Statement>)> {
        let mut engines = self.engines().filter(|engine| engine.is_private() == instance.is_private);
        engines.find_map(|engine| Some((engine, engine.running(instance.statement)?)))
    }

    /// As [`Engine::memory`], for all the engines. A catch-up's statements share the events that it holds.
    pub fn memory(&self) -> impl Iterator<Item = (Instance, &Arc<Statement>, u64)> {
        let privates = self.privates.values().map(|private| (private.driver.engine(), private.held_bytes()));
        [(self.shared.engine(), 0)].into_iter().chain(privates).flat_map(|(engine, held_bytes)| {
            let is_private = engine.is_private();
            let held = if held_bytes > 0 { held_bytes / engine.all_running().count().max(1) as u64 } else { 0 };
            engine
                .memory(self.shared.engine())
                .map(move |(it, bytes)| (Instance { statement: it.id, is_private }, it, bytes + held))
        })
    }

    /// As [`Engine::suspend`].
    pub fn suspend(&mut self, instance: Instance, overrun: Overrun) {
        // A catch-up's copy of a statement, or a definition that has been replaced, is not what the catalog counts.
        let is_copy = instance.is_private != self.engine_of(instance.statement).is_private();
        if let Some(statement) = self.running(instance).map(|(_, statement)| statement.clone())
            && matches!(overrun, Overrun::Memory { .. } | Overrun::Crash)
            && !is_copy
        {
            self.shared.busy_engine().abandon_tables(&statement, instance.is_private, overrun);
        }
        for engine in self.engines_mut().filter(|engine| engine.is_private() == instance.is_private) {
            engine.suspend(instance.statement, overrun, &mut Output::default());
        }
        for Private { driver, held, .. } in self.privates.values_mut().filter(|_| instance.is_private) {
            let Some(held) = held else { continue };
            held.retain(|event| driver.engine().taps(event.header()));
            held.shrink_to_fit();
        }
    }

    /// As [`Engine::reclaim_memory`].
    pub fn reclaim_memory(&mut self) {
        self.engines_mut().for_each(Engine::reclaim_memory);
    }

    pub fn reset_event_counts(&mut self) {
        self.engines_mut().for_each(Engine::reset_event_counts);
    }

    /// The engine that runs the statement's present definition.
    pub fn engine_of(&self, statement: StreamId) -> &Engine {
        let private = self.privates.values().find(|it| it.catch_up.pending().any(|target| target.id == statement));
        private.map_or(&self.shared, |private| &private.driver).engine()
    }

    pub fn shared_engine(&mut self) -> &mut Engine {
        self.shared.idle_engine().expect("a record's work is done before the next record is taken")
    }

    pub fn set_budget(&mut self, budget: Budget) {
        self.shared_engine().set_budget(budget);
        self.privates.values_mut().for_each(|private| private.engine().set_budget(budget));
    }

    /// The statements that have stopped in this cell because they exceeded their budget.
    pub fn suspended(&self) -> impl Iterator<Item = (StreamId, Overrun)> {
        let private = self.privates.values().flat_map(|private| private.driver.engine().suspended_targets());
        self.shared.engine().suspended().chain(private)
    }

    /// The catch-ups that could close now, as far as this cell is concerned.
    pub fn ready(&self) -> Vec<CatchUpId> {
        let is_ready = |it: &&Private| self.shared.engine().is_ready_for(&it.catch_up, it.driver.engine());
        self.privates.values().filter(is_ready).map(|private| private.catch_up.id).collect()
    }

    /// Applies a change of the catalog. `barrier` is `None` only on the way to a snapshot. Returns how many waiting
    /// events each statement that stops has left unprocessed.
    pub fn apply(
        &mut self,
        change: &Change,
        barrier: Option<Barrier<'_>>,
        output: &mut Output,
    ) -> Vec<(StreamId, u64)> {
        for closing in change.catch_ups.iter().filter(|it| it.new.is_none()).flat_map(|it| &it.old) {
            self.finish_saving(closing.id);
        }
        let left = barrier.as_ref().map(|it| self.finish_stopped(change, it.finish_before, output)).unwrap_or_default();
        let round_of = |id| barrier.as_ref()?.rounds.get(&id);
        let mut closed = Vec::new();
        for old in change.catch_ups.iter().filter(|it| it.new.is_none()).flat_map(|it| &it.old) {
            let Some(mut private) = self.privates.remove(&old.id) else { continue };
            // A change that takes a catch-up's last target away ends it too.
            if change.removed.is_empty() {
                self.shared.engine().end_retiring(old, private.engine());
            } else {
                let paused = Vec::from_iter(change.added.iter().filter(|it| !it.status.is_running()).cloned());
                private.engine().keep_learning_for(&paused);
            }
            closed.push(private);
        }
        self.shared_engine().apply(change, output);
        for mut private in closed {
            self.shared_engine().keep_paused_models(private.engine());
            if change.removed.is_empty() {
                self.shared_engine().adopt(&private.catch_up, private.driver.into_engine());
            }
        }
        self.privates.values_mut().for_each(|private| private.engine().pass_barrier(change.version));
        for catch_up in change.catch_ups.iter().flat_map(|it| &it.new) {
            let shared = self.shared.idle_engine().expect("a barrier comes between records");
            let known = self.privates.remove(&catch_up.id);
            let is_new = known.is_none();
            let mut private = known.unwrap_or_else(|| Private {
                catch_up: catch_up.clone(),
                driver: Driver::new(shared.private_engine(catch_up)),
                held: Some(Vec::new()),
            });
            private.catch_up = catch_up.clone();
            private.engine().follow(catch_up, change.version, round_of(catch_up.id), output);
            shared.keep_paused_models(private.engine());
            if let Some(round) = round_of(catch_up.id).filter(|_| is_new) {
                let mut earlier = Vec::from_iter(self.privates.values_mut().map(Private::engine));
                shared.cut(catch_up, round, private.engine(), &mut earlier);
            }
            self.privates.insert(catch_up.id, private);
        }
        for statement in &change.added {
            if let Some(overrun) = self.shared.engine().emptied_table(statement) {
                for is_private in [false, true] {
                    self.suspend(Instance { statement: statement.id, is_private }, overrun);
                }
            }
        }
        left
    }

    /// Lets the definitions that the change stops for good, and that are not suspended, finish their waiting events.
    fn finish_stopped(&mut self, change: &Change, limit: Timestamp, output: &mut Output) -> Vec<(StreamId, u64)> {
        let stopped = change.stopped();
        let stopped = Vec::from_iter(stopped.iter().copied().filter(|it: &&Arc<Statement>| it.needs_order()));
        if stopped.is_empty() {
            return Vec::new();
        }
        let mut left = self.shared_engine().finish(&stopped, limit, output);
        for private in self.privates.values_mut() {
            let targets = Vec::from_iter(
                stopped.iter().copied().filter(|it| private.catch_up.targets().any(|(own, _)| Arc::ptr_eq(own, it))),
            );
            match private.held.as_ref().map(Vec::len) {
                Some(held) => left.extend(targets.iter().map(|statement| (statement.id, held as u64))),
                None => left.extend(private.engine().finish(&targets, limit, output)),
            }
        }
        left
    }

    pub fn spare_batch(&mut self, width: usize) -> Batch {
        self.shared.spare_batch(width)
    }

    /// Queues live events or rows.
    pub fn feed(&mut self, batch: Batch) {
        for private in self.privates.values_mut().filter(|private| private.driver.engine().is_in_last_round()) {
            batch.iter().for_each(|event| private.tap(|| event.to_event(), event.header()));
        }
        self.shared.feed(batch);
    }

    /// Takes live entries, all of one stream.
    pub fn feed_entries(&mut self, entries: &[Entry]) {
        self.shared_engine().feed_entries(entries);
        for private in self.privates.values_mut().filter(|private| private.driver.engine().is_in_last_round()) {
            private.engine().feed_entries(entries);
        }
    }

    /// Queues live watermarks.
    pub fn advance(&mut self, watermarks: Watermarks) {
        self.privates.values_mut().for_each(|private| private.driver.advance(watermarks.clone()));
        self.shared.advance(watermarks);
    }

    /// The driver of a catch-up, for its kept events and its private rows and watermarks. `None` if it is not open.
    pub fn private(&mut self, id: CatchUpId) -> Option<&mut Driver> {
        self.privates.get_mut(&id).map(|private| &mut private.driver)
    }

    /// Says that a catch-up has all its kept events, so that it goes on with the live ones.
    pub fn go_live(&mut self, id: CatchUpId) {
        let Some(Private { driver, held, .. }) = self.privates.get_mut(&id) else { return };
        if let Some(held) = held.take() {
            held.iter().for_each(|event| driver.feed_event(event, FeedOrder::Unordered));
            driver.advance(Watermarks::of_going_live());
        }
    }

    pub fn is_idle(&self) -> bool {
        self.shared.is_idle() && self.privates.values().all(|private| private.driver.is_idle())
    }

    /// As [`Driver::step`].
    pub fn step(&mut self, output: &mut Output) -> Timestamp {
        if self.privates.is_empty() {
            return self.shared.step(output);
        }
        // On a grid, a catch-up's rows must be sent before the shared engine's relays. In a lone cell nothing is sent,
        // and a catch-up needs the shared engine's rows before it advances.
        let is_alone = self.shared.engine().grid() == Grid::SINGLE;
        let first_new = output.rows.len();
        match self.privates.values_mut().find(|private| !private.driver.is_idle()) {
            Some(private) if !is_alone || self.shared.is_idle() => {
                private.driver.step(output);
                let live = output.rows[first_new..]
                    .iter()
                    .filter(|row| private.driver.engine().is_live_row(row.event.order()));
                live.filter(|_| is_alone).for_each(|row| self.shared.feed_event(&row.event, FeedOrder::Unordered));
            }
            _ => {
                self.shared.step(output);
                for private in self.privates.values_mut().filter(|_| is_alone) {
                    private.tap_rows(output.rows[first_new..].iter().map(|row| &row.event));
                }
            }
        }
        if self.is_idle() { Timestamp::END } else { Timestamp::BEGINNING }
    }
}
