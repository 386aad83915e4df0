//! `surmise run`, which runs a program over files and standard input on all cores.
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
//! 4. Each worker formats its rows and gives them to the shared `RowWriter`. That merges them by time, and whichever
//!    worker raises the lowest watermark writes them out. So the output is the same with any number of threads.
//!
//! Standard input has one more thread, which reads and decodes its records, and the pool then has only one.
//!
//! # Speculation and restarts
//!
//! Exact watermarks need a **prescan** of each file's times. A lone file that begins in order is instead read
//! **speculatively**: its order is assumed, and rows are withheld until that has proved right. If it proves wrong, the
//! run restarts after a prescan. The run also restarts, with one worker, if a worker passes its share of a budget. No
//! row or message is repeated by a restart.

mod block;
mod file;
mod formatter;
mod inputs;
mod live;
mod report;
mod scheduler;
mod stats;
mod worker;
mod writer;

use std::io::IsTerminal;
use std::num::NonZero;
use std::path::PathBuf;

use parking_lot::Mutex;
use surmise_engine::{Budget, Grid, Router, Statement};
use surmise_lang::plan::StatementBudget;

use crate::failure::{Failure, count_noun, print_stderr};
use crate::program::Program;
use block::Sharding;
pub(crate) use file::format_of;
use formatter::{OutputFormat, RowFormatter};
use inputs::Inputs;
pub(crate) use inputs::{is_standard_input, label_of};
use report::Report;
use scheduler::{Scheduler, on_threads};
use stats::{Elapsed, Stats};
use worker::{ShardWorker, StopReason};
use writer::RowWriter;

/// More threads than this would only wait for their turn to read the input.
const MAX_DEFAULT_THREADS: usize = 16;
/// The workers that need an event are held as the bits of a `u64`.
const MAX_WORKERS: usize = 64;
/// Each worker has its own index of the keyed statements, so a large program gets few workers.
const MAX_STATEMENT_COPIES: usize = 200_000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of CEPSL statements
    program: PathBuf,
    /// A stream's events, as JSON or CSV, plain or in gzip. A FILE of - is standard input, taken as live
    #[arg(value_name = "STREAM=FILE", required = true, value_parser = parse_input)]
    inputs: Vec<(String, PathBuf)>,
    /// Write only this statement's rows. May be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// How rows are written
    #[arg(long, value_enum, default_value_t = OutputFormat::Json)]
    format: OutputFormat,
    /// Give each row its lineage: the events behind it, and the factors of its probability
    #[arg(long, conflicts_with = "format")]
    explain: bool,
    /// Suspend a statement that holds more partial matches, windows or keys
    #[arg(long, value_name = "N", default_value_t = Budget::default().runs)]
    max_runs: usize,
    /// Suspend a pattern that would have more rows from one event
    #[arg(long, value_name = "N", default_value_t = Budget::default().rows)]
    max_rows: usize,
    /// How many threads to use [default: one for each core, up to 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// End with a line of JSON on standard error, which has counts and times
    #[arg(long)]
    stats: bool,
}

/// Parses an argument of the form `STREAM=FILE`.
pub(crate) fn parse_input(text: &str) -> Result<(String, PathBuf), String> {
    let (stream, path) =
        text.split_once('=').ok_or("name the stream that the file is for, as in quotes=quotes.jsonl")?;
    Ok((stream.to_owned(), path.into()))
}

