//! Decodes one JSON or CSV record into an event, and checks it against its stream's schema.

use std::fmt;
use std::sync::Arc;

use surmise_event::{
    Column, ColumnSource, Delay, Event, Header, InvalidDelay, Order, Origin, Schema, Spread, StreamId, Timestamp,
    Value, Version,
};

use crate::fields::Fields;
use crate::line_template::LineTemplate;
use crate::{CsvLayout, MAX_RECORD_BYTES, Record, convert, json, scan};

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

/// Decodes the records of one stream. Call `decode` for an owned event, `decode_into` to fill values that the caller
/// owns, or `decode_chunk` for many records at once.
///
/// Each record is decoded in two steps: `read_fields` converts its fields, and `complete` computes the other columns
/// and checks the event.
pub struct Decoder {
    pub(crate) schema: Arc<Schema>,
    /// The JSON fields that columns read in the payload.
    fields: Fields,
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
    pub fn new(schema: Arc<Schema>) -> Self {
        let noises = schema.columns.iter().filter_map(|column| column.noise.as_ref());
        let spread_columns = noises.filter_map(|noise| match noise.spread {
            Spread::Column(index) => Some(index),
            Spread::Constant(_) => None,
        });
        let sources = || schema.columns.iter().map(|column| &column.source).enumerate();
        let columns_where =
            |test: fn(&ColumnSource) -> bool| sources().filter(move |(_, source)| test(source)).map(|(index, _)| index);
        let in_key = sources().filter_map(|(index, column_source)| match column_source {
            ColumnSource::Key(path) if !path.is_empty() => Some((index, &path[..])),
            _ => None,
        });
        let read_time = schema.time.filter(|&time| !schema.columns[time].is_computed());
        Self {
            fields: Fields::of(&schema),
            key_fields: Fields::of_paths(&schema.columns, in_key),
            metadata_columns: columns_where(|source| {
                !matches!(source, ColumnSource::Field | ColumnSource::Computed(_))
            })
            .collect(),
            derived_columns: columns_where(|source| *source == ColumnSource::RecordTime)
                .chain(columns_where(|source| matches!(source, ColumnSource::Computed(_))))
                .collect(),
            time_fields: Fields::of_columns(&schema.columns, read_time.into_iter()),
            spread_columns: spread_columns.collect(),
            scratch: vec![Value::Null; schema.columns.len()],
            schema,
        }
    }

    /// The number of columns of the stream's events.
    pub fn width(&self) -> usize {
        self.schema.columns.len()
    }

    pub fn decode(&mut self, record: &Record<'_>, stamp: RecordContext) -> Result<Event, DecodeError> {
        let mut values = std::mem::take(&mut self.scratch);
        let header = self.decode_into(record, stamp, &mut values).inspect_err(|_| values.fill(Value::Null));
        let event = header.map(|header| Event::new(header, values.iter_mut().map(std::mem::take)));
        self.scratch = values;
        event
    }

    /// Decodes a record into `values`, and returns the event's header. The values must all be null, as
    /// `Batch::try_push` gives them.
    pub fn decode_into(
        &self,
        record: &Record<'_>,
        stamp: RecordContext,
        values: &mut [Value],
    ) -> Result<Header, DecodeError> {
        self.read_fields(record, values)?;
        self.complete(values, &stamp).map(|(time, probability)| stamp.header(time, probability))
    }

    /// Converts the record's fields into `values`. JSON is tried with the scanner first, and then the general reader.
    #[inline]
    pub(crate) fn read_fields(&self, record: &Record<'_>, values: &mut [Value]) -> Result<(), DecodeError> {
        match *record {
            Record::TooLarge(_) => return Err(DecodeError::TooLarge),
            Record::Json(bytes) => {
                let text = as_text(bytes)?;
                if self.scan_line(text, values) != Some(text.len()) {
                    values.fill(Value::Null);
                    json::read(text, &self.schema, &self.fields, values)?;
                }
            }
            Record::Csv { fields: csv_fields, layout, .. } => self.read_csv(csv_fields, layout, values)?,
        }
        Ok(())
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
    fn derive(&self, values: &mut [Value], stamp: &RecordContext) -> Result<(), DecodeError> {
        for &index in &self.derived_columns {
            let column = &self.schema.columns[index];
            if let ColumnSource::Computed(formula) = &column.source {
                let result = formula.evaluate(values);
                values[index] = convert::from_value(column, &result)
                    .map_err(|cause| DecodeError::invalid_value(column, &format_args!("{result}"), cause))?;
            } else if values[index].is_null() {
                values[index] = Value::Timestamp(stamp.record_time);
            }
        }
        Ok(())
    }

    #[cold]
    fn no_time_error(&self, index: usize) -> DecodeError {
        match &self.schema.columns[index] {
            column if column.is_computed() => DecodeError::NoComputedTime(column.name.to_string()),
            column => DecodeError::NoTime(column.field_path().join(".")),
        }
    }

    /// Fills the derived columns, and checks time, spreads, delay and probability. Returns the event's time and
    /// probability.
    #[inline(always)]
    pub(crate) fn complete(
        &self,
        values: &mut [Value],
        stamp: &RecordContext,
    ) -> Result<(Timestamp, f64), DecodeError> {
        if !self.derived_columns.is_empty() {
            self.derive(values, stamp)?;
        }
        let time = match self.schema.time.map(|index| (index, &values[index])) {
            None => stamp.record_time,
            Some((_, Value::Timestamp(time))) => *time,
            Some((index, _)) => return Err(self.no_time_error(index)),
        };
        for &index in &self.spread_columns {
            self.check_range(values, index, f64::INFINITY, "is negative, so it is no spread of noise")?;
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
        quick.or_else(|| Some(self.decode(record, RecordContext::NONE).ok()?.time()))
    }

    fn read_csv(
        &self,
        csv_fields: &csv::ByteRecord,
        layout: &CsvLayout,
        values: &mut [Value],
    ) -> Result<(), DecodeError> {
        if layout.quote_left_open {
            return Err(DecodeError::OpenQuote);
        }
        if csv_fields.len() != layout.width {
            return Err(DecodeError::FieldCount { found: csv_fields.len(), expected: layout.width });
        }
        for ((column, field), value) in self.schema.columns.iter().zip(&layout.field_of_column).zip(values) {
            let Some(field) = *field else { continue };
            let text = layout.text(column, &csv_fields[field]).ok_or(DecodeError::NotText)?;
            if !text.is_empty() {
                *value = convert::from_text(column, &text)
                    .map_err(|cause| DecodeError::invalid_value(column, &text, cause))?;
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
