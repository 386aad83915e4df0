//! Transcodes CSV in a legacy encoding to UTF-8, before it is split into records. `chardetng` chooses the
//! encoding, and `encoding_rs_io` decodes.
//!
//! ASCII says nothing about the encoding, so the choice waits for the first other byte, however late it comes.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::{Arc, OnceLock};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::unpack::ByteStream;

/// How many bytes the encoding is judged by, counted from the first byte that is not ASCII.
const SAMPLE_BYTES: usize = 1 << 16;
/// `chardetng` takes its prior from a top-level domain. A Western European one makes it choose Windows-1252 where a
/// few accented letters would fit several encodings.
const WESTERN_DOMAIN: &[u8] = b"uk";

/// A reader that gives its input as UTF-8. Input that is taken for UTF-8 is passed on unchanged, so a damaged byte in
/// it makes only its own record bad.
pub(crate) struct Transcoder<'a> {
    input: ByteStream<'a>,
    /// The stream's option `encoding`, which takes the place of any choice of `chardetng`'s but UTF-8.
    declared: Option<&'static Encoding>,
    /// Whether the input arrives over time. The sample then ends with the line, so that no record is delayed.
    is_live: bool,
    /// The input's encoding. It is unset while all bytes have been ASCII.
    pub(crate) encoding: Arc<OnceLock<&'static Encoding>>,
}

impl<'a> Transcoder<'a> {
    pub(crate) fn new(input: ByteStream<'a>, declared: Option<&'static Encoding>, is_live: bool) -> Self {
        Self { input, declared, is_live, encoding: Arc::default() }
    }

    /// Chooses the encoding, and makes `input` give UTF-8 from the start of `unread` on.
    /// `unread` was just taken from the input, and is ASCII up to the offset `ascii_end`.
    #[cold]
    fn start_decoding(&mut self, unread: &[u8], ascii_end: usize) -> io::Result<()> {
        let mut rest = BufReader::new(std::mem::replace(&mut self.input, Box::new(io::empty())));
        let mut bytes = unread.to_vec();
        let sample_end = ascii_end + SAMPLE_BYTES;
        let mut more = rest.by_ref().take(sample_end.saturating_sub(bytes.len()) as u64);
        if !self.is_live {
            more.read_to_end(&mut bytes)?;
        } else if memchr::memchr2(b'\n', b'\r', &bytes[ascii_end..]).is_none() {
            more.read_until(b'\n', &mut bytes)?;
        }
        let sample = &bytes[..bytes.len().min(sample_end)];
        let detected = detect(sample);
        let encoding = self.declared.filter(|_| detected != UTF_8).unwrap_or(detected);
        self.encoding.get_or_init(|| encoding);
        let whole = Cursor::new(bytes).chain(rest);
        self.input = if encoding == UTF_8 {
            Box::new(whole)
        } else {
            Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(whole))
        };
        Ok(())
    }
}

impl Read for Transcoder<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(out)?;
        if self.encoding.get().is_some() || out[..length].is_ascii() {
            return Ok(length);
        }
        self.start_decoding(&out[..length], Encoding::ascii_valid_up_to(&out[..length]))?;
        self.input.read(out)
    }
}

fn detect(sample: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, false);
    detector.guess(Some(WESTERN_DOMAIN), Utf8Detection::Allow)
}
