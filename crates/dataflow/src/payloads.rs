//! Where a statement's records lie, and how they are adapted to the payload decoder, which reads JSON, Avro, Protobuf
//! and CloudEvents.

use std::sync::Arc;

use serde::Deserialize;
use surmise_engine::Statement;
use surmise_event::ColumnSource;
use surmise_lang::plan::Source;
use surmise_log::{Batch, Capabilities, Fetched, Operation, Record, Topic, Transaction};
use surmise_payload::{CLOUD_EVENT_TYPE, Message, MessageDecoder, SchemaCache, SchemaFile};

/// The header of a record that the API has spread over its topic's partitions. Such records are one sequence, each of
/// whose requests is written to all partitions at once. So a partition that has been read to its end has no earlier
/// one still to come.
pub const SPREAD_HEADER: &[u8] = b"surmise-spread";

/// The header of a record in a user's topic whose timestamp the API has assigned.
pub const ASSIGNED_HEADER: &[u8] = b"surmise-assigned";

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

/// The topic that holds a query's rows, or one partition of a source's events. A query ignores `partition`.
pub fn topic_of(log: &Capabilities, statement: &Statement, partition: u32) -> Topic {
    match statement.source() {
        Some(source) => log.source(statement.original().0, &source.topic, partition),
        None => Topic::Output(statement.id.0),
    }
}

/// The options of a statement that the caller knows to be a source stream.
pub fn source_of(stream: &Statement) -> &Source {
    stream.source().expect("only a source is read or watched")
}

/// Whether the time of the stream's events is their records' timestamp.
pub fn has_record_time(stream: &Statement) -> bool {
    let schema = stream.definition.schema();
    schema.time.is_none_or(|column| schema.columns[column].source == ColumnSource::RecordTime)
}

/// The schema file that a stream's options name, if any.
pub fn schema_file(stream: &Statement) -> Option<SchemaFile<'_>> {
    let file = stream.source()?.schema_file.as_ref()?;
    Some(SchemaFile { path: &file.path, message: file.message.as_deref() })
}

pub fn decoder_of(stream: &Statement, schemas: &Arc<SchemaCache>) -> MessageDecoder {
    MessageDecoder::new(stream.definition.schema(), schema_file(stream), schemas)
}

/// An empty batch with the key and headers for the rows that a statement sends to its `INTO` target.
pub fn outgoing_batch(statement: &Statement) -> Batch {
    let mut batch = Batch::default();
    batch.key = Some(statement.name().into());
    if statement.sends_cloud_events() {
        batch.set_key_and_headers(None, [(&b"content-type"[..], CLOUD_EVENT_TYPE.as_bytes())].into_iter());
    }
    batch
}

/// The operations that store a statement's rows, and pass them to its webhook and, if it `exports`, to its topic.
pub fn row_appends(statement: &Statement, json: Batch, cloud_events: Option<&Batch>, exports: bool) -> Transaction {
    let sent = cloud_events.unwrap_or(&json);
    let export =
        statement.output_topic().filter(|_| exports).map(|it| Operation::Export(it.as_str().into(), sent.clone()));
    let outbox = statement.webhook().map(|_| Operation::Append(Topic::Outbox(statement.id.0), sent.clone()));
    export.into_iter().chain(outbox).chain([Operation::Append(Topic::Output(statement.id.0), json)]).collect()
}

/// The id in a row's JSON.
pub fn row_id(json: &[u8]) -> Option<&str> {
    #[derive(Deserialize)]
    struct Row<'a> {
        id: &'a str,
    }
    serde_json::from_slice(json).ok().map(|Row { id }| id)
}
