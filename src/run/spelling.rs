//! How `run` writes rows: as JSON for programs, or as CSV or a table for people.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::anyhow;
use parking_lot::Mutex;
use surmise_engine::{Row, Statement};
use surmise_event::{StreamId, Text, Value, fold_case};
use surmise_format::write_value;
use surmise_prob::Likelihood;
use unicode_width::UnicodeWidthStr;

use crate::failure::Failure;
use crate::terminal::harmless;

const MOST_COLUMNS: usize = 1_000;
/// A longer cell pushes the rest of its own row aside, and no other.
const WIDEST_ALIGNED: usize = 60;
const OF_CSV: [&str; 5] = ["stream", "id", "time", "probability", "likelihood"];
const OF_TABLE: [&str; 3] = ["stream", "time", "probability"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum OutputFormat {
    /// JSON Lines
    Json,
    /// One header for the columns of all statements. Text cannot become a formula in a spreadsheet
    Csv,
    /// Aligned columns
    Table,
    /// CloudEvents in JSON, one on each line
    Cloudevents,
    #[value(skip)]
    Explained,
}

pub(super) struct Spelling {
    format: OutputFormat,
    /// For each statement and each column of the sheet, which of its items goes there.
    items: HashMap<StreamId, Vec<Option<usize>>>,
    sheet: Mutex<Sheet>,
}

#[derive(Default)]
struct Sheet {
    /// Until it is written.
    header: Vec<u8>,
    widths: Vec<usize>,
}

impl Spelling {
    pub(super) fn new<'a>(
        format: OutputFormat,
        statements: impl Iterator<Item = &'a Statement>,
    ) -> Result<Self, Failure> {
        let mut spelling = Self { format, items: HashMap::new(), sheet: Mutex::default() };
        let own: &[&str] = match format {
            OutputFormat::Json | OutputFormat::Cloudevents | OutputFormat::Explained => return Ok(spelling),
            OutputFormat::Csv => &OF_CSV,
            OutputFormat::Table => &OF_TABLE,
        };
        let (mut names, mut places) = (Vec::<Text>::new(), HashMap::new());
        for (statement, query) in statements.filter_map(|statement| Some((statement, statement.query()?))) {
            let mut items = Vec::new();
            for (item, column) in statement.definition.schema().columns[..query.template.width()].iter().enumerate() {
                let folded = fold_case(&column.name);
                let is_taken = own.contains(&folded.as_str());
                let place = *places.entry(folded).or_insert_with(|| {
                    names.push(if is_taken { format!("data.{}", column.name).into() } else { column.name.clone() });
                    names.len() - 1
                });
                items.resize(items.len().max(place + 1), None);
                items[place] = Some(item);
            }
            if names.len() > MOST_COLUMNS {
                let cause = anyhow!("the statements have over {MOST_COLUMNS} columns in all; choose some with --only");
                return Err(Failure::Refused(cause));
            }
            spelling.items.insert(statement.id, items);
        }
        let mut header = Vec::new();
        spelling.write_cells(own.iter().map(|&name| name.into()).chain(names).map(Value::Text), &mut header);
        *spelling.sheet.get_mut() = Sheet { header, widths: vec![0; own.len() + places.len()] };
        spelling.items.values_mut().for_each(|items| items.resize(places.len(), None));
        Ok(spelling)
    }

    /// Appends the row and a line end.
    #[inline]
    pub(super) fn spell(&self, row: &Row, out: &mut Vec<u8>) {
        match self.format {
            OutputFormat::Json => row.write_json(out),
            OutputFormat::Explained => row.write_explained(out),
            OutputFormat::Cloudevents => row.write_cloud_event(out),
            OutputFormat::Csv | OutputFormat::Table => return self.spell_cells(row, out),
        }
        out.push(b'\n');
    }

    fn spell_cells(&self, row: &Row, out: &mut Vec<u8>) {
        let (name, time) = (Value::Text(row.statement.name().into()), Value::Timestamp(row.event.time()));
        let probability = row.event.probability();
        let own = if self.format == OutputFormat::Csv {
            let (id, likelihood) = (format!("{:032x}", row.id), Likelihood::of(probability).label());
            vec![name, Value::Text(id.into()), time, Value::Float(probability), Value::Text(likelihood.into())]
        } else {
            vec![name, time, Value::Float(format!("{probability:.3e}").parse().unwrap_or(probability))]
        };
        let items =
            self.items[&row.statement.id].iter().map(|item| item.map_or(Value::Null, |item| row.data()[item].clone()));
        self.write_cells(own.into_iter().chain(items), out);
    }

    /// The cells of a table have tabs between them until they are aligned.
    fn write_cells(&self, cells: impl Iterator<Item = Value>, out: &mut Vec<u8>) {
        let (is_csv, mut json) = (self.format == OutputFormat::Csv, Vec::new());
        let write_text = if is_csv { write_quoted } else { write_escaped };
        for (place, cell) in cells.enumerate() {
            out.extend((place > 0).then_some(if is_csv { b',' } else { b'\t' }));
            match &cell {
                Value::Null => {}
                Value::Text(text) => write_text(text, out),
                Value::Timestamp(time) => time.write(out),
                Value::List(_) | Value::Object(_) => {
                    json.clear();
                    write_value(&cell, &mut json);
                    write_text(&String::from_utf8_lossy(&json), out);
                }
                number => write_value(number, out),
            }
        }
        out.push(b'\n');
    }

    /// Writes whole rows to standard output, after the header if they are the first.
    pub(super) fn emit(&self, rows: &[u8]) -> io::Result<()> {
        let Sheet { header, widths } = &mut *self.sheet.lock();
        let header = std::mem::take(header);
        if self.format != OutputFormat::Table {
            return io::stdout().write_all(&header).and_then(|()| io::stdout().write_all(rows));
        }
        let text = String::from_utf8_lossy(&header) + String::from_utf8_lossy(rows);
        for (place, cell) in text.lines().flat_map(|line| line.split('\t').enumerate()) {
            widths[place] = widths[place].max(cell.width().min(WIDEST_ALIGNED));
        }
        let mut aligned = String::new();
        for line in text.lines() {
            let mut gap = 0;
            for (cell, width) in line.trim_end_matches('\t').split('\t').zip(&*widths) {
                aligned.extend(std::iter::repeat_n(" ", gap).chain([cell]));
                gap = width.saturating_sub(cell.width()) + 2;
            }
            aligned.push('\n');
        }
        io::stdout().write_all(aligned.as_bytes())
    }
}

/// An apostrophe keeps a spreadsheet from running text as a formula.
fn write_quoted(text: &str, out: &mut Vec<u8>) {
    let signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let guard = if text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(signs) { "'" } else { "" };
    out.extend(["\"", guard, &text.replace('"', "\"\""), "\""].iter().flat_map(|part| part.bytes()));
}

fn write_escaped(text: &str, out: &mut Vec<u8>) {
    out.extend(harmless(text).bytes());
}
