//! CloudEvents 1.0. Columns are declared against the structured form, so the binary one is made that.

use base64::Engine;
use serde::de::IgnoredAny;
use surmise_format::write_text;

pub const CLOUD_EVENT_TYPE: &str = "application/cloudevents+json; charset=UTF-8";

/// Appends the event that has these attributes and this data.
pub fn structured<'a>(attributes: impl Iterator<Item = (&'a [u8], &'a [u8])>, data: &[u8], out: &mut Vec<u8>) {
    out.push(b'{');
    for (name, value) in attributes {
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
}
