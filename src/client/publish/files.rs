//! Reads the input of `surmise publish` as `run` would, converts it to JSON, and sorts files by event time.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use surmise_event::{Schema, Timestamp};
use surmise_format::{Audit, Decoder, RecordContext, RecordReader, write_json_line};

use crate::run::{format_of, is_standard_input, label_of};

/// An event, or a message about the input.
pub(super) enum InputItem {
    /// An event's time, and the event as one line of JSON with no line end.
    Event(Timestamp, Vec<u8>),
    /// As `Event`, for a record with a bad value, which is still sent for the statements that do not read it. The text
    /// is as in `BadRecord`.
    PartlyBad(Timestamp, Vec<u8>, String),
    /// Where a record is, and why it does not fit the stream.
    BadRecord(String),
    Warning(String),
}

impl InputItem {
    pub(super) fn time(&self) -> Option<Timestamp> {
        match self {
            Self::Event(time, _) | Self::PartlyBad(time, ..) => Some(*time),
            Self::BadRecord(_) | Self::Warning(_) => None,
        }
    }
}

/// Receives each item, and returns whether reading should continue.
type ItemSink<'a> = &'a mut dyn FnMut(InputItem) -> bool;

/// Whether the path is standard input or a pipe, which can be read only once and may never end.
pub(super) fn is_live(path: &Path) -> bool {
    is_standard_input(path) || !path.is_file()
}

/// Returns whether `sink` accepted every item.
fn read_file(path: &Path, schema: &Arc<Schema>, sink: ItemSink<'_>) -> io::Result<bool> {
    let mut records = if is_standard_input(path) {
        RecordReader::open_live(io::stdin(), schema)?
    } else {
        RecordReader::open(File::open(path)?, format_of(path), schema)?
    };
    let label = label_of(path);
    let warning = |remark: &String| InputItem::Warning(format!("{label}: {remark}"));
    let mut decoder = Decoder::new(schema.clone());
    let mut audit = Audit::new(schema.clone());
    let mut wants_more = records.warnings().iter().map(warning).all(&mut *sink);
    while wants_more && let Some((line, record)) = records.read()? {
        audit.observe(&record);
        wants_more = sink(match decoder.decode_event(&record, RecordContext::NONE) {
            Ok((event, bad_value)) => {
                let mut json = Vec::new();
                write_json_line(&record, schema, &mut json);
                match bad_value {
                    None => InputItem::Event(event.time(), json),
                    Some(cause) => InputItem::PartlyBad(event.time(), json, format!("{label}:{line}: {cause}")),
                }
            }
            Err(error) => InputItem::BadRecord(format!("{label}:{line}: {error}")),
        });
    }
    Ok(wants_more && audit.warnings().iter().map(warning).all(sink))
}

/// Reads the files one after another. Returns whether `sink` accepted every item.
fn read_files(paths: &[PathBuf], schema: &Arc<Schema>, sink: ItemSink<'_>) -> anyhow::Result<bool> {
    for path in paths {
        if !read_file(path, schema, sink).with_context(|| label_of(path))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads the files once, to find out whether their events come in order of time.
fn are_sorted(paths: &[PathBuf], schema: &Arc<Schema>) -> anyhow::Result<bool> {
    let mut previous = Timestamp::BEGINNING;
    read_files(paths, schema, &mut |item| {
        let Some(time) = item.time() else { return true };
        let is_in_order = time >= previous;
        previous = time;
        is_in_order
    })
}

/// Passes every item to `sink`. Unsorted files are first sorted in memory, since a node would find most of their events
/// late. If any input is live, nothing is sorted.
pub(super) fn read(paths: &[PathBuf], schema: &Arc<Schema>, sink: ItemSink<'_>) -> anyhow::Result<()> {
    if paths.iter().any(|path| is_live(path)) || are_sorted(paths, schema)? {
        read_files(paths, schema, sink)?;
        return Ok(());
    }
    let mut items = Vec::new();
    read_files(paths, schema, &mut |item| {
        items.push(item);
        true
    })?;
    items.sort_by_key(InputItem::time);
    for item in items {
        if !sink(item) {
            break;
        }
    }
    Ok(())
}
