//! Reads events from JSON and CSV, however they were saved, and writes values as JSON.

mod audit;
mod chunk;
mod convert;
mod dates;
mod decoder;
mod encoding;
mod fields;
mod flatten;
mod head;
mod json;
mod layout;
mod message;
mod mould;
mod numbers;
mod records;
mod restamp;
mod rows;
mod sample;
mod scan;
mod sketch;
mod sniff;
mod text;
mod unpack;
mod write;

pub use audit::Audit;
pub use chunk::{Chunk, Survey};
pub use decoder::{DecodeError, Decoder, Stamp, shortened};
pub use layout::CsvLayout;
pub use message::Sidecar;
pub use records::{Format, MAX_RECORD_BYTES, Record, Records};
pub use restamp::restamp;
pub use sketch::{Clue, Sketch, SketchedField, Step};
pub use text::read_text;
pub use unpack::{as_utf8, is_gzip, is_plain, unpacked};
pub use write::{as_json, write_csv_as_json, write_json_line, write_text, write_value};
