//! Writes values as JSON.

use serde::Serialize;
use surmise_event::{Schema, Value};

use crate::{CsvLayout, Record};

#[inline]
fn write_scalar(scalar: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, scalar).expect("memory takes any scalar");
}

#[inline]
pub fn write_text(text: &str, out: &mut Vec<u8>) {
    if text.bytes().fold(false, |needs_escape, byte| needs_escape | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return write_scalar(text, out);
    }
    out.reserve(text.len() + 2);
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// A timestamp is RFC 3339 text, and a duration a number of seconds.
pub fn write_value(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(truth) => write_scalar(truth, out),
        Value::Int(number) => write_scalar(number, out),
        Value::Float(number) => write_scalar(number, out),
        Value::Text(text) => write_text(text, out),
        Value::Duration(length) => write_scalar(&length.seconds(), out),
        Value::Timestamp(time) => {
            out.push(b'"');
            time.write(out);
            out.push(b'"');
        }
        Value::List(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_value(item, out);
            }
            out.push(b']');
        }
        Value::Object(fields) => {
            out.push(b'{');
            for (index, (name, number)) in fields.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_text(name, out);
                out.push(b':');
                write_scalar(number, out);
            }
            out.push(b'}');
        }
    }
}

pub fn as_json(value: &Value) -> serde_json::Value {
    let mut text = Vec::new();
    write_value(value, &mut text);
    serde_json::from_slice(&text).unwrap_or_default()
}

/// Writes a record that decodes as one line of JSON, which decodes to the same event.
pub fn write_json_line(record: &Record<'_>, schema: &Schema, out: &mut Vec<u8>) {
    match *record {
        Record::Csv { cells, layout } => write_csv_as_json(cells, layout, schema, out),
        // In sound JSON a line end can only be spacing.
        Record::Json(bytes) | Record::TooLarge(bytes) => {
            out.extend(bytes.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }))
        }
    }
}

/// Writes the declared cells of a CSV row as a JSON object of texts, which decodes to the same event.
/// That holds only for a row that decodes.
pub fn write_csv_as_json(cells: &csv::ByteRecord, layout: &CsvLayout, schema: &Schema, out: &mut Vec<u8>) {
    out.push(b'{');
    let start = out.len();
    for &(cell, column) in &layout.fields {
        let text = cells.get(cell).and_then(|cell| layout.text(&schema.columns[column], cell));
        let Some(text) = text.filter(|text| !text.is_empty()) else { continue };
        if out.len() > start {
            out.push(b',');
        }
        write_text(&schema.columns[column].field_path().join("."), out);
        out.push(b':');
        write_text(&text, out);
    }
    out.push(b'}');
}
