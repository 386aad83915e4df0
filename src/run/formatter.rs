//! Formats the rows of `run`: as JSON for programs, or as CSV or a table for people.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::anyhow;
use csv_core::QuoteStyle;
use parking_lot::Mutex;
use surmise_engine::{Row, Statement};
use surmise_event::{StreamId, Text, Value, fold_case};
use surmise_format::write_value;
use surmise_prob::Likelihood;

use crate::failure::Failure;
use crate::terminal::{TableAligner, escape_controls};

/// The most columns that the statements may have together, in CSV or a table.
const MAX_COLUMNS: usize = 1_000;
/// The columns that come before the statements' own, in CSV and in a table.
const CSV_ROW_FIELDS: [&str; 5] = ["stream", "id", "time", "probability", "likelihood"];
const TABLE_ROW_FIELDS: [&str; 3] = ["stream", "time", "probability"];

/// The values of `--format`.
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
    /// JSON Lines with each row's lineage, which `--explain` selects.
    #[value(skip)]
    Explained,
}

/// Turns rows into text, and writes that text to standard output.
///
/// Any thread calls `format_row`. Once the rows' texts are in order, they are passed to `emit` in batches. In CSV and
/// in a table all statements share one header, in which columns of the same name are merged.
pub(super) struct RowFormatter {
    format: OutputFormat,
    /// For each statement and each merged column, the index of the statement's `SELECT` item that fills the column.
    items: HashMap<StreamId, Vec<Option<usize>>>,
    output: Mutex<OutputState>,
}

/// What `emit` keeps from one batch to the next.
#[derive(Default)]
struct OutputState {
    /// The header line, which is empty once it has been written.
    header: Vec<u8>,
    aligner: TableAligner,
}

