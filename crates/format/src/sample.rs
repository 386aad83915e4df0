//! The first rows of a CSV input, as text.

use crate::head::Head;

/// A head of the usual size has fewer. One whose lines end in a lone carriage return is much longer.
const MAX_ROWS: usize = 1 << 16;

pub(crate) const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub(crate) struct SampleRow {
    pub(crate) cells: Vec<String>,
    /// Its offset, and that of what follows it.
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl SampleRow {
    /// Whether the record has a control character that no text file has.
    pub(crate) fn is_binary(&self) -> bool {
        self.cells.iter().any(|cell| cell.contains(|c: char| c.is_control() && !c.is_whitespace()))
    }

    /// Whether the last field is blank, as it is when a line ends with a delimiter.
    pub(crate) fn ends_blank(&self) -> bool {
        self.cells.last().is_some_and(|last| last.trim().is_empty())
    }

    pub(crate) fn is_padded(&self) -> bool {
        let filled = || self.cells.iter().skip(1).filter(|cell| !cell.is_empty());
        filled().all(|cell| cell.starts_with(' ') || cell.ends_with(' '))
    }
}

/// Those that are whole and not blank.
pub(crate) fn rows(head: &Head<'_>, delimiter: u8) -> impl Iterator<Item = SampleRow> {
    let mut reader = csv_reader(delimiter).from_reader(&head.bytes[..]);
    let mut cells = csv::ByteRecord::new();
    let all = std::iter::from_fn(move || {
        let start = reader.position().byte() as usize;
        reader.read_byte_record(&mut cells).ok().filter(|&found| found)?;
        let end = reader.position().byte() as usize;
        let text = |cell| String::from_utf8_lossy(cell).into_owned();
        let is_whole = head.is_whole || matches!(head.bytes[end - 1], b'\n' | b'\r');
        is_whole.then(|| SampleRow { cells: cells.iter().map(text).collect(), start, end })
    });
    all.filter(|row| row.cells.iter().any(|cell| !cell.trim().is_empty())).take(MAX_ROWS)
}

pub(crate) fn csv_reader(delimiter: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}
