//! Dead letters: the JSON records of events and rows that were not processed in full. Each has the original bytes,
//! their origin, and the cause.

use base64::Engine;
use serde::{Deserialize, Serialize};
use surmise_engine::{Loss, Statement};
use surmise_event::Timestamp;
use surmise_format::{DecodeError, MAX_RECORD_BYTES};
use surmise_log::{Batch, Capabilities, KeyAndHeaders, Operation, Topic};

use crate::replay_address::ReplayAddress;

/// A cause may quote its record, so it is truncated to keep the dead letter small enough for the log.
const MAX_CAUSE_BYTES: usize = 4 << 10;

/// Why a record became a dead letter. Shard logs store it, so new variants go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadLetterReason {
    Malformed,
    TooLarge,
    /// The event's time was behind the watermark.
    Late,
    /// The event's time was too far ahead of the clock.
    Future,
    /// The record was removed from its topic before it was read.
    Lost,
    /// The record is a row that its `INTO TOPIC` or `INTO WEBHOOK` did not accept.
    Undeliverable,
}

impl DeadLetterReason {
    pub const ALL: [Self; 6] =
        [Self::Malformed, Self::TooLarge, Self::Late, Self::Future, Self::Lost, Self::Undeliverable];

    pub fn of(error: &DecodeError) -> Self {
        if *error == DecodeError::TooLarge { Self::TooLarge } else { Self::Malformed }
    }

    /// The reason's name in dead letters and metrics.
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

/// Where a dead letter's record came from.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
pub enum RecordOrigin {
    /// The record was read from the stream's topic.
    Topic { partition: u32, offset: u64 },
    /// The record was rejected from a publish request, and never reached the topic.
    Request { line: u64 },
    /// The record is a statement's row.
    Statement,
}

/// The contents of one dead letter, before it is encoded.
pub struct DeadLetter<'a> {
    /// The stream or query that the record belongs to, or `None` if that has been deleted.
    pub stream: Option<&'a Statement>,
    pub reason: DeadLetterReason,
    pub cause: &'a str,
    pub received: Timestamp,
    pub origin: RecordOrigin,
    pub record: &'a [u8],
}

/// What a dead letter says of a record whose bad values cost it only to some statements.
#[derive(Serialize)]
pub struct BadValueReport<'a> {
    /// The names of the bad columns.
    columns: Vec<&'a str>,
    /// The names of the first few statements that lost the event.
    lost_by: Vec<&'a str>,
    lost_by_count: usize,
}

impl<'a> BadValueReport<'a> {
    pub fn new(stream: &'a Statement, bad_columns: &[usize], loss: &'a Loss) -> Self {
        let columns = &stream.definition.schema().columns;
        Self {
            columns: bad_columns.iter().map(|&column| columns[column].name.as_str()).collect(),
            lost_by: loss.listed.iter().map(|statement| statement.name()).collect(),
            lost_by_count: loss.count,
        }
    }
}

/// What a dead letter may have besides its record's bytes.
#[derive(Clone, Copy, Default)]
pub struct RecordExtras<'a> {
    /// The record's Kafka key and headers.
    pub key_and_headers: KeyAndHeaders<'a>,
    /// A CSV record as JSON.
    pub json: Option<&'a str>,
    pub bad_values: Option<&'a BadValueReport<'a>>,
    /// Who is to get a replay, if the record's origin does not say.
    pub address: Option<&'a ReplayAddress>,
}

/// A record's value, key, header name or header value in JSON: a string if it is UTF-8, and otherwise Base64.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum TextOrBytes {
    Text(String),
    Bytes { base64: String },
}

impl TextOrBytes {
    fn of(bytes: &[u8]) -> Self {
        let encoded = |_| Self::Bytes { base64: base64::prelude::BASE64_STANDARD.encode(bytes) };
        String::from_utf8(bytes.to_vec()).map_or_else(encoded, Self::Text)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into_bytes(),
            Self::Bytes { base64 } => base64::prelude::BASE64_STANDARD.decode(base64).unwrap_or_default(),
        }
    }
}

