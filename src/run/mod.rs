//! `surmise run`: a program over files and standard input, on all cores.
//! The keys are shared among lanes as among the rows of a grid, so the rows are the same with any number.

mod block;
mod crew;
mod file;
mod inputs;
mod lane;
mod live;
mod report;
mod spelling;
mod stats;
mod writer;

use std::io::IsTerminal;
use std::num::NonZero;
use std::path::PathBuf;

use parking_lot::Mutex;
use surmise_engine::{Budget, Grid, Router, Statement};
use surmise_lang::plan::Allowance;

use crate::failure::{Failure, counted, tell};
use crate::program::Program;
use block::Sharing;
use crew::{Crew, on_threads};
pub(crate) use file::format_of;
use inputs::Inputs;
pub(crate) use inputs::{is_standard_input, label_of};
use lane::{Lane, Stop};
use report::Report;
use spelling::{OutputFormat, Spelling};
use stats::{Spent, Stats};
use writer::RowWriter;

/// More would wait for the one that reads.
const MOST_THREADS_UNASKED: usize = 16;
/// Each is a bit of a word.
const MOST_LANES: usize = 64;
/// Each lane has its own index of the keyed statements, so a large program gets few lanes.
const MOST_STATEMENTS_REPEATED: usize = 200_000;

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

pub(crate) fn parse_input(text: &str) -> Result<(String, PathBuf), String> {
    let (stream, path) =
        text.split_once('=').ok_or("name the stream that the file is for, as in quotes=quotes.jsonl")?;
    Ok((stream.to_owned(), path.into()))
}

/// Rows that other statements read would have to cross between lanes, and a `BUDGET` be shared out. Plain filters gain from lanes only on an
/// ordered file, where no two blocks have much time in common. With one lane, the other threads still decode.
fn sharing_for(program: &Program, threads: usize, is_trusted: bool) -> Sharing {
    let statements = &program.0.added;
    let lanes = threads.min(MOST_LANES).min(1 + MOST_STATEMENTS_REPEATED / statements.len().max(1));
    let has_budget = |statement: &Statement| statement.query().is_some_and(|query| query.allowance() != Allowance::ANY);
    if statements.iter().any(|statement| statement.timeline.depth > 1 || has_budget(statement)) {
        Sharing::NONE
    } else if statements.iter().any(|statement| statement.needs_order()) {
        Sharing::ByKey(Grid { rows: lanes as u32, columns: 1 })
    } else {
        Sharing::ByBlock(if is_trusted { lanes } else { 1 })
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (checking, program) = Spent::on(|| Program::load(&arguments.program));
    let mut program = program?;
    let chosen = program.narrow(&arguments.only)?;
    let written = program.0.added.iter().filter(|statement| chosen.is_empty() || chosen.contains(&statement.id));
    let spelling = Spelling::new(
        if arguments.explain { OutputFormat::Explained } else { arguments.format },
        written.map(|statement| &**statement),
    )?;
    let is_live = arguments.inputs.iter().any(|(_, path)| is_standard_input(path));
    let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS_UNASKED);
    let threads = if is_live || arguments.explain { 1 } else { arguments.threads.map_or_else(cores, usize::from) };
    let mut report = Report::new();
    // Trust holds rows back, which someone who watches would mind.
    let may_trust = !std::io::stdout().is_terminal();
    let (surveying, inputs) = Spent::on(|| Inputs::open(&arguments.inputs, &program, may_trust, threads, &mut report));
    let mut inputs = Mutex::new(inputs?);

    let budget = Budget { runs: arguments.max_runs, rows: arguments.max_rows };
    let is_trusted = inputs.get_mut().is_trusted();
    let mut sharing = sharing_for(&program, threads, is_trusted);
    let writer = RowWriter::new(chosen, spelling, sharing.lanes(), is_live, is_trusted);
    let mut loading = checking;
    let mut running = surveying;
    let (router, lanes) = loop {
        let mut router = Router::new(sharing.grid());
        let (installing, mut lanes) = Spent::on(|| {
            router.apply(&program.0);
            on_threads(0..sharing.lanes(), |number| {
                Lane::new(&program.0, sharing.grid(), number, budget, arguments.explain)
            })
        });
        let crew = Crew { inputs: &inputs, router: &router, sharing, writer: &writer, report: &report };
        let (matching, outcome) = Spent::on(|| crew.finish(&mut lanes, threads));
        loading = loading + installing;
        running = running + matching;
        match outcome {
            Ok(()) => break (router, lanes),
            Err(Stop::Failed(failure)) => return Err(failure),
            // All that has been written and told so far is what one lane would begin with.
            Err(Stop::OverShare) => sharing = Sharing::NONE,
            Err(Stop::Distrust) => sharing = sharing_for(&program, threads, false),
        }
        writer.start_over(sharing.lanes());
        report.start_over();
        inputs.get_mut().rewind(&mut report)?;
        let (surveying, outcome) = Spent::on(|| inputs.get_mut().survey(threads, &report));
        running = running + surveying;
        outcome?;
    };
    inputs.into_inner().failure.map_or(Ok(()), Err)?;

    if program.0.added.iter().all(|statement| statement.query().is_none()) {
        tell(format_args!("note: read {}; add a subscription to get rows", counted(lanes[0].events, "event")));
    }
    writer.finish()?;
    let outcome = report.finish(&program, lanes[0].null_keys());
    if arguments.stats {
        let stats = Stats {
            statements: program.0.added.len(),
            loading,
            running,
            events: lanes[0].events,
            rows: writer.rows(),
            runs_started: lanes.iter().map(Lane::runs_started).sum(),
            threads,
        };
        tell(stats.json());
    }
    // Freeing a million statements one by one would take seconds, and the process is about to end.
    std::mem::forget((program, router, lanes));
    outcome
}
