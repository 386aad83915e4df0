//! A compiled schema of any supported kind, which converts a record's bytes to JSON or reads them directly.

use prost_reflect::{FileDescriptor, MessageDescriptor};
use surmise_format::Sink;

use crate::avro::Avro;
use crate::direct::ProtobufTypes;
use crate::framing::Frame;
use crate::protobuf;

/// A compiled schema. It comes from the registry or from a schema file.
pub(crate) enum Codec {
    /// The record is JSON already, so its JSON Schema is not used.
    Json,
    Avro(Avro),
    /// A registry's Protobuf schema. Each record's frame says which of the file's messages the record holds.
    ProtobufFile(FileDescriptor, ProtobufTypes),
    /// The one message type that all records of a stream with a schema file hold.
    Protobuf(MessageDescriptor, ProtobufTypes),
}

impl Codec {
    pub(crate) fn of_protobuf_file(file: FileDescriptor) -> Self {
        let types = ProtobufTypes::of(file.parent_pool());
        Self::ProtobufFile(file, types)
    }

    pub(crate) fn of_protobuf_message(message: MessageDescriptor) -> Self {
        let types = ProtobufTypes::of(message.parent_pool());
        Self::Protobuf(message, types)
    }

    /// Puts the values of a payload that has no frame into `sink`. `None` if it must be read as JSON instead.
    pub(crate) fn read(&self, bytes: &[u8], sink: Sink<'_, '_>) -> Option<()> {
        match self {
            Self::Json | Self::ProtobufFile(..) => None,
            Self::Avro(avro) => avro.types.read(bytes, sink),
            Self::Protobuf(message, types) => types.read(message, bytes, sink),
        }
    }

    /// As `read`, for a framed payload.
    pub(crate) fn read_framed(&self, frame: Frame<'_>, sink: Sink<'_, '_>) -> Option<()> {
        let Self::ProtobufFile(file, types) = self else { return self.read(frame.body, sink) };
        let (indexes, bytes) = frame.protobuf_message()?;
        types.read(&protobuf::message_at(file, &indexes)?, bytes, sink)
    }

    /// Appends the JSON of a payload that has no frame.
    pub(crate) fn write_json(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Self::Json => {
                out.extend_from_slice(bytes);
                Ok(())
            }
            Self::Avro(avro) => avro.write_json(bytes, out),
            Self::Protobuf(message, _) => protobuf::write_json(message.clone(), bytes, out),
            Self::ProtobufFile(file, _) => protobuf::write_json(protobuf::message_named(file, None)?, bytes, out),
        }
    }

    /// Appends the JSON of a framed payload.
    pub(crate) fn write_framed(&self, frame: Frame<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let Self::ProtobufFile(file, _) = self else { return self.write_json(frame.body, out) };
        let (indexes, bytes) = frame.protobuf_message().ok_or("its message indexes are unsound")?;
        protobuf::write_json(protobuf::message_at(file, &indexes).ok_or("it has no such message")?, bytes, out)
    }
}
