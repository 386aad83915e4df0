//! A reader's place in a topic. It names the stream too, so that it cannot be used on one created anew.

use std::fmt;
use std::ops::Range;

use surmise_log::Topic;

use crate::error::{ApiError, Code};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    pub(crate) topic: Topic,
    /// The next offset to read. `None` is the oldest that is kept.
    pub(crate) offset: Option<u64>,
}

fn prefix(topic: Topic) -> String {
    match topic {
        Topic::Source(id) | Topic::Output(id) => id.to_string(),
        _ => "d".to_owned(),
    }
}

impl Cursor {
    pub(crate) fn parse(text: Option<&str>, topic: Topic) -> Result<Self, ApiError> {
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(Self { topic, offset: None }) };
        let parts = text.split_once('-').filter(|(stream, _)| *stream == "d" || stream.parse::<u64>().is_ok());
        match parts.map(|(stream, offset)| (stream, offset.parse())) {
            Some((stream, Ok(offset))) if stream == prefix(topic) => Ok(Self { topic, offset: Some(offset) }),
            Some((_, Ok(_))) => Err(expired("this cursor is of another stream, or of one that was deleted")),
            _ => Err(ApiError::new(
                Code::BadRequest,
                "this is not a cursor; use a page's `next`, or a server-sent event's id",
            )),
        }
    }

    /// The offset to read from, if the topic still has it.
    pub(crate) fn within(self, kept: &Range<u64>) -> Result<u64, ApiError> {
        match self.offset.unwrap_or(kept.start) {
            offset if offset < kept.start => {
                Err(expired(&format!("retention has removed {} records after this cursor", kept.start - offset)))
            }
            offset if offset > kept.end => {
                Err(ApiError::new(Code::BadRequest, "this cursor is past the end of the stream"))
            }
            offset => Ok(offset),
        }
    }

    pub(crate) fn at(self, offset: u64) -> Self {
        Self { offset: Some(offset), ..self }
    }
}

fn expired(cause: &str) -> ApiError {
    ApiError::new(Code::CursorExpired, cause)
        .help(Some("read with no cursor to start from the oldest that is kept".to_owned()))
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", prefix(self.topic), self.offset.unwrap_or(0))
    }
}
