//! A compiled schema, of any kind.

use prost_reflect::{FileDescriptor, MessageDescriptor};

use crate::avro::Avro;
use crate::framing::Frame;
use crate::protobuf;

pub(crate) enum Codec {
    /// A JSON Schema is not needed to read JSON.
    Json,
    Avro(Avro),
    /// Each record says which of its messages it is.
    ProtobufFile(FileDescriptor),
    Protobuf(MessageDescriptor),
}

impl Codec {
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

    pub(crate) fn write_framed(&self, frame: Frame<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let Self::ProtobufFile(file) = self else { return self.write_json(frame.body, out) };
        let (indexes, bytes) = frame.message().ok_or("its message indexes are unsound")?;
        protobuf::write_json(protobuf::message_at(file, &indexes).ok_or("it has no such message")?, bytes, out)
    }
}
