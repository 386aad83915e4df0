//! The record of an event that was not processed in full: its bytes, where it came from, and why.

use base64::Engine;
use serde::{Deserialize, Serialize};
use surmise_engine::Statement;
use surmise_event::Timestamp;
use surmise_format::{DecodeError, MAX_RECORD_BYTES};
use surmise_log::{Batch, Beside, Log, Operation, Topic};

/// A cause may quote its record, and must not make the letter too large for the log.
const MAX_CAUSE_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Malformed,
    TooLarge,
    Late,
    Future,
    /// Its topic no longer had it.
    Lost,
    /// It is a row that its `INTO TOPIC` or `INTO WEBHOOK` did not take.
    Undeliverable,
}

impl Reason {
    pub const ALL: [Self; 6] =
        [Self::Malformed, Self::TooLarge, Self::Late, Self::Future, Self::Lost, Self::Undeliverable];

    pub(crate) fn of(error: &DecodeError) -> Self {
        if *error == DecodeError::TooLarge { Self::TooLarge } else { Self::Malformed }
    }

    pub fn label(self) -> &'static str {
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
    /// `None` if it has been deleted meanwhile.
    pub(crate) stream: Option<&'a Statement>,
    pub(crate) reason: Reason,
    pub(crate) cause: &'a str,
    pub(crate) received: Timestamp,
    pub(crate) origin: Whence,
    pub(crate) record: &'a [u8],
}

/// What a record needs beside its bytes to mean the same again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    pub(crate) beside: Beside<'a>,
    pub(crate) json: Option<&'a str>,
}

/// A key, or the name or value of a header.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Blob {
    Text(String),
    Bytes { base64: String },
}

impl Blob {
    fn of(bytes: &[u8]) -> Self {
        let encoded = |_| Self::Bytes { base64: base64::prelude::BASE64_STANDARD.encode(bytes) };
        String::from_utf8(bytes.to_vec()).map_or_else(encoded, Self::Text)
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into_bytes(),
            Self::Bytes { base64 } => base64::prelude::BASE64_STANDARD.decode(base64).unwrap_or_default(),
        }
    }
}

#[derive(Serialize)]
struct Written<'a> {
    stream: &'a str,
    /// Tells it from an earlier or later one of that name.
    stream_id: Option<u64>,
    reason: &'static str,
    cause: &'a str,
    received: String,
    origin: Whence,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<&'a str>,
    /// Instead of `record`, for bytes that are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    record_base64: Option<String>,
    /// A row of CSV means nothing without its header.
    #[serde(skip_serializing_if = "Option::is_none")]
    record_json: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Blob>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(Blob, Blob)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_cut_short: bool,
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

    pub(crate) fn byte_len(&self) -> usize {
        self.batch.byte_len()
    }

    /// Of a record that is too long for the log, it keeps the start.
    pub(crate) fn push(&mut self, letter: DeadLetter<'_>) {
        self.push_with(letter, Extras::default());
    }

    pub(crate) fn push_with(&mut self, letter: DeadLetter<'_>, extras: Extras<'_>) {
        let Extras { mut beside, json: mut record_json } = extras;
        let DeadLetter { stream, reason, cause, received, origin, record } = letter;
        let (stream, stream_id) = (stream.map_or("", Statement::name), stream.map(|stream| stream.id.0));
        let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)];
        let mut kept = record.len().min(MAX_RECORD_BYTES);
        let bytes = loop {
            let text = std::str::from_utf8(record).ok().map(|text| &text[..text.floor_char_boundary(kept)]);
            let record_base64 = text.is_none().then(|| base64::prelude::BASE64_STANDARD.encode(&record[..kept]));
            let (reason, received) = (reason.label(), received.to_string());
            let written = Written {
                stream,
                stream_id,
                reason,
                cause,
                received,
                origin,
                record: text,
                record_base64,
                record_json,
                key: beside.key().map(Blob::of),
                headers: beside.headers().map(|(name, value)| (Blob::of(name), Blob::of(value))).collect(),
                is_cut_short: kept < record.len() || beside.is_empty() != extras.beside.is_empty(),
            };
            match serde_json::to_vec(&written).expect("memory takes any dead letter") {
                bytes if bytes.len() > self.most_bytes && !beside.is_empty() => beside = Beside::default(),
                bytes if bytes.len() > self.most_bytes && kept > 0 => {
                    kept /= if record_json.take().is_some() { 1 } else { 2 }
                }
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
