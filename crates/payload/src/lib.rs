//! Makes events of Kafka records. Avro, Protobuf and CloudEvents are first made JSON, so that one decoder reads all.

mod avro;
mod cloud_event;
mod codec;
mod decoder;
mod framing;
mod protobuf;
mod registry;
mod schemas;
mod well_known;

pub use cloud_event::{CLOUD_EVENT_TYPE, structured};
pub use decoder::{Message, MessageDecoder, Wait, contain_panic};
pub use registry::Registry;
pub use schemas::{SchemaFile, Schemas};
