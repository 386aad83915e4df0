//! Encodes a node's own records. A record is a format byte followed by postcard.
//!
//! Postcard stores no names, so an enum may gain a variant only at its end. A record may gain a last field that is read with
//! `default_if_absent`. Any other change to a stored type needs the next format number, for that type alone. Its reader
//! must then check the byte and keep the old type. The fixtures in `tests/stored` enforce this.

use serde::{Deserialize, Serialize};
use surmise_log::LogError;

use crate::error::NodeError;

/// Large values are split into records of this size, which is under Kafka's default message limit and under a page size
/// of the embedded store.
pub const CHUNK_BYTES: usize = (512 << 10) - 512;

pub(crate) fn encode_as(format: u8, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![format]).expect("memory takes any record")
}

/// Returns a record's format, which is from 1 to `newest`, and its body.
pub(crate) fn split_format(bytes: &[u8], newest: u8) -> Result<(u8, &[u8]), NodeError> {
    match bytes {
        [] | [0, ..] => Err(NodeError::Damaged("a record has no format".to_owned())),
        &[found, ..] if found > newest => {
            Err(LogError::FormatTooNew { found: found.into(), newest: newest.into() }.into())
        }
        [format, body @ ..] => Ok((*format, body)),
    }
}

/// Encodes a value whose type has only ever had format 1.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_as(1, value)
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, NodeError> {
    Ok(postcard::from_bytes(split_format(bytes, 1)?.1)?)
}
