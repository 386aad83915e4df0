//! Works out from its first records how a CSV input is laid out: its delimiter, its header, and where its data starts.
//!
//! With a schema, the header is the record that names most of the stream's columns. Without one, as in
//! `surmise infer`, the header is the record that has names above columns of values.

use std::cmp::Reverse;
use std::collections::HashSet;

use surmise_event::{Schema, Text, fold_case};

use crate::audit::{absent_field_warning, nearest_names};
use crate::csv_sample::{self, DELIMITERS, SampleRecord};
use crate::decoder::{DecodeError, shortened};
use crate::head::{Head, MAX_HEADER_SEARCH_RECORDS};
use crate::profile::{MAX_FIELDS, is_blank, is_value};
use crate::{CsvLayout, MAX_RECORD_BYTES};

/// How many records are sampled to find the delimiter and the header when there is no schema.
const SHAPE_SAMPLE_RECORDS: usize = 4 * MAX_HEADER_SEARCH_RECORDS;
/// How many records below a possible header are sampled to see what its columns hold.
const COLUMN_SAMPLE_RECORDS: usize = 20;

/// What sniffing found out about a CSV input.
pub(crate) struct SniffedCsv {
    pub(crate) layout: CsvLayout,
    /// The byte offset of the first record of data.
    pub(crate) start: usize,
    /// Guesses and oddities that the user should know of.
    pub(crate) warnings: Vec<String>,
}

/// Judges the head of a CSV input. Call `for_schema` to read events, or `without_schema` to infer a schema.
pub(crate) struct Sniffer<'a, 'h> {
    head: &'a Head<'h>,
    schema: &'a Schema,
    /// The delimiters to try: the declared one, or else all the common ones.
    delimiters: Vec<u8>,
}

/// The record that names most of the stream's columns.
struct HeaderMatch {
    named_columns: usize,
    index: usize,
    delimiter: u8,
}

impl<'a, 'h> Sniffer<'a, 'h> {
    fn new(head: &'a Head<'h>, schema: &'a Schema) -> Self {
        let delimiters = schema.dialect().delimiter.map_or(DELIMITERS.to_vec(), |declared| vec![declared]);
        Self { head, schema, delimiters }
    }

    /// Finds the field that holds each of the schema's columns, or says why the input cannot serve the schema.
    pub(crate) fn for_schema(head: &'a Head<'h>, schema: &'a Schema) -> Result<SniffedCsv, DecodeError> {
        let sniffer = Self::new(head, schema);
        let has_header = schema.dialect().has_header;
        if has_header == Some(false) {
            return Ok(sniffer.headerless());
        }
        let fields = schema.read_columns().map(|index| schema.columns[index].field_path().join("."));
        let wanted: HashSet<_> = fields.map(|field| fold_case(field.trim())).collect();
        let header = sniffer.header_by_names(&wanted);
        if header.named_columns < wanted.len()
            && has_header.is_none()
            && let Some(sniffed) = sniffer.headerless_if_data_comes_first()
        {
            return Ok(sniffed);
        }
        let names_nothing = header.named_columns == 0 && !wanted.is_empty();
        let delimiter = if names_nothing { sniffer.delimiter_by_shape() } else { header.delimiter };
        sniffer.under_header(delimiter, header.index)
    }

    /// Also returns the header's name for each field of a record, or `None` if there is no header.
    /// A field that the header does not name has an empty name.
    pub(crate) fn without_schema(head: &Head<'_>) -> Result<(SniffedCsv, Option<Vec<String>>), DecodeError> {
        let schema = Schema::default();
        let sniffer = Sniffer::new(head, &schema);
        let delimiter = sniffer.delimiter_by_shape();
        let records = Vec::from_iter(sniffer.records(delimiter).take(SHAPE_SAMPLE_RECORDS));
        if records.first().is_some_and(SampleRecord::is_binary) {
            return Err(DecodeError::HeaderNotText);
        }
        let width = commonest_width(&records);
        let header = header_by_shape(&records, width);
        let names = header.map(|index| {
            let mut names = vec![String::new(); unnamed_leading_fields(&records[index], &records[index + 1..], width)];
            names.extend(records[index].fields.iter().map(|name| name.trim().to_owned()));
            names.resize(width, String::new());
            names
        });
        let layout = CsvLayout { width, ..CsvLayout::by_position(&schema, delimiter) };
        let start = header.map_or(0, |index| records[index].end);
        Ok((SniffedCsv { layout, start, warnings: Vec::new() }, names))
    }

