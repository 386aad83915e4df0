//! Protobuf as JSON, with fields named as in the `.proto`, and with the defaults that the wire leaves out.

use std::collections::HashMap;
use std::path::Path;

use base64::Engine;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor, SerializeOptions};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};
use protox::{Compiler, Error};

const OWN_NAME: &str = "registered-schema.proto";

/// A registry takes these as known, so it lists no reference to them. Only their names and numbers matter.
const CONFLUENT: [(&str, &str); 2] = [
    (
        "confluent/meta.proto",
        r#"syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        r#"syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"#,
    ),
];

/// Files by name: as source, or as a descriptor in base 64, which some clients register.
struct Texts(HashMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let built_in = || CONFLUENT.iter().find(|(known, _)| *known == name).map(|(_, text)| *text);
        let text = self.0.get(name).map(String::as_str).or_else(built_in).ok_or_else(|| Error::file_not_found(name))?;
        let Ok(bytes) = base64::prelude::BASE64_STANDARD.decode(text) else { return File::from_source(name, text) };
        let mut descriptor =
            File::decode_file_descriptor_proto(&bytes[..]).map_err(Error::new)?.file_descriptor_proto().clone();
        descriptor.name = Some(name.to_owned());
        Ok(File::from_file_descriptor_proto(descriptor))
    }
}

pub(crate) fn compile(text: &str, references: &[(String, String)]) -> Result<FileDescriptor, String> {
    let texts = references.iter().cloned().chain([(OWN_NAME.to_owned(), text.to_owned())]);
    compile_with(OWN_NAME, Texts(texts.collect()), None)
}

/// Its imports are looked for in the directory.
pub(crate) fn compile_file(directory: &Path, name: &str) -> Result<FileDescriptor, String> {
    compile_with(name, Texts(HashMap::new()), Some(directory))
}

fn compile_with(name: &str, texts: Texts, directory: Option<&Path>) -> Result<FileDescriptor, String> {
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    directory.into_iter().for_each(|directory| resolver.add(IncludeFileResolver::new(directory.to_owned())));
    resolver.add(texts);
    let mut compiler = Compiler::with_file_resolver(resolver);
    compiler.open_file(name).map_err(|error| format!("{error:?}"))?;
    compiler.descriptor_pool().get_file_by_name(name).ok_or_else(|| "it is empty".to_owned())
}

pub(crate) fn message_at(file: &FileDescriptor, indexes: &[usize]) -> Option<MessageDescriptor> {
    let (&first, rest) = indexes.split_first()?;
    rest.iter().try_fold(file.messages().nth(first)?, |outer, &index| outer.child_messages().nth(index))
}

/// With or without its package. With no name, the file's first.
pub(crate) fn message_named(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor, String> {
    let Some(name) = name else { return file.messages().next().ok_or_else(|| "it has no message".to_owned()) };
    let find = |name: &str| file.parent_pool().get_message_by_name(name);
    find(name).or_else(|| find(&format!("{}.{name}", file.package_name()))).ok_or_else(|| {
        let known: Vec<_> = file.messages().map(|message| message.name().to_owned()).collect();
        format!("it has no message {name}, but only {}", known.join(", "))
    })
}

pub(crate) fn write_json(message: MessageDescriptor, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let message = DynamicMessage::decode(message, bytes).map_err(|error| error.to_string())?;
    let options =
        SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false).stringify_64_bit_integers(false);
    message
        .serialize_with_options(&mut serde_json::Serializer::new(Bounded(out)), &options)
        .map_err(|error| error.to_string())
}

/// Two bytes of an empty message stand for all its defaults, so a record can grow without measure.
struct Bounded<'a>(&'a mut Vec<u8>);

impl std::io::Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let most = surmise_format::MAX_RECORD_BYTES;
        let too_large = || std::io::Error::other(format!("as JSON it is over the limit of {most} bytes"));
        if self.0.len() > most { Err(too_large()) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
