//! Classifies each record of a body as an event for the source topic, or as a dead letter. The topic holds each event
//! as one line of JSON, whatever format it arrived in.

use std::mem::{replace, take};

use surmise_engine::Statement;
use surmise_event::{Origin, Schema, Timestamp};
use surmise_format::{
    Audit, DecodeError, Decoder, MAX_RECORD_BYTES, Record, RecordContext, shortened, write_csv_as_json, write_json_line,
};
use surmise_log::{Batch, Log, Operation};

use super::staging::{BATCH_BYTES, Staging};
use super::{BadRecord, MAX_BAD_RECORDS, PublishError, PublishOutcome};
use crate::dead_letter::{DeadLetter, DeadLetterReason, DeadLetters, RecordExtras, RecordOrigin};
use crate::shared::now;

/// An outcome lists at most this many errors, and this many warnings.
const MAX_REMARKS: usize = 20;
/// Each error and warning is shortened to about this length.
const MAX_REMARK_CHARS: usize = 1_000;

/// Turns the records of one body into a transaction. Call `classify` for each record, and then `finish`.
pub(super) struct Classifier<'a> {
    log: &'a dyn Log,
    source: &'a Statement,
    decoder: Decoder,
    /// Looks for likely mistakes in the records, which become warnings.
    audit: Audit,
    received: Timestamp,
    /// A reused buffer for the current record as JSON.
    json: Vec<u8>,
    /// The events that have not been staged yet.
    events: Batch,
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
    pub(super) outcome: PublishOutcome,
}

impl<'a> Classifier<'a> {
    pub(super) fn new(log: &'a dyn Log, source: &'a Statement, staging: Staging) -> Self {
        Self {
            log,
            source,
            decoder: Decoder::new(source.definition.schema().clone()),
            audit: Audit::new(source.definition.schema().clone()),
            received: now(),
            json: Vec::new(),
            events: Batch::default(),
            dead_letters: DeadLetters::new(log),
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
        let warnings = remarks.into_iter().chain(self.audit.warnings()).take(MAX_REMARKS);
        self.outcome.warnings = warnings.map(|warning| shortened(&warning, MAX_REMARK_CHARS)).collect();
        Ok(Classified { staging: self.staging, reasons: self.reasons, outcome: self.outcome })
    }

    pub(super) fn classify(&mut self, line: u64, record: &Record<'_>) -> Result<(), PublishError> {
        self.staging.input_bytes += match record {
            Record::Json(bytes) | Record::TooLarge(bytes) => bytes.len() + 1,
            Record::Csv { fields, .. } => fields.as_slice().len() + fields.len(),
        };
        self.audit.observe(record);
        if let Err(error) = self.convert_to_json(record) {
            return self.reject(line, record, &error);
        }
        self.events.push(&self.json);
        self.outcome.accepted += 1;
        if self.events.byte_len() >= BATCH_BYTES { self.stage_events() } else { Ok(()) }
    }

    /// Makes the record a dead letter. Fails if the body has too many bad records.
    fn reject(&mut self, line: u64, record: &Record<'_>, error: &DecodeError) -> Result<(), PublishError> {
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
        self.dead_letters.push_with(letter, RecordExtras { json, ..RecordExtras::default() });
        self.outcome.rejected += 1;
        if self.outcome.errors.len() < MAX_REMARKS {
            self.outcome.errors.push(BadRecord { line, cause });
        }
        if self.dead_letters.byte_len() >= BATCH_BYTES { self.stage_dead_letters() } else { Ok(()) }
    }

    /// Checks that the record decodes, and leaves it in `self.json` as one line.
    fn convert_to_json(&mut self, record: &Record<'_>) -> Result<(), DecodeError> {
        let origin = Origin { source: self.source.id, partition: 0, offset: 0 };
        self.decoder
            .decode(record, RecordContext { origin, version: self.source.version, record_time: self.received })?;
        self.json.clear();
        write_json_line(record, self.schema(), &mut self.json);
        if self.json.len() > MAX_RECORD_BYTES { Err(DecodeError::TooLarge) } else { Ok(()) }
    }

    fn stage_events(&mut self) -> Result<(), PublishError> {
        if self.events.is_empty() {
            return Ok(());
        }
        // Using one partition keeps events of equal time in order, whichever nodes received them.
        let topic = crate::topic_of(self.log, self.source, 0);
        self.staging.push(Operation::Append(topic, take(&mut self.events)))
    }

    fn stage_dead_letters(&mut self) -> Result<(), PublishError> {
        let letters = replace(&mut self.dead_letters, DeadLetters::new(self.log));
        letters.finish(&mut self.reasons).map_or(Ok(()), |operation| self.staging.push(operation))
    }
}
