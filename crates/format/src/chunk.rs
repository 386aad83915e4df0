//! A chunk is a run of whole records that has been split from an input, so that any thread can decode it.

use surmise_event::{Batch, Schema, Timestamp, Value};

use crate::bad_values::ValueErrors;
use crate::{CsvLayout, DecodeError, Decoder, MAX_RECORD_BYTES, Record, RecordContext, record_text};

/// The approximate size of a chunk. A chunk and its events then fit in a core's own cache.
pub(crate) const CHUNK_BYTES: usize = 1 << 15;

/// The size of a chunk whose lines are about this long. Long lines get a larger chunk, so that enough events share the
/// cost of handling it.
pub(crate) fn chunk_bytes(line_bytes: usize) -> usize {
    const WANTED_LINES: usize = 128;
    (WANTED_LINES * line_bytes).clamp(CHUNK_BYTES, 4 * CHUNK_BYTES)
}

/// Once a line template has missed this many more lines than it has read, it is not tried for the rest of the chunk.
const MAX_TEMPLATE_MISSES: i32 = 8;

/// The most records in one chunk. Wide streams get fewer, since every column of an event takes memory even if its
/// record leaves it out.
pub(crate) fn max_chunk_records(schema: &Schema) -> usize {
    const MAX_CHUNK_VALUES: usize = 1 << 14;
    MAX_CHUNK_VALUES.div_ceil(schema.columns.len().max(1))
}

/// A reusable buffer of undecoded records. `RecordReader::read_chunk` fills it, and `Decoder::decode_chunk` or
/// `Decoder::summarize` reads it.
#[derive(Default)]
pub struct Chunk {
    /// For JSON: the lines, in `text[..length]`.
    pub(crate) text: Vec<u8>,
    /// The number of bytes of JSON, or the number of CSV records.
    pub(crate) length: usize,
    /// For JSON: the number of the first line in the input, counted from 1.
    pub(crate) first_line: u64,
    /// For JSON: the number of line ends.
    pub(crate) line_ends: u64,
    /// For CSV: the records, in `csv_records[..length]`.
    pub(crate) csv_records: Vec<CsvRecord>,
    /// `None` if the chunk holds JSON.
    pub(crate) layout: Option<CsvLayout>,
}

/// One CSV record of a chunk, and the line on which it starts.
#[derive(Default)]
pub(crate) struct CsvRecord {
    pub(crate) line: u64,
    pub(crate) csv_fields: csv::ByteRecord,
    /// Set if splitting the input already showed the record to be bad.
    pub(crate) error: Option<DecodeError>,
}

/// The number of records in a chunk, and their earliest time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkSummary {
    pub records: u64,
    /// The earliest time of a valid record. `Timestamp::LATEST` if there is none, or the stream has no time column.
    pub earliest: Timestamp,
}

impl Chunk {
    /// An upper bound on the number of records, not counting a last line that has no line end.
    pub fn lines(&self) -> u64 {
        if self.layout.is_some() { self.length as u64 } else { self.line_ends }
    }

    /// Passes each record to one of two callbacks, which share `state`, and returns the number of records.
    ///
    /// - `fast_path` is tried first for JSON. It gets the record's index and the text from the line's start to the
    ///   chunk's end, and returns the line's length if it has handled the line.
    /// - `general_path` gets each remaining record's index, its line number, and the record.
    #[inline(always)]
    fn visit<S>(
        &self,
        state: &mut S,
        mut fast_path: impl FnMut(&mut S, u64, &str) -> Option<usize>,
        mut general_path: impl FnMut(&mut S, u64, u64, Result<Record<'_>, DecodeError>),
    ) -> u64 {
        if let Some(layout) = &self.layout {
            for (index, CsvRecord { line, csv_fields, error }) in (0..).zip(&self.csv_records[..self.length]) {
                general_path(
                    state,
                    index,
                    *line,
                    error.clone().map_or(Ok(Record::Csv { fields: csv_fields, layout }), Err),
                );
            }
            return self.length as u64;
        }
        let bytes = &self.text[..self.length];
        // The text is left empty, so that the fast path fails, if the chunk is not UTF-8 or may hold an oversized
        // record.
        let text = simdutf8::basic::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_RECORD_BYTES).unwrap_or("");
        let mut at = 0;
        let mut line = self.first_line;
        let mut index = 0;
        while at < bytes.len() {
            if let Some(length) = text.get(at..).and_then(|rest| fast_path(state, index, rest)) {
                at += length;
                index += 1;
            } else {
                let record = &bytes[at..][..line_length(&bytes[at..])];
                if !record.trim_ascii().is_empty() {
                    general_path(state, index, line, Ok(Record::json(record.trim_ascii())));
                    index += 1;
                }
                at += record.len();
            }
            line += 1;
        }
        index
    }
}

