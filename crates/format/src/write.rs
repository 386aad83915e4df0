//! Writes values, and records that were read, as JSON. Each `write_` function appends to `out`.

use serde::Serialize;
use surmise_event::{Schema, Value, inet};

use crate::{CsvLayout, Record, strings};

#[inline]
fn write_scalar(scalar: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, scalar).expect("memory takes any scalar");
}

/// Appends a JSON string.
#[inline]
pub fn write_text(text: &str, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    out.reserve(bytes.len() + 2);
    out.push(b'"');
    let mut written = 0;
    while let Some(special) = strings::next_special(bytes, written) {
        out.extend_from_slice(&bytes[written..special]);
        write_escape(bytes[special], out);
        written = special + 1;
    }
    out.extend_from_slice(&bytes[written..]);
    out.push(b'"');
}

/// Appends the escape that `serde_json` has for a quote, a backslash or a control character.
fn write_escape(byte: u8, out: &mut Vec<u8>) {
    if byte >= b' ' {
        return out.extend_from_slice(&[b'\\', byte]);
    }
    let start = out.len();
    write_scalar(&char::from(byte), out);
    // Only the quotes around the escape are dropped.
    out.pop();
    out.remove(start);
}

/// Appends a value as JSON. A timestamp is RFC 3339 text, and a duration is a number of seconds.
pub fn write_value(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(truth) => write_scalar(truth, out),
        Value::Int(number) => write_scalar(number, out),
        Value::Float(number) => write_scalar(number, out),
        Value::Text(text) => write_text(text, out),
        Value::Inet(value) => write_text(&inet::display(*value).to_string(), out),
        Value::Compiled(compiled) => write_text(compiled.source(), out),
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

/// The JSON that `write_value` writes, as a tree.
pub fn as_json(value: &Value) -> serde_json::Value {
    let mut text = Vec::new();
    write_value(value, &mut text);
    serde_json::from_slice(&text).unwrap_or_default()
}

/// Appends a valid record as one line of JSON, with no line end. That line decodes to the same event.
pub fn write_json_line(record: &Record<'_>, schema: &Schema, out: &mut Vec<u8>) {
    match *record {
        Record::Csv { fields: csv_fields, layout } => write_csv_as_json(csv_fields, layout, schema, out),
        // In valid JSON, a line end can only be spacing between tokens.
        Record::Json(bytes) | Record::TooLarge(bytes) => {
            out.extend(bytes.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }))
        }
    }
}

/// Appends the fields that the schema reads from a CSV record, as a JSON object of strings. If the record is valid,
/// that object decodes to the same event.
pub fn write_csv_as_json(csv_fields: &csv::ByteRecord, layout: &CsvLayout, schema: &Schema, out: &mut Vec<u8>) {
    out.push(b'{');
    let start = out.len();
    crate::record_text::write_csv_fields(csv_fields, schema, out);
    for &(field, column) in &layout.used_fields {
        let text = csv_fields.get(field).and_then(|field| layout.text(&schema.columns[column], field));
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
