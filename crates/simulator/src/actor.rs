//! One instance of a dispatcher, a cell or the coordinator, with batch sizes of its own.

use std::sync::Arc;

use fastrand::Rng;
use surmise_dataflow::{
    Batching, Context, Coordinator, Dispatcher, Effects, Layout, Matcher, Memory, NodeError, Now, Resources, Role,
    Runner, Settings, Worker,
};
use surmise_engine::{Budget, Cell, Job, JobPool, Meter};
use surmise_event::Duration;
use surmise_log::Log;

use crate::node::Node;
use crate::scenario::Scenario;

/// A runner of any kind of worker.
pub(crate) trait Actor {
    fn step(&mut self, now: Now) -> Result<Effects, NodeError>;
    fn finish_commit(&mut self);
    fn begin_stopping(&mut self);
    fn is_finished(&self) -> bool;
}

impl<W: Worker> Actor for (Runner<W>, W::Args) {
    fn step(&mut self, now: Now) -> Result<Effects, NodeError> {
        self.0.step(&self.1, now)
    }

    fn finish_commit(&mut self) {
        self.0.finish_commit(Ok(()));
    }

    fn begin_stopping(&mut self) {
        self.0.begin_stopping();
    }

    fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

/// A cell whose slices are cut short at random, as a node's watchdog cuts slow ones.
struct Interrupted {
    cell: (Runner<Matcher>, (Context, Cell)),
    meter: Arc<Meter>,
    rng: Rng,
}

impl Actor for Interrupted {
    fn step(&mut self, now: Now) -> Result<Effects, NodeError> {
        self.meter.set_interrupted(self.rng.bool());
        self.cell.step(now)
    }

    fn finish_commit(&mut self) {
        self.cell.finish_commit();
    }

    fn begin_stopping(&mut self) {
        self.cell.begin_stopping();
    }

    fn is_finished(&self) -> bool {
        self.cell.is_finished()
    }
}

/// Runs jobs on the caller's thread, and returns them in another order.
struct InlinePool;

impl JobPool for InlinePool {
    fn run(&self, mut jobs: Vec<Job>, finish: &mut dyn FnMut(Job)) {
        jobs.iter_mut().for_each(Job::run);
        jobs.into_iter().rev().for_each(finish);
    }
}

pub(crate) fn start(
    role: Role,
    layout: Layout,
    node: &Arc<Node>,
    scenario: &Scenario,
    rng: &mut Rng,
) -> Box<dyn Actor> {
    let mut pick = |sizes: &[usize]| sizes[rng.usize(..sizes.len())];
    let settings = Settings {
        budget: Budget::default(),
        max_future: scenario.max_future,
        max_waiting_events: pick(&[scenario.min_waiting_limit, 1_000_000, 1_000_000]),
        snapshot_interval: Duration::from_secs(pick(&[1, 60]) as i64),
        bytes_between_snapshots: pick(&[500, 5_000, 1 << 20]),
        retention_bytes: u64::MAX,
        lineage_bytes: pick(&[0, 1 << 16]),
        schemas: Arc::default(),
        job_pool: (pick(&[0, 1]) == 1).then(|| Arc::new(InlinePool) as _),
        batching: Batching {
            read_bytes: pick(&[100, 1_000, 1 << 20]),
            frame_bytes: pick(&[1, 60, 16_000]),
            slice_rows: pick(&[1, 3, 10_000]),
            commit_rows: pick(&[1, 8, 20_000]) as u64,
            max_lag: pick(&[200, 16_384]) as u64,
            block_offsets: pick(&[1, 7, 4_096]) as u64,
        },
    };
    let context = Context {
        layout,
        log: node.capabilities().clone(),
        metadata: node.metadata().clone(),
        settings: Arc::new(settings),
        node: node.clone(),
        resources: Arc::new(Resources::new(Memory::UNLIMITED)),
    };
    let reader = node.reader(Arc::new(|| {}));
    match role {
        Role::Dispatcher(task_slot) => Box::new((Runner::<Dispatcher>::new(reader), (context, task_slot))),
        Role::Cell(task_slot) => Box::new(Interrupted {
            meter: context.resources.meter(task_slot).clone(),
            rng: rng.fork(),
            cell: (
                Runner::new(reader),
                (context, layout.grid.cells().nth(task_slot as usize).expect("each task slot has a cell")),
            ),
        }),
        _ => Box::new((Runner::<Coordinator>::new(reader), context)),
    }
}
