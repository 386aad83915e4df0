//! Splits CSV into records with the `csv` crate, and adds what that lacks: limits on a record's size, detection of an
//! unclosed quote, and the line on which each record starts.

use std::io::{self, BufRead, Read};

use crate::chunk::{CHUNK_BYTES, Chunk};
use crate::csv_sample::parser_builder;
use crate::head::Head;
use crate::records::Input;
use crate::unpack::invalid_data;
use crate::{CsvLayout, DecodeError, MAX_RECORD_BYTES, Record};

/// Reading fails once one record has taken this many bytes, so that an unclosed quote cannot swallow the input.
const MAX_READ_PER_RECORD: u64 = 16 * MAX_RECORD_BYTES as u64;
/// How many more delimiters a record may have once it is too large. The parser keeps eight bytes for each field.
const MAX_EXCESS_DELIMITERS: usize = MAX_RECORD_BYTES;

/// Gives the parser the input and one more line end, so that only a record with an unclosed quote reaches the end.
struct ParserInput<'a> {
    input: io::Chain<Input<'a>, &'static [u8]>,
    /// The offset of the bytes that the parser was last given. They stay in the input's buffer until the next read.
    offset: u64,
    /// How many bytes the parser was last given.
    buffer_length: usize,
    /// Whether the parser has reached the end of the input.
    has_ended: bool,
    delimiter: u8,
    /// The offset past which the current record is surely too large, and its delimiters are counted.
    excess_start: u64,
    excess_delimiters: usize,
}

impl Read for ParserInput<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.offset += self.buffer_length as u64;
        self.input.consume(std::mem::take(&mut self.buffer_length));
        if self.excess_delimiters > MAX_EXCESS_DELIMITERS {
            return Ok(0);
        }
        self.buffer_length = self.input.fill_buf()?.read(out)?;
        if self.offset > self.excess_start {
            self.excess_delimiters += memchr::memchr_iter(self.delimiter, &out[..self.buffer_length]).count();
        }
        self.has_ended = self.buffer_length == 0;
        Ok(self.buffer_length)
    }
}

impl ParserInput<'_> {
    /// Whether a line feed comes just before `offset`, which must be within the bytes that the parser was last given.
    fn line_ends_at(&mut self, offset: u64) -> io::Result<bool> {
        let Some(last) = (offset - self.offset).checked_sub(1) else { return Ok(false) };
        Ok(self.input.fill_buf()?[last as usize] == b'\n')
    }
}

/// Reads the data records of a CSV input whose layout is known.
pub(crate) struct CsvReader<'a> {
    reader: csv::Reader<io::Take<ParserInput<'a>>>,
    layout: CsvLayout,
    /// The record that was last read.
    csv_fields: csv::ByteRecord,
    /// The number of lines above the first record of data.
    lines_before: u64,
}

impl<'a> CsvReader<'a> {
    /// Starts reading at the byte offset `start` of the head.
    pub(crate) fn open(head: Head<'a>, start: usize, layout: CsvLayout) -> Self {
        let lines_before = memchr::memchr_iter(b'\n', &head.bytes[..start]).count() as u64;
        let input = ParserInput {
            input: head.into_input(start).chain(&b"\n"[..]),
            offset: 0,
            buffer_length: 0,
            has_ended: false,
            delimiter: layout.delimiter,
            excess_start: 0,
            excess_delimiters: 0,
        };
        let reader = parser_builder(layout.delimiter).from_reader(input.take(MAX_READ_PER_RECORD));
        Self { layout, reader, csv_fields: csv::ByteRecord::new(), lines_before }
    }

    /// Adds records to an empty chunk until it has `max_records`, or about `CHUNK_BYTES` have been read.
    pub(crate) fn read_chunk(&mut self, chunk: &mut Chunk, max_records: usize) -> io::Result<()> {
        chunk.layout = Some(CsvLayout { quote_left_open: false, ..self.layout.clone() });
        let end = self.reader.position().byte() + CHUNK_BYTES as u64;
        while self.reader.position().byte() < end
            && chunk.length < max_records
            && let Some((line, record)) = self.read()?
        {
            let error = match record {
                Record::Csv { layout, .. } => layout.quote_left_open.then_some(DecodeError::OpenQuote),
                _ => Some(DecodeError::TooLarge),
            };
            chunk.csv_records.resize_with(chunk.csv_records.len().max(chunk.length + 1), Default::default);
            let slot = &mut chunk.csv_records[chunk.length];
            slot.line = line;
            slot.error = error;
            std::mem::swap(&mut slot.csv_fields, &mut self.csv_fields);
            // A large buffer is dropped, or else every slot of the chunk would in time hold one.
            if self.csv_fields.as_slice().len() > CHUNK_BYTES {
                self.csv_fields = csv::ByteRecord::new();
            }
            chunk.length += 1;
        }
        Ok(())
    }

    /// The next record that is not blank, with the number of its first line. `None` at the end of the input.
    pub(crate) fn read(&mut self) -> io::Result<Option<(u64, Record<'_>)>> {
        loop {
            self.reader.get_mut().set_limit(MAX_READ_PER_RECORD);
            let input = self.reader.get_mut().get_mut();
            input.excess_start = input.offset + (input.buffer_length + MAX_RECORD_BYTES) as u64;
            input.excess_delimiters = 0;
            if !self.reader.read_byte_record(&mut self.csv_fields)? {
                return Ok(None);
            }
            let end = self.reader.position().clone();
            let text = self.csv_fields.as_slice();
            let unread = self.reader.get_ref().limit();
            let input = self.reader.get_mut().get_mut();
            let was_cut_off = unread == 0 || input.excess_delimiters > MAX_EXCESS_DELIMITERS;
            // The parser knows only the line where the record ended, so its line feeds are counted back from there. The
            // line feed of a CRLF is not among them, since the parser leaves it for the next record.
            let own_line_end = !was_cut_off && input.line_ends_at(end.byte())?;
            let line_ends = memchr::memchr_iter(b'\n', text).count() as u64 + u64::from(own_line_end);
            let line = self.lines_before + end.line() - line_ends;
            if was_cut_off {
                return Err(invalid_data(format!(
                    "the row at line {line} has no end in {} bytes; is a quote left open?",
                    MAX_READ_PER_RECORD - unread
                )));
            }
            self.layout.quote_left_open = input.has_ended;
            if !input.has_ended && text.trim_ascii().is_empty() {
                continue;
            }
            if !input.has_ended && is_too_large(&self.csv_fields) {
                let text = self.csv_fields.as_slice();
                return Ok(Some((line, Record::TooLarge(&text[..text.len().min(MAX_RECORD_BYTES)]))));
            }
            return Ok(Some((line, Record::Csv { fields: &self.csv_fields, layout: &self.layout })));
        }
    }
}

/// Whether the record is over the limit. Its delimiters count, but its quotes do not.
fn is_too_large(csv_fields: &csv::ByteRecord) -> bool {
    csv_fields.as_slice().len() + csv_fields.len().saturating_sub(1) > MAX_RECORD_BYTES
}
