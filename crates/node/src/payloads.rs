//! Joins the log's records to the decoder of their payloads.

use std::sync::Arc;
use std::time::Duration;

use surmise_engine::Statement;
use surmise_log::{Batch, Fetched, Record};
use surmise_payload::{CLOUD_EVENT_TYPE, Message, MessageDecoder, SchemaFile, Schemas};

use crate::error::NodeError;
use crate::node::Node;

const READERS_PATIENCE: Duration = Duration::from_secs(5);

/// A record of the log, as a decoder takes it.
#[derive(Clone, Copy)]
pub struct Logged<'a>(pub Record<'a>);

impl<'a> Logged<'a> {
    /// All but the tombstones.
    pub fn all(fetched: &'a Fetched) -> impl Iterator<Item = Self> {
        fetched.records().filter(|record| !record.is_tombstone).map(Self)
    }
}

impl<'a> Message<'a> for Logged<'a> {
    #[inline]
    fn value(self) -> &'a [u8] {
        self.0.bytes
    }

    fn key(self) -> Option<&'a [u8]> {
        self.0.beside.key()
    }

    #[inline]
    fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.0.beside.headers()
    }
}

/// Shows a stream's records as JSON, whatever they were written in.
pub struct Viewer(MessageDecoder);

impl Viewer {
    pub fn new(node: &Node, stream: &Statement) -> Self {
        Self(decoder_of(stream, &node.shared.settings.schemas))
    }

    /// Must succeed before these records are shown.
    pub fn prepare(&mut self, fetched: &Fetched) -> Result<(), NodeError> {
        self.0.prepare_within(&Vec::from_iter(Logged::all(fetched)), READERS_PATIENCE).map_err(|wait| {
            NodeError::Unavailable(wait.trouble.unwrap_or_else(|| "the schema registry has yet to answer".to_owned()))
        })
    }

    pub fn json<'s>(&'s mut self, record: Record<'s>) -> Option<&'s [u8]> {
        self.0.json(Logged(record)).ok()
    }
}

pub(crate) fn schema_file(stream: &Statement) -> Option<SchemaFile<'_>> {
    let file = stream.source()?.schema_file.as_ref()?;
    Some(SchemaFile { path: &file.path, message: file.message.as_deref() })
}

pub(crate) fn decoder_of(stream: &Statement, schemas: &Arc<Schemas>) -> MessageDecoder {
    MessageDecoder::new(stream.definition.schema(), schema_file(stream), schemas)
}

/// An empty batch for the rows of a statement's `INTO`.
pub(crate) fn outgoing(statement: &Statement) -> Batch {
    let mut batch = Batch::default();
    batch.key = Some(statement.name().into());
    if statement.sends_cloud_events() {
        batch.set_beside(None, [(&b"content-type"[..], CLOUD_EVENT_TYPE.as_bytes())].into_iter());
    }
    batch
}
