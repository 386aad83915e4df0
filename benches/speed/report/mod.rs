//! The tables and plots that sections hand in.
//!
//! Each has a name, and stands in the manual between the lines `<!-- begin NAME -->` and `<!-- end NAME -->`.
//! Its entries have keys, so that a run of some workloads replaces only their entries.

mod machine;
mod manual;
mod svg;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use manual::publish;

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

    /// Takes in `newer`. If that is `partial`, entries whose keys it lacks stay.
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

/// The newer entries of a key take the place of its older ones.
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

#[derive(Serialize, Deserialize)]
struct Row {
    key: String,
    cells: Vec<String>,
}

impl Table {
    pub(crate) fn new(header: &[&str]) -> Self {
        Self { header: header.iter().map(ToString::to_string).collect(), rows: Vec::new() }
    }

    /// Cells that are left off at the end are empty.
    pub(crate) fn row(&mut self, key: impl ToString, cells: impl IntoIterator<Item = String>) {
        let mut cells: Vec<_> = cells.into_iter().collect();
        assert!(cells.len() <= self.header.len(), "{cells:?} do not fit under {:?}", self.header);
        cells.resize(self.header.len(), String::new());
        eprintln!("  {}", cells.join(" | "));
        self.rows.push(Row { key: key.to_string(), cells });
    }
}

/// As Markdown.
impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "| {} |\n|{}", self.header.join(" | "), "---|".repeat(self.header.len()))?;
        self.rows.iter().try_for_each(|row| writeln!(out, "| {} |", row.cells.join(" | ")))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Plot {
    /// Says what the values are.
    title: String,
    form: Form,
    series: Vec<Series>,
}

#[derive(Serialize, Deserialize)]
enum Form {
    Lines { x_label: String },
    Bars,
}

#[derive(Serialize, Deserialize)]
struct Series {
    key: String,
    label: String,
    /// A bar has one, whose x is 0.
    points: Vec<(f64, f64)>,
}

impl Plot {
    /// The x axis is logarithmic, and the y axis starts at 0.
    pub(crate) fn lines(title: &str, x_label: &str) -> Self {
        Self { title: title.into(), form: Form::Lines { x_label: x_label.into() }, series: Vec::new() }
    }

    pub(crate) fn bars(title: &str) -> Self {
        Self { title: title.into(), form: Form::Bars, series: Vec::new() }
    }

    pub(crate) fn line(&mut self, key: impl ToString, label: &str, points: Vec<(f64, f64)>) {
        self.series.push(Series { key: key.to_string(), label: label.replace('`', ""), points });
    }

    pub(crate) fn bar(&mut self, key: impl ToString, label: &str, value: f64) {
        self.line(key, label, vec![(0.0, value)]);
    }
}
