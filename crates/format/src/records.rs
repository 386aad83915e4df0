//! Cuts a byte stream into records and says on which line each starts. Memory is bounded by the record limit.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::UTF_8;
use surmise_event::Schema;

use crate::CsvLayout;
use crate::chunk::{CHUNK_BYTES, Chunk, most_records};
use crate::head::{FIRST_ROWS, Head};
use crate::rows::Rows;
use crate::sniff::{Sniffer, Table};
use crate::unpack::invalid;

/// Leaves room for headers under Kafka's default limit of a million bytes.
pub const MAX_RECORD_BYTES: usize = 900_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// JSON Lines, an array of objects, or objects that are spread over lines.
    JsonLines,
    Csv,
}

#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Json(&'a [u8]),
    Csv {
        cells: &'a csv::ByteRecord,
        layout: &'a CsvLayout,
    },
    /// The start of a record that is over the limit.
    TooLarge(&'a [u8]),
}

impl<'a> Record<'a> {
    pub fn json(bytes: &'a [u8]) -> Self {
        if bytes.len() > MAX_RECORD_BYTES { Self::TooLarge(&bytes[..MAX_RECORD_BYTES]) } else { Self::Json(bytes) }
    }

    /// The record as it was sent. A CSV row may be quoted differently.
    pub fn bytes(&self) -> Vec<u8> {
        match *self {
            Self::Json(bytes) | Self::TooLarge(bytes) => bytes.to_vec(),
            Self::Csv { cells, layout } => {
                let mut line = Vec::new();
                let written = csv::WriterBuilder::new()
                    .delimiter(layout.delimiter)
                    .from_writer(&mut line)
                    .write_byte_record(cells);
                written.expect("memory takes any row");
                line.pop();
                line
            }
        }
    }
}

pub(crate) type Input<'a> = BufReader<Box<dyn Read + Send + 'a>>;

pub struct Records<'a> {
    reader: Reader<'a>,
    most_in_a_chunk: usize,
    remarks: Vec<String>,
}

enum Reader<'a> {
    Json(Lines<'a>),
    Csv(Box<Rows<'a>>),
}

impl<'a> Records<'a> {
    /// With no format given, input that starts with `{` or `[{` is JSON, and anything else is CSV.
    /// CSV that cannot serve the schema is an `InvalidData` error.
    pub fn open(input: impl Read + Send + 'a, format: Option<Format>, schema: &Schema) -> io::Result<Self> {
        Self::of(Head::of(input, false)?, format, schema)
    }

    /// As `open`, but it waits for no more of the input than it needs to begin.
    pub fn open_live(input: impl Read + Send + 'a, schema: &Schema) -> io::Result<Self> {
        Self::of(Head::of(input, true)?, None, schema)
    }

    pub(crate) fn of(head: Head<'a>, format: Option<Format>, schema: &Schema) -> io::Result<Self> {
        let most_in_a_chunk = most_records(schema);
        if head.is_json(format) {
            let lines = Lines { input: head.into_lines(), line: 0, lent: 0, spilled: Vec::new() };
            return Ok(Self { reader: Reader::Json(lines), most_in_a_chunk, remarks: Vec::new() });
        }
        let declared = schema.dialect().encoding;
        let (mut head, encoding) = head.transcode(declared)?;
        let Table { layout, start, mut remarks } = loop {
            match Sniffer::for_schema(&head, schema) {
                // What has come so far may be only a title.
                Err(_) if memchr::memchr_iter(b'\n', &head.bytes).count() < FIRST_ROWS && head.grow()? => {}
                outcome => break outcome.map_err(invalid)?,
            }
        };
        if let Some(detected) = encoding.filter(|&encoding| encoding != UTF_8 && declared.is_none()) {
            remarks.push(format!(
                "it is not UTF-8, so it is read as {}; the stream's option `encoding` names another",
                detected.name()
            ));
        }
        Ok(Self { reader: Reader::Csv(Box::new(Rows::open(head, start, layout))), most_in_a_chunk, remarks })
    }

    /// Warnings about a CSV input as a whole.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    /// The next record that is not blank, and its line, counted from 1.
    #[inline]
    pub fn read(&mut self) -> io::Result<Option<(u64, Record<'_>)>> {
        match &mut self.reader {
            Reader::Json(lines) => lines.read(),
            Reader::Csv(rows) => rows.read(),
        }
    }

    /// Returns whether the input had any more. The same input is always cut at the same places.
    /// An input is read either by this or by `read`.
    pub fn read_chunk(&mut self, chunk: &mut Chunk) -> io::Result<bool> {
        (chunk.length, chunk.layout) = (0, None);
        match &mut self.reader {
            Reader::Json(lines) => lines.read_chunk(chunk, self.most_in_a_chunk)?,
            Reader::Csv(rows) => rows.read_chunk(chunk, self.most_in_a_chunk)?,
        }
        Ok(chunk.length > 0)
    }
}

struct Lines<'a> {
    input: Input<'a>,
    line: u64,
    /// How much of the input's buffer the last record borrowed.
    lent: usize,
    /// A line that crossed the end of that buffer, or what was read after the last chunk.
    spilled: Vec<u8>,
}

/// A record at the limit, and a line end of two bytes.
const LONGEST_LINE: usize = MAX_RECORD_BYTES + 2;

impl Lines<'_> {
    fn read_chunk(&mut self, chunk: &mut Chunk, most_lines: usize) -> io::Result<()> {
        let (text, mut length) = (&mut chunk.text, self.spilled.len());
        text.resize(CHUNK_BYTES, 0);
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
        if lines > most_lines {
            end = line_ends().nth(most_lines - 1).map_or(end, |last| last + 1);
        }
        self.spilled.extend_from_slice(&text[end..length]);
        (chunk.length, chunk.first_line) = (end, self.line + 1);
        chunk.line_ends = lines.min(most_lines) as u64;
        self.line += chunk.line_ends;
        Ok(())
    }

    /// Returns its length. Of a line over the limit, only a stand-in that is over it too is kept.
    fn finish_long_line(&mut self, line: &mut Vec<u8>) -> io::Result<usize> {
        self.input.by_ref().take((LONGEST_LINE - line.len()) as u64).read_until(b'\n', line)?;
        if line.len() == LONGEST_LINE && line.last() != Some(&b'\n') {
            self.input.skip_until(b'\n')?;
            line.fill(b'.');
            line.push(b'\n');
        }
        Ok(line.len())
    }

    #[inline]
    fn read(&mut self) -> io::Result<Option<(u64, Record<'_>)>> {
        loop {
            self.input.consume(std::mem::take(&mut self.lent));
            self.line += 1;
            if let Some(end) = memchr::memchr(b'\n', self.input.fill_buf()?) {
                self.lent = end + 1;
                if !self.input.buffer()[..end].trim_ascii().is_empty() {
                    return Ok(Some((self.line, Record::Json(self.input.buffer()[..end].trim_ascii()))));
                }
                continue;
            }
            self.spilled.clear();
            let most = LONGEST_LINE as u64;
            let taken = self.input.by_ref().take(most).read_until(b'\n', &mut self.spilled)?;
            if taken == 0 {
                return Ok(None);
            }
            if taken as u64 == most && self.spilled.last() != Some(&b'\n') {
                self.input.skip_until(b'\n')?;
                return Ok(Some((self.line, Record::TooLarge(&self.spilled[..MAX_RECORD_BYTES]))));
            }
            if !self.spilled.trim_ascii().is_empty() {
                return Ok(Some((self.line, Record::json(self.spilled.trim_ascii()))));
            }
        }
    }
}
