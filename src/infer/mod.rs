//! `surmise infer`: prints a `CREATE STREAM` that reads a file or a Kafka topic as it is. The records are summarized in
//! a sketch, which becomes a draft of the statement. The draft is checked like any statement before it is printed.

mod draft;
mod time;
mod topic;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use surmise_format::Profile;

use crate::failure::{Failure, count_noun, print_stderr};
use crate::run::{format_of, is_standard_input, label_of};
use draft::Draft;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// JSON or CSV, plain or in gzip. All of it is read. A FILE of - is standard input
    #[arg(required_unless_present = "topic", conflicts_with = "topic")]
    file: Option<PathBuf>,
    /// The stream's name [default: that of the file or topic]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    topic: topic::Arguments,
}

/// What has been learned from the file or topic.
struct Input {
    /// How messages refer to the input.
    label: String,
    /// The text from which the stream's default name is made.
    name: String,
    sketch: Profile,
    /// The `WITH` options that a stream needs to reach this input.
    options: Vec<String>,
}

fn read_input(arguments: &Arguments) -> Result<Input, Failure> {
    if let Some(path) = &arguments.file {
        let sketch = sketch_file(path).map_err(Failure::Refused)?;
        return Ok(Input { label: label_of(path), name: stem(path), sketch, options: Vec::new() });
    }
    let topic = arguments.topic.topic.clone().unwrap_or_default();
    let (sketch, options) = topic::read(&topic, &arguments.topic)?;
    Ok(Input { label: format!("the topic {topic}"), name: topic, sketch, options })
}

pub(crate) fn infer(arguments: &Arguments) -> Result<(), Failure> {
    let Input { label, name, sketch, options } = read_input(arguments)?;
    let mut draft =
        Draft::from_sketch(&sketch, arguments.name.clone().unwrap_or_else(|| draft::to_identifier(&name, "events")));
    if draft.columns.is_empty() {
        let found =
            format!("{} that can be read, and {} that cannot", count_noun(sketch.records, "record"), sketch.unreadable);
        return Err(Failure::Refused(anyhow!("found no fields in {label}, which has {found}")));
    }
    time::choose(&mut draft, &sketch);
    draft.options.extend(options);
    let text = format!("-- From {}.\n{draft}", count_noun(sketch.records, "record"));
    if let Err(refusal) = surmise_engine::Catalog::default().propose(&text) {
        return Err(Failure::Refused(anyhow!("no stream can be made of {label}: {}", refusal.errors[0].message)));
    }
    for warning in &draft.warnings {
        print_stderr(format_args!("warning: {warning}"));
    }
    io::stdout().write_all(text.as_bytes()).map_err(Failure::from_output_error)
}

fn sketch_file(path: &Path) -> anyhow::Result<Profile> {
    let sketch = if is_standard_input(path) {
        Profile::of_file(io::stdin(), None)
    } else {
        File::open(path).and_then(|file| Profile::of_file(file, format_of(path)))
    };
    sketch.with_context(|| format!("cannot read {}", label_of(path)))
}

/// The file's name up to its first dot, so that `trades.csv.gz` gives `trades`.
fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').next().unwrap_or_default().to_owned()
}
