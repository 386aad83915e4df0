//! The simulation's loop, which runs tasks in the order of their simulated times.

mod catalog;
mod hosts;
mod layouts;
mod users;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use parking_lot::Mutex;
use surmise_dataflow::{APPLIED, Role, SOURCE_PLANS, size_of_grid};
use surmise_engine::{Catalog, Cell, Change, Environment, Grid};
use surmise_event::Version;
use surmise_log::{Capabilities, Log, OffsetSpec, Topic};

use crate::broker::Broker;
use crate::changes::{Edition, check_changes};
use crate::check::{History, Timeliness, check, timeliness};
use crate::faults::{Faults, Tally};
use crate::node::{Announced, Node};
use crate::scenario::{Ending, Scenario};
use hosts::Host;

/// The wall-clock time at the start, in microseconds since the epoch.
const START_TIME: i64 = 1_800_000_000_000_000;
/// A cluster that has not finished this many microseconds after its scenario is stuck.
const DEADLINE: u64 = 90_000_000;
pub(crate) const POLL_INTERVAL: u64 = 150_000;

type Task = Box<dyn FnOnce(&mut Cluster)>;

pub(crate) struct Cluster {
    scenario: Scenario,
    faults: Faults,
    /// The microseconds since the start.
    clock: u64,
    /// The monotonic time at the start. No worker sees more than differences from it.
    start: Instant,
    /// By time, and then in the order in which they were added.
    tasks: BTreeMap<(u64, u64), Task>,
    task_count: u64,
    broker: Arc<Mutex<Broker>>,
    nodes: Vec<Arc<Node>>,
    /// A node that runs no worker, and looks at the metadata without lag.
    observer: Node,
    /// Every instance that has been started. One that has ended is `None`.
    hosts: Vec<Option<Host>>,
    /// For each layout's epoch and role, the index in `hosts` of the instance that was started last.
    holders: BTreeMap<(u32, Role), usize>,
    announced: Arc<Announced>,
    /// The epoch of the latest layout whose workers are being started.
    started_layout: u32,
    /// The layouts of a lower epoch than this have no workers any longer.
    stopped_layouts: u32,
    /// The grid that was last asked for.
    wanted_grid: Grid,
    catalog: Catalog,
    changes: Vec<Arc<Change>>,
    editions: Vec<Edition>,
    /// Whether `take_due_steps` has a task.
    is_stepping: bool,
    history: History,
    failure: Option<String>,
}

impl Cluster {
    pub(crate) fn new(scenario: Scenario, mut rng: Rng) -> Self {
        let capabilities = Arc::new(Capabilities {
            first_grid: size_of_grid(scenario.grid),
            max_record_bytes: 1 << 20,
            name: Some("simulated".to_owned()),
            has_peers: true,
            has_user_topics: true,
            own_topics: Vec::new(),
            is_on_local_disk: false,
            output_partitions: None,
        });
        let broker = Arc::default();
        let announced = Arc::default();
        let node = |skew| Node::new(&broker, &capabilities, &announced, skew);
        Self {
            nodes: (0..scenario.node_count).map(|_| Arc::new(node(rng.i64(-100_000..100_000)))).collect(),
            observer: node(0),
            started_layout: 0,
            stopped_layouts: 0,
            wanted_grid: scenario.grid,
            scenario,
            faults: Faults::new(rng),
            clock: 0,
            start: Instant::now(),
            tasks: BTreeMap::new(),
            task_count: 0,
            broker,
            hosts: Vec::new(),
            holders: BTreeMap::new(),
            announced,
            catalog: Catalog::with_environment(Environment::Kafka { own_topics: Vec::new() }),
            changes: Vec::new(),
            editions: Vec::new(),
            is_stepping: false,
            history: History::default(),
            failure: None,
        }
    }

    /// Plays the scenario until the cluster is at rest.
    pub(crate) fn run(mut self) -> Result<Self, String> {
        if !self.scenario.has_faults {
            self.faults.stop();
        }
        let layout = self.observer.layout();
        layouts::roles_of(layout).for_each(|role| self.start_instance(role, layout));
        self.create_program();
        self.run_until("the program is not applied", Self::has_applied_the_catalog)?;
        let end = self.clock + self.scenario.duration;
        for (time, action) in std::mem::take(&mut self.scenario.actions) {
            self.after(time, move |cluster| cluster.act(action));
        }
        self.run_until("time stands still", |cluster| cluster.clock > end)?;
        self.faults.stop();
        self.run_until("time stands still", |cluster| cluster.clock > end + cluster.scenario.quiet)?;
        match self.scenario.ending {
            Ending::LastEvents => self.run_until("a catch-up does not close", |cluster| {
                cluster.close_streams();
                cluster.catalog.catch_ups().next().is_none()
            })?,
            Ending::Completion => self.complete_streams(),
        }
        // A cell may still be about to send rows to another, so the cluster must be at rest several times in a row.
        let mut polls_at_rest = 0;
        self.run_until("the cluster does not come to rest", |cluster| {
            polls_at_rest = if cluster.is_at_rest() { polls_at_rest + 1 } else { 0 };
            polls_at_rest == 3
        })?;
        Ok(self)
    }

