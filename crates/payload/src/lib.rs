//! Decodes Kafka records into events. What an Avro, Protobuf or CloudEvents record means is its JSON, which the one
//! decoder of `surmise-format` reads. The readers in `direct` get the same values from most Avro and Protobuf records
//! without writing that JSON.
//!
//! A process has one `SchemaCache`, and each reader of a stream has a `MessageDecoder`. For each batch of records, the
//! reader calls `prepare` until the schemas have been fetched, and then `decode_partly` for each record.

mod avro;
mod cloud_event;
mod codec;
mod decoder;
mod direct;
mod framing;
mod protobuf;
mod registry;
mod schema_cache;
mod well_known;

pub use cloud_event::{CLOUD_EVENT_TYPE, write_cloud_event};
pub use decoder::{Message, MessageDecoder, SchemaPending, contain_panic};
pub use registry::Registry;
pub use schema_cache::{SchemaCache, SchemaFile};
