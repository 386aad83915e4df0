//! Splits a byte stream into JSON or CSV records, and says on which line each starts. Memory is bounded by the record
//! limit.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::UTF_8;
use surmise_event::Schema;

use crate::CsvLayout;
use crate::chunk::{CHUNK_BYTES, Chunk, chunk_bytes, max_chunk_records};
use crate::csv_reader::CsvReader;
use crate::csv_sniffer::{SniffedCsv, Sniffer};
use crate::head::{Head, MAX_HEADER_SEARCH_RECORDS};
use crate::unpack::invalid_data;

/// The size limit of a record. It leaves room for headers under Kafka's default limit of a million bytes.
pub const MAX_RECORD_BYTES: usize = 900_000;

/// The format of an input, where a file's extension or a request's content type gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// JSON Lines, an array of objects, or objects that are spread over lines.
    JsonLines,
    Csv,
}

/// One record, split from its input but not yet decoded.
#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Json(&'a [u8]),
    Csv {
        fields: &'a csv::ByteRecord,
        layout: &'a CsvLayout,
    },
    /// The start of a record that is over the limit.
    TooLarge(&'a [u8]),
}

impl<'a> Record<'a> {
    /// A JSON record, or `TooLarge` if the bytes are over the limit.
    pub fn json(bytes: &'a [u8]) -> Self {
        if bytes.len() > MAX_RECORD_BYTES { Self::TooLarge(&bytes[..MAX_RECORD_BYTES]) } else { Self::Json(bytes) }
    }

    /// The record as it was sent, except that a CSV record may be quoted differently and has been transcoded to UTF-8.
    pub fn bytes(&self) -> Vec<u8> {
        match *self {
            Self::Json(bytes) | Self::TooLarge(bytes) => bytes.to_vec(),
            Self::Csv { fields: csv_fields, layout } => {
                let mut line = Vec::new();
                let written = csv::WriterBuilder::new()
                    .delimiter(layout.delimiter)
                    .from_writer(&mut line)
                    .write_byte_record(csv_fields);
                written.expect("memory takes any row");
                line.pop();
                line
            }
        }
    }
}

pub(crate) type Input<'a> = BufReader<Box<dyn Read + Send + 'a>>;

/// Reads the records of one input. After `open`, call either `read` or `read_chunk` until the input ends. The two must
/// not be mixed.
pub struct RecordReader<'a> {
    reader: Reader<'a>,
    chunk_record_limit: usize,
    warnings: Vec<String>,
}

enum Reader<'a> {
    Json(JsonLinesReader<'a>),
    Csv(Box<CsvReader<'a>>),
}

impl<'a> RecordReader<'a> {
    /// With no format given, input that starts with `{` or `[{` is JSON, and anything else is CSV.
    /// CSV that cannot serve the schema is an `InvalidData` error.
    pub fn open(input: impl Read + Send + 'a, format: Option<Format>, schema: &Schema) -> io::Result<Self> {
        Self::of(Head::of(input, false)?, format, schema)
    }

    /// As `open`, for an input that arrives over time. It waits for no more of the input than it needs to begin.
    pub fn open_live(input: impl Read + Send + 'a, schema: &Schema) -> io::Result<Self> {
        Self::of(Head::of(input, true)?, None, schema)
    }

    pub(crate) fn of(head: Head<'a>, format: Option<Format>, schema: &Schema) -> io::Result<Self> {
        let chunk_record_limit = max_chunk_records(schema);
        if head.is_json(format) {
            let lines = JsonLinesReader {
                input: head.into_json_lines(),
                line: 0,
                borrowed: 0,
                spilled: Vec::new(),
                chunk_bytes: CHUNK_BYTES,
            };
            return Ok(Self { reader: Reader::Json(lines), chunk_record_limit, warnings: Vec::new() });
        }
        let declared = schema.dialect().encoding;
        let (mut head, encoding) = head.transcode(declared)?;
        let SniffedCsv { layout, start, mut warnings } = loop {
            match Sniffer::for_schema(&head, schema) {
                // What has arrived so far may be only a title above the header, so read on and try again.
                Err(_)
                    if memchr::memchr_iter(b'\n', &head.bytes).count() < MAX_HEADER_SEARCH_RECORDS
                        && head.grow()? => {}
                outcome => break outcome.map_err(invalid_data)?,
            }
        };
        if let Some(detected) = encoding.filter(|&encoding| encoding != UTF_8 && declared.is_none()) {
            warnings.push(format!(
                "it is not UTF-8, so it is read as {}; the stream's option `encoding` names another",
                detected.name()
            ));
        }
        Ok(Self { reader: Reader::Csv(Box::new(CsvReader::open(head, start, layout))), chunk_record_limit, warnings })
    }

    /// Warnings about a CSV input as a whole.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The next record that is not blank, with the number of its first line, counted from 1. `None` at the end.
    #[inline]
    pub fn read(&mut self) -> io::Result<Option<(u64, Record<'_>)>> {
        match &mut self.reader {
            Reader::Json(lines) => lines.read(),
            Reader::Csv(reader) => reader.read(),
        }
    }

    /// Replaces the chunk's records with the next ones. Returns `false` at the end of the input. The same input is
    /// always split into the same chunks.
    pub fn read_chunk(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        chunk.length = 0;
        chunk.layout = None;
        match &mut self.reader {
            Reader::Json(lines) => lines.read_chunk(chunk, self.chunk_record_limit)?,
            Reader::Csv(reader) => reader.read_chunk(chunk, self.chunk_record_limit)?,
        }
        Ok(chunk.length > 0)
    }
}

/// Splits JSON Lines at their line ends.
struct JsonLinesReader<'a> {
    input: Input<'a>,
    /// The number of the last line that was read.
    line: u64,
    /// How many bytes of the input's buffer the last record borrowed. The next `read` consumes them.
    borrowed: usize,
    /// For `read`, a line that crossed the end of the input's buffer. For `read_chunk`, the bytes that were read past
    /// the end of the last chunk.
    spilled: Vec<u8>,
    /// The size of the next chunk, which follows from the lines of the last.
    chunk_bytes: usize,
}