/// Decides how many workers there are, and how events are divided among them.
///
/// A program gets one worker if a statement reads another's rows, which would have to cross between workers, or has its
/// own `BUDGET`, which would have to be divided. A program of plain filters gains from several workers only on an
/// ordered file, where blocks barely overlap in time. With one worker, the other threads still decode.
fn choose_sharding(program: &Program, threads: usize, is_speculative: bool) -> Sharding {
    let statements = &program.change.added;
    let workers = threads.min(MAX_WORKERS).min(1 + MAX_STATEMENT_COPIES / statements.len().max(1));
    let has_budget =
        |statement: &Statement| statement.query().is_some_and(|query| query.budget() != StatementBudget::UNLIMITED);
    if statements.iter().any(|statement| statement.timeline.depth > 1 || has_budget(statement)) {
        Sharding::SINGLE
    } else if statements.iter().any(|statement| statement.needs_order()) {
        Sharding::ByKey(Grid { shards: workers as u32, statement_groups: 1 })
    } else {
        Sharding::ByBlock(if is_speculative { workers } else { 1 })
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (check_time, program) = Elapsed::measure(|| Program::load(&arguments.program));
    let mut program = program?;
    let chosen = program.retain_needed(&arguments.only)?;
    let written = program.change.added.iter().filter(|statement| chosen.is_empty() || chosen.contains(&statement.id));
    let formatter = RowFormatter::new(
        if arguments.explain { OutputFormat::Explained } else { arguments.format },
        written.map(|statement| &**statement),
    )?;
    let is_live = arguments.inputs.iter().any(|(_, path)| is_standard_input(path));
    let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_DEFAULT_THREADS);
    let threads = if is_live || arguments.explain { 1 } else { arguments.threads.map_or_else(cores, usize::from) };
    let mut report = Report::new();
    // Speculation withholds rows, which someone who watches a terminal would notice.
    let may_speculate = !std::io::stdout().is_terminal();
    let (prescan_time, inputs) = Elapsed::measure(|| {
        Inputs::open(&arguments.inputs, &program, arguments.explain, may_speculate, threads, &mut report)
    });
    let mut inputs = Mutex::new(inputs?);

    let budget = Budget { runs: arguments.max_runs, rows: arguments.max_rows };
    let is_speculative = inputs.get_mut().is_speculative();
    let mut sharding = choose_sharding(&program, threads, is_speculative);
    let writer = RowWriter::new(chosen, formatter, sharding.workers(), is_live, is_speculative);
    let mut loading = check_time;
    let mut running = prescan_time;
    // Each pass is one attempt at the whole input.
    let (router, workers) = loop {
        let mut router = Router::new(sharding.grid());
        let (install_time, mut workers) = Elapsed::measure(|| {
            router.apply(&program.change);
            on_threads(0..sharding.workers(), |number| {
                ShardWorker::new(&program.change, sharding.grid(), number, budget, arguments.explain)
            })
        });
        let scheduler = Scheduler { inputs: &inputs, router: &router, sharding, writer: &writer, report: &report };
        let (match_time, outcome) = Elapsed::measure(|| scheduler.run(&mut workers, threads));
        loading = loading + install_time;
        running = running + match_time;
        match outcome {
            Ok(()) => break (router, workers),
            Err(StopReason::Failed(failure)) => return Err(failure),
            // A single worker begins with the same rows and messages, so those already written are skipped.
            Err(StopReason::ShardBudgetExceeded) => sharding = Sharding::SINGLE,
            Err(StopReason::SpeculationFailed) => sharding = choose_sharding(&program, threads, false),
        }
        writer.restart(sharding.workers());
        report.restart();
        inputs.get_mut().rewind(&mut report)?;
        let (prescan_time, outcome) = Elapsed::measure(|| inputs.get_mut().prescan(threads, &report));
        running = running + prescan_time;
        outcome?;
    };
    inputs.into_inner().finish(&report)?;

    if program.change.added.iter().all(|statement| statement.query().is_none()) {
        print_stderr(format_args!(
            "note: read {}; add a subscription to get rows",
            count_noun(workers[0].events, "event")
        ));
    }
    writer.finish()?;
    let outcome = report.finish(&program, workers[0].null_keys());
    if arguments.stats {
        let stats = Stats {
            statements: program.change.added.len(),
            loading,
            running,
            events: workers[0].events,
            rows: writer.rows(),
            runs_started: workers.iter().map(ShardWorker::runs_started).sum(),
            threads,
        };
        print_stderr(stats.json());
    }
    // Freeing a million statements one by one would take seconds, and the process is about to end.
    std::mem::forget((program, router, workers));
    outcome
}
