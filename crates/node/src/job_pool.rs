//! The job pool, which spreads the CPU-heavy work of models, timings, monitors and recoveries over all cores, for all
//! of a node's cells. Job runners keep no state: a statement's operator state travels with its job, and the cell
//! commits the rows.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use actix::prelude::*;
use parking_lot::Mutex;
use surmise_engine::{Job, JobKind, JobPool};

const MAX_RUNNERS_PER_KIND: usize = 16;

/// An actor that runs jobs of one kind.
struct JobRunner(JobKind);

impl Actor for JobRunner {
    type Context = Context<Self>;
}

/// The jobs to run, and the channel to return them on. A cell waits for its jobs, so a mailbox holds at most one such
/// message for each cell.
struct RunJobs(Vec<Job>, mpsc::Sender<Vec<Job>>);

impl Message for RunJobs {
    type Result = ();
}

impl Handler<RunJobs> for JobRunner {
    type Result = ();

    fn handle(&mut self, RunJobs(mut jobs, done): RunJobs, _: &mut Context<Self>) {
        match catch_unwind(AssertUnwindSafe(|| jobs.iter_mut().for_each(Job::run))) {
            Ok(()) => _ = done.send(jobs),
            Err(_) => tracing::error!(kind = ?self.0, "a job failed"),
        }
    }
}

/// A job runner's address and thread.
type RunnerHandle = (Addr<JobRunner>, Arbiter);

/// A node's job runners. Those of one kind are started with its first job, one for each core.
#[derive(Default)]
pub(crate) struct ThreadPool {
    runners: Mutex<BTreeMap<JobKind, Vec<RunnerHandle>>>,
    /// How many jobs have been handed out, which assigns them round-robin.
    turn: AtomicUsize,
}

fn start_runners(kind: JobKind) -> Vec<RunnerHandle> {
    let count = std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_RUNNERS_PER_KIND);
    tracing::info!(?kind, count, "started actors");
    let start = |arbiter: Arbiter| (JobRunner::start_in_arbiter(&arbiter.handle(), move |_| JobRunner(kind)), arbiter);
    std::iter::repeat_with(Arbiter::new).take(count).map(start).collect()
}

impl JobPool for ThreadPool {
    /// Runs the jobs in parallel, and blocks until all are done. They come back in any order.
    fn run(&self, jobs: Vec<Job>) -> Vec<Job> {
        let count = jobs.len();
        let (done, all_done) = mpsc::channel();
        let mut runners = self.runners.lock();
        let mut jobs_by_runner = BTreeMap::<_, Vec<_>>::new();
        for (turn, job) in (self.turn.fetch_add(count, Ordering::Relaxed)..).zip(jobs) {
            let kind = job.kind();
            let runner_count = runners.entry(kind).or_insert_with(|| start_runners(kind)).len();
            jobs_by_runner.entry((kind, turn % runner_count)).or_default().push(job);
        }
        for ((kind, runner), jobs) in jobs_by_runner {
            runners[&kind][runner].0.do_send(RunJobs(jobs, done.clone()));
        }
        drop(runners);
        // The loop below ends when the last sender is dropped.
        drop(done);
        let jobs: Vec<_> = all_done.into_iter().flatten().collect();
        // This panic makes the matcher's supervisor rebuild the cell from the log.
        assert_eq!(jobs.len(), count, "a job was lost, and a statement's operator state with it");
        jobs
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        for (_, arbiter) in self.runners.get_mut().values().flatten() {
            arbiter.stop();
        }
    }
}
