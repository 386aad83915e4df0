//! Makes a checked event of one record.

use std::fmt;
use std::sync::Arc;

use surmise_event::{
    Column, Delay, Event, Header, NoDelay, Order, Origin, Provenance, Schema, Spread, StreamId, Timestamp, Value,
    Version,
};

use crate::fields::Fields;
use crate::mould::Mould;
use crate::{CsvLayout, MAX_RECORD_BYTES, Record, convert, json, scan};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("the record is over the limit of {MAX_RECORD_BYTES} bytes")]
    TooLarge,
    #[error("the record is not UTF-8 text")]
    NotText,
    #[error("the record is not a JSON object: {0}")]
    Json(String),
    /// Its framing or its encoding is unsound.
    #[error("{0}")]
    Payload(String),
    #[error("the record's key is not a JSON object: {0}")]
    Key(String),
    #[error("the row has {found} fields, but should have {expected}")]
    FieldCount { found: usize, expected: usize },
    #[error("column {column}: {found} {cause}")]
    Misfit { column: String, found: String, cause: String },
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
    #[error("the record gives its time twice, or changed while it was read")]
    TimeChanged,
}

impl DecodeError {
    #[cold]
    pub(crate) fn misfit(column: &Column, found: &dyn fmt::Debug, cause: String) -> Self {
        Self::Misfit { column: column.name.to_string(), found: shortened(&format!("{found:?}"), 60), cause }
    }
}

/// Its first characters, and an ellipsis if it has more.
pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// What an event takes from its surroundings rather than from its record.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub origin: Origin,
    pub version: Version,
    /// The event's time, if its stream has no time column.
    pub record_time: Timestamp,
}

impl Stamp {
    /// For an event whose place does not matter.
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

pub struct Decoder {
    pub(crate) schema: Arc<Schema>,
    fields: Fields,
    pub(crate) key_fields: Fields,
    /// The columns that come from a key, a header or a record's time.
    pub(crate) beside: Vec<usize>,
    /// Those that `complete` gives a value.
    derived: Vec<usize>,
    /// Only those that the time column reads.
    time_fields: Fields,
    /// The columns that hold the spread of another's noise.
    spreads: Vec<usize>,
    /// A row of nulls between calls.
    scratch: Vec<Value>,
}

impl Decoder {
    pub fn new(schema: Arc<Schema>) -> Self {
        let noises = schema.columns.iter().filter_map(|column| column.noise.as_ref());
        let spreads = noises.filter_map(|noise| match noise.spread {
            Spread::Column(index) => Some(index),
            Spread::Constant(_) => None,
        });
        let provenances = || schema.columns.iter().map(|column| &column.provenance).enumerate();
        let those =
            |test: fn(&Provenance) -> bool| provenances().filter(move |(_, it)| test(it)).map(|(index, _)| index);
        let in_key = provenances().filter_map(|(index, provenance)| match provenance {
            Provenance::Key(path) if !path.is_empty() => Some((index, &path[..])),
            _ => None,
        });
        let read_time = schema.time.filter(|&time| !schema.columns[time].is_computed());
        Self {
            fields: Fields::of(&schema),
            key_fields: Fields::of_paths(&schema.columns, in_key),
            beside: those(|it| !matches!(it, Provenance::Field | Provenance::Computed(_))).collect(),
            derived: those(|it| *it == Provenance::RecordTime)
                .chain(those(|it| matches!(it, Provenance::Computed(_))))
                .collect(),
            time_fields: Fields::of_some(&schema.columns, read_time.into_iter()),
            spreads: spreads.collect(),
            scratch: vec![Value::Null; schema.columns.len()],
            schema,
        }
    }

    /// How many columns its events have.
    pub fn width(&self) -> usize {
        self.schema.columns.len()
    }

    pub fn decode(&mut self, record: &Record<'_>, stamp: Stamp) -> Result<Event, DecodeError> {
        let mut values = std::mem::take(&mut self.scratch);
        let header = self.decode_into(record, stamp, &mut values).inspect_err(|_| values.fill(Value::Null));
        let event = header.map(|header| Event::new(header, values.iter_mut().map(std::mem::take)));
        self.scratch = values;
        event
    }

