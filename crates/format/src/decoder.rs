//! Decodes one JSON or CSV record into an event, and checks it against its stream's schema.

use std::fmt;
use std::sync::Arc;

use surmise_event::{
    Column, ColumnSource, Delay, Event, Header, InvalidDelay, Order, Origin, Schema, StreamId, Text, Timestamp, Value,
    Version,
};

use crate::bad_values::{Decoded, ValueErrors};
use crate::column_choice::{inputs_of, spread_of};
use crate::fields::Fields;
use crate::line_template::LineTemplate;
use crate::{ColumnChoice, CsvLayout, MAX_RECORD_BYTES, Record, convert, json, record_text, scan};

/// Why a record, or a CSV input as a whole, cannot be read. The messages are shown to users.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("the record is over the limit of {MAX_RECORD_BYTES} bytes")]
    TooLarge,
    #[error("the record is not UTF-8 text")]
    NotText,
    #[error("the record is not a JSON object: {0}")]
    Json(String),
    /// A Kafka record's framing, or its Avro, Protobuf or CloudEvents encoding, is invalid.
    #[error("{0}")]
    Payload(String),
    #[error("the record's key is not a JSON object: {0}")]
    Key(String),
    #[error("the row has {found} fields, but should have {expected}")]
    FieldCount { found: usize, expected: usize },
    #[error("column {column}: {found} {cause}")]
    InvalidValue { column: String, found: String, cause: String },
    #[error("the event has no time: its field {0} is missing or empty")]
    NoTime(String),
    #[error("the event has no time: its column {0} is computed as null")]
    NoComputedTime(String),
    #[error("the header has no field {missing}, which holds the event's time; its fields are: {found}{nearest}")]
    HeaderLacksTime { missing: String, found: String, nearest: String },
    #[error(
        "no row near the top names any of the stream's columns; the first is: {0}. \
        If there is no header, give the stream the option header = FALSE"
    )]
    HeaderLacksAll(String),
    #[error("this is neither JSON nor CSV: its first line is not text")]
    HeaderNotText,
    #[error("the header is over the limit of {MAX_RECORD_BYTES} bytes")]
    HeaderTooLarge,
    #[error("a quote is opened and never closed, so the row takes in the rest of the input")]
    OpenQuote,
    #[error("the header names the field {0} twice")]
    HeaderRepeats(String),
    /// The record's time is earlier than a first pass over the input found it to be.
    #[error("the record gives its time twice, or changed while it was read")]
    TimeChanged,
}

impl DecodeError {
    /// The error for a value, `found`, that does not fit its column.
    #[cold]
    pub(crate) fn invalid_value(column: &Column, found: &dyn fmt::Debug, cause: String) -> Self {
        Self::InvalidValue { column: column.name.to_string(), found: shortened(&format!("{found:?}"), 60), cause }
    }
}

