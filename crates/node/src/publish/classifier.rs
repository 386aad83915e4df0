//! Classifies each record of a body as an event for the source topic, or as a dead letter. The topic holds each event
//! as one line of JSON, whatever format it arrived in.
//!
//! A record with a bad value is both, as it would be if it had been produced to Kafka: the statements that do not read
//! that value must see it.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use surmise_dataflow::{
    ADDRESS_HEADER, ASSIGNED_HEADER, BadValueReport, DeadLetter, DeadLetterReason, DeadLetters, REPORTED_HEADER,
    RecordExtras, RecordOrigin, ReplayAddress, SPREAD_HEADER, has_record_time, source_of, topic_of,
};
use surmise_engine::{Loss, Statement};
use surmise_event::{Losers, Schema, Timestamp, Value};
use surmise_format::{
    Audit, BadValues, DecodeError, Decoded, Decoder, MAX_RECORD_BYTES, Record, RecordContext, shortened,
    write_csv_as_json, write_json_line,
};
use surmise_log::{Batch, Operation};

use super::staging::{BATCH_BYTES, Staging};
use super::timeliness::TimelinessCheck;
use super::{BadRecord, MAX_BAD_RECORDS, Partitioner, PublishError, PublishOutcome};
use crate::clock::now;
use crate::published_watermarks::PublishedWatermarks;
use crate::shared::Shared;

/// An outcome lists at most this many errors, and this many warnings.
const MAX_REMARKS: usize = 20;
/// Each error and warning is shortened to about this length.
const MAX_REMARK_CHARS: usize = 1_000;

/// Turns the records of one body into a transaction. Call `classify` for each record, and then `finish`.
pub(super) struct Classifier<'a> {
    shared: &'a Shared,
    source: &'a Statement,
    /// Set if the body's records are corrected copies of dead letters.
    address: Option<ReplayAddress>,
    /// The stream that `address` names, or else `source`.
    addressed: &'a Statement,
    /// The statements of `addressed` that may see the records.
    recipients: Vec<Losers>,
    /// Decodes every column, so that an answer does not depend on which statements exist. Of corrected copies, which
    /// are for certain statements, it decodes only what is read.
    decoder: Decoder,
    /// A reused buffer for the current record's values.
    values: Vec<Value>,
    /// Looks for likely mistakes in the records, which become warnings.
    audit: Audit,
    received: Timestamp,
    /// A reused buffer for the current record as JSON.
    json: Vec<u8>,
    partitioner: Partitioner,
    timeliness: TimelinessCheck,
    /// Whether the records must say that Surmise has assigned their timestamps.
    marks_assigned: bool,
    /// The events that have not been staged yet, by partition.
    events: BTreeMap<u32, Batch>,
    /// The size of all of `events`, which are staged together so that their memory does not grow with the partitions.
    event_bytes: usize,
    /// Whether the records in `events` are dead letters too.
    are_events_rejected: bool,
    /// How many rejected records some statement will see.
    partly_rejected: usize,
    /// The dead letters that have not been staged yet.
    dead_letters: DeadLetters,
    /// The reason of each staged dead letter.
    reasons: Vec<DeadLetterReason>,
    outcome: PublishOutcome,
    staging: Staging,
    /// The part of the reservation that is needed only while the body is read.
    scratch_bytes: usize,
}

/// The result of classifying a whole body.
pub(super) struct Classified {
    pub(super) staging: Staging,
    /// The reason of each dead letter, for the metrics.
    pub(super) reasons: Vec<DeadLetterReason>,
    pub(super) watermarks: PublishedWatermarks,
    pub(super) outcome: PublishOutcome,
}

