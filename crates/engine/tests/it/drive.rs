//! Plays a script on a grid of engines, as dispatchers and cells would, and records what each statement saw and did.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use surmise_engine::{
    Budget, Catalog, Cell, Change, Engine, Forward, Grid, Load, Marks, Output, Router, Row, Statement,
};
use surmise_event::{Event, Header, Order, Origin, StreamId, Timestamp, Version};

use crate::generate::{Action, Published, Script};
use crate::model::Subscription;
use crate::rig::json;

/// A script that passes either of these is too big for the naive evaluator, and is given up.
const BUDGET: Budget = Budget { runs: 50_000, rows: 3_000 };
const MOST_ROWS: usize = 15_000;

/// One definition of one name, from its creation until it was replaced or deleted.
pub(crate) struct Life {
    pub(crate) subscription: Subscription,
    pub(crate) statement: Arc<Statement>,
    /// How much of the log there was when it ended, and how far its sources' time had come.
    pub(crate) end: Option<(usize, Timestamp)>,
}

enum Message {
    Event(Event),
    Marks(Marks),
}

pub(crate) struct Cluster {
    grid: Grid,
    rng: Rng,
    /// The chance that an engine is rebuilt from its snapshot before a call.
    restart_chance: f64,
    pub(crate) catalog: Catalog,
    router: Router,
    engines: Vec<Engine>,
    /// By receiver and sender. The dispatcher is `None`.
    queues: BTreeMap<(usize, Option<usize>), VecDeque<Message>>,
    marks: BTreeMap<StreamId, Timestamp>,
    stale_version: Version,
    is_overrun: bool,
    pub(crate) lives: Vec<Life>,
    /// Every event and row, with the name of its stream.
    pub(crate) log: Vec<(String, Event)>,
    pub(crate) rows: Vec<Row>,
    pub(crate) restarts: usize,
    pub(crate) forwarded: usize,
    pub(crate) most_runs: usize,
}

fn watched(grid: Grid, cell: Cell) -> Engine {
    let mut engine = Engine::for_cell(grid, cell, BUDGET);
    engine.watch(1 << 30);
    engine
}

impl Cluster {
    /// For each statement, the events that each of its members has taken.
    pub(crate) fn step_counts(&self) -> Vec<Vec<u64>> {
        let funnels = self
            .catalog
            .after(None)
            .flat_map(|it| self.engines.iter().filter_map(|engine| engine.funnel(it.id, it.version)));
        funnels.map(|funnel| funnel.members.iter().map(|(events, _)| *events).collect()).collect()
    }

    pub(crate) fn single() -> Self {
        Self::new(Grid::SINGLE, 0, 0.0)
    }

    pub(crate) fn new(grid: Grid, seed: u64, restart_chance: f64) -> Self {
        Self {
            grid,
            rng: Rng::with_seed(seed),
            restart_chance,
            catalog: Catalog::default(),
            router: Router::new(grid),
            engines: grid.cells().map(|cell| watched(grid, cell)).collect(),
            queues: BTreeMap::new(),
            marks: BTreeMap::new(),
            stale_version: Version(0),
            is_overrun: false,
            lives: Vec::new(),
            log: Vec::new(),
            rows: Vec::new(),
            restarts: 0,
            forwarded: 0,
            most_runs: 0,
        }
    }

    /// `None` if the script proves too big.
    pub(crate) fn play(mut self, script: &Script) -> Option<Self> {
        script.sources.iter().for_each(|source| self.define(&source.declaration()));
        for action in &script.actions {
            self.act(action);
            if self.is_overrun {
                return None;
            }
        }
        self.deliver(usize::MAX);
        (!self.is_overrun).then_some(self)
    }

