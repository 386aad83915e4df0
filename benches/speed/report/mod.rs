//! The tables and plots that the benchmark's sections return.
//!
//! Each table and plot has a name, and is written into the manual between the lines `<!-- begin NAME -->` and `<!-- end
//! NAME -->`. Its entries have keys, so that a run of some workloads replaces only their entries.

mod machine;
mod manual;
mod svg;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use manual::publish;

/// Tables and plots by name. The field names of this type and its parts are the keys of `results.json`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    tables: BTreeMap<String, Table>,
    plots: BTreeMap<String, Plot>,
}

impl Report {
    pub(crate) fn table(mut self, name: &str, table: Table) -> Self {
        self.tables.insert(name.into(), table);
        self
    }

    pub(crate) fn plot(mut self, name: &str, plot: Plot) -> Self {
        self.plots.insert(name.into(), plot);
        self
    }

    /// Replaces tables and plots with those of `newer`. If `partial` is true, entries whose keys `newer` lacks are
    /// kept.
    fn update(&mut self, newer: Self, partial: bool) {
        for (name, mut table) in newer.tables {
            if let Some(older) = self.tables.remove(&name).filter(|older| partial && older.header == table.header) {
                table.rows = merged(older.rows, table.rows, |row| &row.key);
            }
            self.tables.insert(name, table);
        }
        for (name, mut plot) in newer.plots {
            if let Some(older) = self.plots.remove(&name).filter(|_| partial) {
                plot.series = merged(older.series, plot.series, |series| &series.key);
            }
            self.plots.insert(name, plot);
        }
    }
}

/// Replaces the older entries of each key with its newer entries, in the same position. New keys go at the end.
fn merged<T>(older: Vec<T>, mut newer: Vec<T>, key: impl Fn(&T) -> &String) -> Vec<T> {
    let replaced: Vec<_> = newer.iter().map(|entry| key(entry).clone()).collect();
    let mut entries = Vec::new();
    for entry in older {
        if replaced.contains(key(&entry)) {
            entries.extend(newer.extract_if(.., |new| key(new) == key(&entry)));
        } else {
            entries.push(entry);
        }
    }
    entries.append(&mut newer);
    entries
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Table {
    header: Vec<String>,
    rows: Vec<Row>,
}

/// One line of a table.
#[derive(Serialize, Deserialize)]
struct Row {
    /// Identifies what was measured, usually a workload. Several lines may share a key.
    key: String,
    cells: Vec<String>,
}

impl Table {
    pub(crate) fn new(header: &[&str]) -> Self {
        Self { header: header.iter().map(ToString::to_string).collect(), rows: Vec::new() }
    }

    /// Adds a line, and prints it as progress. Cells that are missing at the end are left empty.
    pub(crate) fn row(&mut self, key: impl ToString, cells: impl IntoIterator<Item = String>) {
        let mut cells: Vec<_> = cells.into_iter().collect();
        assert!(cells.len() <= self.header.len(), "{cells:?} do not fit under {:?}", self.header);
        cells.resize(self.header.len(), String::new());
        eprintln!("  {}", cells.join(" | "));
        self.rows.push(Row { key: key.to_string(), cells });
    }
}

/// Formats the table as Markdown.
impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "| {} |\n|{}", self.header.join(" | "), "---|".repeat(self.header.len()))?;
        self.rows.iter().try_for_each(|row| writeln!(out, "| {} |", row.cells.join(" | ")))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Plot {
    /// The title, which also serves as the label of the values.
    title: String,
    form: PlotKind,
    series: Vec<Series>,
}

#[derive(Serialize, Deserialize)]
enum PlotKind {
    Lines { x_label: String },
    Bars,
}

/// One line or bar of a plot.
#[derive(Serialize, Deserialize)]
struct Series {
    key: String,
    label: String,
    /// The points as (x, y). A bar has a single point, whose x is 0.
    points: Vec<(f64, f64)>,
}

impl Plot {
    /// An empty line chart. Its x axis is logarithmic, and its y axis starts at 0.
    pub(crate) fn lines(title: &str, x_label: &str) -> Self {
        Self { title: title.into(), form: PlotKind::Lines { x_label: x_label.into() }, series: Vec::new() }
    }

    pub(crate) fn bars(title: &str) -> Self {
        Self { title: title.into(), form: PlotKind::Bars, series: Vec::new() }
    }

    pub(crate) fn line(&mut self, key: impl ToString, label: &str, points: Vec<(f64, f64)>) {
        self.series.push(Series { key: key.to_string(), label: label.replace('`', ""), points });
    }

    pub(crate) fn bar(&mut self, key: impl ToString, label: &str, value: f64) {
        self.line(key, label, vec![(0.0, value)]);
    }
}
