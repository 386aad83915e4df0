//! `surmise run`, which runs a program over files and standard input on all cores, or over Kafka topics. This is its
//! command line. For files, [`surmise_runtime::parallel`] does the work.

mod formatter;
mod inputs;
mod report;
mod stats;
mod topics;

use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::path::PathBuf;

use surmise_engine::{Budget, Environment, Row};
use surmise_runtime::parallel::{self, Options, Phase, RowSink, RunError};

use crate::failure::{Failure, count_noun, print_stderr};
use crate::program::Program;
use formatter::{OutputFormat, RowFormatter};
pub(crate) use inputs::{format_of, is_standard_input, label_of, parse_input};
use report::Report;
use stats::Stopwatch;

/// More threads than this would only wait for their turn to read the input.
const MAX_DEFAULT_THREADS: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of CEPSL statements
    program: PathBuf,
    /// A stream's events, as JSON or CSV, plain or in gzip. A FILE of - is standard input, taken as live
    #[arg(value_name = "STREAM=FILE", required_unless_present = "kafka", value_parser = parse_input)]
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
    #[command(flatten)]
    topics: topics::Arguments,
}

/// Standard output, as the destination of the rows.
struct StandardOutput<'a> {
    formatter: &'a RowFormatter,
    report: &'a Report,
    is_terminal: bool,
}

impl RowSink for StandardOutput<'_> {
    fn format_row(&self, row: &Row, text: &mut Vec<u8>) {
        self.formatter.format_row(row, text);
    }

    fn write(&self, text: &[u8]) -> io::Result<()> {
        let emit = || self.formatter.emit(text);
        if self.is_terminal { self.report.without_progress_bar(emit) } else { emit() }
    }

    fn is_interactive(&self) -> bool {
        self.is_terminal
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut stopwatch = Stopwatch::start(Phase::Loading);
    let brokers = arguments.topics.kafka.as_deref();
    let environment = brokers.map_or(Environment::Files, |_| Environment::Kafka { own_topics: Vec::new() });
    let mut program = Program::load_for(&arguments.program, environment)?;
    let chosen = program.retain_needed(&arguments.only)?;
    let written = program.change.added.iter().filter(|statement| chosen.is_empty() || chosen.contains(&statement.id));
    let formatter = RowFormatter::new(
        if arguments.explain { OutputFormat::Explained } else { arguments.format },
        written.map(|statement| &**statement),
    )?;
    let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_DEFAULT_THREADS);
    let options = Options {
        budget: Budget { runs: arguments.max_runs, rows: arguments.max_rows },
        threads: NonZero::new(arguments.threads.map_or_else(cores, usize::from)).unwrap_or(NonZero::<usize>::MIN),
        has_lineage: arguments.explain,
        chosen,
    };

    stopwatch.switch_to(Phase::Processing);
    let inputs = inputs::open_all(&arguments.inputs, &program)?;
    let report = Report::new(stopwatch);
    let output = StandardOutput { formatter: &formatter, report: &report, is_terminal: io::stdout().is_terminal() };
    let summary = match brokers {
        Some(brokers) => topics::run(&program, brokers, &arguments.topics, &options, &output, &report)?,
        None => parallel::run(&program.change, inputs, options, &output, &report).map_err(|error| match error {
            RunError::Output(cause) => Failure::from_output_error(cause),
            RunError::Input { .. } => Failure::Incomplete(error.into()),
        })?,
    };
    let stats = report.finish().into_stats(program.change.added.len(), &summary);

    if program.change.added.iter().all(|statement| statement.query().is_none()) {
        print_stderr(format_args!(
            "note: read {}; add a subscription to get rows",
            count_noun(summary.events, "event")
        ));
    }
    // This writes the header of a CSV or table output, if there was no row to write it with.
    formatter.emit(&[]).map_err(Failure::from_output_error)?;
    let outcome = report::conclude(&program, &summary);
    if arguments.stats {
        print_stderr(stats);
    }
    // Freeing a million statements one by one would take seconds, and the process is about to end.
    std::mem::forget((program, summary));
    outcome
}
