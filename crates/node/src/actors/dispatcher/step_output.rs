//! Decodes a dispatcher's records, checks each event's time, and routes it to the shards that need it.

use surmise_engine::{ColumnReaders, Loss, Router, Statement, Timeliness};
use surmise_event::{Audience, Duration, Origin, Timestamp, Value, Version};
use surmise_format::{BadValues, Decoded, RecordContext};
use surmise_log::{Fetched, Log};
use surmise_payload::{Message, MessageDecoder};

use crate::dead_letter::{BadValueReport, DeadLetter, DeadLetterReason, DeadLetters, RecordExtras, RecordOrigin};
use crate::frame::FrameWriter;
use crate::metadata::PartitionProgress;
use crate::payloads::LogMessage;
use crate::replay_address::{ADDRESS_HEADER, REPORTED_HEADER, ReplayAddress};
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
    log: &'a dyn Log,
    router: &'a Router,
    pub(super) column_readers: &'a ColumnReaders,
    /// The catalog version of `router` and `column_readers`.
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
    pub(super) fn new(
        log: &'a dyn Log,
        router: &'a Router,
        column_readers: &'a ColumnReaders,
        version: Version,
    ) -> Self {
        let frames = FrameWriter::new(log);
        let dead_letters = DeadLetters::new(log);
        let trusts_record_time = log.cluster().is_none();
        Self {
            log,
            router,
            column_readers,
            version,
            trusts_record_time,
            frames,
            dead_letters,
            counts: EventCounts::default(),
        }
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
        let width = stream.definition.schema().columns.len();
        let mut values = vec![Value::Null; width];
        progress.time.activity_time = None;
        for record in fetched.records() {
            if record.is_tombstone {
                self.counts.tombstones += 1;
                continue;
            }
            let message = LogMessage(record);
            // A header that is no address was not written for Surmise, and is ignored.
            let address = message.header(ADDRESS_HEADER).and_then(|header| ReplayAddress::parse(header).ok());
            if address.as_ref().is_some_and(|address| !address.is_for(self.log, stream)) {
                continue;
            }
            self.counts.events += 1;
            let record_time = if record.time > 0 { Timestamp::clamped(record.time) } else { clock };
            let received = if self.trusts_record_time { record_time } else { clock };
            let letter_origin = RecordOrigin::Topic { partition, offset: record.offset };
            let letter = |reason| DeadLetter {
                stream: Some(stream),
                reason,
                cause: "",
                received,
                origin: letter_origin,
                record: record.bytes,
            };
            let extras = RecordExtras {
                key_and_headers: record.key_and_headers,
                address: address.as_ref(),
                ..RecordExtras::default()
            };
            let origin = Origin { source: stream.id, partition, offset: record.offset };
            let stamp = RecordContext { origin, version: self.version, record_time };
            values.truncate(width);
            values.fill(Value::Null);
            let Decoded { mut header, bad_values } = match decoder.decode_partly(message, stamp, &mut values) {
                Ok(decoded) => decoded,
                Err(error) => {
                    let cause = &error.to_string();
                    self.dead_letters.push_with(DeadLetter { cause, ..letter(DeadLetterReason::of(&error)) }, extras);
                    continue;
                }
            };
            let time = header.order.time;
            let timeliness = progress.time.observe(time, received, lateness, max_future);
            let time_error = timeliness.error_message(time);
            let recipients = address.as_ref().map(|address| address.recipients(stream)).unwrap_or_default();
            let to_report = bad_values
                .as_deref()
                .filter(|bad| bad.cause.is_some() && !self.is_reported(message, stream))
                .map(|bad| (bad, self.column_readers.loss(stream.id, &bad.columns, &recipients)))
                .filter(|(_, loss)| loss.is_reportable);
            match (&time_error, to_report) {
                (Some(cause), _) if matches!(timeliness, Timeliness::TooFarAhead(_)) => {
                    self.dead_letters.push_with(DeadLetter { cause, ..letter(DeadLetterReason::Future) }, extras);
                    continue;
                }
                (late, Some((bad_values, loss))) => {
                    self.report_bad_values(
                        stream,
                        bad_values,
                        &loss,
                        late.as_deref(),
                        letter(DeadLetterReason::Malformed),
                        extras,
                    );
                }
                (Some(cause), None) => {
                    self.dead_letters.push_with(DeadLetter { cause, ..letter(DeadLetterReason::Late) }, extras);
                }
                (None, None) => {}
            }
            progress.late += u64::from(time_error.is_some());
            let has_null_key = self.router.route(stream.id, &values, &mut shards);
            self.counts.null_keys += u64::from(has_null_key && bad_values.is_none());
            if shards.is_empty() {
                self.counts.unneeded += 1;
                continue;
            }
            header.late = matches!(timeliness, Timeliness::Late(_));
            if bad_values.is_some() || !recipients.is_empty() {
                let bad_columns = bad_values.as_ref().map_or(&[][..], |bad| &bad.columns);
                Audience { bad_columns, recipients: &recipients }.restrict(&mut header, &mut values);
            }
            self.frames.send(&shards, &header, &values);
            sent += 1;
            latest = latest.max(time);
        }
        progress.events += self.counts.events - before.events;
        progress.null_keys += self.counts.null_keys - before.null_keys;
        progress.dead_letters += (self.dead_letters.len() - dead_letters_before) as u64;
        (sent, latest)
    }

    /// Whether the record's publish has written this stream's dead letter for its bad values.
    fn is_reported(&self, message: LogMessage<'_>, stream: &Statement) -> bool {
        let address = message.header(REPORTED_HEADER).and_then(|header| ReplayAddress::parse(header).ok());
        address.is_some_and(|address| address.is_for(self.log, stream))
    }

    /// Writes the dead letter of an event that goes on without some values. `late` says why it is late too, if it is.
    #[cold]
    fn report_bad_values(
        &mut self,
        stream: &Statement,
        BadValues { columns, cause }: &BadValues,
        loss: &Loss,
        late: Option<&str>,
        letter: DeadLetter<'_>,
        extras: RecordExtras<'_>,
    ) {
        let causes = cause.iter().map(ToString::to_string).chain(late.map(str::to_owned));
        let cause = &Vec::from_iter(causes).join("; ");
        let report = BadValueReport::new(stream, columns, loss);
        let address = ReplayAddress::new(self.log, stream, &loss.recipients);
        let extras = RecordExtras { bad_values: Some(&report), address: Some(&address), ..extras };
        self.dead_letters.push_with(DeadLetter { cause, ..letter }, extras);
    }
}
