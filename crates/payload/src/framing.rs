//! Confluent's wire format: a schema's id before the payload, or in a header.
//! <https://docs.confluent.io/platform/current/schema-registry/fundamentals/serdes-develop/index.html#wire-format>

use std::fmt;

use smallvec::{SmallVec, smallvec};

pub(crate) const VALUE_HEADER: &[u8] = b"__value_schema_id";
pub(crate) const KEY_HEADER: &[u8] = b"__key_schema_id";

/// A schema's id in the registry. The magic byte before it is 0 for a number, and 1 for a GUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SchemaId {
    Number(u32),
    Guid(u128),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Guid(guid) => {
                let digits = format!("{guid:032x}");
                f.write_str(&[0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
            }
        }
    }
}

/// A record's key or value, split into its schema's id and its payload.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) id: SchemaId,
    /// If the id came in a header, the header's bytes after the id. `None` if the id came before the payload.
    pub(crate) header_suffix: Option<&'a [u8]>,
    pub(crate) body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the id from the schema id `header` if that holds one, or else from the start of `bytes`. `None` if neither
    /// does.
    #[inline]
    pub(crate) fn of(bytes: &'a [u8], header: Option<&'a [u8]>) -> Option<Self> {
        match header.and_then(split_id) {
            Some((id, rest)) => Some(Self { id, header_suffix: Some(rest), body: bytes }),
            None => split_id(bytes).map(|(id, body)| Self { id, header_suffix: None, body }),
        }
    }

    /// Returns the indexes that select a message type in the Protobuf schema, and the message's bytes. The indexes
    /// follow the id, as a count and a list.
    pub(crate) fn protobuf_message(self) -> Option<(SmallVec<[usize; 4]>, &'a [u8])> {
        let mut rest = self.header_suffix.unwrap_or(self.body);
        let indexes = match read_index(&mut rest)? {
            // A count of zero is short for the file's first message.
            0 => smallvec![0],
            count => (0..count).map(|_| read_index(&mut rest)).collect::<Option<_>>()?,
        };
        Some((indexes, if self.header_suffix.is_some() { self.body } else { rest }))
    }
}

/// Splits the magic byte and the id from the bytes that follow them.
#[inline]
fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(u128::from_be_bytes(*id)), rest)),
        _ => None,
    }
}

/// Consumes a zigzag varint from `rest`. `None` if it is malformed or negative.
fn read_index(rest: &mut &[u8]) -> Option<usize> {
    let zigzag = prost_reflect::prost::decode_length_delimiter(rest).ok()?;
    zigzag.is_multiple_of(2).then_some(zigzag / 2)
}