/// The first `max` characters of the text, and an ellipsis if it has more.
pub fn shortened(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// What an event takes from where and when its record was read, rather than from the record's contents.
#[derive(Clone, Copy, Debug)]
pub struct RecordContext {
    pub origin: Origin,
    pub version: Version,
    /// The event's time, if its stream has no time column.
    pub record_time: Timestamp,
}

impl RecordContext {
    /// A placeholder, for an event whose origin and version do not matter.
    pub const NONE: Self = Self {
        origin: Origin { source: StreamId(0), partition: 0, offset: 0 },
        version: Version(0),
        record_time: Timestamp::EPOCH,
    };

    #[inline(always)]
    pub(crate) fn header(self, time: Timestamp, probability: f64) -> Header {
        let order = Order { time, stream: self.origin.source, origin: self.origin, tie: 0 };
        Header { order, probability, version: self.version, late: false }
    }
}

/// Decodes the records of one stream. Call `decode` for an owned event, `decode_partly` to fill values that the caller
/// owns, or `decode_chunk` for many records at once. `decode_event` and `decode_partly` are the first two for a caller
/// that keeps an event with bad values.
///
/// Each record is decoded in two steps: `read_fields` converts its fields, and `complete` computes the other columns
/// and checks the event.
pub struct Decoder {
    pub(crate) schema: Arc<Schema>,
    pub(crate) choice: ColumnChoice,
    /// For each column, the decoded columns that are bad whenever it is.
    pub(crate) dependents: Vec<Vec<usize>>,
    /// The columns that take the record's text.
    pub(crate) text_columns: Vec<usize>,
    /// The JSON fields that columns read in the payload.
    pub(crate) fields: Fields,
    /// The JSON fields that columns read in a Kafka record's key.
    pub(crate) key_fields: Fields,
    /// The columns that come from a Kafka record's key, headers or timestamp.
    pub(crate) metadata_columns: Vec<usize>,
    /// The columns that `complete` fills: first those that take the record's time, and then the computed ones.
    derived_columns: Vec<usize>,
    /// The JSON field of the time column alone.
    time_fields: Fields,
    /// The columns that hold the spread of another column's noise.
    spread_columns: Vec<usize>,
    /// A reused buffer of one event's values. They are all null between calls.
    scratch: Vec<Value>,
}

impl Decoder {
    /// A decoder of all columns.
    pub fn new(schema: Arc<Schema>) -> Self {
        let choice = ColumnChoice::all(&schema);
        Self::with_columns(schema, choice)
    }

    pub fn with_columns(schema: Arc<Schema>, choice: ColumnChoice) -> Self {
        let is_decoded = &choice.is_decoded;
        let sources = || schema.columns.iter().map(|column| &column.source).enumerate();
        let columns_where = |test: fn(&ColumnSource) -> bool| {
            sources().filter(move |(index, source)| is_decoded[*index] && test(source)).map(|(index, _)| index)
        };
        let mut dependents = vec![Vec::new(); schema.columns.len()];
        for dependent in columns_where(|_| true) {
            for input in inputs_of(&schema.columns[dependent]) {
                dependents[input].push(dependent);
            }
        }
        let in_key = sources().filter_map(|(index, column_source)| match column_source {
            ColumnSource::Key(path) if !path.is_empty() => Some((index, &path[..])),
            _ => None,
        });
        let read_time = schema.time.filter(|&time| !schema.columns[time].is_computed());
        Self {
            dependents,
            text_columns: columns_where(|source| *source == ColumnSource::RecordText).collect(),
            fields: Fields::of(&schema).for_decoded(&schema.columns, is_decoded),
            key_fields: Fields::of_paths(&schema.columns, in_key).for_decoded(&schema.columns, is_decoded),
            metadata_columns: columns_where(ColumnSource::is_metadata).collect(),
            derived_columns: columns_where(|source| *source == ColumnSource::RecordTime)
                .chain(columns_where(|source| matches!(source, ColumnSource::Computed(_))))
                .collect(),
            time_fields: Fields::of_columns(&schema.columns, read_time.into_iter()),
            spread_columns: schema.columns.iter().filter_map(spread_of).collect(),
            scratch: vec![Value::Null; schema.columns.len()],
            schema,
            choice,
        }
    }

    /// Decodes these columns from now on.
    pub fn choose_columns(&mut self, choice: ColumnChoice) {
        if choice != self.choice {
            *self = Self::with_columns(self.schema.clone(), choice);
        }
    }

    /// Does what [`ColumnChoice::also_decode`] does to the decoder's choice.
    pub fn also_decode(&mut self, columns: impl IntoIterator<Item = usize>) {
        let mut choice = self.choice.clone();
        choice.also_decode(&self.schema, columns);
        self.choose_columns(choice);
    }

    /// The number of columns of the stream's events.
    pub fn width(&self) -> usize {
        self.schema.columns.len()
    }

    pub fn decode(&mut self, record: &Record<'_>, stamp: RecordContext) -> Result<Event, DecodeError> {
        let (event, cause) = self.decode_event(record, stamp)?;
        cause.map_or(Ok(event), Err)
    }

    /// As `decode`, but gives what [`Decoded::into_event`] gives if some values are bad.
    pub fn decode_event(
        &mut self,
        record: &Record<'_>,
        stamp: RecordContext,
    ) -> Result<(Event, Option<DecodeError>), DecodeError> {
        let mut values = std::mem::take(&mut self.scratch);
        let decoded = self.decode_partly(record, stamp, &mut values).inspect_err(|_| values.fill(Value::Null));
        let event = decoded.map(|decoded| decoded.into_event(&mut values));
        self.scratch = values;
        event
    }

    /// Decodes a record into `values`, which must all be null, as `Batch::try_push` gives them. It fails only if the
    /// record is malformed, or its time, delay or probability is bad.
    pub fn decode_partly(
        &self,
        record: &Record<'_>,
        stamp: RecordContext,
        values: &mut [Value],
    ) -> Result<Decoded, DecodeError> {
        let mut errors = ValueErrors::new();
        self.read_fields(record, values, &mut errors)?;
        self.finish(values, stamp, errors)
    }

    /// Completes an event whose fields have been read, and settles its bad values.
    #[inline(always)]
    pub(crate) fn finish(
        &self,
        values: &mut [Value],
        stamp: RecordContext,
        mut errors: ValueErrors,
    ) -> Result<Decoded, DecodeError> {
        let completed = self.complete(values, &stamp, &mut errors);
        let bad_values = if errors.is_empty() { None } else { Some(self.settle(&errors, values)?) };
        completed.map(|(time, probability)| Decoded { header: stamp.header(time, probability), bad_values })
    }

    /// Converts the record's fields into `values`. JSON is tried with the scanner first, and then the general reader.
    #[inline]
    pub(crate) fn read_fields(
        &self,
        record: &Record<'_>,
        values: &mut [Value],
        errors: &mut ValueErrors,
    ) -> Result<(), DecodeError> {
        match *record {
            Record::TooLarge(_) => return Err(DecodeError::TooLarge),
            Record::Json(bytes) => {
                let text = as_text(bytes)?;
                if self.scan_line(text, values) != Some(text.len()) {
                    values.fill(Value::Null);
                    json::read(text, &self.schema, &self.fields, values, errors)?;
                }
                self.fill_text_columns(values, || record_text::of_json(text));
            }
            Record::Csv { fields: csv_fields, layout, .. } => {
                self.read_csv(csv_fields, layout, values, errors)?;
                self.fill_text_columns(values, || record_text::of_csv(csv_fields, layout, &self.schema));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn fill_text_columns(&self, values: &mut [Value], text: impl Fn() -> Text) {
        for &index in &self.text_columns {
            values[index] = Value::Text(text());
        }
    }

    /// Reads the first line of `text` with the scanner. Returns the line's length with its line end, or `None` if the
    /// scanner gives up.
    pub(crate) fn scan_line(&self, text: &str, values: &mut [Value]) -> Option<usize> {
        let end = scan::object::<false>(text, 0, &self.fields, &self.schema.columns, values)?;
        scan::skip_line_end(text.as_bytes(), end)
    }

    /// The template of the first line of `text`, if that line suits one.
    pub(crate) fn line_template(&self, text: &str) -> Option<LineTemplate<'_>> {
        LineTemplate::of(text, &self.fields, &self.schema.columns)
    }

    /// Fills the computed columns, and any column of the record's time that is still null.
    #[inline(never)]
    fn derive(&self, values: &mut [Value], stamp: &RecordContext, errors: &mut ValueErrors) {
        for &index in &self.derived_columns {
            let column = &self.schema.columns[index];
            if let ColumnSource::Computed(formula) = &column.source {
                let result = formula.evaluate(values);
                values[index] = convert::from_value(column, &result).unwrap_or_else(|cause| {
                    errors.push((index, DecodeError::invalid_value(column, &format_args!("{result}"), cause)));
                    Value::Null
                });
            } else if values[index].is_null() {
                values[index] = Value::Timestamp(stamp.record_time);
            }
        }
    }

    #[cold]
    fn no_time_error(&self, index: usize) -> DecodeError {
        match &self.schema.columns[index] {
            column if column.is_computed() => DecodeError::NoComputedTime(column.name.to_string()),
            column => DecodeError::NoTime(column.field_path().join(".")),
        }
    }

    /// Fills the derived columns, and checks time, spreads, delay and probability. Returns the event's time and
    /// probability. Other bad values are added to `errors`.
    #[inline(always)]
    pub(crate) fn complete(
        &self,
        values: &mut [Value],
        stamp: &RecordContext,
        errors: &mut ValueErrors,
    ) -> Result<(Timestamp, f64), DecodeError> {
        if !self.derived_columns.is_empty() {
            self.derive(values, stamp, errors);
        }
        let time = match self.schema.time.map(|index| (index, &values[index])) {
            None => stamp.record_time,
            Some((_, Value::Timestamp(time))) => *time,
            Some((index, _)) => return Err(self.no_time_error(index)),
        };
        for &index in &self.spread_columns {
            if let Err(error) =
                self.check_range(values, index, f64::INFINITY, "is negative, so it is no spread of noise")
            {
                errors.push((index, error));
            }
        }
        if let Some(delay) = &self.schema.delay {
            self.check_delay(delay, values)?;
        }
        let probability = match self.schema.probability {
            Some(index) => self.check_range(values, index, 1.0, "is not a probability from 0 to 1")?.unwrap_or(1.0),
            None => 1.0,
        };
        Ok((time, probability))
    }

    /// Scans the JSON object at the start of `text` only as far as its time field. `None` if the scanner finds no time.
    #[inline(always)]
    pub(crate) fn scan_time(&mut self, text: &str) -> Option<Timestamp> {
        let index = self.schema.time?;
        let found = scan::object::<true>(text, 0, &self.time_fields, &self.schema.columns, &mut self.scratch);
        let Value::Timestamp(time) = self.scratch[index] else { return None };
        self.scratch[index].set(|| Value::Null);
        found.map(|_| time)
    }

    /// The record's event time, or `None` if it has none. Where possible only the time field is read, so the rest of
    /// the record may be invalid, and a JSON record that has two times gives the first.
    pub fn time_of(&mut self, record: &Record<'_>) -> Option<Timestamp> {
        let index = self.schema.time?;
        let column = &self.schema.columns[index];
        let time_in_field = |field, layout: &CsvLayout| match convert::from_text(column, &layout.text(column, field)?) {
            Ok(Value::Timestamp(time)) => Some(time),
            _ => None,
        };
        let quick = match *record {
            Record::Json(bytes) => self.scan_time(as_text(bytes).ok()?),
            Record::Csv { fields: csv_fields, layout } => {
                layout.field_of_column[index].and_then(|field| time_in_field(csv_fields.get(field)?, layout))
            }
            Record::TooLarge(_) => None,
        };
        quick.or_else(|| Some(self.decode_event(record, RecordContext::NONE).ok()?.0.time()))
    }

    fn read_csv(
        &self,
        csv_fields: &csv::ByteRecord,
        layout: &CsvLayout,
        values: &mut [Value],
        errors: &mut ValueErrors,
    ) -> Result<(), DecodeError> {
        if layout.quote_left_open {
            return Err(DecodeError::OpenQuote);
        }
        if csv_fields.len() != layout.width {
            return Err(DecodeError::FieldCount { found: csv_fields.len(), expected: layout.width });
        }
        for (index, (column, field)) in self.schema.columns.iter().zip(&layout.field_of_column).enumerate() {
            let Some(field) = field.map(|field| &csv_fields[field]) else { continue };
            if !self.choice.is_decoded[index] {
                // Whether a record is malformed must not depend on which columns are decoded.
                as_text(field)?;
                continue;
            }
            let text = layout.text(column, field).ok_or(DecodeError::NotText)?;
            if !text.is_empty() {
                match convert::from_text(column, &text) {
                    Ok(value) => values[index] = value,
                    Err(cause) => errors.push((index, DecodeError::invalid_value(column, &text, cause))),
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn check_delay(&self, delay: &Delay, values: &[Value]) -> Result<(), DecodeError> {
        delay.of(values).map(drop).map_err(|InvalidDelay { column, cause }| {
            DecodeError::invalid_value(&self.schema.columns[column], &format_args!("{}", values[column]), cause)
        })
    }

    /// The number in the column at `index`, or `None` for null. A number outside 0 to `max` is an error with this
    /// `cause`.
    #[inline]
    fn check_range(&self, values: &[Value], index: usize, max: f64, cause: &str) -> Result<Option<f64>, DecodeError> {
        match values[index].as_f64() {
            Some(number) if !(0.0..=max).contains(&number) => {
                Err(DecodeError::invalid_value(&self.schema.columns[index], &number, cause.to_owned()))
            }
            number => Ok(number),
        }
    }
}

#[inline]
fn as_text(bytes: &[u8]) -> Result<&str, DecodeError> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| DecodeError::NotText)
}
