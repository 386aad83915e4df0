//! Plays a script on a grid of engines, as dispatchers and cells would, and records every event and row. Messages
//! between cells are delivered in a random order, and engines can be restored from snapshots at random moments.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use surmise_engine::{
    Budget, Catalog, Cell, Change, Engine, EngineStats, Forward, Grid, Output, Router, Row, SnapshotHead, Statement,
    Watermarks,
};
use surmise_event::{Event, Header, Order, Origin, StreamId, Timestamp, Version};

use crate::generate::{Action, Script, SourceEvent};
use crate::harness::{advance_fully, feed_one, json};
use crate::model::Subscription;

/// A script that exceeds this budget or `MAX_ROWS` is too big for the naive evaluator, and is abandoned.
const BUDGET: Budget = Budget { runs: 50_000, rows: 3_000 };
const MAX_ROWS: usize = 15_000;

/// One definition of one name, from its creation until it was replaced or deleted.
pub(crate) struct StatementLifetime {
    pub(crate) subscription: Subscription,
    pub(crate) statement: Arc<Statement>,
    /// Set once the definition has ended: the length of `Cluster::log` then, and the minimum watermark of its sources.
    pub(crate) end: Option<(usize, Timestamp)>,
}

/// An input that is on its way to one engine.
enum Message {
    Event(Event),
    Watermarks(Watermarks),
}

type Call = Box<dyn Fn(&mut Engine, &mut Output)>;

/// A snapshot that is under way while its engine goes on.
struct Saving {
    /// The catalog at its beginning.
    change: Change,
    head: SnapshotHead,
    sections: Vec<u8>,
    later_calls: Vec<Call>,
}

/// A simulated cluster. Create it with `single` or `new`, `play` a script, and then read the results from its fields.
pub(crate) struct Cluster {
    grid: Grid,
    rng: Rng,
    /// The probability that an engine is rebuilt from its snapshot before a call.
    restart_probability: f64,
    /// The probability that the grid changes before an action.
    rescale_probability: f64,
    pub(crate) rescales: usize,
    pub(crate) catalog: Catalog,
    /// `None` sends every event to every shard.
    router: Option<Router>,
    engines: Vec<Engine>,
    /// By the index of the cell.
    savings: BTreeMap<usize, Saving>,
    /// The undelivered messages, by the indexes of the receiving and the sending cell. The sender `None` is the
    /// dispatcher.
    queues: BTreeMap<(usize, Option<usize>), VecDeque<Message>>,
    /// The highest watermark that has been sent for each source.
    watermarks: BTreeMap<StreamId, Timestamp>,
    /// The catalog's version before the last `Create`. Stale events are stamped with it.
    stale_version: Version,
    is_too_big: bool,
    pub(crate) lifetimes: Vec<StatementLifetime>,
    /// Every event and row, with the name of its stream.
    pub(crate) log: Vec<(String, Event)>,
    pub(crate) rows: Vec<Row>,
    pub(crate) restarts: usize,
    /// How many times an event has been sent to a shard.
    pub(crate) dispatched: usize,
    /// How many rows cells have forwarded to the shards that read them.
    pub(crate) forwarded: usize,
    /// The most runs that any one engine has held at once.
    pub(crate) max_runs: usize,
}

fn inspectable_engine(grid: Grid, cell: Cell) -> Engine {
    let mut engine = Engine::for_cell(grid, cell, BUDGET);
    engine.enable_inspection(1 << 30);
    engine
}

impl Cluster {
    /// For each statement on each engine that runs it, how many events each of its members has taken.
    pub(crate) fn step_counts(&self) -> Vec<Vec<u64>> {
        let per_engine = self.catalog.after(None).flat_map(|statement| {
            self.engines.iter().filter_map(|engine| engine.step_counts(statement.id, statement.version))
        });
        per_engine.map(|counts| counts.members.iter().map(|(events, _)| *events).collect()).collect()
    }

    /// A cluster of one engine, which is never restarted.
    pub(crate) fn single() -> Self {
        Self::new(Grid::SINGLE, 0, 0.0)
    }

    pub(crate) fn new(grid: Grid, seed: u64, restart_probability: f64) -> Self {
        Self {
            grid,
            rng: Rng::with_seed(seed),
            restart_probability,
            rescale_probability: 0.0,
            rescales: 0,
            catalog: Catalog::default(),
            router: Some(Router::new(grid)),
            engines: grid.cells().map(|cell| inspectable_engine(grid, cell)).collect(),
            savings: BTreeMap::new(),
            queues: BTreeMap::new(),
            watermarks: BTreeMap::new(),
            stale_version: Version(0),
            is_too_big: false,
            lifetimes: Vec::new(),
            log: Vec::new(),
            rows: Vec::new(),
            restarts: 0,
            dispatched: 0,
            forwarded: 0,
            max_runs: 0,
        }
    }

    /// Replaces the router of a cluster that has played nothing yet.
    pub(crate) fn routed_by(self, router: Option<Router>) -> Self {
        Self { router, ..self }
    }

    pub(crate) fn rescaled(self, rescale_probability: f64) -> Self {
        Self { rescale_probability, ..self }
    }

