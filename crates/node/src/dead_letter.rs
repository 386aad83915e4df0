//! The record of an event that was not processed in full: its bytes, where it came from, and why.

use base64::Engine;
use serde::Serialize;
use surmise_event::Timestamp;
use surmise_format::DecodeError;
use surmise_log::Batch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Malformed,
    TooLarge,
    Late,
    Future,
}

impl Reason {
    pub(crate) const ALL: [Self; 4] = [Self::Malformed, Self::TooLarge, Self::Late, Self::Future];

    pub(crate) fn of(error: &DecodeError) -> Self {
        if *error == DecodeError::TooLarge { Self::TooLarge } else { Self::Malformed }
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooLarge => "too_large",
            Self::Late => "late",
            Self::Future => "future",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Whence {
    /// Its place in the stream's topic.
    Topic { partition: u32, offset: u64 },
    /// Its place in a request, for one that never got as far as the topic.
    Request { line: u64 },
}

pub(crate) struct DeadLetter<'a> {
    pub(crate) stream: &'a str,
    pub(crate) reason: Reason,
    pub(crate) cause: &'a str,
    pub(crate) received: Timestamp,
    pub(crate) origin: Whence,
    pub(crate) record: &'a [u8],
}

#[derive(Serialize)]
struct Written<'a> {
    stream: &'a str,
    reason: &'static str,
    cause: &'a str,
    received: String,
    origin: Whence,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<&'a str>,
    /// Instead of `record`, for bytes that are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    record_base64: Option<String>,
}

/// Dead letters on their way to the log, with the reason of each.
#[derive(Default)]
pub(crate) struct DeadLetters {
    pub(crate) batch: Batch,
    pub(crate) reasons: Vec<Reason>,
}

impl DeadLetters {
    pub(crate) fn push(&mut self, DeadLetter { stream, reason, cause, received, origin, record }: DeadLetter<'_>) {
        let text = std::str::from_utf8(record).ok();
        let record_base64 = text.is_none().then(|| base64::prelude::BASE64_STANDARD.encode(record));
        let written = Written {
            stream,
            reason: reason.label(),
            cause,
            received: received.to_string(),
            origin,
            record: text,
            record_base64,
        };
        self.batch.push_with(|out| serde_json::to_writer(out, &written).expect("memory takes any dead letter"));
        self.reasons.push(reason);
    }
}