/// A record at the limit, and a line end of two bytes.
const MAX_LINE_BYTES: usize = MAX_RECORD_BYTES + 2;

impl JsonLinesReader<'_> {
    /// Reads about `chunk_bytes`, and ends the chunk after the last whole line, or after `max_lines` lines.
    fn read_chunk(&mut self, chunk: &mut Chunk, max_lines: usize) -> io::Result<()> {
        let text = &mut chunk.text;
        let mut length = self.spilled.len();
        text.resize(self.chunk_bytes.max(length), 0);
        text[..length].copy_from_slice(&self.spilled);
        self.spilled.clear();
        while length < text.len() {
            match self.input.read(&mut text[length..]) {
                Ok(0) => break,
                Ok(read) => length += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        let mut end = length;
        if length == text.len() {
            match memchr::memrchr(b'\n', text) {
                Some(last) => end = last + 1,
                None => {
                    length = self.finish_long_line(text)?;
                    end = length;
                }
            }
        }
        let line_ends = || memchr::memchr_iter(b'\n', &text[..length]);
        let lines = line_ends().count();
        if lines > max_lines {
            end = line_ends().nth(max_lines - 1).map_or(end, |last| last + 1);
        }
        self.spilled.extend_from_slice(&text[end..length]);
        chunk.length = end;
        chunk.first_line = self.line + 1;
        chunk.line_ends = lines.min(max_lines) as u64;
        self.line += chunk.line_ends;
        self.chunk_bytes = chunk_bytes(length / lines.max(1));
        Ok(())
    }

    /// Reads the rest of a line that is longer than a chunk, and returns its length. A line over the limit is skipped,
    /// and replaced by filler that is over the limit too, so that decoding reports it.
    fn finish_long_line(&mut self, line: &mut Vec<u8>) -> io::Result<usize> {
        self.input.by_ref().take((MAX_LINE_BYTES - line.len()) as u64).read_until(b'\n', line)?;
        if line.len() == MAX_LINE_BYTES && line.last() != Some(&b'\n') {
            self.input.skip_until(b'\n')?;
            line.fill(b'.');
            line.push(b'\n');
        }
        Ok(line.len())
    }

    #[inline]
    fn read(&mut self) -> io::Result<Option<(u64, Record<'_>)>> {
        loop {
            self.input.consume(std::mem::take(&mut self.borrowed));
            self.line += 1;
            if let Some(end) = memchr::memchr(b'\n', self.input.fill_buf()?) {
                self.borrowed = end + 1;
                if !self.input.buffer()[..end].trim_ascii().is_empty() {
                    return Ok(Some((self.line, Record::Json(self.input.buffer()[..end].trim_ascii()))));
                }
                continue;
            }
            self.spilled.clear();
            let limit = MAX_LINE_BYTES as u64;
            let taken = self.input.by_ref().take(limit).read_until(b'\n', &mut self.spilled)?;
            if taken == 0 {
                return Ok(None);
            }
            if taken as u64 == limit && self.spilled.last() != Some(&b'\n') {
                self.input.skip_until(b'\n')?;
                return Ok(Some((self.line, Record::TooLarge(&self.spilled[..MAX_RECORD_BYTES]))));
            }
            if !self.spilled.trim_ascii().is_empty() {
                return Ok(Some((self.line, Record::json(self.spilled.trim_ascii()))));
            }
        }
    }
}
