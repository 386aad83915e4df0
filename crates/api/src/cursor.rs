//! A reader's place: an offset in each partition. It names the stream too, so that it cannot be used on one
//! created anew.

use std::fmt;
use std::ops::Range;

use crate::error::{ApiError, Code};

#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    /// Hexadecimal digits and `x`.
    stream: String,
    /// The next offset to read. Where there is none, it is the oldest that is kept.
    offsets: Vec<Option<u64>>,
}

impl Cursor {
    pub(crate) fn parse(text: Option<&str>, stream: String) -> Result<Self, ApiError> {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(Self { stream, offsets: Vec::new() }) };
        let parsed = text.split_once('-').and_then(|(stream, offsets)| {
            let is_sound = !stream.is_empty() && stream.chars().all(|c| c.is_ascii_hexdigit() || c == 'x');
            let stream = is_sound.then(|| stream.to_owned())?;
            let offset = |text: &str| if text == "_" { Some(None) } else { text.parse().ok().map(Some) };
            Some(Self { stream, offsets: offsets.split('.').map(offset).collect::<Option<_>>()? })
        });
        match parsed {
            Some(cursor) if cursor.stream == stream => Ok(cursor),
            Some(_) => Err(expired("this cursor is of another stream, or of one that was deleted")),
            None => Err(ApiError::new(
                Code::BadRequest,
                "this is not a cursor; use a page's `next`, or a server-sent event's id",
            )),
        }
    }

    pub(crate) fn offset(&self, partition: usize) -> Option<u64> {
        self.offsets.get(partition).copied().flatten()
    }

    /// Fails unless the partition still has all from here on.
    pub(crate) fn check(&self, partition: usize, kept: &Range<u64>) -> Result<(), ApiError> {
        match self.offset(partition) {
            Some(offset) if offset < kept.start => Err(expired("retention has removed records after this cursor")),
            Some(offset) if offset > kept.end => {
                Err(ApiError::new(Code::BadRequest, "this cursor is past the end of the stream"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn move_to(&mut self, partition: usize, offset: u64) {
        self.offsets.resize(self.offsets.len().max(partition + 1), None);
        self.offsets[partition] = Some(offset);
    }

    /// A partition to read first. It changes as the cursor moves, so that a busy one cannot keep the others unread.
    pub(crate) fn first_of(&self, partitions: usize) -> usize {
        let mut hasher = surmise_event::StableHasher::default();
        self.offsets.iter().flatten().for_each(|&offset| _ = hasher.number(offset));
        (hasher.finish() % partitions.max(1) as u64) as usize
    }
}

fn expired(cause: &str) -> ApiError {
    ApiError::new(Code::CursorExpired, cause)
        .help(Some("read with no cursor to start from the oldest that is kept".to_owned()))
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.stream)?;
        (0..self.offsets.len().max(1)).try_for_each(|partition| {
            f.write_str(if partition == 0 { "-" } else { "." })?;
            match self.offset(partition) {
                Some(offset) => write!(f, "{offset}"),
                None => f.write_str("_"),
            }
        })
    }
}
