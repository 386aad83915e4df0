//! Decodes a batch's records, checks each event's time, and routes it to the shards that need it.
//!
//! Invariant: the result depends only on the records, the catalog and the batch's [`Conditions`].

use std::sync::Arc;

use surmise_engine::{ApiHandling, BatchTimes, Entry, PartitionTime, Statement, Timeliness};
use surmise_event::{Audience, Origin, Timestamp, Value};
use surmise_format::{BadValues, Decoded, RecordContext};
use surmise_log::{Capabilities, Fetched, Record};
use surmise_payload::Message;

use super::catalog_follower::CatalogFollower;
use super::partition_decoder::PartitionDecoder;
use crate::context::Context;
use crate::dead_letter::{BadValueReport, DeadLetter, DeadLetterReason, RecordExtras, RecordOrigin};
use crate::entries::{deletion_of, entry_of};
use crate::frame::{Conditions, FrameWriter, MAX_HEADER_BYTES, Sender, ShippedLetter};
use crate::metadata::PartitionProgress;
use crate::payloads::{ASSIGNED_HEADER, LogMessage, SPREAD_HEADER, has_record_time, source_of};
use crate::replay_address::{ADDRESS_HEADER, REPORTED_HEADER, ReplayAddress};
use crate::report::EventCounts;

/// The records of one batch: those in `held` from the conditions' first offset up to `end_offset`.
pub(super) struct BatchInput<'a> {
    pub(super) stream: &'a Statement,
    pub(super) partition: u32,
    pub(super) held: &'a [Fetched],
    pub(super) end_offset: u64,
    pub(super) conditions: Conditions,
}

/// What became of a batch's records.
pub(super) struct BatchOutcome {
    /// The partition's watermark after the batch, and the batch's own latest event and activity.
    pub(super) time: PartitionTime,
    pub(super) counts: EventCounts,
    dead_letters: u64,
    late: u64,
    pub(super) times: BatchTimes,
    pub(super) handling: ApiHandling,
    /// The offset after the batch's last event.
    events_end: u64,
    /// Set if the stream's times are those of its records: the least that the next assigned time may be.
    min_assigned_time: Option<Timestamp>,
    /// How many events went to some shard, and the latest time among them.
    pub(super) sent: u64,
    pub(super) latest_sent: Timestamp,
}

impl BatchOutcome {
    /// Adds the batch to a partition's progress, which had `saved_events` events at the last checkpoint.
    pub(super) fn add_to(&self, progress: &mut PartitionProgress, saved_events: u64) {
        // The coordinator sees only checkpoints, so each must have the activity of all the batches since the last.
        let unsaved_activity = progress.time.activity_time.filter(|_| progress.events > saved_events);
        progress.time = PartitionTime { activity_time: self.time.activity_time.max(unsaved_activity), ..self.time };
        progress.events_end = progress.events_end.max(self.events_end);
        progress.events += self.counts.events;
        progress.null_keys += self.counts.null_keys;
        progress.dead_letters += self.dead_letters;
        progress.late += self.late;
    }
}

/// Turns records into the contents of frames. A partition reader adds a batch's records, and then seals `frames`.
pub(super) struct BatchWriter {
    log: Arc<Capabilities>,
    pub(super) sender: Sender,
    pub(super) frames: FrameWriter,
    /// How many dead letters have been added so far.
    letter_count: u64,
    /// Reused buffers for the current event's values and shards.
    values: Vec<Value>,
    shards: Vec<u32>,
}

impl BatchWriter {
    pub(super) fn new(context: &Context, sender: Sender) -> Self {
        let frames = FrameWriter::new(context);
        Self { log: context.log.clone(), sender, frames, letter_count: 0, values: Vec::new(), shards: Vec::new() }
    }

    /// `newest` is the partition's latest event time before the batch. The events' times are added to `times`.
    pub(super) fn add_records(
        &mut self,
        input: &BatchInput<'_>,
        newest: Timestamp,
        times: BatchTimes,
        decoder: &mut PartitionDecoder,
        catalog: &CatalogFollower,
    ) -> BatchOutcome {
        decoder.choose_columns(input.stream, &catalog.column_readers, catalog.version);
        let mut outcome = BatchOutcome {
            time: PartitionTime { newest, ..PartitionTime::new(input.conditions.watermark) },
            counts: EventCounts::default(),
            dead_letters: 0,
            late: 0,
            times,
            handling: ApiHandling { is_spread: true, is_assigned: true },
            events_end: 0,
            min_assigned_time: has_record_time(input.stream).then_some(input.conditions.min_assigned_time),
            sent: 0,
            latest_sent: Timestamp::BEGINNING,
        };
        let letters_before = self.letter_count;
        let offsets = input.conditions.first_offset..input.end_offset;
        self.values.resize(decoder.columns.width, Value::Null);
        for fetched in input.held {
            for record in fetched.records().filter(|record| offsets.contains(&record.offset)) {
                self.add_record(record, input, decoder, catalog, &mut outcome);
            }
            for &offset in fetched.unreadable.iter().filter(|offset| offsets.contains(offset)) {
                let cause = "its batch cannot be decompressed: it is damaged, or larger than receive.message.max.bytes";
                let origin = (input.stream, input.partition, offset);
                self.add_unread(origin, DeadLetterReason::Malformed, cause, input.conditions.clock);
            }
        }
        BatchOutcome { dead_letters: self.letter_count - letters_before, ..outcome }
    }