    fn records(&self, delimiter: u8) -> impl Iterator<Item = SampleRecord> {
        csv_sample::records(self.head, delimiter)
    }

    /// The delimiter with the highest score. Of equals, the first in `delimiters` wins.
    fn best_delimiter<S: Ord>(&self, score: impl Fn(u8) -> S) -> u8 {
        self.delimiters.iter().copied().rev().max_by_key(|&delimiter| score(delimiter)).unwrap_or(b',')
    }

    /// The delimiter that splits the most records into the same number of fields.
    /// A comma loses a tie, since it may be the decimal separator of every number.
    fn delimiter_by_shape(&self) -> u8 {
        self.best_delimiter(|delimiter| {
            let records = Vec::from_iter(self.records(delimiter).take(SHAPE_SAMPLE_RECORDS));
            let width = commonest_width(&records);
            let regular = records.iter().filter(|record| record.fields.len() == width).count();
            (width > 1).then_some((regular, delimiter != b',', width))
        })
    }

    /// Tries each delimiter on the first records. `wanted` holds the columns' field names, with their case folded.
    fn header_by_names(&self, wanted: &HashSet<Text>) -> HeaderMatch {
        let mut best = HeaderMatch { named_columns: 0, index: 0, delimiter: self.delimiters[0] };
        for &delimiter in &self.delimiters {
            for (index, record) in self.records(delimiter).take(MAX_HEADER_SEARCH_RECORDS).enumerate() {
                let names = record.fields.iter().map(|field| fold_case(field.trim()));
                let named_columns = names.filter(|name| wanted.contains(name)).collect::<HashSet<_>>().len();
                let candidate = HeaderMatch { named_columns, index, delimiter };
                if named_columns == wanted.len() && index == 0 {
                    return candidate;
                }
                if (named_columns, Reverse(index)) > (best.named_columns, Reverse(best.index)) {
                    best = candidate;
                }
            }
        }
        best
    }

    /// As `headerless`, with a warning, if the first record fits the columns in their declared order.
    fn headerless_if_data_comes_first(&self) -> Option<SniffedCsv> {
        let mut sniffed = self.headerless();
        let first = self.records(sniffed.layout.delimiter).next()?;
        if first.fields.len() != sniffed.layout.used_fields.len() || !sniffed.layout.fits(self.schema, &first) {
            return None;
        }
        sniffed.warnings.push(
            "it has no header, so its fields are taken in the order of the columns; \
            the stream's option header = FALSE says that this is meant"
                .to_owned(),
        );
        Some(sniffed)
    }

    /// Takes the fields in the order of the columns, with the delimiter under which they fit those columns best.
    fn headerless(&self) -> SniffedCsv {
        let columns = self.schema.read_columns().count();
        let delimiter = self.best_delimiter(|delimiter| {
            let layout = CsvLayout::by_position(self.schema, delimiter);
            let wide_enough =
                self.records(delimiter).take(MAX_HEADER_SEARCH_RECORDS).filter(|record| record.fields.len() >= columns);
            let score = |record: SampleRecord| {
                1 + u32::from(record.fields.len() == columns) + 2 * u32::from(layout.fits(self.schema, &record))
            };
            wide_enough.map(score).sum::<u32>()
        });
        let mut layout = CsvLayout::by_position(self.schema, delimiter);
        let records = Vec::from_iter(self.records(delimiter));
        layout.width = commonest_width(&records).max(columns);
        layout.is_padded = records.len() > 1 && layout.width > 1 && records.iter().all(SampleRecord::is_padded);
        let warnings = Vec::from_iter(layout.detect_conventions(self.schema, &records));
        SniffedCsv { layout, start: 0, warnings }
    }

