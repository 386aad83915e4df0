//! Says which field of a CSV record holds each column, and how the file writes numbers, dates and nulls.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use surmise_event::{Column, Schema, Text, TimeFormat, Type, fold_case};

use crate::convert;
use crate::csv_sample::SampleRecord;
use crate::dates::{self, DateOrder};
use crate::decoder::DecodeError;
use crate::numbers::{self, Separator, SeparatorEvidence};

/// The layout of one CSV input. The sniffer builds it from the input's head, and the decoder reads each record by it.
#[derive(Clone, Debug)]
pub struct CsvLayout {
    /// For each column of the schema, the index of its field. `None` if the column is computed or the header lacks it.
    pub(crate) field_of_column: Vec<Option<usize>>,
    /// The number of fields that a record must have.
    pub(crate) width: usize,
    /// Each distinct field that a column reads, in the record's order, as the field's index and that column's index.
    pub(crate) used_fields: Vec<(usize, usize)>,
    /// Whether the input ended inside quotes in the record that was just read.
    pub(crate) quote_left_open: bool,
    pub(crate) delimiter: u8,
    /// Whether the file pads its fields with spaces, which are then trimmed from TEXT values too.
    pub(crate) is_padded: bool,
    /// The word that stands for null.
    pub(crate) missing: Option<Text>,
    /// The declared or detected decimal separator. With `None`, each number must be unambiguous by itself.
    pub(crate) decimal_separator: Option<u8>,
    /// The detected order of day and month. With `None`, each date must be unambiguous by itself.
    pub(crate) date_order: Option<DateOrder>,
}

impl CsvLayout {
    /// The layout of an input with no header, whose fields are the columns that are not computed, in order.
    pub(crate) fn by_position(schema: &Schema, delimiter: u8) -> Self {
        let used_fields: Vec<_> = schema.read_columns().enumerate().collect();
        let mut field_of_column = vec![None; schema.columns.len()];
        for &(field, column) in &used_fields {
            field_of_column[column] = Some(field);
        }
        Self {
            field_of_column,
            width: used_fields.len(),
            used_fields,
            quote_left_open: false,
            delimiter,
            is_padded: false,
            missing: schema.dialect().missing.clone(),
            decimal_separator: schema.dialect().decimal_separator,
            date_order: None,
        }
    }

    /// The layout of an input whose header has these `names`. An exact name wins over one in another letter case.
    pub(crate) fn by_names(schema: &Schema, names: &[String], delimiter: u8) -> Result<Self, DecodeError> {
        let mut by_name: HashMap<Text, Vec<usize>> = HashMap::new();
        for (field, name) in names.iter().enumerate() {
            by_name.entry(fold_case(name.trim())).or_default().push(field);
        }
        let mut field_of_column = vec![None; schema.columns.len()];
        let mut used_fields = Vec::new();
        let mut seen = HashSet::new();
        for index in schema.read_columns() {
            let wanted = schema.columns[index].field_path().join(".");
            let same_ignoring_case = by_name.get(&fold_case(wanted.trim())).map_or(&[][..], Vec::as_slice);
            let exact: Vec<_> =
                same_ignoring_case.iter().copied().filter(|&field| names[field].trim() == wanted.trim()).collect();
            field_of_column[index] = match if exact.is_empty() { same_ignoring_case } else { &exact } {
                [] => None,
                [field] => Some(*field),
                _ => return Err(DecodeError::HeaderRepeats(wanted)),
            };
            if let Some(field) = field_of_column[index]
                && seen.insert(wanted)
            {
                used_fields.push((field, index));
            }
        }
        used_fields.sort_unstable();
        Ok(Self { field_of_column, width: names.len(), used_fields, ..Self::by_position(schema, delimiter) })
    }

    /// This layout for records that begin with an extra field, which the header does not name.
    pub(crate) fn shifted(&self) -> Self {
        let field_of_column = self.field_of_column.iter().map(|field| field.map(|field| field + 1)).collect();
        let used_fields = self.used_fields.iter().map(|&(field, column)| (field + 1, column)).collect();
        Self { field_of_column, used_fields, width: self.width + 1, ..self.clone() }
    }

