//! The record of an event that was not processed in full: its bytes, where it came from, and why.

use base64::Engine;
use serde::Serialize;
use surmise_event::Timestamp;
use surmise_format::{DecodeError, MAX_RECORD_BYTES};
use surmise_log::{Batch, Log, Operation, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Malformed,
    TooLarge,
    Late,
    Future,
    /// Its topic no longer had it.
    Lost,
    /// It is a row that its `INTO TOPIC` did not take.
    Undeliverable,
}

impl Reason {
    pub(crate) const ALL: [Self; 6] =
        [Self::Malformed, Self::TooLarge, Self::Late, Self::Future, Self::Lost, Self::Undeliverable];

    pub(crate) fn of(error: &DecodeError) -> Self {
        if *error == DecodeError::TooLarge { Self::TooLarge } else { Self::Malformed }
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooLarge => "too_large",
            Self::Late => "late",
            Self::Future => "future",
            Self::Lost => "lost",
            Self::Undeliverable => "undeliverable",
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
    /// It is a row.
    Statement,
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
pub(crate) struct DeadLetters {
    batch: Batch,
    reasons: Vec<Reason>,
    most_bytes: usize,
}

impl DeadLetters {
    pub(crate) fn new(log: &dyn Log) -> Self {
        Self { batch: Batch::default(), reasons: Vec::new(), most_bytes: log.most_record_bytes() }
    }

    pub(crate) fn len(&self) -> usize {
        self.reasons.len()
    }

    /// Of a record that is too long for the log, it keeps the start.
    pub(crate) fn push(&mut self, DeadLetter { stream, reason, cause, received, origin, record }: DeadLetter<'_>) {
        let mut kept = record.len().min(MAX_RECORD_BYTES);
        let bytes = loop {
            let text = std::str::from_utf8(record).ok().map(|text| &text[..text.floor_char_boundary(kept)]);
            let record_base64 = text.is_none().then(|| base64::prelude::BASE64_STANDARD.encode(&record[..kept]));
            let (reason, received) = (reason.label(), received.to_string());
            let written = Written { stream, reason, cause, received, origin, record: text, record_base64 };
            match serde_json::to_vec(&written).expect("memory takes any dead letter") {
                bytes if bytes.len() > self.most_bytes && kept > 0 => kept /= 2,
                bytes => break bytes,
            }
        };
        self.batch.push(&bytes);
        self.reasons.push(reason);
    }

    pub(crate) fn finish(self, reasons: &mut Vec<Reason>) -> Option<Operation> {
        reasons.extend(self.reasons);
        (!self.batch.is_empty()).then_some(Operation::Append(Topic::DeadLetters, self.batch))
    }
}
