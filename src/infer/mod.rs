//! `surmise infer`: prints a `CREATE STREAM` that reads a file or a topic as it stands.

mod draft;
mod time;
mod topic;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use surmise_format::Sketch;

use crate::failure::{Failure, counted, tell};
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

pub(crate) fn infer(arguments: &Arguments) -> Result<(), Failure> {
    let (source, stem, (sketch, options)) = match (&arguments.file, &arguments.topic.topic) {
        (Some(path), _) => (label_of(path), stem(path), (read(path).map_err(Failure::Refused)?, Vec::new())),
        (None, topic) => {
            let topic = topic.clone().unwrap_or_default();
            (format!("the topic {topic}"), topic.clone(), topic::read(&topic, &arguments.topic)?)
        }
    };
    let mut draft = Draft::of(&sketch, arguments.name.clone().unwrap_or_else(|| draft::word_of(&stem, "events")));
    if draft.columns.is_empty() {
        let found =
            format!("{} that can be read, and {} that cannot", counted(sketch.records, "record"), sketch.unreadable);
        return Err(Failure::Refused(anyhow!("found no fields in {source}, which has {found}")));
    }
    time::choose(&mut draft, &sketch);
    draft.options.extend(options);
    let text = format!("-- From {}.\n{draft}", counted(sketch.records, "record"));
    if let Err(refusal) = surmise_engine::Catalog::default().propose(&text) {
        return Err(Failure::Refused(anyhow!("no stream can be made of {source}: {}", refusal.errors[0].message)));
    }
    draft.warnings.iter().for_each(|warning| tell(format_args!("warning: {warning}")));
    io::stdout().write_all(text.as_bytes()).map_err(Failure::of_output)
}

fn read(path: &Path) -> anyhow::Result<Sketch> {
    let sketch = match is_standard_input(path) {
        true => Sketch::of_file(io::stdin(), None),
        false => File::open(path).and_then(|file| Sketch::of_file(file, format_of(path))),
    };
    sketch.with_context(|| format!("cannot read {}", label_of(path)))
}

fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').next().unwrap_or_default().to_owned()
}
