//! Joins the log's records to the decoder of their payloads.

use std::sync::Arc;

use surmise_engine::Statement;
use surmise_log::{Batch, Fetched, Record};
use surmise_payload::{CLOUD_EVENT_TYPE, Message, MessageDecoder, SchemaFile, Schemas};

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