    /// Plays the whole script. Returns `None` if the script proves too big.
    pub(crate) fn play(mut self, script: &Script) -> Option<Self> {
        for source in &script.sources {
            self.define(&source.declaration());
        }
        for action in &script.actions {
            if self.rescale_probability > 0.0 && self.rng.f64() < self.rescale_probability {
                self.rescale();
            }
            self.act(action);
            if self.is_too_big {
                return None;
            }
        }
        self.deliver(usize::MAX);
        (!self.is_too_big).then_some(self)
    }

    /// Performs one action. It then delivers every message on a grid of one cell, or else a random number of messages.
    pub(crate) fn act(&mut self, action: &Action) {
        match action {
            Action::Create(subscription) => {
                self.stale_version = self.catalog.version();
                self.define(&subscription.to_string());
                let statement = self.catalog.find(&subscription.name).unwrap().clone();
                if statement.version > self.stale_version {
                    self.lifetimes.push(StatementLifetime {
                        subscription: (**subscription).clone(),
                        statement,
                        end: None,
                    });
                }
            }
            Action::Delete(name) => {
                self.apply(&self.catalog.propose_removal(self.catalog.find(name).unwrap()).unwrap())
            }
            Action::Push(published) => {
                let event = self.to_event(published);
                let mut shards = Vec::from_iter(0..self.grid.shards);
                if let Some(router) = &self.router {
                    let mut of_tables = Vec::new();
                    router.route(event.stream(), event.values(), &mut shards);
                    router.route_entry(&surmise_engine::Entry::of(event.clone()), &mut of_tables);
                    shards = Vec::from_iter(
                        (0..self.grid.shards).filter(|it| shards.contains(it) || of_tables.contains(it)),
                    );
                }
                self.dispatched += shards.len();
                for shard in shards {
                    self.send(None, &Forward::Event(shard, event.clone()));
                }
                self.log.push((published.stream.clone(), event));
            }
            Action::Advance(watermarks) => {
                let watermarks: Vec<_> =
                    watermarks.iter().map(|(name, watermark)| (self.id(name), watermark_at(*watermark))).collect();
                for &(source, watermark) in &watermarks {
                    self.watermarks
                        .entry(source)
                        .and_modify(|known| *known = watermark.max(*known))
                        .or_insert(watermark);
                }
                self.send(None, &Forward::Watermarks(Watermarks::of_sources(watermarks)));
            }
        }
        let max_messages =
            if self.grid == Grid::SINGLE { usize::MAX } else { self.rng.usize(..4 * self.engines.len()) };
        self.deliver(max_messages);
    }

    fn id(&self, name: &str) -> StreamId {
        self.catalog.find(name).unwrap().id
    }

    fn to_event(&self, published: &SourceEvent) -> Event {
        let &SourceEvent { time, partition, offset, probability, is_stale, is_late, .. } = published;
        let stream = self.id(&published.stream);
        let origin = Origin { source: stream, partition, offset };
        let order = Order { time: Timestamp::clamped(time), stream, origin, tie: 0 };
        let version = if is_stale { self.stale_version } else { self.catalog.version() };
        Event::new(Header { order, probability, version, late: is_late }, published.values.iter().cloned())
    }

    fn define(&mut self, text: &str) {
        let proposal = self.catalog.propose(text).unwrap_or_else(|refusal| panic!("{text}\n{:?}", refusal.errors));
        self.apply(&proposal.change);
    }

    /// Applies a change everywhere. All messages are delivered first, or else it would be a race which rows a new
    /// reader sees.
    fn apply(&mut self, change: &Change) {
        self.deliver(usize::MAX);
        for lifetime in &mut self.lifetimes {
            if change.removed.iter().any(|removed| Arc::ptr_eq(removed, &lifetime.statement)) {
                let sources = lifetime.statement.timeline.sources.iter();
                let watermarks =
                    sources.map(|source| self.watermarks.get(source).copied().unwrap_or(Timestamp::BEGINNING));
                lifetime.end = Some((self.log.len(), watermarks.min().unwrap()));
            }
        }
        for cell in 0..self.engines.len() {
            let mut copy = Change::of(change.version, change.added.clone());
            copy.removed.clone_from(&change.removed);
            self.call(cell, move |engine, output| engine.apply(&copy, output));
        }
        self.catalog.apply(change);
        if let Some(router) = &mut self.router {
            router.apply(change);
        }
    }

    /// Queues a message for each cell that should get it.
    fn send(&mut self, sender: Option<usize>, forward: &Forward) {
        for (receiver, cell) in self.grid.cells().enumerate() {
            let message = match forward {
                Forward::Event(shard, event) if *shard == cell.shard => Message::Event(event.clone()),
                Forward::Watermarks(watermarks) => Message::Watermarks(watermarks.clone()),
                _ => continue,
            };
            self.queues.entry((receiver, sender)).or_default().push_back(message);
        }
    }