    #[inline]
    fn add_record(
        &mut self,
        record: Record<'_>,
        &BatchInput { stream, partition, ref conditions, .. }: &BatchInput<'_>,
        PartitionDecoder { decoder, columns, .. }: &mut PartitionDecoder,
        catalog: &CatalogFollower,
        outcome: &mut BatchOutcome,
    ) {
        let offset = record.offset;
        let origin = Origin { source: stream.id, partition, offset };
        let sent = if record.time > 0 { Timestamp::clamped(record.time) } else { conditions.clock };
        let has_table = catalog.router.has_table(stream.id);
        if record.is_tombstone {
            outcome.counts.tombstones += 1;
            if let Some(deletion) = has_table.then(|| deletion_of(record, stream, origin, sent)).flatten() {
                self.add_entry(&deletion, catalog);
            }
            return;
        }
        let message = LogMessage(record);
        // A header that is no address was not written for Surmise, and is ignored.
        let address = message.header(ADDRESS_HEADER).and_then(|header| ReplayAddress::parse(header).ok());
        if address.as_ref().is_some_and(|address| !address.is_for(&self.log, stream)) {
            return;
        }
        outcome.counts.events += 1;
        outcome.handling.is_spread = outcome.handling.is_spread && message.header(SPREAD_HEADER).is_some();
        outcome.events_end = offset + 1;
        let is_assigned = |_: &_| !self.log.has_user_topics || message.header(ASSIGNED_HEADER).is_some();
        // Nodes assign times before their records are in order, and by different clocks.
        let assigned = outcome.min_assigned_time.filter(is_assigned).map(|min| min.max(sent));
        outcome.handling.is_assigned &= assigned.is_some();
        outcome.min_assigned_time = outcome.min_assigned_time.max(assigned.map(|time| time.min(conditions.clock)));
        let record_time = assigned.unwrap_or(sent);
        // The timestamp of a record in a user's topic is its publisher's choice, and not when it was received.
        let received = if self.log.has_user_topics { conditions.clock } else { record_time };
        let letter = |reason| DeadLetter {
            stream: Some(stream),
            reason,
            cause: "",
            received,
            origin: RecordOrigin::Topic { partition, offset },
            record: record.bytes,
        };
        let too_large = || {
            let cause = "its columns together are too large for a record of the shard log";
            DeadLetter { cause, record: &[], ..letter(DeadLetterReason::TooLarge) }
        };
        let extras =
            RecordExtras { key_and_headers: record.key_and_headers, address: address.as_ref(), ..Default::default() };
        let stamp = RecordContext { origin, version: catalog.version, record_time };
        self.values.truncate(columns.width);
        self.values.fill(Value::Null);
        let Decoded { mut header, bad_values } = match decoder.decode_partly(message, stamp, &mut self.values) {
            Ok(decoded) => decoded,
            Err(error) => {
                let cause = &error.to_string();
                return self.add_letter(offset, DeadLetter { cause, ..letter(DeadLetterReason::of(&error)) }, extras);
            }
        };
        let time = header.order.time;
        let timeliness = outcome.time.observe(time, received, source_of(stream).lateness, conditions.max_future);
        outcome.times.add(time, sent, timeliness);
        let is_only_entry = has_table && catalog.column_readers.is_only_a_table(stream.id);
        let timeliness = if is_only_entry { Timeliness::InTime } else { timeliness };
        if has_table {
            let (mut header, mut values) = (header, self.values.clone());
            if let Some(bad) = &bad_values {
                Audience { bad_columns: &bad.columns, recipients: &[] }.restrict(&mut header, &mut values);
            }
            if !self.add_entry(&entry_of(record, sent, header, &values), catalog) {
                return self.add_letter(offset, too_large(), RecordExtras::default());
            }
        }
        let time_error = timeliness.error_message(time);
        let recipients = address.as_ref().map(|address| address.recipients(stream)).unwrap_or_default();
        let to_report = bad_values
            .as_deref()
            .filter(|bad| bad.cause.is_some() && !self.is_reported(message, stream))
            .map(|bad| (bad, catalog.column_readers.loss(stream.id, &bad.columns, &recipients)))
            .filter(|(_, loss)| loss.is_reportable);
        match (&time_error, to_report) {
            (Some(cause), _) if matches!(timeliness, Timeliness::TooFarAhead(_)) => {
                return self.add_letter(offset, DeadLetter { cause, ..letter(DeadLetterReason::Future) }, extras);
            }
            (late, Some((BadValues { columns, cause }, loss))) => {
                let cause = &Vec::from_iter(cause.iter().map(ToString::to_string).chain(late.clone())).join("; ");
                let report = BadValueReport::new(stream, columns, &loss);
                let address = ReplayAddress::new(&self.log, stream, &loss.recipients);
                let extras = RecordExtras { bad_values: Some(&report), address: Some(&address), ..extras };
                self.add_letter(offset, DeadLetter { cause, ..letter(DeadLetterReason::Malformed) }, extras);
            }
            (Some(cause), None) => {
                self.add_letter(offset, DeadLetter { cause, ..letter(DeadLetterReason::Late) }, extras)
            }
            (None, None) => {}
        }
        outcome.late += u64::from(time_error.is_some());
        let has_null_key = catalog.router.route(stream.id, &self.values, &mut self.shards);
        outcome.counts.null_keys += u64::from(has_null_key && bad_values.is_none());
        if self.shards.is_empty() {
            outcome.counts.unneeded += u64::from(!has_table);
            return;
        }
        // An overtaken event may reach a cell before the watermark that overtook it does.
        header.late = match timeliness {
            Timeliness::Overtaken(_) => time < conditions.min_timeline_watermark,
            timeliness => matches!(timeliness, Timeliness::Late(_)),
        };
        if bad_values.is_some() || !recipients.is_empty() {
            let bad_columns = bad_values.as_ref().map_or(&[][..], |bad| &bad.columns);
            Audience { bad_columns, recipients: &recipients }.restrict(&mut header, &mut self.values);
        }
        if !self.frames.add_event(&self.shards, &header, &self.values, columns) {
            return self.add_letter(offset, too_large(), RecordExtras::default());
        }
        outcome.sent += 1;
        outcome.latest_sent = outcome.latest_sent.max(time);
    }