impl<'a> Classifier<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        source: &'a Statement,
        addressed: &'a Statement,
        address: Option<ReplayAddress>,
        staging: Staging,
    ) -> Self {
        let schema = source.definition.schema();
        let decoder = match address {
            Some(_) => Decoder::with_columns(schema.clone(), shared.view.column_readers.read().choice(addressed)),
            None => Decoder::new(schema.clone()),
        };
        let received = now();
        let marks_assigned = shared.log.capabilities().has_user_topics
            && shared.view.catalog.read().streams_on(&source_of(source).topic).any(|stream| has_record_time(stream));
        Self {
            shared,
            source,
            recipients: address.as_ref().map(|address| address.recipients(addressed)).unwrap_or_default(),
            address,
            addressed,
            decoder,
            values: vec![Value::Null; schema.columns.len()],
            audit: Audit::new(source.definition.schema().clone()),
            received,
            timeliness: TimelinessCheck::new(shared, addressed, received),
            marks_assigned,
            json: Vec::new(),
            partitioner: Partitioner::new(shared, source),
            events: BTreeMap::new(),
            event_bytes: 0,
            are_events_rejected: false,
            partly_rejected: 0,
            dead_letters: DeadLetters::new(shared.log.capabilities()),
            reasons: Vec::new(),
            outcome: PublishOutcome::default(),
            scratch_bytes: staging.reservation.bytes(),
            staging,
        }
    }

    pub(super) fn schema(&self) -> &'a Schema {
        self.source.definition.schema()
    }

    /// Reserves memory that `finish` gives back.
    pub(super) fn reserve_scratch(&mut self, bytes: usize) -> Result<(), PublishError> {
        self.staging.reservation.grow(bytes)?;
        self.scratch_bytes += bytes;
        Ok(())
    }

    /// Stages what is left. `remarks` are the warnings about the body as a whole.
    pub(super) fn finish(mut self, remarks: Vec<String>) -> Result<Classified, PublishError> {
        self.staging.reservation.shrink(self.scratch_bytes);
        self.stage_events()?;
        self.stage_dead_letters()?;
        let partly_rejected = (self.partly_rejected > 0).then(|| {
            format!(
                "{} of the rejected records were stored, and went to the statements that read none of their bad \
                values; replay their dead letters, since publishing them again would repeat them there",
                self.partly_rejected
            )
        });
        self.outcome.late = self.timeliness.late;
        self.outcome.ahead = self.timeliness.ahead;
        let remarks = self.timeliness.warnings().chain(remarks);
        let warnings = partly_rejected.into_iter().chain(remarks).chain(self.audit.warnings()).take(MAX_REMARKS);
        self.outcome.warnings = warnings.map(|warning| shortened(&warning, MAX_REMARK_CHARS)).collect();
        // Corrected copies are for some streams of the topic only, so they say nothing of this one's time.
        let watermarks = if self.address.is_none() { self.timeliness.watermarks() } else { Default::default() };
        Ok(Classified { staging: self.staging, reasons: self.reasons, watermarks, outcome: self.outcome })
    }

    pub(super) fn classify(&mut self, line: u64, record: &Record<'_>) -> Result<(), PublishError> {
        self.staging.input_bytes += match record {
            Record::Json(bytes) | Record::TooLarge(bytes) => bytes.len() + 1,
            Record::Csv { fields, .. } => fields.as_slice().len() + fields.len(),
        };
        self.audit.observe(record);
        match self.convert_to_json(record).map(|(time, bad_values)| (time, bad_values.map(|bad| *bad))) {
            Err(error) => self.reject(line, record, &error, None),
            Ok((time, Some(BadValues { columns, cause: Some(cause) }))) => {
                let loss = self.shared.view.column_readers.read().loss(self.addressed.id, &columns, &self.recipients);
                if !loss.is_reportable {
                    return self.accept(time);
                }
                self.add_event(time, true)?;
                self.reject(line, record, &cause, Some((&columns, &loss)))
            }
            Ok((time, _)) => self.accept(time),
        }
    }

    fn accept(&mut self, time: Timestamp) -> Result<(), PublishError> {
        self.outcome.accepted += 1;
        self.add_event(time, false)
    }

    /// Adds `self.json` to the events. All the records of a batch share their headers, which say if they are rejected.
    fn add_event(&mut self, time: Timestamp, is_rejected: bool) -> Result<(), PublishError> {
        if is_rejected != self.are_events_rejected {
            self.stage_events()?;
            self.are_events_rejected = is_rejected;
        }
        let partition = self.partitioner.partition(time, &self.json);
        self.timeliness.observe(partition, time);
        let batch = self.events.entry(partition).or_default();
        self.event_bytes -= batch.byte_len();
        batch.push(&self.json);
        self.event_bytes += batch.byte_len();
        if self.event_bytes >= BATCH_BYTES { self.stage_events() } else { Ok(()) }
    }

    /// Makes the record a dead letter. If it is an event too, `partial_loss` has its bad columns and who loses it.
    /// Fails if the body has too many bad records.
    fn reject(
        &mut self,
        line: u64,
        record: &Record<'_>,
        error: &DecodeError,
        partial_loss: Option<(&[usize], &Loss)>,
    ) -> Result<(), PublishError> {
        if self.outcome.rejected == MAX_BAD_RECORDS {
            return Err(PublishError::TooManyBadRecords(self.outcome.errors.swap_remove(0)));
        }
        self.json.clear();
        if let Record::Csv { fields, layout } = *record
            && !matches!(
                error,
                DecodeError::TooLarge | DecodeError::NotText | DecodeError::FieldCount { .. } | DecodeError::OpenQuote
            )
        {
            write_csv_as_json(fields, layout, self.schema(), &mut self.json);
        }
        let cause = shortened(&error.to_string(), MAX_REMARK_CHARS);
        let letter = DeadLetter {
            stream: Some(self.source),
            reason: DeadLetterReason::of(error),
            cause: &cause,
            received: self.received,
            origin: RecordOrigin::Request { line },
            record: &record.bytes(),
        };
        let json = str::from_utf8(&self.json).ok().filter(|json| !json.is_empty());
        let extras = RecordExtras { json, address: self.address.as_ref(), ..RecordExtras::default() };
        if let Some((columns, loss)) = partial_loss {
            let report = BadValueReport::new(self.addressed, columns, loss);
            let address = ReplayAddress::new(self.shared.log.capabilities(), self.addressed, &loss.recipients);
            self.dead_letters
                .push_with(letter, RecordExtras { bad_values: Some(&report), address: Some(&address), ..extras });
            self.partly_rejected += usize::from(loss.is_seen);
        } else {
            self.dead_letters.push_with(letter, extras);
        }
        self.outcome.rejected += 1;
        if self.outcome.errors.len() < MAX_REMARKS {
            self.outcome.errors.push(BadRecord { line, cause });
        }
        if self.dead_letters.byte_len() >= BATCH_BYTES { self.stage_dead_letters() } else { Ok(()) }
    }

    /// Checks that the record gives an event, and leaves it in `self.json` as one line. Returns its time and
    /// its bad values.
    fn convert_to_json(&mut self, record: &Record<'_>) -> Result<(Timestamp, Option<Box<BadValues>>), DecodeError> {
        self.values.fill(Value::Null);
        let stamp = RecordContext { record_time: self.received, ..RecordContext::NONE };
        let Decoded { header, bad_values } = self.decoder.decode_partly(record, stamp, &mut self.values)?;
        // A dispatcher would take such an event for no statement, and write a second dead letter.
        if let Some(cause) = bad_values.as_ref().and_then(|bad| bad.cause.as_ref())
            && header.order.time > self.received.plus(self.shared.settings.max_future)
        {
            return Err(cause.clone());
        }
        self.json.clear();
        write_json_line(record, self.schema(), &mut self.json);
        if self.json.len() > MAX_RECORD_BYTES {
            Err(DecodeError::TooLarge)
        } else {
            Ok((header.order.time, bad_values))
        }
    }

    fn stage_events(&mut self) -> Result<(), PublishError> {
        if self.events.is_empty() {
            return Ok(());
        }
        let log = &*self.shared.log;
        let address = self.address.as_ref().map(|address| (ADDRESS_HEADER, address.to_header()));
        let reported = self
            .are_events_rejected
            .then(|| (REPORTED_HEADER, ReplayAddress::new(log.capabilities(), self.addressed, &[]).to_header()));
        let spread = self.partitioner.is_spreading().then(|| (SPREAD_HEADER, Vec::new()));
        let assigned = self.marks_assigned.then(|| (ASSIGNED_HEADER, Vec::new()));
        let headers = Vec::from_iter(address.into_iter().chain(reported).chain(spread).chain(assigned));
        self.event_bytes = 0;
        for (partition, mut batch) in take(&mut self.events) {
            batch.set_key_and_headers(None, headers.iter().map(|(name, value)| (*name, &value[..])));
            self.staging.push(Operation::Append(topic_of(log.capabilities(), self.source, partition), batch))?;
        }
        Ok(())
    }

    fn stage_dead_letters(&mut self) -> Result<(), PublishError> {
        let letters = replace(&mut self.dead_letters, DeadLetters::new(self.shared.log.capabilities()));
        letters.finish(&mut self.reasons).map_or(Ok(()), |operation| self.staging.push(operation))
    }
}
