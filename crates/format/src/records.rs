//! Cuts a byte stream into records and says on which line each starts. Memory is bounded by the record limit.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use surmise_event::Schema;

use crate::CsvLayout;

/// Leaves room for headers under Kafka's default limit of a million bytes.
pub const MAX_RECORD_BYTES: usize = 900_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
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
            Self::Csv { cells, .. } => {
                let mut line = Vec::new();
                csv::Writer::from_writer(&mut line).write_byte_record(cells).expect("memory takes any row");
                line.pop();
                line
            }
        }
    }
}

/// Drops a byte-order mark, and makes UTF-8 of the UTF-16 that one announces.
pub fn as_utf8(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

type Input<'a> = BufReader<Box<dyn Read + Send + 'a>>;

pub struct Records<'a>(Reader<'a>);

enum Reader<'a> {
    Json(Lines<'a>),
    Csv(Box<Rows<'a>>),
}

impl<'a> Records<'a> {
    /// With no format given, input that starts with `{` or `[` is JSON Lines and anything else is CSV.
    /// A CSV header that cannot serve the schema is an `InvalidData` error.
    pub fn open(input: impl Read + Send + 'a, format: Option<Format>, schema: &Schema) -> io::Result<Self> {
        let mut input: Input<'a> = BufReader::with_capacity(1 << 16, Box::new(as_utf8(input)));
        let mut line = 0;
        let first = loop {
            match input.fill_buf()?.first().copied() {
                Some(blank) if blank.is_ascii_whitespace() => line += u64::from(blank == b'\n'),
                first => break first,
            }
            input.consume(1);
        };
        Ok(Self(match (format, first) {
            (Some(Format::JsonLines), _) | (_, None) | (None, Some(b'{' | b'[')) => {
                Reader::Json(Lines { input, line, lent: 0, spilled: Vec::new() })
            }
            _ => Reader::Csv(Box::new(Rows::open(input, line, schema)?)),
        }))
    }

    pub fn csv_layout(&self) -> Option<&CsvLayout> {
        match &self.0 {
            Reader::Json(_) => None,
            Reader::Csv(rows) => Some(&rows.layout),
        }
    }

    /// The next record that is not blank, and its line, counted from 1.
    #[inline]
    pub fn read(&mut self) -> io::Result<Option<(u64, Record<'_>)>> {
        match &mut self.0 {
            Reader::Json(lines) => lines.read(),
            Reader::Csv(rows) => rows.read(),
        }
    }
}

struct Lines<'a> {
    input: Input<'a>,
    line: u64,
    /// How much of the input's buffer the last record borrowed.
    lent: usize,
    /// A line that crossed the end of that buffer.
    spilled: Vec<u8>,
}

impl Lines<'_> {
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
            let most = MAX_RECORD_BYTES as u64 + 2;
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

struct Rows<'a> {
    /// The limit is renewed for each row, so that a quote left open cannot swallow the input.
    reader: csv::Reader<io::Take<Input<'a>>>,
    layout: CsvLayout,
    cells: csv::ByteRecord,
    blank_lines_before: u64,
}

const MOST_READ_FOR_A_ROW: u64 = 16 * MAX_RECORD_BYTES as u64;

impl<'a> Rows<'a> {
    fn open(input: Input<'a>, blank_lines_before: u64, schema: &Schema) -> io::Result<Self> {
        let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(input.take(MOST_READ_FOR_A_ROW));
        let layout = CsvLayout::new(schema, reader.byte_headers()?)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok(Self { reader, layout, cells: csv::ByteRecord::new(), blank_lines_before })
    }

    fn read(&mut self) -> io::Result<Option<(u64, Record<'_>)>> {
        loop {
            self.reader.get_mut().set_limit(MOST_READ_FOR_A_ROW);
            if !self.reader.read_byte_record(&mut self.cells)? {
                return Ok(None);
            }
            let line = self.blank_lines_before + self.cells.position().map_or(0, csv::Position::line);
            if self.reader.get_ref().limit() == 0 {
                let cause =
                    format!("the row at line {line} has no end in {MOST_READ_FOR_A_ROW} bytes; is a quote left open?");
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            if self.cells.as_slice().len() > MAX_RECORD_BYTES {
                return Ok(Some((line, Record::TooLarge(&self.cells.as_slice()[..MAX_RECORD_BYTES]))));
            }
            if !self.cells.as_slice().trim_ascii().is_empty() {
                return Ok(Some((line, Record::Csv { cells: &self.cells, layout: &self.layout })));
            }
        }
    }
}
