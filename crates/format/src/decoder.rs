//! Makes a checked event of one record.

use std::fmt;
use std::sync::Arc;

use surmise_event::{Column, Event, Header, Order, Origin, Schema, Spread, Timestamp, Value, Version};

use crate::json::{self, Fields};
use crate::{CsvLayout, MAX_RECORD_BYTES, Record, convert, write_text};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("the record is over the limit of {MAX_RECORD_BYTES} bytes")]
    TooLarge,
    #[error("the record is not UTF-8 text")]
    NotText,
    #[error("the record is not a JSON object: {0}")]
    Json(String),
    #[error("the row has {found} fields, but the header has {expected}")]
    FieldCount { found: usize, expected: usize },
    #[error("column {column}: {found} {cause}")]
    Misfit { column: String, found: String, cause: String },
    #[error("the event has no time: its field {0} is missing or empty")]
    NoTime(String),
    #[error(
        "the header, which is the first line, has no field {missing}, which holds the event's time; its fields are: {found}"
    )]
    HeaderLacksTime { missing: String, found: String },
    #[error("the first line is taken as the header, but names none of the stream's columns: {0}")]
    HeaderLacksAll(String),
    #[error("the header's fields are separated by {0:?}, but only commas are read")]
    HeaderSeparator(char),
    #[error("the header is not UTF-8 text; a file that is compressed or in another encoding must be converted first")]
    HeaderNotText,
    #[error("a quote is opened and never closed, so the row takes in the rest of the input")]
    OpenQuote,
    #[error("the header names the field {0} twice")]
    HeaderRepeats(String),
}

impl DecodeError {
    #[cold]
    pub(crate) fn misfit(column: &Column, found: &dyn fmt::Debug, cause: String) -> Self {
        Self::Misfit { column: column.name.to_string(), found: shortened(&format!("{found:?}"), 60), cause }
    }
}

pub(crate) fn shortened(text: &str, most: usize) -> String {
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

pub struct Decoder {
    schema: Arc<Schema>,
    fields: Fields,
    values: Vec<Value>,
    /// The columns that hold the spread of another's noise.
    spreads: Vec<usize>,
    /// How a JSON record begins if the time is its first field.
    time_opening: Vec<u8>,
}

impl Decoder {
    pub fn new(schema: Arc<Schema>) -> Self {
        let noises = schema.columns.iter().filter_map(|column| column.noise.as_ref());
        let spreads = noises.filter_map(|noise| match noise.spread {
            Spread::Column(index) => Some(index),
            Spread::Constant(_) => None,
        });
        let mut time_opening = vec![b'{'];
        write_text(
            &schema.time.map(|index| schema.columns[index].field_path().join(".")).unwrap_or_default(),
            &mut time_opening,
        );
        time_opening.push(b':');
        Self { fields: Fields::of(&schema), values: Vec::new(), spreads: spreads.collect(), time_opening, schema }
    }

    pub fn decode(&mut self, record: &Record<'_>, stamp: Stamp) -> Result<Event, DecodeError> {
        self.values.clear();
        self.values.resize(self.schema.columns.len(), Value::Null);
        match *record {
            Record::TooLarge(_) => return Err(DecodeError::TooLarge),
            Record::Json(bytes) => json::read(as_text(bytes)?, &self.schema, &self.fields, &mut self.values)?,
            Record::Csv { cells, layout, .. } => self.read_cells(cells, layout)?,
        }
        let time = match self.schema.time.map(|index| (index, &self.values[index])) {
            None => stamp.record_time,
            Some((_, Value::Timestamp(time))) => *time,
            Some((index, _)) => return Err(DecodeError::NoTime(self.schema.columns[index].field_path().join("."))),
        };
        for &index in &self.spreads {
            self.number_within(index, f64::INFINITY, "is negative, so it is no spread of noise")?;
        }
        let probability = match self.schema.probability {
            Some(index) => self.number_within(index, 1.0, "is not a probability from 0 to 1")?.unwrap_or(1.0),
            None => 1.0,
        };
        let order = Order { time, stream: stamp.origin.source, origin: stamp.origin, tie: 0 };
        Ok(Event::new(Header { order, probability, version: stamp.version, late: false }, self.values.drain(..)))
    }

    /// The time that `decode` would give the record, if it gives any. Where it can, it reads only that field,
    /// and so gives the first time of a JSON record that has two.
    #[inline]
    pub fn time_of(&mut self, record: &Record<'_>, stamp: Stamp) -> Option<Timestamp> {
        let Some(index) = self.schema.time else { return Some(stamp.record_time) };
        let field = match *record {
            Record::Json(bytes) => json::leading_scalar(bytes, &self.time_opening),
            Record::Csv { cells, layout } => layout.cells[index].and_then(|cell| cells.get(cell)),
            Record::TooLarge(_) => None,
        };
        match field.and_then(|field| convert::from_text(&self.schema.columns[index], as_text(field).ok()?).ok()) {
            Some(Value::Timestamp(time)) => Some(time),
            _ => self.decode(record, stamp).ok().map(|event| event.time()),
        }
    }

    fn read_cells(&mut self, cells: &csv::ByteRecord, layout: &CsvLayout) -> Result<(), DecodeError> {
        if layout.quote_left_open {
            return Err(DecodeError::OpenQuote);
        }
        if cells.len() != layout.width {
            return Err(DecodeError::FieldCount { found: cells.len(), expected: layout.width });
        }
        for ((column, cell), value) in self.schema.columns.iter().zip(&layout.cells).zip(&mut self.values) {
            let text = as_text(cell.map_or(&[], |cell| &cells[cell]))?;
            if !text.is_empty() {
                *value = convert::from_text(column, text).map_err(|cause| DecodeError::misfit(column, &text, cause))?;
            }
        }
        Ok(())
    }

    fn number_within(&self, index: usize, most: f64, cause: &str) -> Result<Option<f64>, DecodeError> {
        match self.values[index].position() {
            Some(number) if !(0.0..=most).contains(&number) => {
                Err(DecodeError::misfit(&self.schema.columns[index], &number, cause.to_owned()))
            }
            number => Ok(number),
        }
    }
}

#[inline]
fn as_text(bytes: &[u8]) -> Result<&str, DecodeError> {
    std::str::from_utf8(bytes).map_err(|_| DecodeError::NotText)
}
