//! `surmise run`: one engine, fed from files and standard input.
//! The input that holds time back the most is always read next, so memory follows disorder and not length.

mod file;
mod live;
mod pump;
mod report;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use surmise_engine::{Budget, Statement};
use surmise_event::{Event, Origin, StreamId, Timestamp, Version};
use surmise_format::{Records, Stamp};

use crate::failure::Failure;
use crate::program::Program;
use file::FileInput;
use live::LiveInput;
use pump::Pump;
use report::Report;
use writer::RowWriter;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of CEPSL statements
    program: PathBuf,
    /// A stream's events, as JSON Lines or CSV. A FILE of - is standard input, taken as live
    #[arg(value_name = "STREAM=FILE", required = true, value_parser = parse_input)]
    inputs: Vec<(String, PathBuf)>,
    /// Write only this statement's rows. May be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Suspend a statement that holds more partial matches, windows or keys
    #[arg(long, value_name = "N", default_value_t = Budget::default().runs)]
    max_runs: usize,
    /// Suspend a statement that would have more rows from one event
    #[arg(long, value_name = "N", default_value_t = Budget::default().rows)]
    max_rows: usize,
}

fn parse_input(text: &str) -> Result<(String, PathBuf), String> {
    let (stream, path) =
        text.split_once('=').ok_or("name the stream that the file is for, as in quotes=quotes.jsonl")?;
    Ok((stream.to_owned(), path.into()))
}

/// How many records are read between time marks.
const BLOCK: u64 = 512;

/// Which part of which stream an input is.
#[derive(Clone)]
struct Partition {
    source: Arc<Statement>,
    number: u32,
    version: Version,
    /// What messages call it.
    label: String,
}

impl Partition {
    fn stamp(&self, offset: u64, record_time: Timestamp) -> Stamp {
        Stamp {
            origin: Origin { source: self.source.id, partition: self.number, offset },
            version: self.version,
            record_time,
        }
    }

    /// A warning for each declared column that a CSV header lacks.
    fn absent_columns(&self, records: &Records<'_>) -> Vec<String> {
        let columns = &self.source.definition.schema().columns;
        let absent = records.csv_layout().into_iter().flat_map(|layout| layout.absent_columns());
        absent
            .map(|column| {
                format!(
                    "{}: the header has no field {}, so that column is null",
                    self.label,
                    columns[column].field_path().join(".")
                )
            })
            .collect()
    }
}

trait Input {
    /// Every event before this time has been read. `Timestamp::END` once all have.
    fn mark(&self) -> Timestamp;

    /// Reads up to a block of events, reporting the bad ones.
    fn read(&mut self, events: &mut Vec<Event>, report: &mut Report) -> Result<(), Failure>;
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let mut program = Program::load(&arguments.program)?;
    let chosen = program.narrow(&arguments.only)?;
    let mut report = Report::new();
    let mut inputs = open(arguments, &program, &mut report)?;
    let is_live = arguments.inputs.iter().any(|(_, path)| is_standard_input(path));

    let budget = Budget { runs: arguments.max_runs, rows: arguments.max_rows };
    let mut pump = Pump::new(&program.0, budget, RowWriter::new(chosen), is_live);
    pump.advance(unfed(&program, &inputs, &mut report), Timestamp::BEGINNING, &mut report)?;
    let mut events = Vec::new();
    while let Some((stream, input)) =
        inputs.iter_mut().filter(|(_, input)| input.mark() < Timestamp::END).min_by_key(|(_, input)| input.mark())
    {
        let stream = *stream;
        input.read(&mut events, &mut report)?;
        let least_mark = |of: Option<StreamId>| {
            let marks =
                inputs.iter().filter(|(stream, _)| of.is_none_or(|of| of == *stream)).map(|(_, input)| input.mark());
            marks.min().unwrap_or(Timestamp::END)
        };
        pump.feed(stream, &mut events, least_mark(Some(stream)), least_mark(None), &mut report)?;
    }
    pump.advance(Vec::new(), Timestamp::END, &mut report)?;
    report.finish(&program, pump.null_keys())
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

type Inputs = Vec<(StreamId, Box<dyn Input>)>;

fn open(arguments: &Arguments, program: &Program, report: &mut Report) -> Result<Inputs, Failure> {
    if arguments.inputs.iter().filter(|(_, path)| is_standard_input(path)).count() > 1 {
        return Err(Failure::Refused(anyhow!("standard input can feed only one stream")));
    }
    let (mut inputs, mut counts) = (Inputs::new(), BTreeMap::<_, u32>::new());
    for (name, path) in &arguments.inputs {
        let source = program.find(name)?.clone();
        if source.source().is_none() {
            return Err(Failure::Refused(anyhow!("`{name}` is made by its statement, so no file can feed it")));
        }
        let (id, count) = (source.id, counts.entry(source.id).or_default());
        let partition =
            Partition { source, number: *count, version: program.0.version, label: path.display().to_string() };
        *count += 1;
        let input: Box<dyn Input> = match is_standard_input(path) {
            true => Box::new(LiveInput::start(Partition { label: "standard input".to_owned(), ..partition })),
            false => Box::new(FileInput::open(path, partition, report)?),
        };
        inputs.push((id, input));
    }
    Ok(inputs)
}

/// The marks that close the sources with no input.
fn unfed(program: &Program, inputs: &Inputs, report: &mut Report) -> Vec<(StreamId, Timestamp)> {
    let fed: BTreeSet<_> = inputs.iter().map(|(stream, _)| *stream).collect();
    let unfed: Vec<_> = program
        .0
        .added
        .iter()
        .filter(|statement| statement.source().is_some() && !fed.contains(&statement.id))
        .collect();
    for source in &unfed {
        if program.0.added.iter().any(|reader| reader.query().is_some() && reader.timeline.sources.contains(&source.id))
        {
            report.warn(format_args!("no file is given for `{}`, so it has no events", source.name()));
        }
    }
    unfed.iter().map(|source| (source.id, Timestamp::END)).collect()
}