/// The length of the first line, with its line end.
#[inline]
fn line_length(bytes: &[u8]) -> usize {
    memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1)
}

impl Decoder {
    /// Replaces the batch's events with the chunk's, and returns the number of records, bad ones included. `stamp` is
    /// given a record's index in the chunk, and `on_error` a bad record's line number. An event whose time is before
    /// `not_before` is bad. A record with bad values also gives a restricted event.
    pub fn decode_chunk(
        &self,
        chunk: &Chunk,
        not_before: Timestamp,
        stamp: impl Fn(u64) -> RecordContext,
        batch: &mut Batch,
        mut on_error: impl FnMut(u64, DecodeError),
    ) -> u64 {
        batch.reset(self.width());
        let mut template = None;
        let mut net_misses = 0;
        let mut errors = ValueErrors::new();
        let fast_path = |batch: &mut Batch, index, text: &str| {
            if index == 0 {
                template = self.line_template(text);
            }
            let mut length = 0;
            let pushed = batch.try_overwrite(|values| {
                let templated = template
                    .as_ref()
                    .filter(|_| net_misses < MAX_TEMPLATE_MISSES)
                    .and_then(|template| template.read(text, values));
                net_misses += if templated.is_some() { -1 } else { 1 };
                length = templated.or_else(|| self.reset_and_scan(text, values)).ok_or(())?;
                self.fill_text_columns(values, || record_text::of_json(&text[..length]));
                let stamp = stamp(index);
                match self.complete(values, &stamp, &mut errors) {
                    Ok((time, probability)) if time >= not_before && errors.is_empty() => {
                        Ok(stamp.header(time, probability))
                    }
                    _ => {
                        errors.clear();
                        Err(())
                    }
                }
            });
            pushed.ok().map(|()| length)
        };
        chunk.visit(batch, fast_path, |batch, index, line, record| {
            if let Err(cause) = record.and_then(|record| self.push_record(&record, stamp(index), not_before, batch)) {
                on_error(line, cause);
            }
        })
    }

    /// Adds the record's event to the batch, if it has one, and fails if there is anything to report.
    /// An event before `not_before` is left out, with the cause [`DecodeError::TimeChanged`].
    pub fn push_record(
        &self,
        record: &Record<'_>,
        stamp: RecordContext,
        not_before: Timestamp,
        batch: &mut Batch,
    ) -> Result<(), DecodeError> {
        let mut restricted = None;
        let pushed = batch.try_push(|values| match self.decode_partly(record, stamp, values)? {
            decoded if decoded.header.order.time < not_before => Err(Some(DecodeError::TimeChanged)),
            decoded if decoded.bad_values.is_none() => Ok(decoded.header),
            decoded => {
                let (event, cause) = decoded.into_event(values);
                restricted = Some(event);
                Err(cause)
            }
        });
        if let Some(event) = restricted {
            batch.push(*event.header(), event.values());
        }
        pushed.err().flatten().map_or(Ok(()), Err)
    }

    /// As `scan_line`, for values that may be stale.
    #[inline(never)]
    fn reset_and_scan(&self, text: &str, values: &mut [Value]) -> Option<usize> {
        for value in values.iter_mut() {
            value.set(|| Value::Null);
        }
        self.scan_line(text, values)
    }

    /// Counts the chunk's records and finds their earliest time, reading little more than the time fields.
    pub fn summarize(&mut self, chunk: &Chunk) -> ChunkSummary {
        let mut state = (self, Timestamp::LATEST);
        // An earlier time makes the caller buffer more events, so it counts only once its whole record has decoded.
        let fast_path = |(decoder, earliest): &mut (&mut Self, Timestamp), _, text: &str| {
            decoder.scan_time(text).filter(|time| time >= earliest).map(|_| line_length(text.as_bytes()))
        };
        let records = chunk.visit(&mut state, fast_path, |(decoder, earliest), _, _, record| {
            if let Ok(record) = record
                && let Some(time) = decoder.time_of(&record).filter(|time| time < earliest)
                && decoder.decode_event(&record, RecordContext::NONE).is_ok()
            {
                *earliest = time;
            }
        });
        ChunkSummary { records, earliest: state.1 }
    }
}
