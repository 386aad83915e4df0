//! Unpacks a body and cuts it into records, within the budget.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use serde::Deserializer as _;
use serde::de::{Error as _, IgnoredAny, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;
use surmise_format::{Format, MAX_RECORD_BYTES, Record, Records, is_gzip, is_plain, unpacked};

use super::budget::Reservation;
use super::sorter::Sorter;
use super::{BodyFormat, PublishError};

const STEP_BYTES: usize = 1 << 20;

fn unreadable(cause: impl fmt::Display) -> PublishError {
    PublishError::Unreadable(cause.to_string())
}

/// The body as UTF-8. A copy is added to the reservation.
pub(super) fn unpack<'b>(
    body: &'b [u8],
    max_bytes: usize,
    reservation: &mut Reservation,
) -> Result<Cow<'b, [u8]>, PublishError> {
    if is_plain(body) {
        return Ok(body.into());
    }
    // Text of UTF-16 may grow by half.
    let max = max_bytes.max(body.len() + body.len() / 2);
    // A file in gzip may be compressed once more for the transfer.
    let mut outer = unpacked(body).map_err(unreadable)?.take(max as u64 + 1);
    let mut text = Vec::new();
    let outcome = unpacked(&mut outer).map_err(unreadable).and_then(|mut inner| {
        loop {
            let read = inner.by_ref().take(STEP_BYTES as u64).read_to_end(&mut text).map_err(unreadable)?;
            if text.len() > max {
                return Err(PublishError::UnpacksTooLarge(max_bytes));
            }
            reservation.grow(read)?;
            if read < STEP_BYTES {
                return Ok(());
            }
            // Pages take memory only once they are written, whereas each doubling would leave a copy behind.
            text.reserve_exact(max + STEP_BYTES - text.len());
        }
    });
    if outer.limit() == 0 {
        return Err(PublishError::UnpacksTooLarge(max_bytes));
    }
    outcome?;
    // `Records` would unpack it, past every limit.
    if is_gzip(&text) { Err(unreadable("the body is compressed more than twice")) } else { Ok(text.into()) }
}

/// Gives the sorter every record. Returns remarks on the text as a whole.
pub(super) fn sort(text: &[u8], format: &BodyFormat, sorter: &mut Sorter<'_>) -> Result<Vec<String>, PublishError> {
    let format = match format {
        BodyFormat::CloudEventData(attributes) => {
            return sort_cloud_event(attributes, text, sorter).map(|()| Vec::new());
        }
        BodyFormat::Csv => Some(Format::Csv),
        BodyFormat::Json => Some(Format::JsonLines),
        BodyFormat::Unknown => None,
    };
    if format != Some(Format::Csv) && sort_whole_values(text, sorter)? {
        return Ok(Vec::new());
    }
    let mut records = Records::open(text, format, sorter.schema()).map_err(unreadable)?;
    while let Some((line, record)) = records.read().map_err(unreadable)? {
        sorter.sort(line, &record)?;
    }
    Ok(records.remarks().to_vec())
}

fn sort_cloud_event(
    attributes: &[(Vec<u8>, Vec<u8>)],
    data: &[u8],
    sorter: &mut Sorter<'_>,
) -> Result<(), PublishError> {
    // Escaping would make it up to six times as long, only for it to be refused.
    if data.len() > MAX_RECORD_BYTES {
        return sorter.sort(1, &Record::json(data));
    }
    let mut event = Vec::new();
    let attributes = attributes.iter().map(|(name, value)| (&name[..], &value[..]));
    surmise_payload::structured(attributes, data, &mut event).map_err(unreadable)?;
    sorter.sort(1, &Record::json(&event))
}

/// Sorts the items of an array, or objects that are spread over lines. Returns false for what is to be read line by line.
fn sort_whole_values(text: &[u8], sorter: &mut Sorter<'_>) -> Result<bool, PublishError> {
    let trimmed = text.trim_ascii_start();
    let first_line = &trimmed[..memchr::memchr(b'\n', trimmed).unwrap_or(trimmed.len())];
    let mut values = Values { text, line: 1, counted: 0, failure: None, sorter };
    match first_line.first() {
        Some(b'[') => {
            values.reserve_for_nesting(text)?;
            let mut parser = Deserializer::from_slice(text);
            let parsed = parser.deserialize_seq(&mut values).and_then(|()| parser.end());
            values.failure.map_or(Ok(()), Err)?;
            parsed.map(|()| true).map_err(|error| unreadable(format_args!("the body is not JSON: {error}")))
        }
        Some(b'{') => {
            values.reserve_for_nesting(first_line)?;
            if serde_json::from_slice::<IgnoredAny>(first_line).is_ok() {
                return Ok(false);
            }
            values.reserve_for_nesting(&trimmed[first_line.len()..])?;
            let all = || Deserializer::from_slice(text).into_iter::<&RawValue>();
            if all().any(|value| value.is_err()) {
                return Ok(false);
            }
            all().flatten().try_for_each(|value| values.sort(value)).map(|()| true)
        }
        _ => Ok(false),
    }
}

/// Sorts values that are borrowed from the text, one at a time and in its order.
struct Values<'t, 's, 'a> {
    text: &'t [u8],
    /// The line at the offset `counted`.
    line: u64,
    counted: usize,
    /// What stopped the parser, which can carry only errors of its own.
    failure: Option<PublishError>,
    sorter: &'s mut Sorter<'a>,
}

impl Values<'_, '_, '_> {
    /// The parser keeps a byte for each bracket that is open, in a buffer that doubles.
    fn reserve_for_nesting(&mut self, text: &[u8]) -> Result<(), PublishError> {
        self.sorter.reserve_scratch(2 * memchr::memchr2_iter(b'[', b'{', text).count())
    }

    fn sort(&mut self, value: &RawValue) -> Result<(), PublishError> {
        let start = value.get().as_ptr().addr() - self.text.as_ptr().addr();
        self.line += memchr::memchr_iter(b'\n', &self.text[self.counted..start]).count() as u64;
        self.counted = start;
        self.sorter.sort(self.line, &Record::json(value.get().as_bytes()))
    }
}

impl<'t> Visitor<'t> for &mut Values<'t, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(value) = items.next_element()? {
            if let Err(failure) = self.sort(value) {
                self.failure = Some(failure);
                return Err(A::Error::custom("the body is refused"));
            }
        }
        Ok(())
    }
}
