//! Cuts CSV into rows. The parser says only where a row ends, so its first line is counted back from there.

use std::io::{self, BufRead, Read};

use crate::chunk::{CHUNK_BYTES, Chunk};
use crate::head::Head;
use crate::records::Input;
use crate::sample::csv_reader;
use crate::unpack::invalid;
use crate::{CsvLayout, DecodeError, MAX_RECORD_BYTES, Record};

/// So that a quote left open cannot swallow the input.
const MOST_READ_FOR_A_ROW: u64 = 16 * MAX_RECORD_BYTES as u64;
/// The parser keeps eight bytes for each field, so a row that is already too large may have only so many more.
const MAX_EXCESS_DELIMITERS: usize = MAX_RECORD_BYTES;

/// Gives the parser the input and one more line end, so that only a row inside quotes can meet the end.
struct Feed<'a> {
    input: io::Chain<Input<'a>, &'static [u8]>,
    /// The last piece given stays in the input's buffer: its offset, and its length.
    offset: u64,
    lent: usize,
    ended: bool,
    delimiter: u8,
    /// From this offset on, the row at hand is too large, and its delimiters are counted.
    excess_start: u64,
    excess_delimiters: usize,
}

impl Read for Feed<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.offset += self.lent as u64;
        self.input.consume(std::mem::take(&mut self.lent));
        if self.excess_delimiters > MAX_EXCESS_DELIMITERS {
            return Ok(0);
        }
        self.lent = self.input.fill_buf()?.read(out)?;
        if self.offset > self.excess_start {
            self.excess_delimiters += memchr::memchr_iter(self.delimiter, &out[..self.lent]).count();
        }
        self.ended = self.lent == 0;
        Ok(self.lent)
    }
}

impl Feed<'_> {
    /// Whether a line feed comes just before this offset, which is in the last piece.
    fn line_ends_at(&mut self, offset: u64) -> io::Result<bool> {
        let Some(last) = (offset - self.offset).checked_sub(1) else { return Ok(false) };
        Ok(self.input.fill_buf()?[last as usize] == b'\n')
    }
}

pub(crate) struct Rows<'a> {
    reader: csv::Reader<io::Take<Feed<'a>>>,
    layout: CsvLayout,
    cells: csv::ByteRecord,
    lines_before: u64,
}

impl<'a> Rows<'a> {
    /// Those from this offset on.
    pub(crate) fn open(head: Head<'a>, start: usize, layout: CsvLayout) -> Self {
        let lines_before = memchr::memchr_iter(b'\n', &head.bytes[..start]).count() as u64;
        let feed = Feed {
            input: head.into_input(start).chain(&b"\n"[..]),
            offset: 0,
            lent: 0,
            ended: false,
            delimiter: layout.delimiter,
            excess_start: 0,
            excess_delimiters: 0,
        };
        let reader = csv_reader(layout.delimiter).from_reader(feed.take(MOST_READ_FOR_A_ROW));
        Self { layout, reader, cells: csv::ByteRecord::new(), lines_before }
    }

    pub(crate) fn read_chunk(&mut self, chunk: &mut Chunk, most_rows: usize) -> io::Result<()> {
        chunk.layout = Some(CsvLayout { quote_left_open: false, ..self.layout.clone() });
        let end = self.reader.position().byte() + CHUNK_BYTES as u64;
        while self.reader.position().byte() < end
            && chunk.length < most_rows
            && let Some((line, record)) = self.read()?
        {
            let flaw = match record {
                Record::Csv { layout, .. } => layout.quote_left_open.then_some(DecodeError::OpenQuote),
                _ => Some(DecodeError::TooLarge),
            };
            chunk.rows.resize_with(chunk.rows.len().max(chunk.length + 1), Default::default);
            let row = &mut chunk.rows[chunk.length];
            (row.line, row.flaw) = (line, flaw);
            std::mem::swap(&mut row.cells, &mut self.cells);
            // The buffers of long rows would else pile up, one in each place.
            if self.cells.as_slice().len() > CHUNK_BYTES {
                self.cells = csv::ByteRecord::new();
            }
            chunk.length += 1;
        }
        Ok(())
    }

    pub(crate) fn read(&mut self) -> io::Result<Option<(u64, Record<'_>)>> {
        loop {
            self.reader.get_mut().set_limit(MOST_READ_FOR_A_ROW);
            let feed = self.reader.get_mut().get_mut();
            feed.excess_start = feed.offset + (feed.lent + MAX_RECORD_BYTES) as u64;
            feed.excess_delimiters = 0;
            if !self.reader.read_byte_record(&mut self.cells)? {
                return Ok(None);
            }
            let (end, text) = (self.reader.position().clone(), self.cells.as_slice());
            let unread = self.reader.get_ref().limit();
            let feed = self.reader.get_mut().get_mut();
            let cut_off = unread == 0 || feed.excess_delimiters > MAX_EXCESS_DELIMITERS;
            // The line feed of a CRLF is left for the next row.
            let own_line_end = !cut_off && feed.line_ends_at(end.byte())?;
            let line_ends = memchr::memchr_iter(b'\n', text).count() as u64 + u64::from(own_line_end);
            let line = self.lines_before + end.line() - line_ends;
            if cut_off {
                return Err(invalid(format!(
                    "the row at line {line} has no end in {} bytes; is a quote left open?",
                    MOST_READ_FOR_A_ROW - unread
                )));
            }
            self.layout.quote_left_open = feed.ended;
            if !feed.ended && text.trim_ascii().is_empty() {
                continue;
            }
            if !feed.ended && too_large(&self.cells) {
                let text = self.cells.as_slice();
                return Ok(Some((line, Record::TooLarge(&text[..text.len().min(MAX_RECORD_BYTES)]))));
            }
            return Ok(Some((line, Record::Csv { cells: &self.cells, layout: &self.layout })));
        }
    }
}

/// Delimiters count, and quotes do not.
fn too_large(cells: &csv::ByteRecord) -> bool {
    cells.as_slice().len() + cells.len().saturating_sub(1) > MAX_RECORD_BYTES
}
