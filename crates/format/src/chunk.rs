//! Whole records that are cut from an input, so that any thread can decode them.

use surmise_event::{Batch, Schema, Timestamp, Value};

use crate::{CsvLayout, DecodeError, Decoder, MAX_RECORD_BYTES, Record, Stamp};

/// About how much of the input a chunk has. It and its events then fit in a core's own cache.
pub(crate) const CHUNK_BYTES: usize = 1 << 15;

/// A mould that has failed this many more lines than it has read is given up for the rest of its chunk.
const MOST_MISFITS: i32 = 8;

/// Every column of an event takes memory, even if its record leaves it out.
pub(crate) fn most_records(schema: &Schema) -> usize {
    const MOST_VALUES: usize = 1 << 14;
    MOST_VALUES.div_ceil(schema.columns.len().max(1))
}

/// Reading into it again reuses its memory.
#[derive(Default)]
pub struct Chunk {
    /// JSON Lines, in `text[..length]`.
    pub(crate) text: Vec<u8>,
    pub(crate) length: usize,
    pub(crate) first_line: u64,
    pub(crate) line_ends: u64,
    /// Or CSV, in `rows[..length]`.
    pub(crate) rows: Vec<CsvRow>,
    pub(crate) layout: Option<CsvLayout>,
}

#[derive(Default)]
pub(crate) struct CsvRow {
    pub(crate) line: u64,
    pub(crate) cells: csv::ByteRecord,
    pub(crate) flaw: Option<DecodeError>,
}

/// What a chunk holds, as far as its times tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Survey {
    pub records: u64,
    /// Of the records that decode. `Timestamp::LATEST` if there is none, or the stream has no time column.
    pub earliest: Timestamp,
}

impl Chunk {
    /// It has no more records than this, except for a last line with no end.
    pub fn lines(&self) -> u64 {
        if self.layout.is_some() { self.length as u64 } else { self.line_ends }
    }

    /// Visits each record with its line, and returns how many there are. `quickly` is first offered a JSON line as
    /// the text from its start on, and returns the line's length if it has dealt with it.
    #[inline(always)]
    fn visit<S>(
        &self,
        state: &mut S,
        mut quickly: impl FnMut(&mut S, u64, &str) -> Option<usize>,
        mut fully: impl FnMut(&mut S, u64, u64, Result<Record<'_>, DecodeError>),
    ) -> u64 {
        if let Some(layout) = &self.layout {
            for (index, CsvRow { line, cells, flaw }) in (0..).zip(&self.rows[..self.length]) {
                fully(state, index, *line, flaw.clone().map_or(Ok(Record::Csv { cells, layout }), Err));
            }
            return self.length as u64;
        }
        let bytes = &self.text[..self.length];
        let text = simdutf8::basic::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_RECORD_BYTES).unwrap_or("");
        let (mut at, mut line, mut index) = (0, self.first_line, 0);
        while at < bytes.len() {
            if let Some(length) = text.get(at..).and_then(|rest| quickly(state, index, rest)) {
                (at, index) = (at + length, index + 1);
            } else {
                let record = &bytes[at..][..line_length(&bytes[at..])];
                if !record.trim_ascii().is_empty() {
                    fully(state, index, line, Ok(Record::json(record.trim_ascii())));
                    index += 1;
                }
                at += record.len();
            }
            line += 1;
        }
        index
    }
}

/// With its end.
#[inline]
fn line_length(bytes: &[u8]) -> usize {
    memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1)
}

impl Decoder {
    /// Replaces the batch's events with the chunk's, and returns how many records it has. `stamp` is given a
    /// record's place among them, and `refuse` a bad one's line. An event before `not_before` is bad.
    pub fn decode_chunk(
        &self,
        chunk: &Chunk,
        not_before: Timestamp,
        stamp: impl Fn(u64) -> Stamp,
        batch: &mut Batch,
        mut refuse: impl FnMut(u64, DecodeError),
    ) -> u64 {
        batch.reset(self.width());
        let (mut mould, mut misfits) = (None, 0);
        let quickly = |batch: &mut Batch, index, text: &str| {
            if index == 0 {
                mould = self.mould(text);
            }
            let mut length = 0;
            let pushed = batch.try_overwrite(|values| {
                let moulded = mould.as_ref().filter(|_| misfits < MOST_MISFITS).and_then(|it| it.read(text, values));
                misfits += if moulded.is_some() { -1 } else { 1 };
                length = moulded.or_else(|| self.scan_afresh(text, values)).ok_or(())?;
                let stamp = stamp(index);
                match self.complete(values, &stamp) {
                    Ok((time, probability)) if time >= not_before => Ok(stamp.header(time, probability)),
                    _ => Err(()),
                }
            });
            pushed.ok().map(|()| length)
        };
        chunk.visit(batch, quickly, |batch, index, line, record| {
            let pushed = batch.try_push(|values| match self.decode_into(&record?, stamp(index), values)? {
                header if header.order.time < not_before => Err(DecodeError::TimeChanged),
                header => Ok(header),
            });
            pushed.unwrap_or_else(|cause| refuse(line, cause));
        })
    }

    #[inline(never)]
    fn scan_afresh(&self, text: &str, values: &mut [Value]) -> Option<usize> {
        values.iter_mut().for_each(|value| value.set(|| Value::Null));
        self.scan_line(text, values)
    }

    /// Reads little more than the times.
    pub fn survey(&mut self, chunk: &Chunk) -> Survey {
        let mut state = (self, Timestamp::LATEST);
        // A step back costs its reader memory, so it is believed only of a record that is sound.
        let quickly = |(decoder, earliest): &mut (&mut Self, Timestamp), _, text: &str| {
            decoder.leading_time(text).filter(|time| time >= earliest).map(|_| line_length(text.as_bytes()))
        };
        let records = chunk.visit(&mut state, quickly, |(decoder, earliest), _, _, record| {
            if let Ok(record) = record
                && let Some(time) = decoder.time_of(&record).filter(|time| time < earliest)
                && decoder.decode(&record, Stamp::NONE).is_ok()
            {
                *earliest = time;
            }
        });
        Survey { records, earliest: state.1 }
    }
}
