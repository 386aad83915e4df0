//! Undoes what was done to a text to store it: gzip, UTF-16, a byte-order mark.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub(crate) type Bytes<'a> = Box<dyn Read + Send + 'a>;

const FOREIGN: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"),
    (b"Obj\x01", "an Avro container file; export it as JSON Lines"),
    (b"\x28\xb5\x2f\xfd", "compressed by zstd; unpack it first, or use gzip"),
    (b"\xfd7zXZ", "compressed by xz; unpack it first, or use gzip"),
    (b"BZh91", "compressed by bzip2; unpack it first, or use gzip"),
    (b"\xff\xfe\0\0", "UTF-32 text; save it as UTF-8"),
];

/// Drops a byte-order mark, and makes UTF-8 of the UTF-16 that one announces.
pub fn as_utf8(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x1f\x8b")
}

/// If so, [`unpacked`] would give these very bytes, so they need no copy.
pub fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().take(4).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        && !FOREIGN.iter().any(|(magic, _)| bytes.starts_with(magic))
}

/// As [`as_utf8`], also for gzip. A kind of file that is not read is `InvalidData`.
pub fn unpacked<'a>(input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let (mut start, mut whole) = peek(Box::new(input))?;
    if is_gzip(&start) {
        (start, whole) = peek(Box::new(Gzip(MultiGzDecoder::new(whole))))?;
    }
    if let Some((_, what)) = FOREIGN.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(invalid(format!("this is {what}")));
    }
    if let [1..128, 0, 1..128, 0, ..] | [0, 1..128, 0, 1..128, ..] = start[..] {
        return Err(invalid("this is UTF-16 text with no byte-order mark; save it with one, or as UTF-8"));
    }
    Ok(Box::new(as_utf8(whole)))
}

/// The first bytes, and the input with them put back. It waits for no more than a line.
#[expect(clippy::unbuffered_bytes, reason = "it takes five")]
fn peek(mut input: Bytes<'_>) -> io::Result<(Vec<u8>, Bytes<'_>)> {
    let mut start = Vec::new();
    for byte in input.by_ref().bytes().take(5) {
        start.push(byte?);
        if start.ends_with(b"}\n") {
            break;
        }
    }
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

/// Says whose errors they are.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => invalid("the gzip data is cut short"),
            io::ErrorKind::InvalidInput => invalid(format!("the gzip data is damaged: {error}")),
            _ => error,
        })
    }
}

pub(crate) fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
