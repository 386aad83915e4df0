//! The value of a `FROM RECORD TEXT` column.
//!
//! Invariant: a record has the same text in a file as after a publish, which puts JSON on one line and turns CSV into
//! JSON.

use surmise_event::{ColumnSource, Schema, Text};

use crate::{Record, strings, write_text};

/// The first key of a CSV record that was turned into JSON, if its stream needs its text.
const CSV_ROW_KEY: &str = "\"_csv_row\":";

/// The text of a valid JSON record. Tabs and line ends can only be spacing there, and each becomes a space.
pub(crate) fn of_json(record: &str) -> Text {
    let record = record.trim_ascii();
    let mut row = Text::default();
    if record[1..].starts_with(CSV_ROW_KEY) && strings::read(record, 1 + CSV_ROW_KEY.len(), &mut row).is_some() {
        return row;
    }
    match memchr::memchr3(b'\t', b'\r', b'\n', record.as_bytes()) {
        None => record.into(),
        Some(_) => record.replace(['\t', '\r', '\n'], " ").into(),
    }
}

pub(crate) fn of_csv(record: &Record<'_>) -> Text {
    Text::from_utf8_lossy(&record.bytes())
}

/// Appends the JSON field that keeps a CSV record's text, if the schema has a column for it.
pub(crate) fn write_csv_row(record: &Record<'_>, schema: &Schema, out: &mut Vec<u8>) {
    if schema.columns.iter().any(|column| column.source == ColumnSource::RecordText) {
        out.extend_from_slice(CSV_ROW_KEY.as_bytes());
        write_text(&of_csv(record), out);
    }
}
