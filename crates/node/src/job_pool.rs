//! The predictor, ptmon, spmon and recovery actors, which spread the CPU-heavy work of a node's cells over all cores.
//!
//! They keep no state: a statement's operator state travels with its job, and the cell commits the rows. A cell does not
//! wait for an actor to be free. It runs any job that none has begun, and makes rows of the finished ones meanwhile.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::Instant;

use actix::prelude::*;
use parking_lot::Mutex;
use prometheus::{Counter, IntCounter, IntGauge};
use surmise_engine::{Job, JobKind, JobPool};

use crate::metrics::Metrics;

const MAX_ACTORS_PER_KIND: usize = 16;

/// The jobs of one slice of one cell.
struct Work {
    /// The jobs that nobody has begun.
    waiting: Mutex<Vec<Job>>,
    /// Each job that an actor has run, or `None` for one that it has lost to a panic.
    done: mpsc::Sender<Option<Job>>,
}

/// Offers an actor the jobs of its kind. The offer lapses once the cell has finished the slice.
struct Offer(Weak<Work>);

impl Message for Offer {
    type Result = ();
}

/// The metrics of those who run one kind of job.
#[derive(Clone)]
struct JobMetrics {
    jobs: IntCounter,
    seconds: Counter,
}

impl JobMetrics {
    fn run(&self, job: &mut Job) {
        let start = Instant::now();
        job.run();
        self.jobs.inc();
        self.seconds.inc_by(start.elapsed().as_secs_f64());
    }
}

/// An actor that runs jobs of one kind.
struct JobActor {
    kind: JobKind,
    metrics: JobMetrics,
    /// Those of its kind, and those of all the node's actors.
    restarts: [IntCounter; 2],
}

impl Actor for JobActor {
    type Context = Context<Self>;
}

impl Supervised for JobActor {
    fn restarting(&mut self, _: &mut Context<Self>) {
        tracing::error!(actor = self.kind.label(), "a job failed, and its actor is started again");
        self.restarts.iter().for_each(IntCounter::inc);
    }
}

impl Handler<Offer> for JobActor {
    type Result = ();

    fn handle(&mut self, Offer(work): Offer, ctx: &mut Context<Self>) {
        let Some(work) = work.upgrade() else { return };
        let take = || {
            let mut waiting = work.waiting.lock();
            waiting.iter().rposition(|job| job.kind() == self.kind).map(|index| waiting.swap_remove(index))
        };
        while let Some(mut job) = take() {
            let has_run = catch_unwind(AssertUnwindSafe(|| self.metrics.run(&mut job))).is_ok();
            _ = work.done.send(has_run.then_some(job));
            if !has_run {
                return ctx.stop();
            }
        }
    }
}

/// The actors of one kind, which are started when a cell first has jobs to spare.
struct Team {
    actors: OnceLock<Vec<(Addr<JobActor>, Arbiter)>>,
    /// How many offers have been made, which go round the actors.
    turn: AtomicUsize,
    by_actors: JobMetrics,
    by_cells: JobMetrics,
    running: IntGauge,
    restarts: [IntCounter; 2],
}

impl Team {
    fn start(&self, kind: JobKind) -> Vec<(Addr<JobActor>, Arbiter)> {
        // The cell that offers the jobs takes a core too.
        let count = std::thread::available_parallelism().map_or(1, NonZero::get).clamp(2, MAX_ACTORS_PER_KIND) - 1;
        tracing::info!(actor = kind.label(), count, "started actors");
        self.running.set(count as i64);
        let start = |arbiter: Arbiter| {
            let actor = JobActor { kind, metrics: self.by_actors.clone(), restarts: self.restarts.clone() };
            (Supervisor::start_in_arbiter(&arbiter.handle(), move |_| actor), arbiter)
        };
        std::iter::repeat_with(Arbiter::new).take(count).map(start).collect()
    }

    /// Offers this many jobs. An actor whose mailbox is full is passed over, since the cell will do what is left.
    fn offer(&self, kind: JobKind, count: usize, work: &Arc<Work>) {
        let actors = self.actors.get_or_init(|| self.start(kind));
        let count = count.min(actors.len());
        for turn in (self.turn.fetch_add(count, Ordering::Relaxed)..).take(count) {
            _ = actors[turn % actors.len()].0.try_send(Offer(Arc::downgrade(work)));
        }
    }
}

/// A node's actors of each kind.
pub(crate) struct JobActors([Team; JobKind::ALL.len()]);

impl JobActors {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        Self(JobKind::ALL.map(|kind| {
            let [by_actors, by_cells] = ["actor", "cell"].map(|runner| JobMetrics {
                jobs: metrics.jobs.with_label_values(&[kind.label(), runner]),
                seconds: metrics.job_seconds.with_label_values(&[kind.label(), runner]),
            });
            let running = metrics.job_actors.with_label_values(&[kind.label()]);
            let restarts = [metrics.job_restarts.with_label_values(&[kind.label()]), metrics.restarts.clone()];
            Team { actors: OnceLock::new(), turn: AtomicUsize::new(0), by_actors, by_cells, running, restarts }
        }))
    }
}

impl JobPool for JobActors {
    fn run(&self, mut jobs: Vec<Job>, finish: &mut dyn FnMut(Job)) {
        let mut unfinished = jobs.len();
        // The cell keeps one job for itself.
        let mut own = jobs.pop();
        let counts = JobKind::ALL.map(|kind| (kind, jobs.iter().filter(|job| job.kind() == kind).count()));
        let (done, from_actors) = mpsc::channel();
        let work = Arc::new(Work { waiting: Mutex::new(jobs), done });
        for (kind, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            self.0[kind as usize].offer(kind, count, &work);
        }
        while unfinished > 0 {
            // Only the cell can make rows, so it does that first, and leaves the waiting jobs to the actors.
            let finished =
                from_actors.try_recv().unwrap_or_else(|_| match own.take().or_else(|| work.waiting.lock().pop()) {
                    Some(mut job) => {
                        self.0[job.kind() as usize].by_cells.run(&mut job);
                        Some(job)
                    }
                    None => from_actors.recv().ok().flatten(),
                });
            // This panic makes the cell's supervisor rebuild it from the log.
            finish(finished.expect("a job was lost, and a statement's operator state with it"));
            unfinished -= 1;
        }
    }
}

impl Drop for JobActors {
    fn drop(&mut self) {
        for (_, arbiter) in self.0.iter().filter_map(|team| team.actors.get()).flatten() {
            arbiter.stop();
        }
    }
}
