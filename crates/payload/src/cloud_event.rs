//! Writes CloudEvents 1.0 in structured mode, as one JSON object. A stream's columns are declared against that form, so
//! an event in binary mode, whose attributes are headers, is converted to it.

use base64::Engine;
use serde::de::IgnoredAny;
use surmise_format::{DecodeError, write_text};

/// The content type of a CloudEvent in structured mode.
pub const CLOUD_EVENT_TYPE: &str = "application/cloudevents+json; charset=UTF-8";

/// Appends the JSON object of the event that has these attributes, given as names and values, and this data. The data
/// is embedded as JSON if it is JSON, as a string if it is other text, and otherwise in base 64.
pub fn write_cloud_event<'a>(
    attributes: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    data: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let mut must_be_json = false;
    out.push(b'{');
    for (name, value) in attributes {
        must_be_json |= name == b"datacontenttype" && String::from_utf8_lossy(value).to_lowercase().contains("json");
        write_text(&String::from_utf8_lossy(name), out);
        out.push(b':');
        write_text(&String::from_utf8_lossy(value), out);
        out.push(b',');
    }
    match str::from_utf8(data) {
        Ok("") => out.extend_from_slice(b"\"data\":null"),
        Ok(json) if serde_json::from_str::<IgnoredAny>(json).is_ok() => {
            out.extend_from_slice(b"\"data\":");
            out.extend_from_slice(data);
        }
        _ if must_be_json => {
            return Err(DecodeError::Payload("the CloudEvent's data is not JSON, though its type says so".to_owned()));
        }
        Ok(text) => {
            out.extend_from_slice(b"\"data\":");
            write_text(text, out);
        }
        Err(_) => {
            out.extend_from_slice(b"\"data_base64\":");
            write_text(&base64::prelude::BASE64_STANDARD.encode(data), out);
        }
    }
    out.push(b'}');
    Ok(())
}
