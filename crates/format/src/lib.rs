//! Reads events from JSON and CSV, and writes values as JSON.
//!
//! To read an input, open a `RecordReader` on it. That undoes compression and encoding, and detects the format. Then
//! either call `read` and pass each `Record` to `Decoder::decode`, or call `read_chunk` and pass each `Chunk` to
//! `Decoder::decode_chunk`, on any thread. An `Audit` may watch the records for likely mistakes. With no schema,
//! `Profile` reads an input to find out which fields it has.
//!
//! A decoder fills only the columns of its `ColumnChoice`. `decode` fails on a bad value. The other methods keep the
//! rest of the event, for the statements that do not read that value.
//!
//! JSON has three readers, which give the same values. From the fastest to the most general, they are `line_template`,
//! `scan` and `json`. Each of the first two gives up on a line that it cannot read, and the next takes over.
//! The reader of a binary format gives the same values too, through a `Sink`.

#[cfg(test)]
mod agreement;
mod audit;
mod bad_values;
mod chunk;
mod column_choice;
mod convert;
mod csv_layout;
mod csv_reader;
mod csv_sample;
mod csv_sniffer;
mod dates;
mod decoder;
mod encoding;
mod fields;
mod flatten;
mod head;
mod json;
mod kafka_record;
mod lenient;
mod line_template;
mod numbers;
mod profile;
mod record_text;
mod records;
mod replace_time;
mod scan;
mod sink;
mod strings;
mod text;
mod unpack;
mod utc_time;
mod write;

pub use audit::Audit;
pub use bad_values::{BadValues, Decoded};
pub use chunk::{Chunk, ChunkSummary};
pub use column_choice::ColumnChoice;
pub use csv_layout::CsvLayout;
pub use decoder::{DecodeError, Decoder, RecordContext, shortened};
pub use kafka_record::{KeyAndHeaders, PayloadRead};
pub use profile::{FieldProfile, PathStep, Profile, TimeHint};
pub use records::{Format, MAX_RECORD_BYTES, Record, RecordReader};
pub use replace_time::replace_time;
pub use sink::{FieldName, FieldSinks, ItemSinks, Sink};
pub use text::read_text;
pub use unpack::{as_utf8, is_gzip, is_plain, unpacked};
pub use write::{as_json, write_csv_as_json, write_json_line, write_text, write_value};
