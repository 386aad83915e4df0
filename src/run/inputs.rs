//! Opens the inputs that the arguments of `surmise run` name. Other subcommands name their files in the same way.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use surmise_format::Format;
use surmise_runtime::parallel::{Input, Records};

use crate::failure::Failure;
use crate::program::Program;

/// Parses an argument of the form `STREAM=FILE`.
pub(crate) fn parse_input(text: &str) -> Result<(String, PathBuf), String> {
    let parts = text.split_once('=').filter(|(stream, path)| !stream.is_empty() && !path.is_empty());
    let (stream, path) = parts.ok_or("name the stream that the file is for, as in quotes=quotes.jsonl")?;
    Ok((stream.to_owned(), path.into()))
}

pub(crate) fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// A file's name in messages.
pub(crate) fn label_of(path: &Path) -> String {
    if is_standard_input(path) { "standard input".to_owned() } else { path.display().to_string() }
}

/// The format that a file's extension implies, ignoring a final `.gz`.
pub(crate) fn format_of(path: &Path) -> Option<Format> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "gz" => format_of(path.file_stem()?.as_ref()),
        "csv" | "tsv" => Some(Format::Csv),
        "jsonl" | "ndjson" | "json" => Some(Format::JsonLines),
        _ => None,
    }
}

/// Opens each (stream, path).
pub(super) fn open_all(named: &[(String, PathBuf)], program: &Program) -> Result<Vec<Input>, Failure> {
    if named.iter().filter(|(_, path)| is_standard_input(path)).count() > 1 {
        return Err(Failure::Refused(anyhow!("standard input can feed only one stream")));
    }
    named.iter().map(|(name, path)| open(name, path, program)).collect()
}

fn open(name: &str, path: &Path, program: &Program) -> Result<Input, Failure> {
    let source = program.find(name)?.clone();
    if source.source().is_none() {
        return Err(Failure::Refused(anyhow!("`{name}` is made by its statement, so no file can feed it")));
    }
    let label = label_of(path);
    let records = if is_standard_input(path) {
        Records::Live(Box::new(io::stdin()))
    } else {
        let file = rewindable(path).map_err(|error| Failure::Refused(anyhow!("cannot read {label}: {error}")))?;
        Records::File(file, format_of(path))
    };
    Ok(Input { source, label, records })
}

/// Opens a file that can be read more than once. A pipe cannot, so it is copied to a temporary file first.
fn rewindable(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}
