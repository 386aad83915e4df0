//! Runs a program over files and live inputs on several threads. [`run`] is the entry point.
//! Invariant: the same program and files give the same bytes, with any number of threads.
//!
//! # How the threads fit together
//!
//! There is one pool of threads, of which the calling thread is the first. Each of the first few threads owns a
//! `ShardWorker`, which is an engine with a share of the events. A block of input goes through these stages:
//!
//! 1. Any free thread locks `Inputs`, and reads the next chunk of the input that is furthest behind.
//! 2. The same thread, now without the lock, decodes the chunk into a `Block`, assigns each event to the workers that
//!    need it, and puts the block in the `Scheduler`'s bounded queue.
//! 3. Every worker takes every block in order, feeds its own events to its engine, and advances to the block's
//!    watermark.
//! 4. Each worker formats its rows and gives them to the shared `RowMerger`. That merges them by time, and whichever
//!    worker raises the lowest watermark writes them to the caller's [`RowSink`].
//!
//! A live input has one more thread, which reads and decodes its records, and the pool then has only one.
//!
//! # Speculation and restarts
//!
//! Exact watermarks need a **prescan** of each file's times. A lone file that begins in order is instead read
//! **speculatively**: its order is assumed, and rows are withheld until that has proved right. If it proves wrong, the
//! run restarts after a prescan. The run also restarts, with one worker, if a worker passes its share of a budget. No
//! row or notice is repeated by a restart.

mod block;
mod file;
mod inputs;
mod live;
mod live_clock;
mod merger;
mod report;
mod scheduler;
mod sharding;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::num::NonZero;

use parking_lot::Mutex;
use surmise_engine::{Budget, Change, Router};
use surmise_event::StreamId;

use inputs::Inputs;
pub use inputs::{Input, Records};
use merger::RowMerger;
pub use merger::RowSink;
use report::Report;
pub use report::{Notice, Observer, Phase};
use scheduler::{Scheduler, on_threads};
use sharding::Sharding;
pub use worker::LINEAGE_BYTES;
use worker::{ShardWorker, StopReason};

/// How a program is run.
pub struct Options {
    /// The budget of each statement, over all workers.
    pub budget: Budget,
    /// The most threads to use. A run with a live input or with lineage uses one.
    pub threads: NonZero<usize>,
    /// Whether each row gets its lineage.
    pub has_lineage: bool,
    /// The statements whose rows are written. If this is empty, all are.
    pub chosen: BTreeSet<StreamId>,
}

/// Why a run ended before its inputs did.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{label}: {cause}")]
    Input { label: String, cause: io::Error },
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

/// The counts of a run that has read all its inputs.
#[derive(Default)]
pub struct Summary {
    pub events: u64,
    pub rows: u64,
    /// How many events the patterns' first steps have bound.
    pub runs_started: u64,
    pub bad_records: u64,
    pub suspended_statements: u64,
    /// For each stream, how many of its events had a null in a key.
    pub null_keys: BTreeMap<StreamId, u64>,
    /// For each `MATCH_RECOGNIZE`, how many of its skips named no later row.
    pub stalled_skips: BTreeMap<StreamId, u64>,
    /// How many threads the pool had.
    pub threads: usize,
    /// The engines' state. Freeing a million statements takes seconds, so a process that is about to end can forget it.
    _state: Option<(Router, Vec<ShardWorker>)>,
}

/// Runs `program`, a change that adds statements to an empty catalog, until all inputs have ended. The rows go to
/// `sink` in order of time, unless an input is live.
pub fn run(
    program: &Change,
    inputs: Vec<Input>,
    options: Options,
    sink: &dyn RowSink,
    observer: &dyn Observer,
) -> Result<Summary, RunError> {
    let Options { budget, threads, has_lineage, chosen } = options;
    let is_live = inputs.iter().any(Input::is_live);
    let threads = if is_live || has_lineage { 1 } else { threads.get() };
    let mut report = Report::new(observer);
    // Speculation withholds rows, which someone who watches them would notice.
    let may_speculate = !sink.is_interactive();
    observer.begin_phase(Phase::Processing);
    let mut inputs = Mutex::new(Inputs::open(inputs, program, has_lineage, may_speculate, threads, &report)?);
    let is_speculative = inputs.get_mut().is_speculative();
    let mut sharding = Sharding::choose(program, threads, is_speculative);
    let merger = RowMerger::new(chosen, sink, sharding.workers(), is_live, is_speculative);
    // Each pass is one attempt at the whole input.
    let (router, workers) = loop {
        observer.begin_phase(Phase::Loading);
        let mut router = Router::in_process(sharding.grid());
        router.apply(program);
        let mut workers = on_threads(0..sharding.workers(), |number| {
            ShardWorker::new(program, sharding.grid(), number, budget, has_lineage)
        });
        observer.begin_phase(Phase::Processing);
        let scheduler = Scheduler { inputs: &inputs, router: &router, sharding, merger: &merger, report: &report };
        match scheduler.run(&mut workers, threads) {
            Ok(()) => break (router, workers),
            Err(StopReason::Failed(error)) => return Err(error),
            // A single worker begins with the same rows and notices, so those already given are skipped.
            Err(StopReason::ShardBudgetExceeded) => sharding = Sharding::SINGLE,
            Err(StopReason::SpeculationFailed) => sharding = Sharding::choose(program, threads, false),
        }
        merger.restart(sharding.workers());
        report.restart();
        inputs.get_mut().rewind(&report)?;
        inputs.get_mut().prescan(threads, &report)?;
    };
    inputs.into_inner().finish(&report)?;
    let mut stalled_skips = BTreeMap::new();
    for (&id, count) in workers.iter().flat_map(ShardWorker::stalled_skips) {
        *stalled_skips.entry(id).or_default() += count;
    }
    Ok(Summary {
        events: workers[0].events,
        rows: merger.rows(),
        runs_started: workers.iter().map(ShardWorker::runs_started).sum(),
        bad_records: report.bad_record_count(),
        suspended_statements: report.suspended_count(),
        null_keys: workers[0].null_keys().clone(),
        stalled_skips,
        threads,
        _state: Some((router, workers)),
    })
}
