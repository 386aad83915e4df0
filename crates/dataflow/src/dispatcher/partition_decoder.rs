//! The decoder of one partition. It also logs why the partition is paused for a schema, and what looks like a mistake
//! in its first records.

use std::sync::Arc;

use surmise_engine::{ColumnReaders, Statement};
use surmise_event::Version;
use surmise_format::{Audit, Record};
use surmise_log::Fetched;
use surmise_payload::{MessageDecoder, SchemaCache, contain_panic};

use crate::frame::Columns;
use crate::payloads::{LogMessage, decoder_of};

/// How many of a partition's first records are checked for likely mistakes, such as a column that all of them lack.
const RECORDS_AUDITED: usize = 100;

/// A [`MessageDecoder`] and its diagnostics. Call `is_ready_for` and `choose_columns` for each batch before decoding
/// it.
pub(super) struct PartitionDecoder {
    pub(super) decoder: MessageDecoder,
    /// The columns that the decoder fills, which are those that are shipped.
    pub(super) columns: Columns,
    /// The catalog version whose statements the decoder's columns were chosen for.
    chosen_for: Option<Version>,
    /// The check of the first records, and how many more it is to see. `None` once it has reported.
    audit: Option<(Audit, usize)>,
    /// Why a needed schema cannot be fetched, as it was last logged.
    schema_error: Option<String>,
}

impl PartitionDecoder {
    pub(super) fn new(stream: &Statement, schemas: &Arc<SchemaCache>) -> Self {
        let audit = Audit::for_kafka(stream.definition.schema().clone());
        Self {
            decoder: decoder_of(stream, schemas),
            columns: Columns::default(),
            chosen_for: None,
            audit: Some((audit, RECORDS_AUDITED)),
            schema_error: None,
        }
    }

    /// Makes the decoder fill the columns that the statements of this catalog version read.
    pub(super) fn choose_columns(&mut self, stream: &Statement, readers: &ColumnReaders, version: Version) {
        if self.chosen_for.replace(version) != Some(version) {
            let choice = readers.choice(stream);
            let width = stream.definition.schema().columns.len();
            self.columns = Columns { width, shipped: choice.decoded_columns().collect() };
            self.decoder.choose_columns(choice);
        }
    }

    /// Whether the partition is paused because a schema cannot be fetched.
    pub(super) fn is_stalled(&self) -> bool {
        self.schema_error.is_some()
    }

    /// Whether the schemas of all these records have been fetched. `stream` and `partition` are for the log messages.
    pub(super) fn is_ready_for(&mut self, fetched: &Fetched, stream: &str, partition: u32) -> bool {
        match self.decoder.prepare(LogMessage::all(fetched)) {
            Ok(()) => {
                if self.schema_error.take().is_some() {
                    tracing::info!(stream, partition, "a partition has its schemas, and is read again");
                }
                self.audit(fetched, stream, partition);
                true
            }
            Err(wait) => {
                if let Some(schema_error) =
                    wait.error.filter(|schema_error| self.schema_error.as_ref() != Some(schema_error))
                {
                    tracing::warn!(stream, partition, "a partition is paused: {schema_error}");
                    self.schema_error = Some(schema_error);
                }
                false
            }
        }
    }

    fn audit(&mut self, fetched: &Fetched, stream: &str, partition: u32) {
        let Some((audit, left)) = &mut self.audit else { return };
        for message in LogMessage::all(fetched).take(*left) {
            // A record that fails here becomes a dead letter when it is decoded.
            _ = contain_panic(|| self.decoder.json(message).map(|json| audit.observe(&Record::json(json))));
            *left -= 1;
        }
        if *left == 0 || audit.is_complete() {
            for warning in audit.warnings() {
                tracing::warn!(stream, partition, "of the {RECORDS_AUDITED} records read first, {warning}");
            }
            self.audit = None;
        }
    }
}
