//! A compiled schema of any supported kind, which converts a record's bytes to JSON.

use prost_reflect::{FileDescriptor, MessageDescriptor};

use crate::avro::Avro;
use crate::framing::Frame;
use crate::protobuf;

/// A compiled schema. It comes from the registry or from a schema file.
pub(crate) enum Codec {
    /// The record is JSON already, so its JSON Schema is not used.
    Json,
    Avro(Avro),
    /// A registry's Protobuf schema. Each record's frame says which of the file's messages the record holds.
    ProtobufFile(FileDescriptor),
    /// The one message type that all records of a stream with a schema file hold.
    Protobuf(MessageDescriptor),
}

impl Codec {
    /// Appends the JSON of a payload that has no frame.
    pub(crate) fn write_json(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Self::Json => {
                out.extend_from_slice(bytes);
                Ok(())
            }
            Self::Avro(avro) => avro.write_json(bytes, out),
            Self::Protobuf(message) => protobuf::write_json(message.clone(), bytes, out),
            Self::ProtobufFile(file) => protobuf::write_json(protobuf::message_named(file, None)?, bytes, out),
        }
    }

    /// Appends the JSON of a framed payload.
    pub(crate) fn write_framed(&self, frame: Frame<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let Self::ProtobufFile(file) = self else { return self.write_json(frame.body, out) };
        let (indexes, bytes) = frame.protobuf_message().ok_or("its message indexes are unsound")?;
        protobuf::write_json(protobuf::message_at(file, &indexes).ok_or("it has no such message")?, bytes, out)
    }
}