/// A dead letter as the log stores it and users read it.
#[derive(Serialize)]
struct DeadLetterJson<'a> {
    stream: &'a str,
    /// Tells the stream from earlier or later streams of the same name.
    stream_id: Option<u64>,
    reason: &'static str,
    cause: &'a str,
    received: String,
    origin: RecordOrigin,
    #[serde(flatten)]
    bad_values: Option<&'a BadValueReport<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay_address: Option<&'a ReplayAddress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<&'a str>,
    /// Replaces `record` if the bytes are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    record_base64: Option<String>,
    /// A CSV record as JSON, since the record cannot be read without its file's header.
    #[serde(skip_serializing_if = "Option::is_none")]
    record_json: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<TextOrBytes>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(TextOrBytes, TextOrBytes)>,
    /// Whether part of the record, or its key and headers, was left out for size.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_cut_short: bool,
}

impl DeadLetter<'_> {
    /// Encodes the dead letter. While it is over `max_bytes`, this drops the key and headers, then the JSON copy, and
    /// then the second half of the record.
    pub(crate) fn encode(self, extras: RecordExtras<'_>, max_bytes: usize) -> Vec<u8> {
        let RecordExtras { mut key_and_headers, json: mut record_json, bad_values, address } = extras;
        let DeadLetter { stream, reason, cause, received, origin, record } = self;
        let stream_id = stream.map(|stream| stream.id.0);
        let stream = stream.map_or("", Statement::name);
        let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)];
        let mut kept_bytes = record.len().min(MAX_RECORD_BYTES);
        loop {
            let text = std::str::from_utf8(record).ok().map(|text| &text[..text.floor_char_boundary(kept_bytes)]);
            let record_base64 = text.is_none().then(|| base64::prelude::BASE64_STANDARD.encode(&record[..kept_bytes]));
            let reason = reason.label();
            let received = received.to_string();
            let json = DeadLetterJson {
                stream,
                stream_id,
                reason,
                cause,
                received,
                origin,
                bad_values,
                replay_address: address,
                record: text,
                record_base64,
                record_json,
                key: key_and_headers.key().map(TextOrBytes::of),
                headers: key_and_headers
                    .headers()
                    .map(|(name, value)| (TextOrBytes::of(name), TextOrBytes::of(value)))
                    .collect(),
                is_cut_short: kept_bytes < record.len()
                    || key_and_headers.is_empty() != extras.key_and_headers.is_empty(),
            };
            let bytes = serde_json::to_vec(&json).expect("memory takes any dead letter");
            if bytes.len() <= max_bytes {
                break bytes;
            }
            if !key_and_headers.is_empty() {
                key_and_headers = KeyAndHeaders::default();
            } else if kept_bytes == 0 {
                break bytes;
            } else if record_json.is_some() {
                record_json = None;
            } else {
                kept_bytes /= 2;
            }
        }
    }
}

/// Collects the dead letters of one transaction.
pub struct DeadLetters {
    batch: Batch,
    /// The reason of each dead letter in `batch`, for the metrics.
    reasons: Vec<DeadLetterReason>,
    /// The log's limit on the size of a record.
    max_bytes: usize,
}

impl DeadLetters {
    pub fn new(log: &Capabilities) -> Self {
        Self { batch: Batch::default(), reasons: Vec::new(), max_bytes: log.max_record_bytes }
    }

    pub fn len(&self) -> usize {
        self.reasons.len()
    }

    pub fn is_empty(&self) -> bool {
        self.reasons.is_empty()
    }

    pub fn byte_len(&self) -> usize {
        self.batch.byte_len()
    }

    /// Adds a dead letter whose record has no extras.
    pub fn push(&mut self, letter: DeadLetter<'_>) {
        self.push_with(letter, RecordExtras::default());
    }

    pub fn push_with(&mut self, letter: DeadLetter<'_>, extras: RecordExtras<'_>) {
        self.push_encoded(letter.reason, &letter.encode(extras, self.max_bytes));
    }

    pub(crate) fn push_encoded(&mut self, reason: DeadLetterReason, json: &[u8]) {
        self.batch.push(json);
        self.reasons.push(reason);
    }

    /// Returns the operation that appends the dead letters, if there are any. Their reasons are added to `reasons`, for
    /// the caller to count after the commit.
    pub fn finish(self, reasons: &mut Vec<DeadLetterReason>) -> Option<Operation> {
        reasons.extend(self.reasons);
        (!self.batch.is_empty()).then_some(Operation::Append(Topic::DeadLetters, self.batch))
    }
}
