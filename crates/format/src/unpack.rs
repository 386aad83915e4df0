//! Undoes what was done to store a text: gzip, UTF-16 and a byte-order mark. Files of other kinds, such as
//! spreadsheets, are refused with advice.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub(crate) type ByteStream<'a> = Box<dyn Read + Send + 'a>;

/// The magic bytes of each kind of file that is refused, and the end of an error that starts "this is".
const UNSUPPORTED_FORMATS: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"),
    (b"Obj\x01", "an Avro container file; export it as JSON Lines"),
    (b"\x28\xb5\x2f\xfd", "compressed by zstd; unpack it first, or use gzip"),
    (b"\xfd7zXZ", "compressed by xz; unpack it first, or use gzip"),
    (b"BZh91", "compressed by bzip2; unpack it first, or use gzip"),
    (b"\xff\xfe\0\0", "UTF-32 text; save it as UTF-8"),
];

/// Drops a byte-order mark, and transcodes to UTF-8 if the mark says UTF-16. Other bytes pass unchanged.
pub fn as_utf8(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x1f\x8b")
}

/// Whether the bytes start as plain text. If so, [`unpacked`] would not change them, and the caller can skip it.
pub fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().take(4).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        && !UNSUPPORTED_FORMATS.iter().any(|(magic, _)| bytes.starts_with(magic))
}

/// Decompresses gzip, and then does as [`as_utf8`]. An unsupported kind of file is an `InvalidData` error.
pub fn unpacked<'a>(input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let (mut start, mut whole) = peek(Box::new(input))?;
    if is_gzip(&start) {
        (start, whole) = peek(Box::new(Gzip(MultiGzDecoder::new(whole))))?;
    }
    if let Some((_, description)) = UNSUPPORTED_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(invalid_data(format!("this is {description}")));
    }
    if let [1..128, 0, 1..128, 0, ..] | [0, 1..128, 0, 1..128, ..] = start[..] {
        return Err(invalid_data("this is UTF-16 text with no byte-order mark; save it with one, or as UTF-8"));
    }
    Ok(Box::new(as_utf8(whole)))
}

/// Returns the first five bytes, and the whole input with those bytes put back. It stops early at the end of a JSON
/// line, so that a live input's first record is not delayed.
#[expect(clippy::unbuffered_bytes, reason = "it takes five")]
fn peek(mut input: ByteStream<'_>) -> io::Result<(Vec<u8>, ByteStream<'_>)> {
    let mut start = Vec::new();
    for byte in input.by_ref().bytes().take(5) {
        start.push(byte?);
        if start.ends_with(b"}\n") {
            break;
        }
    }
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

/// A gzip decoder whose errors say that the gzip data is at fault.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => invalid_data("the gzip data is cut short"),
            io::ErrorKind::InvalidInput => invalid_data(format!("the gzip data is damaged: {error}")),
            _ => error,
        })
    }
}

pub(crate) fn invalid_data(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