    /// Takes the record at `index` as the header, and finds each column's field by its name.
    fn under_header(&self, delimiter: u8, index: usize) -> Result<SniffedCsv, DecodeError> {
        let all: Vec<_> = self.records(delimiter).collect();
        let Some((above, [header, records @ ..])) = all.split_at_checked(index) else {
            // The head has no complete record. If the input ends there, it is blank and nothing can be misread.
            let layout = CsvLayout::by_position(self.schema, delimiter);
            let empty = SniffedCsv { layout, start: self.head.bytes.len(), warnings: Vec::new() };
            return if self.head.is_whole { Ok(empty) } else { Err(DecodeError::HeaderTooLarge) };
        };
        if header.fields.iter().map(|name| name.len() + 1).sum::<usize>() > MAX_RECORD_BYTES + 1 {
            return Err(DecodeError::HeaderTooLarge);
        }
        let mut layout = CsvLayout::by_names(self.schema, &header.fields, delimiter)?;
        let absent: Vec<_> =
            self.schema.read_columns().filter(|&column| layout.field_of_column[column].is_none()).collect();
        if !absent.is_empty() {
            self.check_incomplete_header(&layout, header)?;
        }
        if self.has_open_quote(header) {
            return Err(DecodeError::OpenQuote);
        }
        self.allow_for_an_unnamed_field(&mut layout, header, records);
        let can_show_padding = header.fields.iter().skip(1).any(|name| !name.is_empty());
        layout.is_padded = can_show_padding && all[index..].iter().all(SampleRecord::is_padded);
        let separator_warning = layout.detect_conventions(self.schema, records);

        let names = || header.fields.iter().map(|name| name.trim());
        let absence_warning = |&column: &usize| absent_field_warning("the header has no", self.schema, column, names());
        let expected = absent.iter().filter(|&&column| !self.schema.columns[column].is_lenient);
        let mut warnings: Vec<_> = expected.map(absence_warning).chain(separator_warning).collect();
        if above.iter().any(|record| record.fields.len() == layout.width && layout.fits(self.schema, record)) {
            warnings.push("rows above its header look like data, but are not read".to_owned());
        }
        Ok(SniffedCsv { layout, start: header.end, warnings })
    }

    /// Whether the header opens a quote that takes in the rest of the head.
    fn has_open_quote(&self, header: &SampleRecord) -> bool {
        let quotes = || self.head.bytes[header.start..header.end].iter().filter(|&&byte| byte == b'"').count();
        header.end == self.head.bytes.len()
            && header.fields.last().is_some_and(|name| name.contains('\n'))
            && quotes() % 2 == 1
    }

    /// Adjusts the layout if most records have one field more or fewer than the header.
    /// Some programs end each line with a delimiter, and R begins each record with a row name.
    fn allow_for_an_unnamed_field(&self, layout: &mut CsvLayout, header: &SampleRecord, records: &[SampleRecord]) {
        // Only records of the commonest width count, so that a truncated record changes nothing.
        let width = commonest_width(records);
        let regular = || records.iter().filter(|record| record.fields.len() == width);
        let majority_has = |fields| width == fields && 2 * regular().count() > records.len();
        if majority_has(layout.width - 1) && header.ends_blank() {
            layout.width -= 1;
        } else if majority_has(layout.width + 1) {
            let shifted = layout.shifted();
            let count_fitting = |layout: &CsvLayout| {
                regular().take(MAX_HEADER_SEARCH_RECORDS).filter(|record| layout.fits(self.schema, record)).count()
            };
            let is_numbered = || {
                records.len() > 1
                    && records.iter().zip(1..).all(|(record, number)| record.fields[0].parse() == Ok(number))
            };
            let fit_as_named = count_fitting(layout);
            let fit_if_shifted = count_fitting(&shifted);
            if regular().all(SampleRecord::ends_blank) && fit_as_named >= fit_if_shifted {
                layout.width += 1;
            } else if fit_if_shifted > fit_as_named || (fit_if_shifted == fit_as_named && is_numbered()) {
                *layout = shifted;
            }
        }
    }

