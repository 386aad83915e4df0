//! Cursors, which clients pass back to continue reading.
//!
//! A cursor's text is a label, a dash, and an offset for each partition with dots between, as in `7-120._.35`. The
//! label identifies the stream, so a cursor cannot be used on a stream that was later created under the same name.

use std::fmt;
use std::ops::Range;

use crate::wire::{ApiError, ErrorCode};

/// A reader's position in each partition of a stream.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    /// Identifies what is being read. It consists of hexadecimal digits and `x`.
    label: String,
    /// The next offset to read in each partition. `None`, written `_`, stands for the oldest retained offset.
    offsets: Vec<Option<u64>>,
}

impl Cursor {
    /// A cursor at the oldest retained record of every partition.
    pub(crate) fn oldest(label: String) -> Self {
        Self { label, offsets: Vec::new() }
    }

    /// Reads a client's cursor, which must have this `label`. No text, or an empty one, gives the oldest position.
    pub(crate) fn parse(text: Option<&str>, label: String) -> Result<Self, ApiError> {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(Self::oldest(label)) };
        let parsed = text.split_once('-').and_then(|(label, offsets)| {
            if label.is_empty() || !label.chars().all(|c| c.is_ascii_hexdigit() || c == 'x') {
                return None;
            }
            let offset = |text: &str| if text == "_" { Some(None) } else { text.parse().ok().map(Some) };
            Some(Self { label: label.to_owned(), offsets: offsets.split('.').map(offset).collect::<Option<_>>()? })
        });
        match parsed {
            Some(cursor) if cursor.label == label => Ok(cursor),
            Some(_) => Err(expired("this cursor is of another stream, or of one that was deleted")),
            None => Err(ApiError::new(
                ErrorCode::BadRequest,
                "this is not a cursor; use a page's `next`, or a server-sent event's id",
            )),
        }
    }

    pub(crate) fn offset(&self, partition: usize) -> Option<u64> {
        self.offsets.get(partition).copied().flatten()
    }

    /// Fails if the cursor is outside the partition's `retained` offsets.
    pub(crate) fn check_retained(&self, partition: usize, retained: &Range<u64>) -> Result<(), ApiError> {
        match self.offset(partition) {
            Some(offset) if offset < retained.start => Err(expired("retention has removed records after this cursor")),
            Some(offset) if offset > retained.end => {
                Err(ApiError::new(ErrorCode::BadRequest, "this cursor is past the end of the stream"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn move_to(&mut self, partition: usize, offset: u64) {
        self.offsets.resize(self.offsets.len().max(partition + 1), None);
        self.offsets[partition] = Some(offset);
    }

    /// The partition to read first. It changes as the cursor moves, so that a busy partition cannot starve the others.
    pub(crate) fn first_partition(&self, partition_count: usize) -> usize {
        let mut hasher = surmise_event::StableHasher::default();
        for &offset in self.offsets.iter().flatten() {
            hasher.number(offset);
        }
        (hasher.finish() % partition_count.max(1) as u64) as usize
    }
}

fn expired(cause: &str) -> ApiError {
    ApiError::new(ErrorCode::CursorExpired, cause)
        .with_help("read with no cursor to start from the oldest that is kept")
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)?;
        (0..self.offsets.len().max(1)).try_for_each(|partition| {
            f.write_str(if partition == 0 { "-" } else { "." })?;
            match self.offset(partition) {
                Some(offset) => write!(f, "{offset}"),
                None => f.write_str("_"),
            }
        })
    }
}