    pub(crate) fn timeliness(&self) -> Result<Timeliness, String> {
        timeliness(&self.history, &self.changes[0], &self.broker.lock())
    }

    /// For each row of the statement, the seconds from the start until it was committed.
    #[cfg(test)]
    pub(crate) fn row_times(&self, name: &str) -> Vec<f64> {
        let topic = Topic::Output(self.catalog.find(name).unwrap().id.0);
        let rows = self.broker.lock().read(&topic, 0, usize::MAX).unwrap();
        rows.records().map(|row| (row.time - START_TIME) as f64 / 1e6).collect()
    }

    pub(crate) fn check(mut self) -> Result<Tally, String> {
        check(&self.history, &self.changes, &self.broker.lock(), self.scenario.is_calm, &mut self.faults.tally)?;
        self.faults.tally.note("tasks", self.task_count);
        Ok(self.faults.tally)
    }

    pub(crate) fn check_changes(self) -> Result<Tally, String> {
        check_changes(&self.history, &self.editions, &self.broker.lock())?;
        Ok(self.faults.tally)
    }

    /// Runs tasks until `is_done`, which is asked at intervals. `stuck` says what it means if that never happens.
    fn run_until(&mut self, stuck: &str, mut is_done: impl FnMut(&mut Self) -> bool) -> Result<(), String> {
        while self.clock < self.scenario.duration + self.scenario.quiet + DEADLINE {
            let poll_at = self.clock + POLL_INTERVAL;
            while let Some(entry) = self.tasks.first_entry().filter(|entry| entry.key().0 < poll_at) {
                let ((time, _), task) = entry.remove_entry();
                self.set_clock(time);
                task(self);
                self.failure.take().map_or(Ok(()), Err)?;
            }
            self.set_clock(poll_at);
            if is_done(self) {
                return Ok(());
            }
        }
        Err(stuck.to_owned())
    }

    fn set_clock(&mut self, clock: u64) {
        self.clock = clock;
        self.broker.lock().time = self.wall_micros();
    }

    fn wall_micros(&self) -> i64 {
        START_TIME + self.clock as i64
    }

    fn after(&mut self, micros: u64, task: impl FnOnce(&mut Self) + 'static) {
        self.task_count += 1;
        self.tasks.insert((self.clock + micros, self.task_count), Box::new(task));
    }

    /// Runs a task after the delay of one message.
    fn soon(&mut self, task: impl FnOnce(&mut Self) + 'static) {
        let delay = self.faults.delay();
        self.after(delay, task);
    }

    /// The latest catalog version whose barrier has been placed.
    fn applied_version(&self) -> Version {
        self.observer.follow_metadata(Role::Coordinator.writer().scope, usize::MAX);
        APPLIED.get(self.observer.metadata(), ()).ok().flatten().unwrap_or_default().version
    }

    fn has_applied_the_catalog(&mut self) -> bool {
        self.applied_version() == self.catalog.version()
    }

    fn observe_all(&self) {
        for (_, role) in self.holders.keys() {
            self.observer.follow_metadata(role.writer().scope, usize::MAX);
        }
    }

    /// Whether every source partition has been dispatched, and every shard log has been committed, to its end.
    fn is_at_rest(&mut self) -> bool {
        self.observe_all();
        let is_applied = self.has_applied_the_catalog() && self.catalog.catch_ups().next().is_none();
        let broker = self.broker.lock();
        let metadata = self.observer.metadata();
        let is_dispatched = |&(name, _): &(&str, u32)| {
            let id = self.catalog.find(name)?.id;
            let progress = SOURCE_PLANS.get(metadata, id).ok()??.all_progress(metadata, id).ok()?;
            let end = |partition| broker.offset(&Topic::User(name.into(), partition), OffsetSpec::End);
            Some((0..broker.partition_counts[name]).map(end).eq(progress.iter().map(|progress| progress.offset)))
        };
        let layout = self.observer.layout();
        let has_read_all = |(task_slot, cell): (u32, Cell)| {
            let end = broker.offset(&Topic::Shard(cell.shard), OffsetSpec::End);
            self.announced.lock().get(&(layout.epoch, task_slot)) == Some(&end)
        };
        is_applied
            && layout.grid == self.wanted_grid
            && matches!(layout.rescale(metadata), Ok(None))
            && self.scenario.streams.iter().all(|stream| is_dispatched(stream) == Some(true))
            && (0..).zip(layout.grid.cells()).all(has_read_all)
    }
}