impl RowFormatter {
    /// Fails if `statements` have too many columns for CSV or a table.
    pub(super) fn new<'a>(
        format: OutputFormat,
        statements: impl Iterator<Item = &'a Statement>,
    ) -> Result<Self, Failure> {
        let mut formatter = Self { format, items: HashMap::new(), output: Mutex::default() };
        let row_fields: &[&str] = match format {
            OutputFormat::Json | OutputFormat::Cloudevents | OutputFormat::Explained => return Ok(formatter),
            OutputFormat::Csv => &CSV_ROW_FIELDS,
            OutputFormat::Table => &TABLE_ROW_FIELDS,
        };
        let mut names = Vec::<Text>::new();
        let mut column_indexes = HashMap::new();
        for (statement, query) in statements.filter_map(|statement| Some((statement, statement.query()?))) {
            let mut items = Vec::new();
            for (item, column) in statement.definition.schema().columns[..query.template.width()].iter().enumerate() {
                let folded = fold_case(&column.name);
                let is_taken = row_fields.contains(&folded.as_str());
                let index = *column_indexes.entry(folded).or_insert_with(|| {
                    names.push(if is_taken { format!("data.{}", column.name).into() } else { column.name.clone() });
                    names.len() - 1
                });
                items.resize(items.len().max(index + 1), None);
                items[index] = Some(item);
            }
            if names.len() > MAX_COLUMNS {
                let cause = anyhow!("the statements have over {MAX_COLUMNS} columns in all; choose some with --only");
                return Err(Failure::Refused(cause));
            }
            formatter.items.insert(statement.id, items);
        }
        let mut header = Vec::new();
        formatter.write_cells(row_fields.iter().map(|&name| name.into()).chain(names).map(Value::Text), &mut header);
        formatter.output.get_mut().header = header;
        #[expect(clippy::iter_over_hash_type, reason = "each entry is padded on its own")]
        for items in formatter.items.values_mut() {
            items.resize(column_indexes.len(), None);
        }
        Ok(formatter)
    }

    /// Appends the row and a line end.
    #[inline]
    pub(super) fn format_row(&self, row: &Row, out: &mut Vec<u8>) {
        match self.format {
            OutputFormat::Json => row.write_json(out),
            OutputFormat::Explained => row.write_explained(out),
            OutputFormat::Cloudevents => row.write_cloud_event(out),
            OutputFormat::Csv | OutputFormat::Table => return self.format_cells(row, out),
        }
        out.push(b'\n');
    }

    /// Appends the row as a line of CSV or of a table.
    fn format_cells(&self, row: &Row, out: &mut Vec<u8>) {
        let name = Value::Text(row.statement.name().into());
        let time = Value::Timestamp(row.event.time());
        let probability = row.event.probability();
        let row_fields = if self.format == OutputFormat::Csv {
            let id = format!("{:032x}", row.id);
            let likelihood = Likelihood::of(probability).label();
            vec![name, Value::Text(id.into()), time, Value::Float(probability), Value::Text(likelihood.into())]
        } else {
            vec![name, time, Value::Float(format!("{probability:.3e}").parse().unwrap_or(probability))]
        };
        let items =
            self.items[&row.statement.id].iter().map(|item| item.map_or(Value::Null, |item| row.data()[item].clone()));
        self.write_cells(row_fields.into_iter().chain(items), out);
    }

    /// Appends one line. A table's cells are separated by tabs until `emit` aligns them.
    fn write_cells(&self, cells: impl Iterator<Item = Value>, out: &mut Vec<u8>) {
        let is_csv = self.format == OutputFormat::Csv;
        let mut json = Vec::new();
        let separator = if is_csv { b',' } else { b'\t' };
        // Only text goes through the CSV writer. Quotes then tell text from a number, and empty text from null.
        let mut csv_writer = csv_core::WriterBuilder::new().quote_style(QuoteStyle::Always).build();
        let mut write_text = |text: &str, out: &mut Vec<u8>| {
            if is_csv { write_csv_text(&mut csv_writer, text, out) } else { out.extend(escape_controls(text).bytes()) }
        };
        for (index, cell) in cells.enumerate() {
            if index > 0 {
                out.push(separator);
            }
            match &cell {
                Value::Null => {}
                Value::Text(text) => write_text(text, out),
                Value::Timestamp(time) => time.write(out),
                Value::Inet(value) => out.extend(surmise_event::inet::display(*value).to_string().bytes()),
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
        let OutputState { header, aligner } = &mut *self.output.lock();
        let header = std::mem::take(header);
        if self.format != OutputFormat::Table {
            return io::stdout().write_all(&header).and_then(|()| io::stdout().write_all(rows));
        }
        let text = String::from_utf8_lossy(&header) + String::from_utf8_lossy(rows);
        io::stdout().write_all(aligner.align(&text).as_bytes())
    }
}

/// Appends text as a CSV field. If a spreadsheet would run the text as a formula, an apostrophe goes in front.
fn write_csv_text(writer: &mut csv_core::Writer, text: &str, out: &mut Vec<u8>) {
    let formula_signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let is_formula = text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(formula_signs);
    let guard = if is_formula { "'" } else { "" };
    let mut end = out.len();
    // There is room for the guard, two enclosing quotes, and a text that consists of quotes, each of which is doubled.
    out.resize(end + guard.len() + 2 + 2 * text.len(), 0);
    for part in [guard, text] {
        let (_, _, written) = writer.field(part.as_bytes(), &mut out[end..]);
        end += written;
    }
    let (_, written) = writer.finish(&mut out[end..]);
    out.truncate(end + written);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_quotes_all_text_and_nothing_else() {
        let formatter = RowFormatter { format: OutputFormat::Csv, items: HashMap::new(), output: Mutex::default() };
        let texts = ["", "007", "\"\"", "a,\nb", " =1"].map(|text| Value::Text(text.into()));
        let mut line = Vec::new();
        formatter.write_cells(texts.into_iter().chain([Value::Null, Value::Float(-1.5)]), &mut line);
        let expected = [r#""""#, r#""007""#, r#""""""""#, "\"a,\nb\"", r#""' =1""#, "", "-1.5\n"];
        assert_eq!(String::from_utf8(line).unwrap(), expected.join(","));
    }
}