    /// A header may lack some columns. It is refused if it is not text, names no column, or lacks the time column.
    fn check_incomplete_header(&self, layout: &CsvLayout, header: &SampleRecord) -> Result<(), DecodeError> {
        if header.is_binary() {
            return Err(DecodeError::HeaderNotText);
        }
        let found = shortened(&header.fields.join(", "), 300);
        if layout.used_fields.is_empty() {
            return Err(DecodeError::HeaderLacksAll(found));
        }
        let is_absent =
            |&time: &usize| layout.field_of_column[time].is_none() && !self.schema.columns[time].is_computed();
        let Some(time) = self.schema.time.filter(is_absent) else { return Ok(()) };
        let missing = self.schema.columns[time].field_path().join(".");
        let nearest = nearest_names(&missing, header.fields.iter().map(|name| name.trim()));
        Err(DecodeError::HeaderLacksTime { missing, found, nearest })
    }
}

/// The number of fields that the most records have.
fn commonest_width(records: &[SampleRecord]) -> usize {
    let mut widths: Vec<_> = records.iter().map(|record| record.fields.len()).collect();
    widths.sort_unstable();
    widths.chunk_by(PartialEq::eq).max_by_key(|equal| equal.len()).map_or(0, |equal| equal[0])
}

/// How many fields of each record come before the first one that the header names: 1 for R's row names, or else 0.
fn unnamed_leading_fields(header: &SampleRecord, below: &[SampleRecord], width: usize) -> usize {
    usize::from(header.fields.len() + 1 == width && !below.iter().all(SampleRecord::ends_blank))
}

/// The index of the first record that has names above columns of values. Failing that, the index of the first
/// well-filled record of `width` fields, if it holds no value.
fn header_by_shape(records: &[SampleRecord], width: usize) -> Option<usize> {
    // A title fills few fields. A header fills more than half, or all but the first.
    let is_well_filled = |record: &SampleRecord| {
        let filled = record.fields.iter().filter(|field| !field.trim().is_empty()).count();
        record.fields.len().abs_diff(width) <= 1
            && (2 * filled > width || filled + 1 == width && record.fields[0].is_empty())
    };
    let count_values = |index: usize| records[index].fields.iter().filter(|field| is_value(field)).count();
    let candidates =
        || (0..records.len().min(MAX_HEADER_SEARCH_RECORDS)).filter(|&index| is_well_filled(&records[index]));
    // The search ends at the third record that is mostly values, since no header comes so far into the data.
    let mut data_records = 0;
    let mut early_candidates = candidates().take_while(|&index| {
        data_records += usize::from(count_values(index) * 2 > width);
        data_records < 3
    });
    early_candidates.find(|&index| has_names_above_values(records, index, width)).or_else(|| {
        candidates().find(|&index| records[index].fields.len() == width).filter(|&index| count_values(index) == 0)
    })
}

/// Whether the record at `index` has names in the columns that hold numbers, times or other values further down.
fn has_names_above_values(records: &[SampleRecord], index: usize, width: usize) -> bool {
    let candidate = &records[index];
    let below = &records[index + 1..];
    let sample = || below.iter().filter(|record| record.fields.len() == width).take(COLUMN_SAMPLE_RECORDS);
    let mut names = 0;
    let mut values = 0;
    let positions = unnamed_leading_fields(candidate, below, width)..width.min(MAX_FIELDS);
    for (text, position) in candidate.fields.iter().zip(positions) {
        let mut fields = sample().map(|record| &record.fields[position]).filter(|field| !is_blank(field));
        // A column holds values if its first field is one, and so are three quarters of the rest.
        let holds_values = fields.next().is_some_and(|first| is_value(first))
            && 4 * fields.clone().filter(|field| !is_value(field)).count() <= fields.count();
        if !holds_values || is_blank(text) {
            continue;
        }
        if is_value(text) {
            values += 1;
        } else {
            names += 1;
        }
    }
    names > 0 && (names >= values || index == 0)
}
