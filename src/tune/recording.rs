//! Reads the inputs of `surmise tune` into memory: a recording, which it runs through the recovery, and the true modes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use surmise_engine::{Budget, Engine, Statement};
use surmise_event::{Column, ColumnSource, Key, Schema, Timestamp, Type, Value};
use surmise_format::RecordContext;

use crate::failure::Failure;
use crate::program::Program;
use crate::recording::{play, read_events};

/// A time series for each key.
pub(super) struct Series<T> {
    /// The keys in order of first appearance, each with its values in order of time.
    pub(super) by_key: Vec<(Key, Vec<(Timestamp, T)>)>,
    /// Each key's index in `by_key`.
    index_by_key: HashMap<Key, usize>,
}

impl<T> Series<T> {
    fn of(items: impl Iterator<Item = (Key, Timestamp, T)>) -> Self {
        let mut by_key = Vec::<(Key, Vec<_>)>::new();
        let mut index_by_key = HashMap::new();
        for (key, time, item) in items {
            let index = *index_by_key.entry(key).or_insert_with_key(|key| {
                by_key.push((key.clone(), Vec::new()));
                by_key.len() - 1
            });
            by_key[index].1.push((time, item));
        }
        for (_, items) in &mut by_key {
            items.sort_by_key(|(time, _)| *time);
        }
        Self { by_key, index_by_key }
    }

    pub(super) fn get(&self, key: &Key) -> &[(Timestamp, T)] {
        self.index_by_key.get(key).map_or(&[], |&index| &self.by_key[index].1)
    }
}

/// The number of columns in the recovery's key. They are the first columns of its rows.
fn key_width(recovery: &Statement) -> usize {
    recovery.query().map_or(0, |query| query.template.patterns[0].members[0].key.len())
}

/// Runs the program over the input files, and returns the recovery's `error` at each tick. No window or threshold
/// affects that column.
pub(super) fn errors(
    program: &Program,
    recovery: &Statement,
    inputs: &[(String, PathBuf)],
) -> Result<Series<f64>, Failure> {
    let output = play(Engine::new(Budget::default()), program, inputs)?.output;
    let width = key_width(recovery);
    let error_column = recovery.definition.schema().find("error").unwrap_or_default();
    let rows = output.rows.iter().filter(|row| row.statement.id == recovery.id);
    Ok(Series::of(
        rows.filter_map(|row| Some((row.data()[..width].into(), row.event.time(), row.data()[error_column].as_f64()?))),
    ))
}

/// Reads each key's true modes. The file has the key's columns, the column `mode_column`, and the time column of
/// `first_stream`.
pub(super) fn truth(
    path: &Path,
    first_stream: &Statement,
    recovery: &Statement,
    mode_column: &str,
) -> Result<Series<Value>, Failure> {
    let source = first_stream.definition.schema();
    let width = key_width(recovery);
    let time = source.time.ok_or_else(|| Failure::Refused(anyhow!("`{}` has no time column", first_stream.name())))?;
    let as_in_source = |column: &Column| source.find(&column.name).map_or(column, |own| &source.columns[own]).clone();
    let mut columns: Vec<_> = recovery.definition.schema().columns[..width].iter().map(as_in_source).collect();
    columns.extend([Column::plain(mode_column, Type::Text), source.columns[time].clone()]);
    for column in &mut columns {
        column.noise = None;
        // A computed column is read as a plain one, since its formula needs columns that this file does not have.
        if matches!(column.source, ColumnSource::Computed(_)) {
            *column = Column::plain(column.name.clone(), column.kind);
        }
    }
    let events = read_events(
        path,
        &Arc::new(Schema { columns, time: Some(width + 1), ..Schema::default() }),
        RecordContext::NONE,
    )?;
    let labelled = events.iter().filter(|event| !event.values()[width].is_null());
    let truth =
        Series::of(labelled.map(|event| (event.values()[..width].into(), event.time(), event.values()[width].clone())));
    if truth.by_key.is_empty() {
        return Err(Failure::Refused(anyhow!(
            "no record of {} has a `{mode_column}`; --mode-column names another",
            path.display()
        )));
    }
    Ok(truth)
}
