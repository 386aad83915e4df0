//! Decompresses a request's body and splits it into records for the [`Classifier`], within the memory budget.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use serde::Deserializer as _;
use serde::de::{Error as _, IgnoredAny, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;
use surmise_format::{Format, MAX_RECORD_BYTES, Record, RecordReader, is_gzip, is_plain, unpacked};

use super::budget::Reservation;
use super::classifier::Classifier;
use super::{BodyFormat, PublishError};

/// The reservation grows after each read of this many decompressed bytes.
const STEP_BYTES: usize = 1 << 20;

fn unreadable(cause: impl fmt::Display) -> PublishError {
    PublishError::Unreadable(cause.to_string())
}

/// The body as uncompressed UTF-8. If that needs a copy, the copy's size is added to the reservation.
pub(super) fn unpack<'b>(
    body: &'b [u8],
    max_bytes: usize,
    reservation: &mut Reservation,
) -> Result<Cow<'b, [u8]>, PublishError> {
    if is_plain(body) {
        return Ok(body.into());
    }
    // UTF-16 text may grow by half when it becomes UTF-8.
    let max = max_bytes.max(body.len() + body.len() / 2);
    // A gzip file may be compressed once more for the transfer, so two layers are unpacked.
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
            // Reserve the max at once. Pages take memory only when they are written, whereas each doubling of the
            // buffer would leave a copy behind.
            text.reserve_exact(max + STEP_BYTES - text.len());
        }
    });
    if outer.limit() == 0 {
        return Err(PublishError::UnpacksTooLarge(max_bytes));
    }
    outcome?;
    // `RecordReader` would unpack a third layer with no limit on its size.
    if is_gzip(&text) { Err(unreadable("the body is compressed more than twice")) } else { Ok(text.into()) }
}

/// Passes every record to the classifier. Returns warnings about the text as a whole.
pub(super) fn classify_all(
    text: &[u8],
    format: &BodyFormat,
    classifier: &mut Classifier<'_>,
) -> Result<Vec<String>, PublishError> {
    let format = match format {
        BodyFormat::CloudEventData(attributes) => {
            return classify_cloud_event(attributes, text, classifier).map(|()| Vec::new());
        }
        BodyFormat::Csv => Some(Format::Csv),
        BodyFormat::Json => Some(Format::JsonLines),
        BodyFormat::Unknown => None,
    };
    if format != Some(Format::Csv) && classify_json_values(text, classifier)? {
        return Ok(Vec::new());
    }
    let mut records = RecordReader::open(text, format, classifier.schema()).map_err(unreadable)?;
    while let Some((line, record)) = records.read().map_err(unreadable)? {
        classifier.classify(line, &record)?;
    }
    Ok(records.warnings().to_vec())
}

/// Joins a binary-mode CloudEvent's attributes and data into one JSON record, and classifies that.
fn classify_cloud_event(
    attributes: &[(Vec<u8>, Vec<u8>)],
    data: &[u8],
    classifier: &mut Classifier<'_>,
) -> Result<(), PublishError> {
    // Oversized data is rejected as it is, since escaping could make it six times as long first.
    if data.len() > MAX_RECORD_BYTES {
        return classifier.classify(1, &Record::json(data));
    }
    let mut event = Vec::new();
    let attributes = attributes.iter().map(|(name, value)| (&name[..], &value[..]));
    surmise_payload::write_cloud_event(attributes, data, &mut event).map_err(unreadable)?;
    classifier.classify(1, &Record::json(&event))
}

/// Classifies the items of a JSON array, or a sequence of objects that span several lines. Returns false, with nothing
/// classified, if the text must be read line by line instead.
fn classify_json_values(text: &[u8], classifier: &mut Classifier<'_>) -> Result<bool, PublishError> {
    let trimmed = text.trim_ascii_start();
    let first_line = &trimmed[..memchr::memchr(b'\n', trimmed).unwrap_or(trimmed.len())];
    let mut values = ValueVisitor { text, line: 1, counted_offset: 0, failure: None, classifier };
    match first_line.first() {
        Some(b'[') => {
            values.reserve_for_nesting(text)?;
            let mut parser = Deserializer::from_slice(text);
            let parsed = parser.deserialize_seq(&mut values).and_then(|()| parser.end());
            if let Some(failure) = values.failure {
                return Err(failure);
            }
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
            all().flatten().try_for_each(|value| values.classify(value)).map(|()| true)
        }
        _ => Ok(false),
    }
}

/// Classifies JSON values that are borrowed from `text`, in order, and works out each one's line number.
struct ValueVisitor<'t, 's, 'a> {
    text: &'t [u8],
    /// The line number at `counted_offset`.
    line: u64,
    counted_offset: usize,
    /// The error that stopped the parser. It is kept here because serde can carry only its own error type.
    failure: Option<PublishError>,
    classifier: &'s mut Classifier<'a>,
}

impl ValueVisitor<'_, '_, '_> {
    /// Reserves the parser's memory: one byte for each open bracket, in a buffer that grows by doubling.
    fn reserve_for_nesting(&mut self, text: &[u8]) -> Result<(), PublishError> {
        self.classifier.reserve_scratch(2 * memchr::memchr2_iter(b'[', b'{', text).count())
    }

    fn classify(&mut self, value: &RawValue) -> Result<(), PublishError> {
        let start = value.get().as_ptr().addr() - self.text.as_ptr().addr();
        self.line += memchr::memchr_iter(b'\n', &self.text[self.counted_offset..start]).count() as u64;
        self.counted_offset = start;
        self.classifier.classify(self.line, &Record::json(value.get().as_bytes()))
    }
}

impl<'t> Visitor<'t> for &mut ValueVisitor<'t, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(value) = items.next_element()? {
            if let Err(failure) = self.classify(value) {
                self.failure = Some(failure);
                return Err(A::Error::custom("the body is refused"));
            }
        }
        Ok(())
    }
}