    /// Returns false if the entry is too large.
    fn add_entry(&mut self, entry: &Entry, catalog: &CatalogFollower) -> bool {
        catalog.router.route_entry(entry, &mut self.shards);
        self.frames.add_entry(&self.shards, entry)
    }

    /// Whether the record's publish has written this stream's dead letter for its bad values.
    fn is_reported(&self, message: LogMessage<'_>, stream: &Statement) -> bool {
        let address = message.header(REPORTED_HEADER).and_then(|header| ReplayAddress::parse(header).ok());
        address.is_some_and(|address| address.is_for(&self.log, stream))
    }

    #[cold]
    fn add_letter(&mut self, offset: u64, letter: DeadLetter<'_>, extras: RecordExtras<'_>) {
        let reason = letter.reason;
        let json = &letter.encode(extras, self.log.max_record_bytes - MAX_HEADER_BYTES);
        self.frames.add_letter(&ShippedLetter { offset, reason, json });
        self.letter_count += 1;
    }

    /// Adds the dead letter for the lost records from the offset `wanted`, after which reading goes on at `resume`.
    pub(super) fn add_loss(&mut self, stream: &Statement, partition: u32, wanted: u64, resume: u64, clock: Timestamp) {
        let cause = if wanted < resume {
            format!("the records from offset {wanted} to {} were removed before they were read", resume - 1)
        } else {
            format!("the topic was made anew or cut short at offset {wanted}, so it is read from {resume}")
        };
        self.add_unread((stream, partition, wanted), DeadLetterReason::Lost, &cause, clock);
    }

    /// Adds a dead letter for records whose bytes cannot be read.
    fn add_unread(
        &mut self,
        (stream, partition, offset): (&Statement, u32, u64),
        reason: DeadLetterReason,
        cause: &str,
        received: Timestamp,
    ) {
        tracing::error!(stream = stream.name(), partition, offset, "{cause}");
        let origin = RecordOrigin::Topic { partition, offset };
        let letter = DeadLetter { stream: Some(stream), reason, cause, received, origin, record: &[] };
        self.add_letter(offset, letter, RecordExtras::default());
    }
}
