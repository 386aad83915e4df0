//! `surmise run --kafka`: runs a program over a range of its streams' topics, and touches no cluster.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::anyhow;
use surmise_dataflow::kept::{Limits, Problem};
use surmise_dataflow::{Rerun, source_of};
use surmise_engine::{Engine, Output, Statement};
use surmise_event::Timestamp;
use surmise_lang::plan::Start;
use surmise_log::TopicReader;
use surmise_payload::SchemaCache;
use surmise_runtime::parallel::{LINEAGE_BYTES, Notice, Observer, Options, RowSink, Summary};

use super::report::Report;
use crate::failure::Failure;
use crate::program::Program;
use crate::serve::{kafka_options, parse_registry};

/// An event is late once this many later ones have come before it, which bounds the memory of a run.
const MAX_WAITING_EVENTS: u64 = 10_000_000;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "From Kafka")]
pub(super) struct Arguments {
    /// Read each stream's topic from these brokers, instead of files. Nothing is written to them
    #[arg(long, value_name = "BROKERS", conflicts_with_all = ["inputs", "threads"])]
    pub(super) kafka: Option<String>,
    /// Begin with the records published at this time, or this long ago. A table is always read whole [default:
    /// earliest]
    #[arg(long, value_name = "TIME", requires = "kafka", conflicts_with = "inputs", value_parser = Start::parse)]
    from: Option<Start>,
    /// End before the records published at this time, or this long ago [default: each partition's end]
    #[arg(long, value_name = "TIME", requires = "kafka", conflicts_with = "inputs", value_parser = Start::parse)]
    until: Option<Start>,
    /// A setting of librdkafka, as for `serve`
    #[arg(long, value_name = "KEY=VALUE")]
    kafka_option: Vec<String>,
    /// For records that carry a schema's id
    #[arg(long, env = "SURMISE_SCHEMA_REGISTRY", value_name = "URL", hide_env_values = true)]
    schema_registry: Option<String>,
    /// The directory of the schema files that streams name
    #[arg(long, env = "SURMISE_SCHEMA_DIR", value_name = "DIR")]
    schema_dir: Option<PathBuf>,
}

pub(super) fn run(
    program: &Program,
    brokers: &str,
    arguments: &Arguments,
    options: &Options,
    sink: &dyn RowSink,
    report: &Report,
) -> Result<Summary, Failure> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Failure::Incomplete(anyhow!("cannot read from {brokers}: {cause}"));
    let registry = parse_registry(arguments.schema_registry.as_deref()).map_err(Failure::Refused)?;
    let kafka_options = kafka_options::gather(None, &arguments.kafka_option).map_err(Failure::Refused)?;
    let now = surmise_node::now();
    let [from, until] = [arguments.from, arguments.until].map(|start| start.map(|start| start.time(now).micros()));
    if from.zip(until).is_some_and(|(from, until)| from >= until) {
        return Err(Failure::Refused(anyhow!("--from must be before --until")));
    }
    let reader = TopicReader::connect(brokers, &kafka_options).map_err(|error| unreadable(&error))?;
    let ranges = |stream: &Statement, as_events| {
        reader.ranges(&source_of(stream).topic, from.filter(|_| as_events), until.filter(|_| as_events))
    };
    let mut engine = Engine::new(options.budget);
    if options.has_lineage {
        engine.enable_inspection(LINEAGE_BYTES);
    }
    let schemas = SchemaCache::new(registry, arguments.schema_dir.clone());
    let rerun = Rerun::new(
        &program.change.added,
        engine,
        &ranges,
        Limits::of_whole(Timestamp::END, MAX_WAITING_EVENTS),
        None,
        &schemas,
    );
    let mut rerun = rerun.map_err(|error| unreadable(&error))?;
    let mut summary = Summary::default();
    let bar = report.records_bar();
    loop {
        let mut text = Vec::new();
        let read = |stream: &Statement, partition, offsets: Range<u64>| {
            reader.read(&source_of(stream).topic, partition, offsets)
        };
        let mut on_output = |output: &mut Output, _| {
            for row in output
                .rows
                .drain(..)
                .filter(|row| options.chosen.is_empty() || options.chosen.contains(&row.statement.id))
            {
                sink.format_row(&row, &mut text);
                summary.rows += 1;
            }
            for (statement, overrun) in output.suspended.drain(..) {
                report.notify(Notice::Suspended(&statement, overrun));
                summary.suspended_statements += 1;
            }
        };
        let mut on_problem = |Problem { stream, partition, offset, cause, .. }: Problem<'_>| {
            report.notify(Notice::BadRecord {
                input: &format!("{}/{partition}", source_of(stream).topic),
                line: offset,
                cause: &cause,
            });
            summary.bad_records += 1;
        };
        let has_ended = rerun.step(&read, &mut on_output, &mut on_problem).map_err(|error| unreadable(&error))?;
        if !text.is_empty() {
            sink.write(&text).map_err(Failure::from_output_error)?;
        }
        let (read, total) = rerun.progress();
        bar.set_length(total);
        bar.set_position(read);
        if has_ended {
            (summary.events, summary.runs_started, summary.threads) = (rerun.events, rerun.engine().stats().starts, 1);
            return Ok(summary);
        }
    }
}