    /// Fills a row of nulls, such as `Batch::try_push` lends.
    pub fn decode_into(&self, record: &Record<'_>, stamp: Stamp, values: &mut [Value]) -> Result<Header, DecodeError> {
        self.read_fields(record, values)?;
        self.complete(values, &stamp).map(|(time, probability)| stamp.header(time, probability))
    }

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
            Record::Csv { cells, layout, .. } => self.read_cells(cells, layout, values)?,
        }
        Ok(())
    }

    /// The length of the text's first line, with its end, if that is an object that the quick way can read.
    pub(crate) fn scan_line(&self, text: &str, values: &mut [Value]) -> Option<usize> {
        let end = scan::object::<false>(text, 0, &self.fields, &self.schema.columns, values)?;
        scan::past_line_end(text.as_bytes(), end)
    }

    /// That of the text's first line.
    pub(crate) fn mould(&self, text: &str) -> Option<Mould<'_>> {
        Mould::of(text, &self.fields, &self.schema.columns)
    }

    #[inline(never)]
    fn derive(&self, values: &mut [Value], stamp: &Stamp) -> Result<(), DecodeError> {
        for &index in &self.derived {
            let column = &self.schema.columns[index];
            if let Provenance::Computed(formula) = &column.provenance {
                let result = formula.value(values);
                values[index] = convert::from_value(column, &result)
                    .map_err(|cause| DecodeError::misfit(column, &format_args!("{result}"), cause))?;
            } else if values[index].is_null() {
                values[index] = Value::Timestamp(stamp.record_time);
            }
        }
        Ok(())
    }

    #[cold]
    fn no_time(&self, index: usize) -> DecodeError {
        match &self.schema.columns[index] {
            column if column.is_computed() => DecodeError::NoComputedTime(column.name.to_string()),
            column => DecodeError::NoTime(column.field_path().join(".")),
        }
    }

    /// Computes the columns that are not read, and checks all. Returns the event's time and probability.
    #[inline(always)]
    pub(crate) fn complete(&self, values: &mut [Value], stamp: &Stamp) -> Result<(Timestamp, f64), DecodeError> {
        if !self.derived.is_empty() {
            self.derive(values, stamp)?;
        }
        let time = match self.schema.time.map(|index| (index, &values[index])) {
            None => stamp.record_time,
            Some((_, Value::Timestamp(time))) => *time,
            Some((index, _)) => return Err(self.no_time(index)),
        };
        for &index in &self.spreads {
            self.number_within(values, index, f64::INFINITY, "is negative, so it is no spread of noise")?;
        }
        if let Some(delay) = &self.schema.delay {
            self.check_delay(delay, values)?;
        }
        let probability = match self.schema.probability {
            Some(index) => self.number_within(values, index, 1.0, "is not a probability from 0 to 1")?.unwrap_or(1.0),
            None => 1.0,
        };
        Ok((time, probability))
    }

    /// The first time that the JSON object at the start of the text gives, if the quick way finds one.
    #[inline(always)]
    pub(crate) fn leading_time(&mut self, text: &str) -> Option<Timestamp> {
        let index = self.schema.time?;
        let found = scan::object::<true>(text, 0, &self.time_fields, &self.schema.columns, &mut self.scratch);
        let Value::Timestamp(time) = self.scratch[index] else { return None };
        self.scratch[index].set(|| Value::Null);
        found.map(|_| time)
    }

    /// The time in the record, if it has one and decodes. Where it can, it reads only that field,
    /// and so gives the first time of a JSON record that has two.
    pub fn time_of(&mut self, record: &Record<'_>) -> Option<Timestamp> {
        let index = self.schema.time?;
        let column = &self.schema.columns[index];
        let of_cell = |cell, layout: &CsvLayout| match convert::from_text(column, &layout.text(column, cell)?) {
            Ok(Value::Timestamp(time)) => Some(time),
            _ => None,
        };
        let quick = match *record {
            Record::Json(bytes) => self.leading_time(as_text(bytes).ok()?),
            Record::Csv { cells, layout } => layout.cells[index].and_then(|cell| of_cell(cells.get(cell)?, layout)),
            Record::TooLarge(_) => None,
        };
        quick.or_else(|| Some(self.decode(record, Stamp::NONE).ok()?.time()))
    }

    fn read_cells(&self, cells: &csv::ByteRecord, layout: &CsvLayout, values: &mut [Value]) -> Result<(), DecodeError> {
        if layout.quote_left_open {
            return Err(DecodeError::OpenQuote);
        }
        if cells.len() != layout.width {
            return Err(DecodeError::FieldCount { found: cells.len(), expected: layout.width });
        }
        for ((column, cell), value) in self.schema.columns.iter().zip(&layout.cells).zip(values) {
            let Some(cell) = *cell else { continue };
            let text = layout.text(column, &cells[cell]).ok_or(DecodeError::NotText)?;
            if !text.is_empty() {
                *value =
                    convert::from_text(column, &text).map_err(|cause| DecodeError::misfit(column, &text, cause))?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn check_delay(&self, delay: &Delay, values: &[Value]) -> Result<(), DecodeError> {
        delay.of(values).map(drop).map_err(|NoDelay { column, cause }| {
            DecodeError::misfit(&self.schema.columns[column], &format_args!("{}", values[column]), cause)
        })
    }

    #[inline]
    fn number_within(
        &self,
        values: &[Value],
        index: usize,
        most: f64,
        cause: &str,
    ) -> Result<Option<f64>, DecodeError> {
        match values[index].position() {
            Some(number) if !(0.0..=most).contains(&number) => {
                Err(DecodeError::misfit(&self.schema.columns[index], &number, cause.to_owned()))
            }
            number => Ok(number),
        }
    }
}

#[inline]
fn as_text(bytes: &[u8]) -> Result<&str, DecodeError> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| DecodeError::NotText)
}
