//! Decodes a Kafka record, whose columns may come from its key, headers and timestamp as well as from its payload.

use surmise_event::{Column, ColumnSource, Type, Value};

use crate::bad_values::ValueErrors;
use crate::{DecodeError, Decoded, Decoder, Record, RecordContext, Sink, convert, json};

/// The parts of a Kafka record that accompany its payload.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyAndHeaders<'a> {
    /// The key's bytes. A key that has fields must be a JSON object.
    pub key: Option<&'a [u8]>,
    /// Each header's name and value.
    pub headers: &'a [(&'a [u8], &'a [u8])],
}

/// Says that a payload's fields are in an event's values, and holds the errors of those that did not fit.
pub struct PayloadRead(ValueErrors);

impl Decoder {
    /// Reads a payload's fields into `values`, which must all be null. `finish_kafka_record` does the rest.
    #[inline]
    pub fn read_payload(&self, record: &Record<'_>, values: &mut [Value]) -> Result<PayloadRead, DecodeError> {
        let mut errors = ValueErrors::new();
        self.read_fields(record, values, &mut errors)?;
        Ok(PayloadRead(errors))
    }

    /// As `read_payload`, for a payload that `read` puts into a sink. It returns `None`, and leaves the values null, if
    /// `read` gives up or a column takes the payload's text. The caller must then read the payload as JSON.
    #[inline]
    pub fn read_binary_payload(
        &self,
        values: &mut [Value],
        read: impl FnOnce(Sink<'_, '_>) -> Option<()>,
    ) -> Option<PayloadRead> {
        if !self.text_columns.is_empty() {
            return None;
        }
        let mut errors = ValueErrors::new();
        if read(Sink::root(&self.fields, &mut json::Output::new(&self.schema, values, &mut errors))).is_none() {
            values.fill(Value::Null);
            return None;
        }
        Some(PayloadRead(errors))
    }

    /// Fills the columns that are not in the payload, and gives what `decode_partly` gives. If the record lacks a
    /// column's key or header, the column keeps the payload's field of its own name.
    #[inline]
    pub fn finish_kafka_record(
        &self,
        PayloadRead(mut errors): PayloadRead,
        key_and_headers: KeyAndHeaders<'_>,
        stamp: RecordContext,
        values: &mut [Value],
    ) -> Result<Decoded, DecodeError> {
        for &index in &self.metadata_columns {
            let column = &self.schema.columns[index];
            let bytes = match &column.source {
                ColumnSource::Key(path) if path.is_empty() => key_and_headers.key,
                // Of headers with one name, the last counts, as in Kafka's own clients.
                ColumnSource::Header(wanted) => key_and_headers
                    .headers
                    .iter()
                    .rfind(|(name, _)| *name == wanted.as_bytes())
                    .map(|(_, value)| *value),
                ColumnSource::RecordTime => {
                    values[index] = Value::Timestamp(stamp.record_time);
                    None
                }
                _ => None,
            };
            match bytes.map(|bytes| from_bytes(column, bytes)) {
                Some(Ok(value)) => values[index] = value,
                Some(Err(error)) => errors.push((index, error)),
                None => {}
            }
        }
        if let Some(key) = key_and_headers.key.filter(|_| !self.key_fields.list.is_empty()) {
            let text = str::from_utf8(key).map_err(|_| DecodeError::Key("it is not UTF-8 text".to_owned()))?;
            json::read(text, &self.schema, &self.key_fields, values, &mut errors).map_err(|error| match error {
                DecodeError::Json(cause) => DecodeError::Key(cause),
                other => other,
            })?;
        }
        self.finish(values, stamp, errors)
    }
}

/// Converts a whole key or a header's value. It is text, or else a big-endian integer of 4 or 8 bytes, as Kafka's Java
/// serializers write an `int` or a `long`.
fn from_bytes(column: &Column, bytes: &[u8]) -> Result<Value, DecodeError> {
    let text = str::from_utf8(bytes).ok();
    let binary = match (bytes.try_into(), bytes.try_into()) {
        _ if column.kind == Type::Text || text.is_some_and(|text| !text.contains(char::is_control)) => None,
        _ if column.kind == Type::Float => None,
        (Ok(eight), _) => Some(i64::from_be_bytes(eight)),
        (_, Ok(four)) => Some(i32::from_be_bytes(four).into()),
        _ => None,
    };
    let value = match (binary, text) {
        (Some(number), _) => convert::from_int(column, number),
        (_, Some(text)) => convert::from_text(column, text),
        _ => Err("is not UTF-8 text".to_owned()),
    };
    value.map_err(|cause| DecodeError::invalid_value(column, &String::from_utf8_lossy(bytes), cause))
}
