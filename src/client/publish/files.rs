//! Reads what is to be published, as `run` would, and puts whole files in order of time.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use surmise_event::{Schema, Timestamp};
use surmise_format::{Audit, Decoder, Records, Stamp, write_json_line};

use crate::run::{format_of, is_standard_input, label_of};

pub(super) enum Item {
    /// A line of JSON.
    Event(Timestamp, Vec<u8>),
    Bad(String),
    Warning(String),
}

/// Returns whether it wants more.
type Taker<'a> = &'a mut dyn FnMut(Item) -> bool;

/// Standard input or a pipe, which can be read only once and may never end.
pub(super) fn is_live(path: &Path) -> bool {
    is_standard_input(path) || !path.is_file()
}

fn read_one(path: &Path, schema: &Arc<Schema>, take: Taker<'_>) -> io::Result<bool> {
    let mut records = match is_standard_input(path) {
        true => Records::open_live(io::stdin(), schema)?,
        false => Records::open(File::open(path)?, format_of(path), schema)?,
    };
    let label = label_of(path);
    let warning = |remark: &String| Item::Warning(format!("{label}: {remark}"));
    let (mut decoder, mut audit) = (Decoder::new(schema.clone()), Audit::new(schema.clone()));
    let mut wants_more = records.remarks().iter().map(warning).all(&mut *take);
    while wants_more && let Some((line, record)) = records.read()? {
        audit.see(&record);
        wants_more = take(match decoder.decode(&record, Stamp::NONE) {
            Ok(event) => {
                let mut json = Vec::new();
                write_json_line(&record, schema, &mut json);
                Item::Event(event.time(), json)
            }
            Err(error) => Item::Bad(format!("{label}:{line}: {error}")),
        });
    }
    Ok(wants_more && audit.warnings().iter().map(warning).all(take))
}

/// Returns whether all was wanted.
fn read_each(paths: &[PathBuf], schema: &Arc<Schema>, take: Taker<'_>) -> anyhow::Result<bool> {
    for path in paths {
        if !read_one(path, schema, take).with_context(|| label_of(path))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Files that are out of order are held in memory, since a node would take most of their events for late.
pub(super) fn read(paths: &[PathBuf], schema: &Arc<Schema>, take: Taker<'_>) -> anyhow::Result<()> {
    let mut last = Timestamp::BEGINNING;
    let mut is_in_turn = |item| !matches!(item, Item::Event(time, _) if time < std::mem::replace(&mut last, time));
    if paths.iter().any(|path| is_live(path)) || read_each(paths, schema, &mut is_in_turn)? {
        return read_each(paths, schema, take).map(drop);
    }
    let mut items = Vec::new();
    read_each(paths, schema, &mut |item| {
        items.push(item);
        true
    })?;
    items.sort_by_key(|item| if let Item::Event(time, _) = item { Some(*time) } else { None });
    _ = items.into_iter().all(take);
    Ok(())
}
