//! The value of a `FROM RECORD TEXT` column.
//!
//! Invariant: a record's text is the JSON that a publish stores for it. So it is the same in a file, and nothing in a
//! record can choose another.

use surmise_event::{ColumnSource, Schema, Text};

use crate::{CsvLayout, write_csv_as_json, write_text};

/// The text of a valid JSON record. Tabs and line ends can only be spacing there, and each becomes a space.
pub(crate) fn of_json(record: &str) -> Text {
    let record = record.trim_ascii();
    match memchr::memchr3(b'\t', b'\r', b'\n', record.as_bytes()) {
        None => record.into(),
        Some(_) => record.replace(['\t', '\r', '\n'], " ").into(),
    }
}

pub(crate) fn of_csv(csv_fields: &csv::ByteRecord, layout: &CsvLayout, schema: &Schema) -> Text {
    let mut json = Vec::new();
    write_csv_as_json(csv_fields, layout, schema, &mut json);
    Text::from_utf8_lossy(&json)
}

/// Appends a JSON field that lists all of a CSV record's fields, if the schema has a column for the record's text.
/// Its key has no letters, so that no keyword matches it.
pub(crate) fn write_csv_fields(csv_fields: &csv::ByteRecord, schema: &Schema, out: &mut Vec<u8>) {
    if schema.columns.iter().any(|column| column.source == ColumnSource::RecordText) {
        out.extend_from_slice(b"\"_\":[");
        for (index, field) in csv_fields.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_text(&String::from_utf8_lossy(field), out);
        }
        out.push(b']');
    }
}
