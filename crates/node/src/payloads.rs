//! Adapts the log's records to the payload decoder, which reads JSON, Avro, Protobuf and CloudEvents.

use std::sync::Arc;
use std::time::Duration;

use surmise_engine::Statement;
use surmise_log::{Batch, Fetched, Record};
use surmise_payload::{CLOUD_EVENT_TYPE, Message, MessageDecoder, SchemaCache, SchemaFile};

use crate::error::NodeError;
use crate::node::Node;

const SCHEMA_TIMEOUT: Duration = Duration::from_secs(5);

/// A record of the log, as a [`Message`] for the decoder.
#[derive(Clone, Copy)]
pub struct LogMessage<'a>(pub Record<'a>);

impl<'a> LogMessage<'a> {
    /// The fetched records, without the tombstones.
    pub fn all(fetched: &'a Fetched) -> impl Iterator<Item = Self> {
        fetched.records().filter(|record| !record.is_tombstone).map(Self)
    }
}

impl<'a> Message<'a> for LogMessage<'a> {
    #[inline]
    fn value(self) -> &'a [u8] {
        self.0.bytes
    }

    fn key(self) -> Option<&'a [u8]> {
        self.0.key_and_headers.key()
    }

    #[inline]
    fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.0.key_and_headers.headers()
    }
}

/// Converts a stream's records to JSON for readers, whatever their format. Call `prepare` for each batch, and then
/// `json` for its records.
pub struct JsonViewer(MessageDecoder);

impl JsonViewer {
    pub fn new(node: &Node, stream: &Statement) -> Self {
        Self(decoder_of(stream, &node.shared.settings.schemas))
    }

    /// Waits for the schemas that these records need.
    pub fn prepare(&mut self, fetched: &Fetched) -> Result<(), NodeError> {
        self.0.prepare_within(&Vec::from_iter(LogMessage::all(fetched)), SCHEMA_TIMEOUT).map_err(|wait| {
            NodeError::Unavailable(wait.error.unwrap_or_else(|| "the schema registry has yet to answer".to_owned()))
        })
    }

    /// The record as JSON, or `None` if it cannot be decoded.
    pub fn json<'s>(&'s mut self, record: Record<'s>) -> Option<&'s [u8]> {
        self.0.json(LogMessage(record)).ok()
    }
}

/// The schema file that a stream's options name, if any.
pub(crate) fn schema_file(stream: &Statement) -> Option<SchemaFile<'_>> {
    let file = stream.source()?.schema_file.as_ref()?;
    Some(SchemaFile { path: &file.path, message: file.message.as_deref() })
}

pub(crate) fn decoder_of(stream: &Statement, schemas: &Arc<SchemaCache>) -> MessageDecoder {
    MessageDecoder::new(stream.definition.schema(), schema_file(stream), schemas)
}

/// An empty batch with the key and headers for the rows that a statement sends to its `INTO` target.
pub(crate) fn outgoing_batch(statement: &Statement) -> Batch {
    let mut batch = Batch::default();
    batch.key = Some(statement.name().into());
    if statement.sends_cloud_events() {
        batch.set_key_and_headers(None, [(&b"content-type"[..], CLOUD_EVENT_TYPE.as_bytes())].into_iter());
    }
    batch
}
