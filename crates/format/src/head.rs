//! The start of an input, which is looked at to learn how the whole is written.

use std::io::{self, BufReader, Cursor, Read};

use encoding_rs::Encoding;
use serde::de::IgnoredAny;

use crate::chunk::CHUNK_BYTES;
use crate::encoding::Transcoder;
use crate::flatten::Flattened;
use crate::records::Input;
use crate::unpack::{Bytes, unpacked};
use crate::{Format, MAX_RECORD_BYTES};

const USUAL_BYTES: usize = 1 << 16;
/// A header and a row, both at the limit.
const MOST_BYTES: usize = 2 * MAX_RECORD_BYTES + USUAL_BYTES;
/// A header is looked for among this many rows.
pub(crate) const FIRST_ROWS: usize = 50;

pub(crate) struct Head<'a> {
    pub(crate) bytes: Vec<u8>,
    /// Nothing follows the bytes.
    pub(crate) is_whole: bool,
    is_live: bool,
    rest: Bytes<'a>,
}

impl<'a> Head<'a> {
    /// Of a live input it takes only what has come by the time that it can tell JSON from CSV.
    pub(crate) fn of(input: impl Read + Send + 'a, is_live: bool) -> io::Result<Self> {
        let mut head = Self { bytes: Vec::new(), is_whole: false, is_live, rest: unpacked(input)? };
        while !(is_live && head.has_begun()) && head.grow()? {}
        Ok(head)
    }

    /// Reads the head again as UTF-8, which is needed for CSV. Also returns the input's encoding, unless the head is
    /// all ASCII. `declared` is the stream's option `encoding`.
    pub(crate) fn transcode(
        self,
        declared: Option<&'static Encoding>,
    ) -> io::Result<(Self, Option<&'static Encoding>)> {
        let Self { bytes, is_whole, is_live, rest } = self;
        // An input that has ended cannot make a read wait.
        let is_live = is_live && !is_whole;
        let arrived = bytes.len();
        let transcoder = Transcoder::new(Box::new(Cursor::new(bytes).chain(rest)), declared, is_live);
        let encoding = transcoder.encoding.clone();
        let mut head =
            Self { bytes: Vec::with_capacity(arrived), is_whole: false, is_live, rest: Box::new(transcoder) };
        while !(is_live && head.bytes.len() >= arrived) && head.grow()? {}
        Ok((head, encoding.get().copied()))
    }

    fn has_begun(&self) -> bool {
        let text = self.bytes.trim_ascii_start();
        text.trim_ascii_end() != b"[" && (text.starts_with(b"[") || memchr::memchr2(b'\n', b'\r', text).is_some())
    }

    /// Reads once more, unless it has enough to judge by. Returns whether it did.
    pub(crate) fn grow(&mut self) -> io::Result<bool> {
        let length = self.bytes.len();
        let has_rows = || memchr::memchr_iter(b'\n', self.bytes.trim_ascii_start()).nth(1).is_some();
        // It stops at the same places however the input is handed over, so a file is always judged alike.
        if self.is_whole || length >= MOST_BYTES || (length.is_multiple_of(USUAL_BYTES) && has_rows()) {
            return Ok(false);
        }
        let mut piece = [0; USUAL_BYTES / 4];
        let wanted = piece.len() - length % piece.len();
        match self.rest.read(&mut piece[..wanted]) {
            Ok(read) => {
                self.bytes.extend_from_slice(&piece[..read]);
                self.is_whole = read == 0;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    pub(crate) fn is_json(&self, format: Option<Format>) -> bool {
        let text = self.bytes.trim_ascii_start();
        format == Some(Format::JsonLines)
            || text.is_empty()
            || self.is_array()
            || (format.is_none() && text.starts_with(b"{"))
    }

    fn is_array(&self) -> bool {
        let items = self.bytes.trim_ascii_start().strip_prefix(b"[");
        items.is_some_and(|items| matches!(items.trim_ascii_start().first(), None | Some(b'{' | b']')))
    }

    /// Whether the first object is spread over lines. A line that is merely cut short is not.
    fn is_indented(&self) -> bool {
        let text = self.bytes.trim_ascii_start();
        let first_line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => values.byte_offset() > first_line.len(),
            Some(Err(error)) => error.is_eof() && first_line.trim_ascii() == b"{",
            None => false,
        }
    }

    /// The whole input, with each value on a line of its own.
    pub(crate) fn into_lines(self) -> Input<'a> {
        match self.is_array() || self.is_indented() {
            true => buffered(Box::new(Flattened::new(self.into_input(0)))),
            false => self.into_input(0),
        }
    }

    /// The input from this offset on.
    pub(crate) fn into_input(self, from: usize) -> Input<'a> {
        let mut start = Cursor::new(self.bytes);
        start.set_position(from as u64);
        buffered(Box::new(start.chain(self.rest)))
    }
}

fn buffered(bytes: Bytes<'_>) -> Input<'_> {
    BufReader::with_capacity(CHUNK_BYTES / 2, bytes)
}