    /// Delivers up to `max_messages` from random queues, so only the messages from one sender to one receiver keep
    /// their order.
    fn deliver(&mut self, max_messages: usize) {
        for _ in 0..max_messages {
            let Some((&(receiver, sender), queue)) = self.rng.choice(&mut self.queues).filter(|_| !self.is_too_big)
            else {
                return;
            };
            let message = queue.pop_front().unwrap();
            if queue.is_empty() {
                self.queues.remove(&(receiver, sender));
            }
            self.call(receiver, move |engine, output| match &message {
                Message::Event(event) => feed_one(engine, event, output),
                Message::Watermarks(watermarks) => advance_fully(engine, watermarks, output),
            });
        }
    }

    /// Calls one cell's engine, perhaps after a restart, and records and forwards its output.
    fn call(&mut self, cell: usize, call: impl Fn(&mut Engine, &mut Output) + 'static) {
        if self.rng.f64() < self.restart_probability {
            self.restart(cell);
        }
        let mut output = Output::default();
        call(&mut self.engines[cell], &mut output);
        if let Some(saving) = self.savings.get_mut(&cell) {
            saving.later_calls.push(Box::new(call));
            if self.rng.u8(..8) == 0 {
                self.engines[cell].continue_snapshot(&mut saving.sections);
            }
        }
        for forward in &output.forwards {
            self.send(Some(cell), forward);
        }
        self.forwarded += output.forwards.iter().filter(|forward| matches!(forward, Forward::Event(..))).count();
        self.log.extend(output.rows.iter().map(|row| (row.statement.name().to_owned(), row.event.clone())));
        self.rows.extend(output.rows);
        self.is_too_big |= !output.suspended.is_empty() || self.rows.len() > MAX_ROWS;
        self.max_runs = self.max_runs.max(self.engines[cell].stats().runs);
    }

    /// Rebuilds a cell's engine from a snapshot, and makes the later calls again. That is the snapshot which the last
    /// restart began, or else a new one.
    fn restart(&mut self, cell: usize) {
        let saving = self.savings.remove(&cell);
        let Saving { change, head, mut sections, later_calls } = saving.unwrap_or_else(|| self.begin_saving(cell));
        while self.engines[cell].continue_snapshot(&mut sections) {}
        let mut bytes = Vec::new();
        head.write(&mut bytes).unwrap();
        let mut engine = inspectable_engine(self.grid, self.grid.cells().nth(cell).unwrap());
        engine.apply(&change, &mut Output::default());
        engine.restore(&[bytes, sections].concat()).unwrap();
        later_calls.iter().for_each(|call| call(&mut engine, &mut Output::default()));
        self.engines[cell] = engine;
        self.restarts += 1;
        if self.rng.bool() {
            let saving = self.begin_saving(cell);
            self.savings.insert(cell, saving);
        }
    }

    /// Seals the grid, and moves all state to a random one.
    fn rescale(&mut self) {
        let mut last = Watermarks::of_sources(Vec::new());
        last.seal();
        self.send(None, &Forward::Watermarks(last));
        while !self.is_too_big && !self.engines.iter().all(Engine::is_sealed) {
            self.deliver(1);
        }
        assert!(self.is_too_big || self.queues.is_empty(), "a message is still on its way");
        let grid = Grid { shards: self.rng.u32(1..=5), statement_groups: self.rng.u32(1..=3) };
        let mut engines = Vec::from_iter(grid.cells().map(|cell| inspectable_engine(grid, cell)));
        engines.iter_mut().for_each(|engine| engine.apply(&self.catalog.as_change(), &mut Output::default()));
        for (cell, old) in self.grid.cells().zip(&mut self.engines) {
            let heirs = grid.overlap(self.grid, cell);
            for (heir, share) in heirs.cells().zip(old.divide(&heirs)) {
                let mut bytes = Vec::new();
                share.head.write(&mut bytes).unwrap();
                engines[grid.index(heir) as usize].restore(&[bytes, share.sections].concat()).unwrap();
            }
        }
        engines.iter_mut().for_each(Engine::finish_merging);
        self.router.insert(Router::new(grid)).apply(&self.catalog.as_change());
        (self.grid, self.engines) = (grid, engines);
        self.savings.clear();
        self.rescales += 1;
    }

    /// Half of the time, the catalog also goes through its stored form.
    fn begin_saving(&mut self, cell: usize) -> Saving {
        let mut change = self.catalog.as_change();
        if self.rng.bool() {
            let bytes = postcard::to_stdvec(&change.stored()).unwrap();
            change = Catalog::default().restore_change(&postcard::from_bytes(&bytes).unwrap()).unwrap();
        }
        Saving { change, head: self.engines[cell].begin_snapshot(), sections: Vec::new(), later_calls: Vec::new() }
    }

    /// The statistics of the first engine.
    pub(crate) fn stats(&self) -> EngineStats {
        self.engines[0].stats()
    }

    /// Every row so far, as JSON.
    pub(crate) fn lines(&self) -> Vec<String> {
        self.rows.iter().map(json).collect()
    }
}

/// A time that is out of range, such as `i64::MAX`, stands for the end of the input.
fn watermark_at(micros: i64) -> Timestamp {
    Timestamp::from_micros(micros).unwrap_or(Timestamp::END)
}
