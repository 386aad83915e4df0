//! Confluent's wire format: a schema's id before the payload, or in a header.
//! <https://docs.confluent.io/platform/current/schema-registry/fundamentals/serdes-develop/index.html#wire-format>

use std::fmt;

pub(crate) const VALUE_HEADER: &[u8] = b"__value_schema_id";
pub(crate) const KEY_HEADER: &[u8] = b"__key_schema_id";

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

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) id: SchemaId,
    /// What follows the id, where that is in a header.
    pub(crate) header_rest: Option<&'a [u8]>,
    pub(crate) body: &'a [u8],
}

impl<'a> Frame<'a> {
    #[inline]
    pub(crate) fn of(bytes: &'a [u8], header: Option<&'a [u8]>) -> Option<Self> {
        match header.and_then(id_of) {
            Some((id, rest)) => Some(Self { id, header_rest: Some(rest), body: bytes }),
            None => id_of(bytes).map(|(id, body)| Self { id, header_rest: None, body }),
        }
    }

    /// For Protobuf: the way to the message among those of its file, and the message's bytes.
    pub(crate) fn message(self) -> Option<(Vec<usize>, &'a [u8])> {
        let mut rest = self.header_rest.unwrap_or(self.body);
        let indexes = match natural(&mut rest)? {
            0 => vec![0],
            count => (0..count).map(|_| natural(&mut rest)).collect::<Option<_>>()?,
        };
        Some((indexes, if self.header_rest.is_some() { self.body } else { rest }))
    }
}

#[inline]
fn id_of(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(u128::from_be_bytes(*id)), rest)),
        _ => None,
    }
}

/// A zigzag varint that is not negative.
fn natural(rest: &mut &[u8]) -> Option<usize> {
    let zigzag = prost_reflect::prost::decode_length_delimiter(rest).ok()?;
    zigzag.is_multiple_of(2).then_some(zigzag / 2)
}