    pub(crate) fn act(&mut self, action: &Action) {
        match action {
            Action::Create(subscription) => {
                self.stale_version = self.catalog.version();
                self.define(&subscription.to_string());
                let statement = self.catalog.find(&subscription.name).unwrap().clone();
                if statement.version > self.stale_version {
                    self.lives.push(Life { subscription: (**subscription).clone(), statement, end: None });
                }
            }
            Action::Delete(name) => {
                self.apply(&self.catalog.propose_removal(self.catalog.find(name).unwrap()).unwrap())
            }
            Action::Push(published) => {
                let (event, mut rows) = (self.stamp(published), Vec::new());
                self.router.route(event.stream(), event.values(), &mut rows);
                rows.into_iter().for_each(|row| self.send(None, &Forward::Event(row, event.clone())));
                self.log.push((published.stream.clone(), event));
            }
            Action::Advance(marks) => {
                let marks: Vec<_> = marks.iter().map(|(name, mark)| (self.id(name), mark_at(*mark))).collect();
                for &(source, mark) in &marks {
                    self.marks.entry(source).and_modify(|known| *known = mark.max(*known)).or_insert(mark);
                }
                self.send(None, &Forward::Marks(Marks::of_sources(marks)));
            }
        }
        let turns = if self.grid == Grid::SINGLE { usize::MAX } else { self.rng.usize(..4 * self.engines.len()) };
        self.deliver(turns);
    }

    fn id(&self, name: &str) -> StreamId {
        self.catalog.find(name).unwrap().id
    }

    fn stamp(&self, published: &Published) -> Event {
        let &Published { time, partition, offset, probability, is_stale, is_late, .. } = published;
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

    /// Nothing is in flight at a change: which rows a new reader sees would otherwise be a race.
    fn apply(&mut self, change: &Change) {
        self.deliver(usize::MAX);
        for life in &mut self.lives {
            if change.removed.iter().any(|removed| Arc::ptr_eq(removed, &life.statement)) {
                let sources = life.statement.timeline.sources.iter();
                let marks = sources.map(|source| self.marks.get(source).copied().unwrap_or(Timestamp::BEGINNING));
                life.end = Some((self.log.len(), marks.min().unwrap()));
            }
        }
        (0..self.engines.len()).for_each(|cell| self.call(cell, |engine, output| engine.apply(change, output)));
        self.catalog.apply(change);
        self.router.apply(change);
    }

    fn send(&mut self, sender: Option<usize>, forward: &Forward) {
        for (receiver, cell) in self.grid.cells().enumerate() {
            let message = match forward {
                Forward::Event(row, event) if *row == cell.row => Message::Event(event.clone()),
                Forward::Event(..) => continue,
                Forward::Marks(marks) => Message::Marks(marks.clone()),
            };
            self.queues.entry((receiver, sender)).or_default().push_back(message);
        }
    }

    /// Each sender's messages keep their order, and nothing else does.
    fn deliver(&mut self, turns: usize) {
        for _ in 0..turns {
            let Some((&link, queue)) = self.rng.choice(&mut self.queues).filter(|_| !self.is_overrun) else { return };
            let message = queue.pop_front().unwrap();
            if queue.is_empty() {
                self.queues.remove(&link);
            }
            self.call(link.0, |engine, output| match message {
                Message::Event(event) => engine.push(event, output),
                Message::Marks(marks) => engine.advance(&marks, output),
            });
        }
    }

    fn call(&mut self, cell: usize, call: impl FnOnce(&mut Engine, &mut Output)) {
        if self.rng.f64() < self.restart_chance {
            self.restart(cell);
        }
        let mut output = Output::default();
        call(&mut self.engines[cell], &mut output);
        output.forwards.iter().for_each(|forward| self.send(Some(cell), forward));
        self.forwarded += output.forwards.iter().filter(|forward| matches!(forward, Forward::Event(..))).count();
        self.log.extend(output.rows.iter().map(|row| (row.statement.name().to_owned(), row.event.clone())));
        self.rows.extend(output.rows);
        self.is_overrun |= !output.suspended.is_empty() || self.rows.len() > MOST_ROWS;
        self.most_runs = self.most_runs.max(self.engines[cell].load().runs);
    }

    fn restart(&mut self, cell: usize) {
        let mut change = self.catalog.as_change();
        if self.rng.bool() {
            let bytes = postcard::to_stdvec(&change.stored()).unwrap();
            change = Catalog::default().revive(&postcard::from_bytes(&bytes).unwrap()).unwrap();
        }
        let mut engine = watched(self.grid, self.grid.cells().nth(cell).unwrap());
        engine.apply(&change, &mut Output::default());
        engine.restore(&self.engines[cell].snapshot()).unwrap();
        self.engines[cell] = engine;
        self.restarts += 1;
    }

    pub(crate) fn load(&self) -> Load {
        self.engines[0].load()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.rows.iter().map(json).collect()
    }
}

fn mark_at(micros: i64) -> Timestamp {
    Timestamp::from_micros(micros).unwrap_or(Timestamp::END)
}
