//! Decodes a dispatcher's records, checks each event's time, and routes it to the shards that need it.

use surmise_engine::{Router, Statement, Timeliness};
use surmise_event::{Duration, Origin, Timestamp, Value, Version};
use surmise_format::RecordContext;
use surmise_log::{Fetched, Log};
use surmise_payload::MessageDecoder;

use crate::dead_letter::{DeadLetter, DeadLetterReason, DeadLetters, RecordExtras, RecordOrigin};
use crate::frame::FrameWriter;
use crate::metadata::PartitionProgress;
use crate::payloads::LogMessage;
use crate::shared::now;
use crate::source_of;

/// The counts of one step's records, for the metrics.
#[derive(Clone, Copy, Default)]
pub(super) struct EventCounts {
    pub(super) events: u64,
    /// The events that no shard needed.
    pub(super) unneeded: u64,
    pub(super) tombstones: u64,
    /// The events that some statement skipped because its key was null.
    pub(super) null_keys: u64,
}

/// The frames and dead letters of one dispatcher step. Each partition reader adds its batch with `process`.
pub(super) struct StepOutput<'a> {
    router: &'a Router,
    /// The catalog version of the router.
    pub(super) version: Version,
    /// Whether a record's timestamp is when it was received. On Kafka it is not, since publishers choose their
    /// timestamps.
    trusts_record_time: bool,
    pub(super) frames: FrameWriter,
    pub(super) dead_letters: DeadLetters,
    pub(super) counts: EventCounts,
}

/// The partition that a batch of records comes from.
pub(super) struct PartitionInput<'a> {
    pub(super) stream: &'a Statement,
    pub(super) partition: u32,
    pub(super) decoder: &'a mut MessageDecoder,
    pub(super) progress: &'a mut PartitionProgress,
    /// An event dated further ahead of the clock than this is a dead letter.
    pub(super) max_future: Duration,
}

impl<'a> StepOutput<'a> {
    pub(super) fn new(log: &dyn Log, router: &'a Router, version: Version) -> Self {
        let frames = FrameWriter::new(log);
        let dead_letters = DeadLetters::new(log);
        let trusts_record_time = log.cluster().is_none();
        Self { router, version, trusts_record_time, frames, dead_letters, counts: EventCounts::default() }
    }

    /// Processes one batch, and updates its partition's progress. Returns how many events went to some shard, and the
    /// latest time among them.
    pub(super) fn process(&mut self, fetched: &Fetched, input: PartitionInput<'_>) -> (u64, Timestamp) {
        let PartitionInput { stream, partition, decoder, progress, max_future } = input;
        let lateness = source_of(stream).lateness;
        let clock = now();
        let before = self.counts;
        let dead_letters_before = self.dead_letters.len();
        let mut shards = Vec::new();
        let mut sent = 0;
        let mut latest = Timestamp::BEGINNING;
        let mut values = vec![Value::Null; stream.definition.schema().columns.len()];
        progress.time.activity_time = None;
        for record in fetched.records() {
            if record.is_tombstone {
                self.counts.tombstones += 1;
                continue;
            }
            self.counts.events += 1;
            let record_time = if record.time > 0 { Timestamp::clamped(record.time) } else { clock };
            let received = if self.trusts_record_time { record_time } else { clock };
            let mut reject = |reason, cause: &str| {
                let stream = Some(stream);
                let origin = RecordOrigin::Topic { partition, offset: record.offset };
                let letter = DeadLetter { stream, reason, cause, received, origin, record: record.bytes };
                self.dead_letters
                    .push_with(letter, RecordExtras { key_and_headers: record.key_and_headers, json: None });
            };
            let origin = Origin { source: stream.id, partition, offset: record.offset };
            let stamp = RecordContext { origin, version: self.version, record_time };
            values.fill(Value::Null);
            let mut header = match decoder.decode_into(LogMessage(record), stamp, &mut values) {
                Ok(header) => header,
                Err(error) => {
                    reject(DeadLetterReason::of(&error), &error.to_string());
                    continue;
                }
            };
            let time = header.order.time;
            let timeliness = progress.time.observe(time, received, lateness, max_future);
            if let Some(cause) = timeliness.error_message(time) {
                if matches!(timeliness, Timeliness::TooFarAhead(_)) {
                    reject(DeadLetterReason::Future, &cause);
                    continue;
                }
                reject(DeadLetterReason::Late, &cause);
                progress.late += 1;
            }
            self.counts.null_keys += u64::from(self.router.route(stream.id, &values, &mut shards));
            if shards.is_empty() {
                self.counts.unneeded += 1;
                continue;
            }
            header.late = matches!(timeliness, Timeliness::Late(_));
            self.frames.send(&shards, &header, &values);
            sent += 1;
            latest = latest.max(time);
        }
        progress.events += self.counts.events - before.events;
        progress.null_keys += self.counts.null_keys - before.null_keys;
        progress.dead_letters += (self.dead_letters.len() - dead_letters_before) as u64;
        (sent, latest)
    }
}
