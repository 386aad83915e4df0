//! Parses the head of a CSV input into records of text, from which the sniffer detects the input's layout.

use crate::head::Head;

/// Limits the work on a large head. Lines that end in a lone carriage return make the head grow to its maximum size.
const MAX_SAMPLE_RECORDS: usize = 1 << 16;

/// The delimiters that are detected, in order of preference.
pub(crate) const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// One CSV record of the head.
pub(crate) struct SampleRecord {
    pub(crate) fields: Vec<String>,
    /// The record's byte offset in the head.
    pub(crate) start: usize,
    /// The byte offset just past the record.
    pub(crate) end: usize,
}

impl SampleRecord {
    /// Whether the record has a control character that no text file has.
    pub(crate) fn is_binary(&self) -> bool {
        self.fields.iter().any(|field| field.contains(|c: char| c.is_control() && !c.is_whitespace()))
    }

    /// Whether the last field is blank, as it is when a line ends with a delimiter.
    pub(crate) fn ends_blank(&self) -> bool {
        self.fields.last().is_some_and(|last| last.trim().is_empty())
    }

    /// Whether each non-empty field after the first starts or ends with a space, as in `a, b, c`.
    pub(crate) fn is_padded(&self) -> bool {
        let filled = || self.fields.iter().skip(1).filter(|field| !field.is_empty());
        filled().all(|field| field.starts_with(' ') || field.ends_with(' '))
    }
}

/// The head's records when it is split by `delimiter`, without blank ones or one that the head's end cuts off.
pub(crate) fn records(head: &Head<'_>, delimiter: u8) -> impl Iterator<Item = SampleRecord> {
    let mut reader = parser_builder(delimiter).from_reader(&head.bytes[..]);
    let mut fields = csv::ByteRecord::new();
    let all = std::iter::from_fn(move || {
        let start = reader.position().byte() as usize;
        reader.read_byte_record(&mut fields).ok().filter(|&found| found)?;
        let end = reader.position().byte() as usize;
        let text = |field| String::from_utf8_lossy(field).into_owned();
        let is_whole = head.is_whole || matches!(head.bytes[end - 1], b'\n' | b'\r');
        is_whole.then(|| SampleRecord { fields: fields.iter().map(text).collect(), start, end })
    });
    all.filter(|record| record.fields.iter().any(|field| !field.trim().is_empty())).take(MAX_SAMPLE_RECORDS)
}

/// A CSV parser that treats a header like any other record, and allows any number of fields.
pub(crate) fn parser_builder(delimiter: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}
