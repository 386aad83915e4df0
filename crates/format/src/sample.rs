//! The first rows of a CSV input, as text, and the encoding that they show.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use crate::head::Head;

/// A head of the usual size has fewer. One whose lines end in a lone carriage return is much longer.
const MAX_ROWS: usize = 1 << 16;

pub(crate) const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charset {
    Utf8,
    /// The start was all ASCII, so a cell is UTF-8 if it can be.
    Utf8Or(&'static Encoding),
    Always(&'static Encoding),
}

impl Charset {
    pub(crate) fn of(head: &Head<'_>, declared: Option<&'static Encoding>) -> Self {
        let (mut sound, mut unsound) = (0, 0);
        let end = if head.is_whole { None } else { memchr::memrchr2(b'\n', b'\r', &head.bytes) };
        for piece in head.bytes[..end.unwrap_or(head.bytes.len())].utf8_chunks() {
            sound += piece.valid().bytes().filter(|&byte| byte >= 0xc0).count();
            unsound += piece.invalid().len();
        }
        match declared.unwrap_or(WINDOWS_1252) {
            other if other == UTF_8 || (sound > 0 && sound >= unsound) => Self::Utf8,
            other if unsound == 0 => Self::Utf8Or(other),
            other => Self::Always(other),
        }
    }

    #[inline]
    pub(crate) fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Utf8 | Self::Utf8Or(_) if let Ok(text) = simdutf8::basic::from_utf8(bytes) => Some(text.into()),
            Self::Utf8 => None,
            Self::Utf8Or(other) | Self::Always(other) => Some(other.decode_without_bom_handling(bytes).0),
        }
    }
}

pub(crate) struct SampleRow {
    pub(crate) cells: Vec<String>,
    /// Its offset, and that of what follows it.
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl SampleRow {
    pub(crate) fn is_padded(&self) -> bool {
        let filled = || self.cells.iter().skip(1).filter(|cell| !cell.is_empty());
        filled().all(|cell| cell.starts_with(' ') || cell.ends_with(' '))
    }
}

/// Those that are whole and not blank.
pub(crate) fn rows(head: &Head<'_>, delimiter: u8, charset: Charset) -> impl Iterator<Item = SampleRow> {
    let mut reader = csv_reader(delimiter).from_reader(&head.bytes[..]);
    let mut cells = csv::ByteRecord::new();
    let all = std::iter::from_fn(move || {
        let start = reader.position().byte() as usize;
        reader.read_byte_record(&mut cells).ok().filter(|&found| found)?;
        let end = reader.position().byte() as usize;
        let text = |cell| charset.decode(cell).unwrap_or_else(|| String::from_utf8_lossy(cell)).into_owned();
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
