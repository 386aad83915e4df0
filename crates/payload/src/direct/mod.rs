//! Reads Avro and Protobuf records straight into an event's values. A field that no column reads is checked and
//! skipped.
//!
//! Invariant: a reader either gives the values that the record's JSON would give, or gives up by returning `None`. It
//! reports no errors. So it gives up on every record that has no JSON, and the libraries then say what is wrong.
//! Whether it gives up does not depend on which columns are read.

#[cfg(test)]
mod agreement;
mod avro;
mod avro_types;
mod protobuf;
mod protobuf_types;

use base64::Engine;
use surmise_format::{MAX_RECORD_BYTES, Sink};

pub(crate) use avro_types::AvroTypes;
pub(crate) use protobuf_types::ProtobufTypes;

/// No number, time or UUID takes more bytes of JSON than this, with the punctuation around it and its name.
const MAX_SCALAR_BYTES: usize = 48;
/// No byte of a text takes more bytes of JSON than `\u0000` does.
const MAX_ESCAPE_BYTES: usize = 6;

/// How many more bytes the record's JSON could have without passing the limit of a record. Every value is charged the
/// most that it could take. That also bounds the time and memory for a record, whatever counts it claims.
struct Room(usize);

impl Room {
    fn new() -> Self {
        Self(MAX_RECORD_BYTES)
    }

    #[inline(always)]
    fn take(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0.checked_sub(bytes)?;
        Some(())
    }

    /// Charges for one value of any type, apart from its text or its parts.
    #[inline(always)]
    fn take_value(&mut self) -> Option<()> {
        self.take(MAX_SCALAR_BYTES)
    }

    /// Charges for a text, or for bytes in any spelling.
    #[inline(always)]
    fn take_text(&mut self, bytes: &[u8]) -> Option<()> {
        self.take(bytes.len().checked_mul(MAX_ESCAPE_BYTES)?)
    }

    /// Charges for a text, and checks that it is UTF-8.
    #[inline(always)]
    fn text<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a str> {
        self.take_text(bytes)?;
        str::from_utf8(bytes).ok()
    }
}

/// The bytes that are still to be read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    /// Reads a number of up to 64 bits, which has seven in each byte.
    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return (shift < 63 || byte <= 1).then_some(number);
            }
        }
        None
    }
}

/// Undoes the zigzag encoding, which keeps a number's sign in its lowest bit.
#[inline(always)]
fn signed(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

/// Puts null for a number that JSON cannot have.
#[inline(always)]
fn put_double(number: f64, sink: Sink<'_, '_>) -> Option<()> {
    if number.is_finite() { sink.put(number) } else { sink.put(()) }
}

/// As `put_double`. The number is widened through its shortest decimal form, so that 0.1 stays 0.1.
fn put_float(number: f32, sink: Sink<'_, '_>) -> Option<()> {
    sink.put_with(|| {
        let mut text = [0; MAX_SCALAR_BYTES];
        let mut unused = &mut text[..];
        serde_json::to_writer(&mut unused, &number).ok()?;
        let length = MAX_SCALAR_BYTES - unused.len();
        str::from_utf8(&text[..length]).ok()?.parse::<f64>().ok()
    })
}

fn put_bytes(bytes: &[u8], room: &mut Room, sink: Sink<'_, '_>) -> Option<()> {
    room.take_text(bytes)?;
    sink.put_with(|| base64::prelude::BASE64_STANDARD.encode(bytes))
}
