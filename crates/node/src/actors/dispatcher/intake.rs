//! The decoder of one partition, and what it tells the operator: why it waits, and what looks like a mistake.

use std::sync::Arc;

use surmise_engine::Statement;
use surmise_format::{Audit, Record};
use surmise_log::Fetched;
use surmise_payload::{MessageDecoder, Schemas, contain_panic};

use crate::payloads::{Logged, decoder_of};

/// A column that so many records lack is reported.
const RECORDS_AUDITED: usize = 100;

pub(super) struct Intake {
    pub(super) decoder: MessageDecoder,
    /// With how many records it has yet to see.
    audit: Option<(Audit, usize)>,
    trouble: Option<String>,
}

impl Intake {
    pub(super) fn new(stream: &Statement, schemas: &Arc<Schemas>) -> Self {
        let audit = Audit::of_messages(stream.definition.schema().clone());
        Self { decoder: decoder_of(stream, schemas), audit: Some((audit, RECORDS_AUDITED)), trouble: None }
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.trouble.is_some()
    }

    /// Whether the schemas of all these records are at hand.
    pub(super) fn is_ready_for(&mut self, fetched: &Fetched, stream: &str, partition: u32) -> bool {
        match self.decoder.prepare(Logged::all(fetched)) {
            Ok(()) => {
                if self.trouble.take().is_some() {
                    tracing::info!(stream, partition, "a partition has its schemas, and is read again");
                }
                self.audit(fetched, stream, partition);
                true
            }
            Err(wait) => {
                if let Some(trouble) = wait.trouble.filter(|trouble| self.trouble.as_ref() != Some(trouble)) {
                    tracing::warn!(stream, partition, "a partition is paused: {trouble}");
                    self.trouble = Some(trouble);
                }
                false
            }
        }
    }

    fn audit(&mut self, fetched: &Fetched, stream: &str, partition: u32) {
        let Some((audit, left)) = &mut self.audit else { return };
        for message in Logged::all(fetched).take(*left) {
            // A record that fails here becomes a dead letter when it is decoded.
            _ = contain_panic(|| self.decoder.json(message).map(|json| audit.see(&Record::json(json))));
            *left -= 1;
        }
        if *left == 0 || audit.is_settled() {
            for warning in audit.warnings() {
                tracing::warn!(stream, partition, "of the {RECORDS_AUDITED} records read first, {warning}");
            }
            self.audit = None;
        }
    }
}