    /// The trimmed text of each used field that is not blank, with its column.
    fn filled_fields<'a>(
        &'a self,
        schema: &'a Schema,
        record: &'a SampleRecord,
    ) -> impl Iterator<Item = (&'a Column, &'a str)> {
        let field =
            move |&(field, column): &(usize, usize)| Some((&schema.columns[column], record.fields.get(field)?.trim()));
        self.used_fields.iter().filter_map(field).filter(|(_, text)| !text.is_empty())
    }

    /// Whether the record must be data rather than a header: it fills some column that is not TEXT, and every such
    /// field is valid for its column.
    pub(crate) fn fits(&self, schema: &Schema, record: &SampleRecord) -> bool {
        let fits = |(column, text): (&Column, &str)| {
            self.missing.as_deref() == Some(text)
                || convert::from_text(column, text).is_ok()
                || (is_numeric(column) && numbers::separator_of(text).is_some())
                || (is_plain_timestamp(column) && dates::parse(text).is_some())
        };
        let is_typed = |(column, _): &(&Column, &str)| column.kind != Type::Text && !column.is_lenient;
        let mut typed = self.filled_fields(schema, record).filter(is_typed).peekable();
        typed.peek().is_some() && typed.all(fits)
    }

    /// Sets the decimal separator and the date order where the sampled records agree on them. They settle values such
    /// as `1,234` and `03/04/2026`. Returns a warning if the decimal separator is a doubtful guess.
    pub(crate) fn detect_conventions(&mut self, schema: &Schema, records: &[SampleRecord]) -> Option<String> {
        let mut separators = SeparatorEvidence::default();
        let mut orders = Vec::new();
        for (column, text) in records.iter().flat_map(|record| self.filled_fields(schema, record)) {
            if is_numeric(column) && text.contains([',', '.']) {
                separators.observe(numbers::separator_of(text).unwrap_or(Separator::Absent));
            } else if is_plain_timestamp(column) && text.get(1..3).is_some_and(|start| start.contains(['/', '-'])) {
                orders.extend(dates::parse(text).and_then(dates::Interpretation::order));
            }
        }
        orders.dedup();
        let warning = separators.warning(self.delimiter).filter(|_| self.decimal_separator.is_none());
        self.decimal_separator = self.decimal_separator.or(separators.decimal_separator(self.delimiter));
        self.date_order = if let [only] = orders[..] { Some(only) } else { None };
        warning.map(str::to_owned)
    }

    /// A field's text with this file's conventions undone, so that it converts as a JSON string would. `None` if the
    /// field is not UTF-8.
    #[inline]
    pub(crate) fn text<'a>(&self, column: &Column, field: &'a [u8]) -> Option<Cow<'a, str>> {
        let text = Cow::Borrowed(simdutf8::basic::from_utf8(field).ok()?);
        Some(match column.kind {
            Type::Text if self.is_padded => text.trim().to_owned().into(),
            Type::Text => text,
            _ => self.normalized(column, text.trim()).map_or(text, Cow::Owned),
        })
    }

    /// Rewrites the word for null as empty text, a number with a decimal point, and a date as RFC 3339. `None` if the
    /// text should stay as it is.
    #[inline]
    fn normalized(&self, column: &Column, text: &str) -> Option<String> {
        match (self.decimal_separator, self.date_order) {
            _ if self.missing.as_deref() == Some(text) => Some(String::new()),
            (Some(separator), _) if (separator == b',' || text.contains(',')) && is_numeric(column) => {
                numbers::normalize(text, separator)
            }
            (_, Some(_)) if is_plain_timestamp(column) => {
                Some(dates::parse(text)?.resolve(self.date_order)?.to_string())
            }
            _ => None,
        }
    }
}

/// Whether the column's values may be written as numbers.
fn is_numeric(column: &Column) -> bool {
    column.kind.is_number() || column.kind == Type::Duration || matches!(column.time_format, Some(TimeFormat::Count(_)))
}

/// Whether the column is a TIMESTAMP with no `FORMAT`.
fn is_plain_timestamp(column: &Column) -> bool {
    column.kind == Type::Timestamp && column.time_format.is_none()
}
