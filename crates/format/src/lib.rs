//! Reads events from JSON and CSV, and writes values as JSON.

mod convert;
mod decoder;
mod json;
mod records;
mod write;

pub use decoder::{CsvLayout, DecodeError, Decoder, Stamp};
pub use records::{Format, MAX_RECORD_BYTES, Record, Records, as_utf8};
pub use write::{write_csv_as_json, write_text, write_value};
