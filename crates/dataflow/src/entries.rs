//! Turns the records of a looked-up stream into the entries of its tables.

use std::sync::Arc;

use surmise_engine::{Entry, Statement};
use surmise_event::{Column, Event, Header, Order, Origin, Schema, Timestamp, Value, Version};
use surmise_format::{Decoder, RecordContext};
use surmise_log::Record;
use surmise_payload::Message;

use crate::payloads::LogMessage;

/// The header of a tombstone that names the entries to delete by their columns, as a JSON object. Any other tombstone
/// deletes the entries that came with its Kafka key.
pub const DELETION_HEADER: &[u8] = b"surmise-delete";

/// The entry for a record whose event has this header and these values.
pub(crate) fn entry_of(record: Record<'_>, published: Timestamp, header: Header, values: &[Value]) -> Entry {
    let event = Event::new(Header { late: false, ..header }, values.iter().cloned());
    Entry { event, published, record_key: record.key_and_headers.key().map(Entry::hash_record_key), is_deletion: false }
}

/// The decoder of what a [`DELETION_HEADER`] holds. It reads each column from the field of its own name.
pub fn deletion_decoder(stream: &Statement) -> Decoder {
    let columns =
        stream.definition.schema().columns.iter().map(|column| Column::plain(column.name.clone(), column.kind));
    Decoder::new(Arc::new(Schema { columns: columns.collect(), ..Schema::default() }))
}

/// The deletion that a tombstone stands for, or `None` if it names no entry.
pub(crate) fn deletion_of(
    record: Record<'_>,
    stream: &Statement,
    origin: Origin,
    published: Timestamp,
) -> Option<Entry> {
    let (event, record_key) = match LogMessage(record).header(DELETION_HEADER) {
        Some(json) => {
            let context = RecordContext { origin, version: Version(0), record_time: published };
            (deletion_decoder(stream).decode(&surmise_format::Record::json(json), context).ok()?, None)
        }
        None => {
            let order = Order { time: published, stream: stream.id, origin, tie: 0 };
            let header = Header { order, probability: 1.0, version: Version(0), late: false };
            (Event::new(header, std::iter::empty()), Some(Entry::hash_record_key(record.key_and_headers.key()?)))
        }
    };
    Some(Entry { event, published, record_key, is_deletion: true })
}
