//! Reads events from JSON and CSV, and writes values as JSON.

mod chunk;
mod convert;
mod decoder;
mod fields;
mod json;
mod layout;
mod mould;
mod records;
mod restamp;
mod rows;
mod scan;
mod text;
mod write;

pub use chunk::{Chunk, Survey};
pub use decoder::{DecodeError, Decoder, Stamp};
pub use layout::CsvLayout;
pub use records::{Format, MAX_RECORD_BYTES, Record, Records, as_utf8};
pub use restamp::restamp;
pub use text::read_text;
pub use write::{as_json, write_csv_as_json, write_text, write_value};
