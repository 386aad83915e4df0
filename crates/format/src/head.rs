//! Buffers the start of an input, so that its format can be detected before any record is read.

use std::io::{self, BufReader, Cursor, Read};

use encoding_rs::Encoding;
use serde::de::IgnoredAny;

use crate::chunk::CHUNK_BYTES;
use crate::encoding::Transcoder;
use crate::flatten::Flattener;
use crate::records::Input;
use crate::unpack::{ByteStream, unpacked};
use crate::{Format, MAX_RECORD_BYTES};

/// The head grows in steps of this size, until it holds two lines.
const STEP_BYTES: usize = 1 << 16;
/// Room for a CSV header and one record, both at the size limit.
const MAX_HEAD_BYTES: usize = 2 * MAX_RECORD_BYTES + STEP_BYTES;
/// A CSV header is looked for among this many records.
pub(crate) const MAX_HEADER_SEARCH_RECORDS: usize = 50;

/// The first bytes of an unpacked input, and the reader of the rest. Inspect `bytes`, and then call `into_input` or
/// `into_json_lines` to read the input from its start.
pub(crate) struct Head<'a> {
    pub(crate) bytes: Vec<u8>,
    /// Whether `bytes` holds the whole input.
    pub(crate) is_whole: bool,
    /// Whether the input arrives over time, as on a pipe, so that a read may block.
    is_live: bool,
    rest: ByteStream<'a>,
}

impl<'a> Head<'a> {
    /// Decompresses gzip, converts UTF-16 that has a byte-order mark, and reads the head. A live input is read only
    /// until JSON can be told from CSV.
    pub(crate) fn of(input: impl Read + Send + 'a, is_live: bool) -> io::Result<Self> {
        let mut head = Self { bytes: Vec::new(), is_whole: false, is_live, rest: unpacked(input)? };
        while !(is_live && head.shows_format()) && head.grow()? {}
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

    /// Whether the head has a whole line, or a `[` and what follows it.
    fn shows_format(&self) -> bool {
        let text = self.bytes.trim_ascii_start();
        text.trim_ascii_end() != b"[" && (text.starts_with(b"[") || memchr::memchr2(b'\n', b'\r', text).is_some())
    }

    /// Reads once more into `bytes`. Returns `false`, without reading, if the head is complete.
    pub(crate) fn grow(&mut self) -> io::Result<bool> {
        let length = self.bytes.len();
        let has_two_lines = || memchr::memchr_iter(b'\n', self.bytes.trim_ascii_start()).nth(1).is_some();
        // The head ends at the same offset however the reads are split, so a file is always judged alike.
        if self.is_whole || length >= MAX_HEAD_BYTES || (length.is_multiple_of(STEP_BYTES) && has_two_lines()) {
            return Ok(false);
        }
        let mut buffer = [0; STEP_BYTES / 4];
        let wanted = buffer.len() - length % buffer.len();
        match self.rest.read(&mut buffer[..wanted]) {
            Ok(read) => {
                self.bytes.extend_from_slice(&buffer[..read]);
                self.is_whole = read == 0;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Whether to read the input as JSON. A blank input or an array of objects is JSON even if `format` says CSV.
    pub(crate) fn is_json(&self, format: Option<Format>) -> bool {
        let text = self.bytes.trim_ascii_start();
        format == Some(Format::JsonLines)
            || text.is_empty()
            || self.is_array()
            || (format.is_none() && text.starts_with(b"{"))
    }

    /// Whether the input starts as an array of objects, or as an empty array.
    fn is_array(&self) -> bool {
        let items = self.bytes.trim_ascii_start().strip_prefix(b"[");
        items.is_some_and(|items| matches!(items.trim_ascii_start().first(), None | Some(b'{' | b']')))
    }

    /// Whether the first object is spread over several lines. A line that is merely truncated does not count.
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

    /// The whole input as JSON Lines, with each value on a line of its own.
    pub(crate) fn into_json_lines(self) -> Input<'a> {
        if self.is_array() || self.is_indented() {
            buffered(Box::new(Flattener::new(self.into_input(0))))
        } else {
            self.into_input(0)
        }
    }

    /// The input from the byte offset `from` on.
    pub(crate) fn into_input(self, from: usize) -> Input<'a> {
        let mut start = Cursor::new(self.bytes);
        start.set_position(from as u64);
        buffered(Box::new(start.chain(self.rest)))
    }
}

fn buffered(bytes: ByteStream<'_>) -> Input<'_> {
    BufReader::with_capacity(CHUNK_BYTES / 2, bytes)
}
